//! Loopback ports that stay free while their server is down.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports that the kernel hands to outgoing connections and to listeners on port 0.
const PORTS: Range<u16> = 20_000..32_000;

/// A TCP port on 127.0.0.1 that no other test, in any process, takes while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock, which the kernel releases even after a crash.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Self {
        let start = RandomState::new().hash_one(0) as usize % PORTS.len();
        let mut candidates = PORTS.cycle().skip(start).take(PORTS.len());
        candidates.find_map(Self::try_reserve).expect("no free port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _lock: lock })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
