//! Secrets and certificates, as flags, variables and files of real processes.

use std::fs;

use raftwright::State;
use raftwright_cli::local::{Cluster, Keys};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;

use crate::run::{
    Running, assert_takes_no_write, cluster, command, conclude, cure, offline, online, online_with,
    run, wait_for_state, writing,
};

fn keygen() -> String {
    run(["keygen"]).success().strip_suffix('\n').unwrap().into()
}

fn secret(cluster: &Cluster, file: &str, secrets: &[&str]) -> Keys {
    Keys::secret(&cluster.directory().join(file), secrets).unwrap()
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate from this CA, for one who trusts these CAs.
    fn issue(&self, cluster: &Cluster, holder: &str, trusted: &[&Self]) -> Keys {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([holder.into()]).unwrap().signed_by(&key, &self.0);
        let files = [
            ("tls_ca_file", trusted.iter().map(|authority| authority.0.pem()).collect()),
            ("tls_cert_file", certificate.unwrap().pem()),
            ("tls_key_file", key.serialize_pem()),
        ];
        files.into_iter().fold(Keys::default(), |keys, (key, text)| {
            keys.with(key, &cluster.directory().join(format!("{holder}.{key}")), &text).unwrap()
        })
    }
}

/// Starts three members, and then has a command and a fourth node try each stranger's keys.
fn assert_kept_out(mut cluster: Cluster, strangers: &[Keys]) {
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    online(&cluster[0], &["publish", "password", "swordfish"]).success();
    let writers = writing(&cluster, 0..3);
    let (history, own_keys) = (cluster[0].history().unwrap(), cluster[3].keys.clone());
    let backup = cluster.directory().join("stolen");

    for keys in strangers {
        for words in [
            &["status"][..],
            &["members"],
            &["members", "--watch"],
            &["history"],
            &["published", "--stale"],
            &["publish", "password", "mine"],
            &["backup", backup.to_str().unwrap()],
            &["change", "--demote", "n2", "--force"],
            &["scale", "1", "--force"],
            &["policy", "voters=manual"],
            &["transfer"],
            &["safe-to-stop"],
            &["vouch", "--yes"],
            &["leave", "--force"],
        ] {
            let ended = online_with(keys, &cluster[0], words);
            ended.assert_error(1, "unauthenticated", &[&cluster[0].address()]);
            assert_eq!(ended.stdout, "");
        }
        cluster[3].keys = keys.clone();
        cluster[3].start().unwrap();
        let status = wait_for_state(&cluster, 3, State::Forming, &["unauthenticated"]);
        assert_takes_no_write(&cluster, 3, "300ms");
        assert!(status.cluster_id.is_none() && status.membership.is_none(), "{status:?}");
        assert_ne!(cluster[3].client.get("/kv/tokens/0?stale").unwrap().status, 200);
        assert!(cluster[3].end(Signal::TERM).unwrap().success());
    }
    assert!(!backup.exists());
    assert_eq!(cluster[0].history().unwrap(), history);
    assert_eq!(online(&cluster[1], &["policy", "--json"]).json()["voters"], "auto");

    // With the right keys the same node gets in, so it was the keys that kept it out.
    cluster[3].keys = own_keys;
    cluster[3].start().unwrap();
    cluster.wait_for_voters(3).unwrap();
    let published = online(&cluster[3], &["published", "--json"]).json();
    assert_eq!(published, json!({"password": "swordfish"}));
    conclude(&cluster, writers).ensure_none_failed().unwrap();
}

#[test]
fn without_the_secret_a_node_or_a_command_reads_nothing_and_changes_nothing() {
    let (mut cluster, other) = (cluster(4), Authority::new("other"));
    cluster.share_a_secret().unwrap();
    let wrong = secret(&cluster, "wrong", &[&keygen()]);
    let certificate = other.issue(&cluster, "stranger", &[&other]);
    assert_kept_out(cluster, &[wrong, Keys::default(), certificate]);
}

#[test]
fn without_the_cas_certificate_a_node_or_a_command_reads_nothing_and_changes_nothing() {
    let (mut cluster, own, other) = (cluster(4), Authority::new("own"), Authority::new("other"));
    for node in 0..4 {
        cluster[node].keys = own.issue(&cluster, &cluster[node].name, &[&own]);
    }
    // This one trusts the members, so it is they who must refuse.
    let trusting = other.issue(&cluster, "trusting", &[&own, &other]);
    let stranger = other.issue(&cluster, "stranger", &[&other]);
    assert_kept_out(cluster, &[trusting, stranger, Keys::default()]);
}

