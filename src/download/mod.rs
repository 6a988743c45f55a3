//! Fetches a model, with its external weights, into the cache.

mod address;
mod hub;
mod proxy;
mod stored;
mod transfer;
mod weights;

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use address::Address;
use transfer::Transfer;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    Error, ErrorKind, Result,
    cache::{self, Entry, Kind, Note, Scratch},
    error::{Blame, fail},
    model::{Model, Source},
};

/// How often a download reports, even while it waits.
const TICK: Duration = Duration::from_millis(50);

/// What to fetch, and how. It is not `Debug`, since it may hold secrets.
#[derive(Clone)]
pub struct Request {
    pub url: String,
    /// The model file's checksum, in hexadecimal.
    pub sha256: Option<String>,
    /// Sent to the URL's own scheme, host and port, or to `HF_ENDPOINT` in the Hub's place, and never on to another.
    pub headers: Vec<(String, String)>,
    /// The longest wait for a connection, a reply, or more data.
    pub timeout: Duration,
    /// Fetch it again even if it is in the cache.
    pub refresh: bool,
    /// The most that the model and its weights may hold together.
    pub max_bytes: u64,
}

impl Default for Request {
    fn default() -> Self {
        let (timeout, max_bytes) = (Duration::from_secs(30), 64 << 30);
        Self { url: String::new(), sha256: None, headers: Vec::new(), timeout, refresh: false, max_bytes }
    }
}

impl Request {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}

/// How far one file has come.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub name: &'a str,
    pub received: u64,
    pub total: Option<u64>,
}

/// Hears of progress twenty times a second, and ends the download by failing.
pub type Report<'a> = &'a mut dyn FnMut(Option<Progress>) -> Result<()>;

/// Gives the path of the model in the cache, fetching it unless it is there.
pub fn fetch(request: &Request, report: Report) -> Result<PathBuf> {
    let address = Address::parse(&request.url)?;
    let checksum = request.sha256.as_deref().map(str::to_ascii_lowercase);
    if checksum.as_ref().is_some_and(|text| text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        fail!(Config, "sha256 must be 64 hexadecimal digits");
    }
    let entry_for = |key| Entry::path_of(&cache::root(), Kind::Downloads, key);
    let (entry, checksum) = (entry_for(address.key()), checksum.as_deref());
    let cached = || if request.refresh { None } else { stored::find(&entry, &address, checksum) };
    let in_turn = || {
        // Workers that each have a presigned URL of their own have only the checksum in common.
        let by_checksum = checksum.map(|checksum| entry_for(xxh3_128(checksum.as_bytes())));
        let _turns = (by_checksum.map(|entry| Turn::take(&entry, report)).transpose()?, Turn::take(&entry, report)?);
        cached().map_or_else(|| store(request, &address, checksum, &entry, report), Ok)
    };
    let path =
        cached().map_or_else(in_turn, Ok).map_err(|error| error.about(format_args!("cannot download {address}")))?;
    Note::mark_used(path.parent().unwrap_or(&entry));
    Ok(path)
}

fn store(
    request: &Request,
    address: &Address,
    checksum: Option<&str>,
    entry: &Path,
    report: Report,
) -> Result<PathBuf> {
    let scratch = Scratch::within(entry.parent().unwrap_or(entry)).map_err(unwritable)?;
    let (name, mut transfer) = (PathBuf::from(address.file_name()), Transfer::new(request, address)?);
    let path = scratch.path().join(&name);
    let source = transfer.source().clone();
    let is_mirrored = source.url != address.url;
    transfer.fetch(&source, &path, checksum.is_some(), report).map_err(|error| match is_mirrored {
        true => error.about(format_args!("at {source} (HF_ENDPOINT)")),
        false => error,
    })?;
    if let Some(wanted) = checksum
        && let found = stored::sha256(&path).blame(ErrorKind::Download, "cannot read it back")?
        && found != wanted
    {
        fail!(Download, "its sha256 is {found}, not {wanted}");
    }
    let nameless = |error: Error| error.kind().error(error.message().replace(&format!("{path:?}"), "the file"));
    let model = Model::open(Source::File(path.clone())).map_err(nameless)?;
    let locations = model.weight_locations(|_| false).map_err(nameless)?;
    for location in &locations {
        let fetched = transfer.fetch(&source.beside(location)?, &scratch.path().join(location), false, report);
        fetched.map_err(|error| error.about(format_args!("its weights {location:?}")))?;
    }
    weights::check(&model, scratch.path())?;
    // Windows cannot rename a folder while a file in it is open.
    drop(model);
    let identity = checksum.map(|checksum| stored::identity(checksum, address, !locations.is_empty()));
    let files = [(name.clone(), identity)].into_iter().chain(locations.into_iter().map(|file| (file, None))).collect();
    Note { origin: address.to_string(), files }.write(scratch.path()).map_err(unwritable)?;
    let kept = scratch.keep_as(entry).or_else(|_| Entry::remove(entry).and_then(|()| scratch.keep_as(entry)));
    kept.map(|()| entry.join(name)).map_err(unwritable)
}

/// An environment variable that is set to something.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn unwritable(error: io::Error) -> Error {
    ErrorKind::Download
        .error(format_args!("cannot write to the cache {:?} (CORTEN_CACHE moves it): {error}", cache::root()))
}

/// Lets one process fetch a URL while the others wait for it. Without it they would only repeat its work.
struct Turn(File, PathBuf);

impl Turn {
    fn take(entry: &Path, report: Report) -> Result<Self> {
        let path = entry.with_extension("lock");
        cache::make_private(entry.parent().unwrap_or(entry)).map_err(unwritable)?;
        let file = File::options().write(true).create(true).truncate(false).open(&path).map_err(unwritable)?;
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            report(None)?;
            thread::sleep(TICK);
        }
        Ok(Self(file, path))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.1);
        // Closing would not do, if a forked child holds the file too.
        let _ = self.0.unlock();
    }
}
