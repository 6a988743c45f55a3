//! One file over HTTP. A thread of its own talks to the server, so that the caller can stop at any moment.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use ureq::{
    Agent, Body,
    http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header},
    tls::{RootCerts, TlsConfig},
};

use super::{Address, Progress, Report, Request, TICK, hub::Hub, proxy::proxy_for, unwritable};
use crate::{
    Error, ErrorKind, Result,
    error::{Blame, fail},
};

const MOST_REDIRECTS: usize = 10;
/// The waits before each new attempt. An attempt that gets further than any before it starts them afresh.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(800), Duration::from_millis(2400)];
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const BUFFER: usize = 512 << 10;
/// The codings that change the bytes. Object stores repeat whatever else the uploader put in `Content-Encoding`.
const COMPRESSIONS: [&str; 7] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress", "x-compress"];

/// What the files of one model share.
#[derive(Clone)]
pub struct Transfer {
    /// Where the model is asked for. Only its origin is sent `headers`.
    source: Address,
    headers: HeaderMap,
    hub: Option<Hub>,
    timeout: Duration,
    max_bytes: u64,
    bytes_left: u64,
}

#[derive(Default)]
struct Shared {
    received: AtomicU64,
    /// 0 while it is unknown.
    total: AtomicU64,
    abandoned: AtomicBool,
}

