//! Clusters with a shared secret.

use std::{fs, os::unix::fs::PermissionsExt};

use raftwright::{offline, security::keygen};

use super::*;

#[test]
fn a_wrong_secret_or_none_is_kept_out() {
    let (ours, theirs) = (keygen().unwrap(), keygen().unwrap());
    let member = |config: Config| config.secret(&ours);
    assert_kept_out(member, |config| config.secret(&theirs), "wrong secret");
    assert_kept_out(member, |config| config, "this side has no secret");
    assert_kept_out(|config| config, member, "the other side has no secret");
    // A rotation that has skipped a step. Its own handshake succeeds, and the refusal comes after.
    let ahead = |config: Config| config.secret(format!("{theirs},{ours}"));
    assert_kept_out(member, ahead, "does not accept this side's first");
}

#[test]
fn a_secret_is_rotated_with_no_failed_write() {
    let (old, new, shelf) = (keygen().unwrap(), keygen().unwrap(), tempfile::tempdir().unwrap());
    let file = shelf.path().join("secret");
    let mut previous = format!("{old}\n");
    fs::write(&file, &previous).unwrap();
    let secure = |config: Config| config.secret_file(&file);
    let mut rotation = Rotation::start(secure);
    for step in [format!("{old}\n{new}\n"), format!("{new}\n{old}\n"), format!("{new}\n")] {
        fs::write(&file, &step).unwrap();
        // Nodes of both steps are running, and clients of both reach each.
        let clients = [&previous, &step].map(Credentials::secret);
        rotation.roll(secure, |address| {
            clients.iter().for_each(|c| drop(connect(address, c).unwrap()))
        });
        previous = step;
    }
    rotation.assert_refuses(&Credentials::secret(&old));
    rotation.assert_refuses(&Credentials::secret(format!("{old},{new}")));
}

#[test]
fn recovery_never_takes_a_refusal_for_a_lost_member() {
    let secret = keygen().unwrap();
    let credentials = Credentials::secret(&secret);
    let mut cluster = cluster_with(3, move |config| config.secret(&secret));
    cluster.stop(2).unwrap();
    let path = cluster.data_dir(2);
    let before = tree(&path);
    for wrong in [Credentials::none(), Credentials::secret(keygen().unwrap())] {
        let words = ["Nothing was changed", "credentials"];
        assert_fails(offline::recover_with(&path, &wrong), ErrorCode::Unauthenticated, &words);
    }
    assert_fails(offline::recover_with(&path, &credentials), ErrorCode::Misuse, &[]);
    assert!(tree(&path) == before);

    (0..2).try_for_each(|number| cluster.stop(number)).unwrap();
    offline::recover_with(&path, &credentials).unwrap();
}

#[test]
fn a_file_that_all_can_read_is_warned_of_and_the_secret_is_written_nowhere() {
    for (mode, is_warned) in [(0o600, false), (0o440, false), (0o644, true)] {
        let (site, secret) = (Site::new(), keygen().unwrap());
        let [file, toml] = ["secret", "node.toml"].map(|name| site.root.path().join(name));
        let place =
            format!("data_dir = {:?}\nlisten = {:?}\nexpect = 1", site.data_dir(), site.address);
        for (path, text) in
            [(&file, format!("{secret}\r\n")), (&toml, format!("secret = {secret:?}\n{place}"))]
        {
            fs::write(path, text).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        for config in [Config::from_file(&toml).unwrap(), site.config().secret_file(&file)] {
            let logs = Logs::default();
            let node = ready(config.clone().name("solo").logger(logs.logger()), Ledger::default());
            let mut admin = connect(&site.address, &Credentials::secret(&secret)).unwrap();
            let shown = format!("{:?} {config:?} {node:?} {admin:?}", admin.status().unwrap());
            drop(node);
            assert_eq!(logs.contains("chmod 600"), is_warned, "{mode:o}");
            assert!(!shown.contains(&secret) && !logs.contains(&secret));
        }
        let has_it = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(&secret);
        assert!(!tree(&site.data_dir()).values().any(has_it));
    }
}
