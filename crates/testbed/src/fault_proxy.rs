//! A TCP proxy that loses selected requests or replies.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

/// What is lost before the proxy closes the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The server never receives the request.
    Request,
    /// The server executes the request, and the client receives no reply.
    Reply,
}

/// The bytes that select a request, and the losses to inject, last first.
type Schedule = Mutex<(Vec<u8>, Vec<Loss>)>;

/// Forwards to a port on 127.0.0.1 until it is dropped.
#[derive(Debug)]
pub struct FaultProxy {
    address: SocketAddr,
    schedule: Arc<Schedule>,
    is_stopped: Arc<AtomicBool>,
}

impl FaultProxy {
    /// Starts with no losses scheduled.
    pub fn start(target_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound listener");
        let proxy = Self { address, schedule: Arc::default(), is_stopped: Arc::default() };
        let (schedule, is_stopped) = (proxy.schedule.clone(), proxy.is_stopped.clone());
        spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !is_stopped.load(SeqCst)) {
                let schedule = schedule.clone();
                spawn(move || forward_connection(client, target_port, &schedule));
            }
        });
        proxy
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Injects `losses`, in order, into the next requests that contain `pattern`.
    pub fn schedule_losses(&self, pattern: &[u8], losses: &[Loss]) {
        *self.schedule.lock().expect("no panic") = (pattern.to_vec(), losses.iter().rev().copied().collect());
    }

    /// The number of scheduled losses that have not been injected.
    pub fn pending_loss_count(&self) -> usize {
        self.schedule.lock().expect("no panic").1.len()
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        // Wakes the accepting thread, so that it exits.
        let _ = TcpStream::connect(self.address);
    }
}

fn forward_connection(mut client: TcpStream, target_port: u16, schedule: &Schedule) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port))?;
    let loses_reply = Arc::new(AtomicBool::new(false));
    let (mut replies, mut destination, is_lost) =
        (server.try_clone()?, client.try_clone()?, loses_reply.clone());
    spawn(move || {
        let mut buffer = [0; 64 * 1024];
        while let Ok(length @ 1..) = replies.read(&mut buffer) {
            if is_lost.load(SeqCst) || destination.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        destination.shutdown(Shutdown::Both)
    });
    let mut buffer = [0; 64 * 1024];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let request = &buffer[..length];
        let loss = {
            let (pattern, losses) = &mut *schedule.lock().expect("no panic");
            losses.pop_if(|_| request.windows(pattern.len()).any(|window| window == pattern))
        };
        match loss {
            Some(Loss::Request) => break,
            Some(Loss::Reply) => loses_reply.store(true, SeqCst),
            None => {}
        }
        server.write_all(request)?;
    }
    server.shutdown(Shutdown::Both)
}
