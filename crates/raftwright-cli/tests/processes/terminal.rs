//! Running the command as a person does, on a terminal.

use std::{
    ffi::OsStr,
    fs::File,
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    thread,
};

use raftwright_cli::local::Process;
use rustix::{
    fs::{Mode, OFlags, open},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
};

use crate::run::{Ended, command};

/// Types `answer`. Both outputs of the result are all that the terminal was sent.
pub fn at_terminal(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>, answer: &str) -> Ended {
    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
    let name = ptsname(&keyboard, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let [stdin, stdout, stderr] =
        [(); 3].map(|()| open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap());
    let process = Process::spawn(
        command(arguments).env("TERM", "xterm").stdin(stdin).stdout(stdout).stderr(stderr),
    );
    let mut terminal = File::from(keyboard);
    terminal.write_all(answer.as_bytes()).unwrap();
    let screen = thread::spawn(move || {
        let mut screen = Vec::new();
        // Linux ends a terminal's output with an error.
        let _ = terminal.read_to_end(&mut screen);
        String::from_utf8(screen).unwrap()
    });
    let status = process.unwrap().wait().unwrap().code();
    let screen = screen.join().unwrap();
    Ended { status, stdout: screen.clone(), stderr: screen }
}

/// Types a command, and agrees to its question. Gives what the terminal showed.
#[track_caller]
pub fn agree(arguments: Vec<String>) -> String {
    let ended = at_terminal(arguments, "y\n");
    assert!(ended.status == Some(0) && ended.stdout.contains("Go ahead? [y/N]"), "{ended:?}");
    ended.stdout
}
