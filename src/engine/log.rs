//! Log records wait here until the host takes them, so that no engine thread ever runs the host's code.

use std::{
    mem,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    process::{PerProcess, lock},
    words::{choice, printable},
};

choice!(LogLevel, "log level", { Verbose = "verbose", Info = "info", Warning = "warning", Error = "error", Fatal = "fatal" });

impl From<LogLevel> for ort::logging::LogLevel {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Verbose => Self::Verbose,
            LogLevel::Info => Self::Info,
            LogLevel::Warning => Self::Warning,
            LogLevel::Error => Self::Error,
            LogLevel::Fatal => Self::Fatal,
        }
    }
}

#[derive(Debug)]
pub struct Record {
    pub level: LogLevel,
    pub message: String,
}

const MOST_WAITING: usize = 10_000;
/// What the engine logs as well as returns. The caller gets it as an error, and decides whether it is news.
const ALSO_RETURNED: [&str; 3] = ["Non-zero status code returned", "Exiting due to terminate", "Exception during"];
/// What it logs at every run that gives an output another shape than the model declares, as LightGBM's models do.
const MISDECLARED: &str = "Expected shape from model";

#[derive(Default)]
struct Backlog {
    records: Vec<Record>,
    dropped: usize,
}

static BACKLOG: PerProcess<Mutex<Backlog>> = PerProcess::new();
static ANY_WAITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn record(level: LogLevel, message: String) {
    let mut backlog = lock(BACKLOG.get());
    if backlog.records.len() < MOST_WAITING {
        backlog.records.push(Record { level, message });
    } else {
        backlog.dropped += 1;
    }
    ANY_WAITING.store(true, Relaxed);
}

pub(super) fn from_engine(level: ort::logging::LogLevel, _category: &str, tag: &str, _place: &str, message: &str) {
    use ort::logging::LogLevel as Theirs;
    let level = match level {
        // The crate starts the engine at its most verbose, until we can say otherwise.
        Theirs::Verbose | Theirs::Info if super::running().is_none() => return,
        _ if ALSO_RETURNED.iter().any(|start| message.starts_with(start)) => LogLevel::Verbose,
        _ if message.starts_with(MISDECLARED) => LogLevel::Verbose,
        Theirs::Verbose => LogLevel::Verbose,
        Theirs::Info => LogLevel::Info,
        Theirs::Warning => LogLevel::Warning,
        Theirs::Error => LogLevel::Error,
        Theirs::Fatal => LogLevel::Fatal,
    };
    let text = match tag {
        "" | "corten" => message.to_string(),
        _ => format!("[{tag}] {message}"),
    };
    record(level, printable(text.trim_end()));
}

#[inline]
pub fn any_waiting() -> bool {
    ANY_WAITING.load(Relaxed)
}

/// Takes the records that are waiting, oldest first.
pub fn take() -> Vec<Record> {
    let mut backlog = lock(BACKLOG.get());
    ANY_WAITING.store(false, Relaxed);
    let Backlog { mut records, dropped } = mem::take(&mut *backlog);
    if dropped > 0 {
        records.push(Record { level: LogLevel::Warning, message: format!("{dropped} more records were dropped") });
    }
    records
}
