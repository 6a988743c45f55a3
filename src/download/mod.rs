//! Fetches a model, with its external weights, into the cache.

mod address;
mod transfer;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use address::Address;
use ring::digest;
use transfer::Transfer;

use crate::{
    Error, ErrorKind, Result,
    cache::{self, Entry, Kind, Note, Scratch},
    error::fail,
    model::{Model, Source, content::Content, file::Stamp},
};

/// How often a download reports, even while it waits.
const TICK: Duration = Duration::from_millis(50);

/// What to fetch, and how. It is not `Debug`, since it may hold secrets.
#[derive(Clone)]
pub struct Request {
    pub url: String,
    /// The model file's checksum, in hexadecimal.
    pub sha256: Option<String>,
    /// Sent to the URL's own scheme, host and port, and never on to another.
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
    let entry = Entry::path_of(&cache::root(), Kind::Downloads, address.key());
    let path = entry.join(address.file_name());
    let is_cached = || {
        let is_whole = |(file, _): &(PathBuf, _)| entry.join(file).is_file();
        !request.refresh
            && Note::read(&entry).is_some_and(|note| note.files.iter().all(is_whole))
            && Model::open(Source::File(path.clone())).is_ok()
            && checksum.as_ref().is_none_or(|wanted| sha256(&path).is_ok_and(|found| found == *wanted))
    };
    if !is_cached() {
        let subject = format!("cannot download {address}");
        let _turn = Turn::take(&entry, report).map_err(|error| error.about(&subject))?;
        if !is_cached() {
            store(request, &address, checksum.as_deref(), &entry, report).map_err(|error| error.about(&subject))?;
        }
    }
    Note::mark_used(&entry);
    Ok(path)
}

fn store(request: &Request, address: &Address, checksum: Option<&str>, entry: &Path, report: Report) -> Result<()> {
    let scratch = Scratch::within(entry.parent().unwrap_or(entry)).map_err(unwritable)?;
    let (name, mut transfer) = (PathBuf::from(address.file_name()), Transfer::new(request, address)?);
    let path = scratch.path().join(&name);
    transfer.fetch(address, &path, report)?;
    if let Some(wanted) = checksum
        && let found = sha256(&path)?
        && found != wanted
    {
        fail!(Download, "its sha256 is {found}, not {wanted}");
    }
    let nameless = |error: Error| error.kind().error(error.message().replace(&format!("{path:?}"), "the file"));
    let locations = Model::open(Source::File(path.clone()))
        .and_then(|model| model.weight_locations(|_| false))
        .map_err(nameless)?;
    for location in &locations {
        let fetched = transfer.fetch(&address.beside(location)?, &scratch.path().join(location), report);
        fetched.map_err(|error| error.about(format_args!("its weights {location:?}")))?;
    }
    let files = [name].into_iter().chain(locations).map(|file| (file, None)).collect();
    Note { origin: address.to_string(), files }.write(scratch.path()).map_err(unwritable)?;
    scratch.keep_as(entry).or_else(|_| Entry::remove(entry).and_then(|()| scratch.keep_as(entry))).map_err(unwritable)
}

fn unwritable(error: io::Error) -> Error {
    ErrorKind::Download
        .error(format_args!("cannot write to the cache {:?} (CORTEN_CACHE moves it): {error}", cache::root()))
}

fn sha256(path: &Path) -> Result<String> {
    let (content, mut context) = (Content::File(Stamp::take(path)?), digest::Context::new(&digest::SHA256));
    content.with(|opened| {
        opened.each_piece(0..content.len(), |_, piece| {
            context.update(piece);
            Ok(())
        })
    })?;
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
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
