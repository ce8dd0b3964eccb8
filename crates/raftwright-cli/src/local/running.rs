//! For tests: a command's output, and assertions about it. These panic when they fail.

use std::{fs::File, process::Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Process, Result};

/// A command whose output goes to files, which never fill up as a pipe does.
pub struct Running {
    pub process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [out, err] = [&stdout, &stderr].map(|file| File::create(file).unwrap());
        Self { process: Process::spawn(command.stdout(out).stderr(err)).unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.stdout)?)
    }

    pub fn stderr(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.stderr)?)
    }

    pub fn wait(self) -> Ended {
        let status = self.process.wait();
        let (stdout, stderr) = (self.stdout().unwrap(), self.stderr().unwrap());
        let status = status.unwrap_or_else(|why| panic!("{why:?}\n{stdout}\n{stderr}")).code();
        Ended { status, stdout, stderr }
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in\n{text}"));
}

impl Ended {
    /// As [`success`](Self::success), for a command that may report its steps.
    #[track_caller]
    pub fn completed(self) -> String {
        let only_steps = self.stderr.lines().all(|line| line.starts_with("... "));
        assert!(self.status == Some(0) && only_steps, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    pub fn assert_json_error(&self, status: i32, code: &str, words: &[&str]) {
        self.assert_error(status, code, words);
        let json: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(json["error"]["code"], code);
        assert_says(json["error"]["message"].as_str().unwrap(), words);
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_error(&self, status: i32, code: &str, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        let error =
            self.stderr.find(&format!("error[{code}]: ")).map(|start| &self.stderr[start..]);
        assert!(
            error.is_some_and(|error| words.iter().all(|word| error.contains(word))),
            "{self:?}"
        );
        assert!(!self.stderr.contains("panicked"), "{self:?}");
    }
}
