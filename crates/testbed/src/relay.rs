//! Distance, on loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// A TCP relay that holds back what passes through it, without limiting how much is on its way.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    alive: Option<Arc<()>>,
}

impl Relay {
    /// Relays to a port on 127.0.0.1, adding `round_trip` to each exchange.
    pub fn start(target: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound listener");
        let alive = Arc::new(());
        let relay = Arc::downgrade(&alive);
        spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| relay.strong_count() > 0) {
                // If the target is down, the client sees its connection close.
                let _ = join(near, target, round_trip / 2, &relay);
            }
        });
        Self { address, alive: Some(alive) }
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.alive = None;
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}

fn join(near: TcpStream, target: u16, delay: Duration, relay: &Weak<()>) -> io::Result<()> {
    let far = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    carry(near.try_clone()?, far.try_clone()?, delay, relay.clone())?;
    carry(far, near, delay, relay.clone())
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration, relay: Weak<()>) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_transit) = mpsc::channel();
    spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
    spawn(move || {
        for (due, bytes) in in_transit {
            sleep(due.saturating_duration_since(Instant::now()));
            if relay.strong_count() == 0 || to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