#[test]
fn a_secret_is_rotated_across_a_live_cluster_with_no_failed_write() {
    let mut cluster = cluster(3);
    let (old, new) = (cluster.share_a_secret().unwrap(), keygen());
    let old_keys = cluster[0].keys.clone();
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    let history = cluster[0].history().unwrap();
    let writers = writing(&cluster, 0..3);

    let steps = [("accept", &[&*old, &new][..]), ("present", &[&new, &old]), ("retire", &[&new])];
    for (step, secrets) in steps {
        let keys = secret(&cluster, step, secrets);
        for node in 0..3 {
            writers.go_through(cluster.clients_without(node));
            cluster[node].keys = keys.clone();
            cluster.restart(node, 3).unwrap();
            cluster.wait_for_writes(&writers, 20).unwrap();
        }
    }
    conclude(&cluster, writers).ensure_none_failed().unwrap();
    assert_eq!(cluster[0].history().unwrap(), history);
    let logs = cluster.log_tails(usize::MAX);
    assert!([&old, &new, "unauthenticated"].iter().all(|text| !logs.contains(*text)), "{logs}");
    for node in 0..3 {
        online_with(&old_keys, &cluster[node], &["status"]).assert_error(1, "unauthenticated", &[]);
    }
}

#[test]
fn a_command_takes_the_secret_from_a_flag_a_variable_or_a_config_and_never_shows_it() {
    let mut cluster = cluster(1);
    let text = cluster.share_a_secret().unwrap();
    assert!(text.len() >= 32 && keygen().len() == text.len() && keygen() != keygen());
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    let [file, config] =
        ["secret", "node.toml"].map(|name| cluster.directory().join(name).display().to_string());
    fs::write(&config, format!("secret_file = {file:?}")).unwrap();
    let wrong = keygen();

    for (flags, variables) in [
        (&["--secret-file", &file][..], &[("RAFTWRIGHT_SECRET", &wrong)][..]),
        (&["--secret", &text], &[]),
        (&["--config", &config], &[]),
        (&[], &[("RAFTWRIGHT_SECRET_FILE", &file)]),
        (&[], &[("RAFTWRIGHT_SECRET", &text)]),
        (&[], &[("RAFTWRIGHT_CONFIG", &config)]),
    ] {
        let run = |words: Vec<String>| {
            Running::start(command(words).envs(variables.iter().copied())).wait().completed()
        };
        let address = cluster[0].address();
        let words = ["policy", "stable_for=2s", "--addr", &address].into_iter();
        let said = run(words.chain(flags.iter().copied()).map(String::from).collect());
        assert!(!said.contains(&text), "{said}");
        // The command that it suggests works as typed, unless it would have to show the secret.
        if !flags.contains(&"--secret") {
            run(cure(&said, "members").into_iter().filter(|word| word != "--watch").collect());
        }
    }
    let status =
        |flags: &[&str]| online_with(&Keys::default(), &cluster[0], &[&["status"], flags].concat());
    status(&["--secret-file", "absent"]).assert_error(
        2,
        "invalid_config",
        &["--secret-file", "absent"],
    );
    status(&["--secret", "short"]).assert_error(2, "invalid_config", &["--secret", "keygen"]);
}

#[test]
fn recovery_does_not_take_members_that_refuse_it_for_lost() {
    let mut cluster = cluster(3);
    cluster.share_a_secret().unwrap();
    cluster.start(0..3).unwrap();
    cluster.wait_for_voters(3).unwrap();
    online(&cluster[0], &["publish", "kept", "yes"]).success();
    cluster[0].end(Signal::TERM).unwrap();
    cluster.wait_for_voters(3).unwrap();
    offline(&cluster[0], &["recover", "--yes"]).assert_error(1, "unauthenticated", &[]);
    let flags = cluster[0].keys.flags();
    let dry_run = ["recover", "--dry-run", &flags[0], &flags[1]];
    offline(&cluster[0], &dry_run).assert_error(1, "misuse", &["majority"]);

    (1..3).for_each(|node| _ = cluster[node].end(Signal::KILL).unwrap());
    let suggested = cure(&offline(&cluster[0], &dry_run).success(), "recover");
    assert!(suggested.contains(&flags[1]), "{suggested:?}");
    run(suggested.into_iter().chain(["--yes".into()])).success();
    cluster.allow_a_new_cluster();
    cluster[0].start().unwrap();
    cluster.wait_for_voters(1).unwrap();
    assert_eq!(online(&cluster[0], &["published", "--json"]).json(), json!({"kept": "yes"}));
}
