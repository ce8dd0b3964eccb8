//! Clusters with the user's own CA.

use std::fs;

use raftwright::{
    ErrorCode,
    security::{Credentials, keygen},
};
use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose::*, IsCa, SanType, date_time_ymd};

use super::{
    authority::{Authority, Issued},
    *,
};

#[test]
fn nodes_with_certificates_of_their_own_form_a_cluster() {
    let root = Authority::new("ours");
    let middle = root.intermediate();
    let cluster = cluster_with(3, move |config| middle.issue().secure(config));
    assert_eq!(write(cluster.node(1), 0..10), lines(cluster.node(2)));

    let client = root.issue_with(|params| params.extended_key_usages = vec![ClientAuth]);
    let credentials = Credentials::tls(client.ca, client.cert, client.key);
    let mut admin = connect(cluster.address(0), &credentials).unwrap();
    assert_eq!(admin.members().unwrap().members.len(), 3);
}

#[test]
fn pem_works_as_people_save_it() {
    let (site, Issued { ca, cert, key }) = (Site::new(), Authority::new("ours").issue());
    let [ca_file, both] = ["ca.pem", "node.pem"].map(|name| site.root.path().join(name));
    fs::write(&ca_file, format!("\u{feff}{}", ca.replace('\n', " \r\n"))).unwrap();
    fs::write(&both, format!("Bag Attributes\n{key}\nsubject=node\n{}", cert.trim_end())).unwrap();
    let _node = ready(site.config().tls_files(ca_file, &both, &both), Ledger::default());
    let credentials = Credentials::tls(ca.replace('\n', "\n    "), cert, key.replace('\n', "\\n"));
    connect(&site.address, &credentials).unwrap();
}

#[test]
fn another_cas_certificate_is_kept_out() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let member = |config| ours.issue().secure(config);
    assert_kept_out(member, |config| theirs.issue().secure(config), "the same CA");
    // Its own handshake succeeds, and the refusal comes after.
    let trusting = |config| theirs.issue().trusting(&[&ours, &theirs]).secure(config);
    assert_kept_out(member, trusting, "refuses this side's certificate");
    let namesake = Authority::new("ours");
    let trusting = |config| namesake.issue().trusting(&[&ours, &namesake]).secure(config);
    assert_kept_out(member, trusting, "refuses this side's certificate");
    assert_kept_out(member, |config| config.secret(keygen().unwrap()), "wrong secret");
    assert_kept_out(member, |config| config, "tls_ca_file");
}

#[test]
fn a_required_name_keeps_out_the_cas_other_certificates() {
    let shared = Authority::new("the company's");
    let named = |config| shared.issue().secure(config).tls_name("raft.invalid");
    let other = shared.issue_with(|params| {
        params.subject_alt_names = vec![SanType::DnsName("web.invalid".try_into().unwrap())];
    });
    assert_kept_out(named, |config| other.secure(config), "tls_name");
    assert_kept_out(|config| other.secure(config), named, "lacks the name in tls_name");

    let site = Site::new();
    let _node = ready(named(site.config()), Ledger::default());
    connect(&site.address, &named(Config::default()).credentials()).unwrap();
}

#[test]
fn what_peers_would_refuse_is_refused_before_anything_is_written() {
    let (site, ours) = (Site::new(), Authority::new("ours"));
    let good = ours.issue();
    let with_key = |key: String| Issued { key, ..good.clone() };
    for (issued, words) in [
        (with_key(ours.issue().key), "tls_key is not the key of the first certificate"),
        (with_key(good.key[..100].into()), "tls_key has no whole private key"),
        (with_key(good.key.replace("PRIVATE", "ENCRYPTED PRIVATE")), "passphrase"),
        (Issued { cert: good.key.clone(), ..good.clone() }, "tls_cert has no certificate"),
        (Issued { ca: good.ca[..100].into(), ..good.clone() }, "tls_ca is damaged"),
        (Authority::new("theirs").issue().trusting(&[&ours]), "does not lead to a CA"),
        (ours.issue_with(|p| p.not_after = date_time_ymd(2001, 2, 3)), "expired at 2001-02-03"),
        (ours.issue_with(|p| p.not_before = date_time_ymd(4000, 1, 1)), "not valid before 4000"),
        (ours.issue_with(|p| p.extended_key_usages = vec![ServerAuth]), "extended key usage"),
        (ours.issue_with(|p| p.extended_key_usages = vec![ClientAuth]), "extended key usage"),
        (ours.issue_with(|p| p.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), "CA:FALSE"),
    ] {
        let config = issued.secure(site.config());
        let shown = format!("{config:?} {:?}", config.validate());
        assert!(!shown.contains(good.key.lines().nth(1).unwrap()), "{shown}");
        assert_fails(Node::start(config, Ledger::default()), ErrorCode::InvalidConfig, &[words]);
    }
    let misnamed = good.secure(site.config()).tls_name("web.invalid");
    assert_fails(misnamed.validate(), ErrorCode::InvalidConfig, &["lacks the name"]);
    let misplaced = site.config().tls_files(&good.key, "cert", "key").validate().unwrap_err();
    assert!(!misplaced.message().contains("BEGIN"), "{misplaced}");
    assert!(files(site.root.path()).is_empty());

    let binary = site.root.path().join("binary");
    fs::write(&binary, b"\x30\x82\x01\x0a").unwrap();
    let der = site.config().tls_files(&binary, &binary, &binary);
    assert_fails(der.validate(), ErrorCode::InvalidConfig, &["tls_ca_file", "convert DER"]);
    assert_fails(
        site.config().secret_file(binary).validate(),
        ErrorCode::InvalidConfig,
        &["keygen"],
    );
}

#[test]
fn a_ca_is_rotated_with_no_failed_write() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let mut rotation = Rotation::start(|config| old.issue().secure(config));
    let both = [&old, &new];
    for (issuer, trusted) in [(&old, &both[..]), (&new, &both), (&new, &[&new])] {
        let secure = |config| issuer.issue().trusting(trusted).secure(config);
        let credentials = secure(Config::default()).credentials();
        rotation.roll(secure, |address| drop(connect(address, &credentials).unwrap()));
    }
    rotation.assert_refuses(&old.issue().trusting(&both).secure(Config::default()).credentials());
}
