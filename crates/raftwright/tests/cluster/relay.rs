//! A relay in front of a node, which breaks a connection at a chosen request.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use socket2::SockRef;

pub struct Relay {
    pub address: String,
    listener: TcpListener,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    /// Passes everything on to `node`, but no answer once the client has sent `word`.
    pub fn breaking_at(word: &'static str, node: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let connections = Arc::new(AtomicUsize::new(0));
        let (theirs, count) = (listener.try_clone().unwrap(), connections.clone());
        let node = node.to_owned();
        thread::spawn(move || {
            while let Ok((client, _)) = theirs.accept() {
                count.fetch_add(1, SeqCst);
                let node = TcpStream::connect(&node).unwrap();
                thread::spawn(move || pass_on(client, node, word));
            }
        });
        Self { address, listener, connections }
    }

    /// How many it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn pass_on(mut client: TcpStream, mut node: TcpStream, word: &str) -> io::Result<()> {
    let (mut from, mut to) = (node.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    let (mut sent, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        sent.extend(&buffer[..count]);
        if String::from_utf8_lossy(&sent).contains(word) {
            client.shutdown(Shutdown::Both)?;
        }
        node.write_all(&buffer[..count])?;
    }
    node.shutdown(Shutdown::Both)
}
