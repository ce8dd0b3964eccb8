//! A connection that ends if its client stops reading.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

/// The longest that a client may send nothing of a body, or make no room for its answer.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Stream {
    socket: TcpStream,
    stall_timeout: Duration,
    /// It runs from the first write that found no room, until one finds some.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Stream {
    pub fn new(socket: TcpStream, stall_timeout: Duration) -> Self {
        Self { socket, stall_timeout, stall: None }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, stall_timeout, stall } = self.get_mut();
        let written = Pin::new(socket).poll_write_vectored(context, slices);
        if written.is_ready() {
            *stall = None;
            return written;
        }
        ready!(stall.get_or_insert_with(|| Box::pin(sleep(*stall_timeout))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Otherwise hyper would copy each answer, and the outbox would count it as sent.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::{net::TcpListener, time::timeout};

    use super::*;

    /// Writes until that fails.
    async fn fill(stream: &mut Stream) -> io::ErrorKind {
        loop {
            if let Err(error) = write(stream).await {
                return error.kind();
            }
        }
    }

    async fn write(stream: &mut Stream) -> io::Result<usize> {
        poll_fn(|context| Pin::new(&mut *stream).poll_write(context, &[0; 1 << 16])).await
    }

    #[tokio::test]
    async fn a_write_fails_if_the_client_reads_nothing_and_progress_renews_the_stall_timeout() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut stream = Stream::new(listener.accept().await.unwrap().0, Duration::from_millis(1));
        let failure = timeout(Duration::from_secs(60), fill(&mut stream)).await;
        assert_eq!(failure, Ok(io::ErrorKind::TimedOut));

        std::thread::spawn(move || io::copy(&mut client, &mut io::sink()));
        while write(&mut stream).await.is_err() {
            stream.socket.writable().await.unwrap();
        }
        assert!(stream.stall.is_none());
    }
}
