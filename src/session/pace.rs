//! What a session has learned of runs with one set of input shapes: how long they take, and on how many threads.
//!
//! Splitting a small run among threads often costs more than it saves, and only a trial tells. So now and then a few
//! runs go to the side that is not in favour.

use std::time::Duration;

/// How long a run will take, as far as that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Pace {
    #[default]
    Unknown,
    /// Sure to be over sooner than another thread could be woken.
    Instant,
    /// Sure to be over before a person would notice.
    Brief,
    /// Likely to be brief, though the data could make it long.
    Quick,
    /// Likely to be long.
    Long,
}

/// Which of a session's two engine sessions serves a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Width {
    #[default]
    AllThreads,
    OneThread,
}

const INSTANT: Duration = Duration::from_micros(25);
const QUICK: Duration = Duration::from_micros(500);
const QUICK_STREAK: u32 = 64;
const BRIEF: Duration = Duration::from_millis(20);
const LONG: Duration = Duration::from_millis(250);
/// Longer runs gain from threads, and a trial would be felt.
const LONGEST_TRIED: Duration = Duration::from_millis(5);
const TRIAL_RUNS: usize = 7;
/// Runs between trials: few at first, then more each time that a trial changes nothing.
const FIRST_GAP: u32 = 16;
/// The winner can change with the machine's other work, so the gap grows only until trials cost one part in this many,
/// and are this far apart.
const TRIAL_SHARE: u32 = 400;
const LEAST_SETTLED_GAP: Duration = Duration::from_millis(100);
/// Instant runs go untimed for this many at a time.
const UNTIMED_RUNS: u32 = 255;

#[derive(Debug, Clone, Default)]
pub struct History {
    pub key: u64,
    pub pace: Pace,
    quick_runs: u32,
    favoured: Width,
    /// The latest times of the favoured side, and of the trial in progress.
    recent: Vec<Duration>,
    trial: Option<Vec<Duration>>,
    runs_since_trial: u32,
    gap: u32,
}

fn median(times: &[Duration]) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

impl History {
    pub fn new(key: u64) -> Self {
        Self { key, gap: FIRST_GAP, ..Self::default() }
    }

    pub fn next_width(&self) -> Width {
        match (self.favoured, &self.trial) {
            (favoured, None) => favoured,
            (Width::AllThreads, Some(_)) => Width::OneThread,
            (Width::OneThread, Some(_)) => Width::AllThreads,
        }
    }

    /// Whether a one-thread session might be quicker for these runs.
    pub fn is_worth_a_trial(&self) -> bool {
        self.recent.len() == TRIAL_RUNS && self.recent.iter().any(|&took| took < LONGEST_TRIED)
    }

    /// `sure` says that the same shapes will always cost the same.
    pub fn note_pace(&mut self, took: Duration, sure: bool) {
        self.quick_runs = if took < BRIEF { self.quick_runs.saturating_add(u32::from(took < QUICK)) } else { 0 };
        self.pace = match took {
            _ if self.pace == Pace::Instant => Pace::Instant,
            _ if took >= LONG => Pace::Long,
            _ if !sure && self.quick_runs >= QUICK_STREAK => Pace::Quick,
            _ if !sure || took >= BRIEF => Pace::Unknown,
            _ if took >= INSTANT => Pace::Brief,
            _ => Pace::Instant,
        };
    }

    /// Notes the time of a run that had the session to itself. Gives how many may follow it untimed.
    pub fn note_time(&mut self, width: Width, took: Duration, can_try: bool) -> u32 {
        if width != self.next_width() {
            return 0;
        }
        if let Some(trial) = &mut self.trial {
            trial.push(took);
            let usual = median(&self.recent);
            // The first run of a trial is cold, and proves nothing.
            let hopeless = trial.len() >= 3 && trial.iter().all(|&took| took > usual.mul_f32(1.3));
            if hopeless || trial.len() == TRIAL_RUNS {
                self.end_trial(usual);
            }
            return 0;
        }
        if self.recent.len() == TRIAL_RUNS {
            self.recent.remove(0);
        }
        self.recent.push(took);
        let untimed = if self.pace == Pace::Instant && self.recent.len() == TRIAL_RUNS { UNTIMED_RUNS } else { 0 };
        self.runs_since_trial = self.runs_since_trial.saturating_add(1 + untimed);
        if can_try && self.runs_since_trial >= self.gap && self.is_worth_a_trial() {
            self.trial = Some(Vec::new());
            return 0;
        }
        untimed
    }

    fn end_trial(&mut self, usual: Duration) {
        let (tried, times) = (self.next_width(), self.trial.take().unwrap_or_default());
        // One thread wins a tie, since it leaves the other cores free.
        let margin = if tried == Width::OneThread { 1.0 } else { 0.9 };
        if median(&times) <= usual.mul_f32(margin) {
            (self.favoured, self.recent, self.gap) = (tried, times, FIRST_GAP);
        } else {
            let lost: Duration = times.iter().map(|took| took.saturating_sub(usual)).sum();
            let longest = lost.saturating_mul(TRIAL_SHARE).max(LEAST_SETTLED_GAP).div_duration_f32(usual);
            self.gap = self.gap.saturating_mul(4).min(longest as u32);
        }
        self.runs_since_trial = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 2,000 runs that go to one thread, given each side's microseconds.
    fn share_on_one_thread(history: &mut History, all_threads: u64, one_thread: u64) -> f32 {
        let on_one = |_: &u32| {
            let width = history.next_width();
            let took = Duration::from_micros(if width == Width::OneThread { one_thread } else { all_threads });
            history.note_time(width, took, true);
            width == Width::OneThread
        };
        (0..2000).filter(on_one).count() as f32 / 2000.0
    }

    #[test]
    fn runs_settle_on_the_quicker_side() {
        assert!(share_on_one_thread(&mut History::new(0), 60, 50) > 0.97);
        assert!(share_on_one_thread(&mut History::new(0), 300, 500) < 0.01);
    }

    #[test]
    fn runs_follow_a_change_in_the_winner() {
        let mut history = History::new(0);
        (0..20).for_each(|_| assert!(share_on_one_thread(&mut history, 750, 530) > 0.95));
        assert!(share_on_one_thread(&mut history, 350, 530) < 0.3);
    }

    #[test]
    fn long_runs_are_never_tried() {
        assert_eq!(share_on_one_thread(&mut History::new(0), 30_000, 20_000), 0.0);
    }

    #[test]
    fn a_quick_run_is_instant_only_if_sure() {
        let mut history = History::new(0);
        history.note_pace(Duration::from_micros(2), false);
        assert_eq!(history.pace, Pace::Unknown);
        history.note_pace(Duration::from_micros(2), true);
        assert_eq!(history.pace, Pace::Instant);
    }
}
