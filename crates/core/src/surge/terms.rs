//! What a turnstile is told to do, and why it refuses.

use crate::Micros;

/// The floor and the ceiling of an adaptive limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: usize,
    pub max: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { min: 2, max: 10_000 }
    }
}

/// How many requests an upstream is given at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concurrency {
    #[default]
    Unlimited,
    /// A request counts until the end of its response.
    Fixed(usize),
    /// A request counts until its response begins, and after that only towards the ceiling.
    Adaptive(Bounds),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueTerms {
    /// The default is 10,000, or four times the limit if that is more.
    pub size: Option<usize>,
    /// The default is 2 seconds, or up to 30 if responses are slow enough to need it. An adaptive limit extends
    /// the default until overload is proven.
    pub wait: Option<Micros>,
}

/// Why a request gets no slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shed {
    QueueFull,
    /// It lost its place in a full queue to a more deserving request.
    Displaced,
    /// Its turn would not have come in time.
    WaitTooLong,
    TimedOut,
}

impl Shed {
    pub const ALL: [Self; 4] = [Self::QueueFull, Self::Displaced, Self::WaitTooLong, Self::TimedOut];

    pub fn name(self) -> &'static str {
        ["queue_full", "displaced", "wait_too_long", "timed_out"][self as usize]
    }
}