enum Failure {
    Final(Error),
    /// Worth another attempt, perhaps after a pause that the server asked for.
    Passing(String, Option<Duration>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Transfer {
    pub fn new(request: &Request, address: &Address) -> Result<Self> {
        let (hub, mut headers) = (Hub::of(address)?, HeaderMap::new());
        let logins = hub.iter().flat_map(|hub| &hub.login).chain(&address.authorization);
        let from_url = logins.map(|value| ("authorization", value));
        for (name, value) in from_url.chain(request.headers.iter().map(|(name, value)| (name.as_str(), value))) {
            let name = HeaderName::try_from(name).blame(ErrorKind::Config, "headers")?;
            let value = HeaderValue::try_from(value).blame(ErrorKind::Config, format_args!("headers[{name:?}]"))?;
            headers.insert(name, value);
        }
        let &Request { timeout, max_bytes, .. } = request;
        let source = hub.as_ref().map_or(address, |hub| &hub.address).clone();
        Ok(Self { source, headers, hub, timeout, max_bytes, bytes_left: max_bytes })
    }

    pub fn source(&self) -> &Address {
        &self.source
    }

    /// Writes what is at `address` to a new file. `is_checked` says that the caller has the file's checksum.
    pub fn fetch(&mut self, address: &Address, path: &Path, is_checked: bool, report: Report) -> Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(unwritable)?;
        let file = File::create_new(path).map_err(unwritable)?;
        let (shared, (sender, receiver)) = (Arc::new(Shared::default()), mpsc::channel());
        let (transfer, address) = (self.clone(), address.clone());
        let job = Job { transfer, address, file, shared: shared.clone(), is_checked, resumption: None };
        let talker = thread::Builder::new().name("corten-download".into());
        talker.spawn(move || sender.send(job.run())).blame(ErrorKind::Download, "cannot start a thread")?;

        let name = path.file_name().unwrap_or_default().to_string_lossy();
        loop {
            let outcome = receiver.recv_timeout(TICK);
            let (received, total) = (shared.received.load(Relaxed), shared.total.load(Relaxed));
            report(Some(Progress { name: &name, received, total: (total > 0).then_some(total) }))
                .inspect_err(|_| shared.abandoned.store(true, Relaxed))?;
            match outcome {
                Ok(outcome) => return outcome.map(|()| self.bytes_left -= received),
                Err(RecvTimeoutError::Disconnected) => fail!(Download, "the download panicked"),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn agent(&self, address: &Address) -> Result<Agent> {
        #[expect(deprecated, reason = "the other provider is a far larger C library to build from source")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy_for(&address.url)?)
            .user_agent(concat!("corten/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .input_buffer_size(BUFFER)
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_recv_response(Some(self.timeout))
            .timeout_per_read(Some(self.timeout))
            .timeout_per_write(Some(self.timeout));
        Ok(config.build().into())
    }
}

struct Job {
    transfer: Transfer,
    address: Address,
    file: File,
    shared: Arc<Shared>,
    is_checked: bool,
    /// `None` while the next attempt must start over.
    resumption: Option<Resumption>,
}

/// What would show that the rest of a file does not belong to the start that we hold.
enum Resumption {
    Validator(HeaderValue),
    Checksum,
}

impl Job {
    fn run(mut self) -> Result<()> {
        let (mut pauses, mut furthest) = (PAUSES.into_iter(), 0);
        loop {
            let (outcome, received) = (self.attempt(), self.shared.received.load(Relaxed));
            if received > furthest {
                (pauses, furthest) = (PAUSES.into_iter(), received);
            }
            match (outcome, pauses.next().filter(|_| !self.shared.abandoned.load(Relaxed))) {
                (Ok(()), _) => return Ok(()),
                (Err(Failure::Final(error)), _) => return Err(error),
                (Err(Failure::Passing(_, asked)), Some(pause)) => {
                    thread::sleep(asked.unwrap_or(pause).min(LONGEST_PAUSE))
                }
                (Err(Failure::Passing(why, _)), None) => fail!(Download, "{why}, in {} attempts", PAUSES.len() + 1),
            }
        }
    }

    fn attempt(&mut self) -> Result<(), Failure> {
        let held = self.shared.received.load(Relaxed);
        let response = self.ask(held)?;
        let text = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let status = response.status();
        match status.as_u16() {
            206 if held > 0 && text(header::CONTENT_RANGE).is_some_and(|range| self.accept_range(range, held)) => {}
            200 => self.start_over(&response)?,
            206 | 416 => {
                self.resumption = None;
                return Err(Failure::Passing("the server sent the wrong part".into(), None));
            }
            408 | 429 | 500 | 502..=504 => {
                let pause = text(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
                return Err(Failure::Passing(format!("the server answered {status}"), pause));
            }
            code => match &self.transfer.hub {
                Some(hub) if matches!(code, 401 | 403) => {
                    fail!(Download, "the server answered {status}; {}", hub.advice())
                }
                _ => fail!(Download, "the server answered {status}"),
            },
        }
        let codings = response.headers().get_all(header::CONTENT_ENCODING).iter().filter_map(|it| it.to_str().ok());
        let is_compression = |coding: &&str| COMPRESSIONS.iter().any(|known| known.eq_ignore_ascii_case(coding));
        if let Some(coding) = codings.flat_map(|list| list.split(',')).map(str::trim).find(is_compression) {
            fail!(Download, "the server sent it encoded as {coding:?}, unasked");
        }
        self.receive(response.into_body())
    }

    /// Whether a `Content-Range` continues the file. It also tells the size, which the first reply may have left out.
    fn accept_range(&self, range: &str, held: u64) -> bool {
        let known = self.shared.total.load(Relaxed);
        let total = range.rsplit_once('/').and_then(|(_, total)| total.parse().ok()).unwrap_or(known);
        let continues = range.starts_with(&format!("bytes {held}-")) && (known == 0 || known == total);
        if continues {
            self.shared.total.store(total, Relaxed);
        }
        continues
    }

    /// Sends the request, and follows redirects. `ureq` would pass all headers but two on to another host.
    fn ask(&self, held: u64) -> Result<Response<Body>, Failure> {
        let mut address = self.address.clone();
        for _ in 0..=MOST_REDIRECTS {
            let is_home = address.url.origin() == self.transfer.source.url.origin();
            let headers = if is_home { &self.transfer.headers } else { &HeaderMap::new() };
            let token = self.transfer.hub.as_ref().and_then(|hub| hub.token_for(&address));
            let token = token.filter(|_| !headers.contains_key(header::AUTHORIZATION));
            let mut response = self.send(&address, headers, token, held)?;
            // The Hub refuses an expired token even for a public file.
            if token.is_some() && response.status() == StatusCode::UNAUTHORIZED {
                response = self.send(&address, headers, None, held)?;
            }
            match response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => address = address.follow(&String::from_utf8_lossy(location.as_bytes()))?,
                None => return Ok(response),
            }
        }
        fail!(Download, "it redirects more than {MOST_REDIRECTS} times")
    }

    fn send(
        &self,
        address: &Address,
        headers: &HeaderMap,
        token: Option<&HeaderValue>,
        held: u64,
    ) -> Result<Response<Body>, Failure> {
        let mut request = self.transfer.agent(address)?.get(address.url.as_str());
        for (name, value) in headers.iter().chain(token.map(|token| (&header::AUTHORIZATION, token))) {
            request = request.header(name, value);
        }
        if let Some(resumption) = self.resumption.as_ref().filter(|_| held > 0) {
            request = request.header(header::RANGE, format!("bytes={held}-"));
            if let Resumption::Validator(validator) = resumption {
                request = request.header(header::IF_RANGE, validator);
            }
        }
        request.call().map_err(|error| self.explain(error))
    }

    fn start_over(&mut self, response: &Response<Body>) -> Result<()> {
        let headers = response.headers();
        let strong_tag = headers.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
        let validator = strong_tag.or(headers.get(header::LAST_MODIFIED)).cloned();
        self.resumption = validator.map(Resumption::Validator).or(self.is_checked.then_some(Resumption::Checksum));
        let total = response.body().content_length().unwrap_or(0);
        self.check_size(total)?;
        self.shared.total.store(total, Relaxed);
        match self.shared.received.swap(0, Relaxed) {
            0 => Ok(()),
            _ => self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(unwritable),
        }
    }

    fn receive(&mut self, body: Body) -> Result<(), Failure> {
        let (mut reader, mut buffer) = (body.into_reader(), vec![0; BUFFER]);
        while !self.shared.abandoned.load(Relaxed) {
            let count = reader.read(&mut buffer).map_err(|error| self.explain(error.into()))?;
            let (received, total) =
                (self.shared.received.load(Relaxed) + count as u64, self.shared.total.load(Relaxed));
            if count == 0 && total > 0 && received != total {
                return Err(self.explain(io::Error::from(io::ErrorKind::UnexpectedEof).into()));
            } else if count == 0 {
                break;
            }
            self.check_size(received)?;
            self.file.write_all(&buffer[..count]).map_err(unwritable)?;
            self.shared.received.store(received, Relaxed);
        }
        Ok(())
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes > self.transfer.bytes_left {
            fail!(Download, "it is larger than max_bytes, which is {}", self.transfer.max_bytes);
        }
        Ok(())
    }

    /// In our own words where `ureq`'s would quote the URL.
    fn explain(&self, error: ureq::Error) -> Failure {
        use ureq::Error::*;
        let passing = |why| Failure::Passing(why, None);
        let (received, total) = (self.shared.received.load(Relaxed), self.shared.total.load(Relaxed));
        match error {
            Timeout(_) => passing(format!("timed out after {:?} without data", self.transfer.timeout)),
            Io(error) if error.kind() == io::ErrorKind::UnexpectedEof && total > 0 => {
                passing(format!("the reply ended after {received} of {total} bytes"))
            }
            // A refused certificate comes as invalid data.
            Io(error) if error.kind() != io::ErrorKind::InvalidData => passing(error.to_string()),
            ConnectionFailed | HostNotFound | Protocol(_) => passing(error.to_string()),
            BadUri(_) | Http(_) => ErrorKind::Download.error("the URL is not valid").into(),
            other => ErrorKind::Download.error(other).into(),
        }
    }
}
