//! The process signals that a node handles.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGXFSZ, which has this number on Linux, macOS and the BSDs.
const FILE_TOO_LARGE: SignalKind = SignalKind::from_raw(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Reload,
    ReopenLog,
    Stop,
}

#[derive(Debug)]
pub(super) struct ProcessSignals {
    hangup: Signal,
    user_defined1: Signal,
    terminate: Signal,
    interrupt: Signal,
    quit: Signal,
}

impl ProcessSignals {
    pub(super) fn install() -> io::Result<Self> {
        // Their default action ends the process: SIGXFSZ where a full disk would only fail a write, and SIGUSR2,
        // which upgrades nginx's binary. A handler outlives its stream, so they are now ignored.
        for ignored in [FILE_TOO_LARGE, SignalKind::user_defined2()] {
            drop(signal(ignored)?);
        }
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            user_defined1: signal(SignalKind::user_defined1())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
        })
    }

    /// Cancel safe.
    pub(super) async fn receive_action(&mut self) -> Action {
        tokio::select! {
            _ = self.hangup.recv() => Action::Reload,
            _ = self.user_defined1.recv() => Action::ReopenLog,
            _ = self.terminate.recv() => Action::Stop,
            _ = self.interrupt.recv() => Action::Stop,
            _ = self.quit.recv() => Action::Stop,
        }
    }
}
