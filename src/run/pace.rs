//! What a session has learned of how long its runs take.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// How long a run will take, as far as that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Pace {
    #[default]
    Unknown,
    /// Sure to be over sooner than another thread could be woken.
    Instant,
    /// Sure to be over before a person would notice.
    Brief,
    /// Likely to be long.
    Long,
}

const INSTANT: Duration = Duration::from_micros(25);
const BRIEF: Duration = Duration::from_millis(20);
const LONG: Duration = Duration::from_millis(250);
const PLACES: usize = 256;
const PACE_BITS: u64 = 0b11;

/// The pace last measured for each set of input shapes, by their hash. A new entry may push out an old one.
pub(crate) struct Paces {
    pub predictable: bool,
    entries: [AtomicU64; PLACES],
}

impl Paces {
    pub fn new(predictable: bool) -> Self {
        Self { predictable, entries: [const { AtomicU64::new(0) }; PLACES] }
    }

    fn entry(&self, key: u64) -> &AtomicU64 {
        &self.entries[(key >> 2) as usize % PLACES]
    }

    pub fn recall(&self, key: u64) -> Pace {
        match self.entry(key).load(Relaxed) ^ (key & !PACE_BITS) {
            1 => Pace::Instant,
            2 => Pace::Brief,
            3 => Pace::Long,
            _ => Pace::Unknown,
        }
    }

    /// `sure` says that the same key will always cost the same.
    pub fn record(&self, key: u64, took: Duration, sure: bool) -> Pace {
        let pace = match took {
            _ if took >= LONG => Pace::Long,
            _ if !sure || took >= BRIEF => Pace::Unknown,
            _ if took >= INSTANT => Pace::Brief,
            _ => Pace::Instant,
        };
        self.entry(key).store(key & !PACE_BITS | pace as u64, Relaxed);
        pace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_holds_only_for_its_own_key_and_only_if_sure() {
        let (paces, key, quick) = (Paces::new(true), 0x1234_5678_9abc, Duration::from_micros(2));
        paces.record(key, quick, true);
        assert_eq!(paces.recall(key), Pace::Instant);
        assert_eq!(paces.recall(key + (1 << 40)), Pace::Unknown);
        paces.record(key, quick, false);
        assert_eq!(paces.recall(key), Pace::Unknown);
        paces.record(key, LONG, false);
        assert_eq!(paces.recall(key), Pace::Long);
    }
}
