//! The bytes of a connection with TLS: hidden, large, altered, or never finished.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
};

use parking_lot::Mutex;
use raftwright::{limits::MAX_COMMAND_BYTES, offline, security::keygen};

use super::*;

/// Passes connections on to a node, and keeps what goes either way.
struct Relay {
    address: String,
    shared: Arc<Tap>,
}

#[derive(Default)]
struct Tap {
    seen: Mutex<Vec<u8>>,
    /// Flips a bit of the next bytes that pass.
    damage: AtomicBool,
    closed: AtomicBool,
}

impl Relay {
    fn to(site: &Site) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (shared, target) = (Arc::new(Tap::default()), site.address.clone());
        let tap = shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !tap.closed.load(SeqCst)) {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in
                    [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
                {
                    let tap = tap.clone();
                    thread::spawn(move || {
                        let _ = tap.pass(&from, &to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        Self { address, shared }
    }

    fn saw(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.shared.seen.lock()).contains(text)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

impl Tap {
    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = [0; 4096];
        while let count @ 1.. = from.read(&mut buffer)? {
            self.seen.lock().extend(&buffer[..count]);
            buffer[count - 1] ^= u8::from(self.damage.swap(false, SeqCst));
            to.write_all(&buffer[..count])?;
        }
        Ok(())
    }
}

/// Two nodes that know each other only by their relays' addresses.
fn relayed(
    sites: &[Site; 2],
    secure: impl Fn(Config) -> Config,
) -> ([Relay; 2], [Node<Ledger>; 2]) {
    let relays = sites.each_ref().map(Relay::to);
    let nodes = [0, 1].map(|n| {
        let config =
            sites[n].joiner(&format!("hidden-name-{n}"), &[&relays[0].address, &relays[1].address]);
        let config = secure(config.advertise(&relays[n].address).expect(2));
        Node::start(config, Ledger::default()).unwrap()
    });
    nodes.iter().for_each(|node| node.with_timeout(PATIENCE).ready().wait().unwrap());
    (relays, nodes)
}

#[test]
fn a_relay_reads_commands_and_names_only_without_a_secret() {
    for secret in [None, Some(keygen().unwrap())] {
        let sites = [Site::new(), Site::new()];
        let secure = |config| secret.iter().fold(config, Config::secret);
        let (relays, nodes) = relayed(&sites, secure);
        nodes[0].propose("hidden-command").wait().unwrap();
        assert_eq!(lines(&nodes[1]), ["hidden-command"]);
        let credentials = secure(Config::default()).credentials();
        connect(&relays[0].address, &credentials).unwrap().status().unwrap();
        for text in ["hidden-command", "hidden-name", "RAFTWRT"] {
            assert_eq!(relays.iter().any(|relay| relay.saw(text)), secret.is_none(), "{text}");
        }
    }
}

#[test]
fn a_flipped_bit_costs_a_connection_and_no_write() {
    let (sites, secret) = ([Site::new(), Site::new()], keygen().unwrap());
    let (relays, nodes) = relayed(&sites, |config| config.secret(&secret));
    let mut sent = Vec::new();
    for round in 0..4 {
        relays.iter().for_each(|relay| relay.shared.damage.store(true, SeqCst));
        sent.extend(write(&nodes[round % 2], sent.len()..sent.len() + 10));
        assert!(relays.iter().any(|relay| !relay.shared.damage.load(SeqCst)));
    }
    nodes.iter().for_each(|node| assert_eq!(lines(node), sent));
}

#[test]
fn the_largest_command_a_snapshot_and_a_backup_cross_tls() {
    let secret = keygen().unwrap();
    let mut cluster =
        cluster_with(2, move |config| config.secret(&secret).snapshot_every(10).keep_log(1));
    let follower = 1 - cluster.leader().unwrap();
    let mut sent = vec!["0123456789abcdef".repeat(MAX_COMMAND_BYTES / 16)];
    cluster.node(follower).propose(&sent[0]).wait().unwrap();
    // Each backup takes a snapshot, and the log is trimmed behind it.
    let backup = cluster.data_dir(0).with_file_name("backup");
    for node in [0, 1, 0, 1] {
        sent.extend(write(cluster.node(0), sent.len()..sent.len() + 20));
        cluster.admin(node).unwrap().backup(&backup).unwrap();
    }
    let newcomer = cluster.add().unwrap();
    assert!(lines(cluster.node(newcomer)) == sent);
    let applied = |ledger: &Ledger| ledger.positions.len();
    let applied = cluster.node(newcomer).read(raftwright::Consistency::Linearizable, applied);
    assert!(applied.wait().unwrap() < sent.len(), "it got no snapshot");

    let site = Site::new();
    offline::restore(site.data_dir(), backup).unwrap();
    assert!(lines(&site.start(Ledger::default())) == sent);
}

/// What an admin client sends first.
fn client_hello(secret: &str) -> Vec<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::scope(|scope| {
        scope.spawn(|| connect(&address, &Credentials::secret(secret)).unwrap_err());
        let (mut stream, mut record) = (listener.accept().unwrap().0, vec![0; 5]);
        stream.read_exact(&mut record).unwrap();
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        stream.read_exact(&mut record[5..]).unwrap();
        record
    })
}

fn send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The node may hang up before the end.
    let _ = stream.write_all(bytes);
    stream
}

/// All that the node sends before it hangs up, which it must.
fn rest(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn junk_and_unfinished_handshakes_are_hung_up_on_and_harm_nothing() {
    let (site, secret) = (Site::new(), keygen().unwrap());
    let node = ready(site.config().secret(&secret), Ledger::default());
    assert!(rest(send(&site.address, b"GET / HTTP/1.1\r\n\r\n")).contains("Raft port"));

    let hello = client_hello(&secret);
    let endless = [&b"\x16\x03\x03\x40\x00\x01\xff\xff\xff"[..], &[0; 100_000]].concat();
    let early_frame = [&hello[..], b"\x17\x03\x03\x00\x20", &[7; 32]].concat();
    let openings =
        [&b""[..], b"R", b"\x16", &hello[..50], &hello, &early_frame, &endless, &[0xff; 64]];
    // More than may wait at once.
    let streams: Vec<_> =
        openings.repeat(25).iter().map(|bytes| send(&site.address, bytes)).collect();
    assert_eq!(node.propose("a").wait(), Ok(1));
    eventually("an admin client gets in", || {
        connect(&site.address, &Credentials::secret(&secret)).is_ok()
    });
    for stream in streams {
        assert!(!rest(stream).contains("solo"));
    }
    assert_eq!(node.propose("b").wait(), Ok(2));
}

#[test]
fn a_client_of_tls_1_2_is_refused() {
    let (site, secret) = (Site::new(), keygen().unwrap());
    let _node = ready(site.config().secret(&secret), Ledger::default());
    let mut hello = client_hello(&secret);
    let versions = hello.windows(7).position(|w| w == b"\x00\x2b\x00\x03\x02\x03\x04").unwrap();
    hello[versions + 6] = 0x03;
    // A fatal `protocol_version` alert.
    assert_eq!(rest(send(&site.address, &hello)), "\x15\x03\x03\x00\x02\x02\x46");
}
