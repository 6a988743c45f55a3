//! One file over HTTP. A thread of its own talks to the server, so that the caller can stop at any moment.

use std::{
    env,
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
    Agent, Body, Proxy,
    http::{HeaderMap, HeaderName, HeaderValue, Response, header},
    tls::{RootCerts, TlsConfig},
};

use super::{Address, Progress, Report, Request, TICK, unwritable};
use crate::{
    Error, ErrorKind, Result,
    error::{Blame, fail},
};

const MOST_REDIRECTS: usize = 10;
/// The waits before each new attempt.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(800), Duration::from_millis(2400)];
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const BUFFER: usize = 512 << 10;

/// What the files of one model share.
#[derive(Clone)]
pub struct Transfer {
    /// Only this origin is sent `headers`.
    home: url::Origin,
    headers: HeaderMap,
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
        let mut headers = HeaderMap::new();
        let from_url = address.authorization.iter().map(|value| ("authorization", value));
        for (name, value) in from_url.chain(request.headers.iter().map(|(name, value)| (name.as_str(), value))) {
            let name = HeaderName::try_from(name).blame(ErrorKind::Config, "headers")?;
            let value = HeaderValue::try_from(value).blame(ErrorKind::Config, format_args!("headers[{name:?}]"))?;
            headers.insert(name, value);
        }
        let &Request { timeout, max_bytes, .. } = request;
        Ok(Self { home: address.url.origin(), headers, timeout, max_bytes, bytes_left: max_bytes })
    }

    /// Writes what is at `address` to a new file.
    pub fn fetch(&mut self, address: &Address, path: &Path, report: Report) -> Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(unwritable)?;
        let file = File::create_new(path).map_err(unwritable)?;
        let (shared, (sender, receiver)) = (Arc::new(Shared::default()), mpsc::channel());
        let job =
            Job { transfer: self.clone(), address: address.clone(), file, shared: shared.clone(), validator: None };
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
            .proxy(proxy_for(address)?)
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

/// The proxy for this scheme, as curl chooses it. `ureq` alone would take either scheme's.
fn proxy_for(address: &Address) -> Result<Option<Proxy>> {
    let names =
        [format!("{}_proxy", address.url.scheme()), "all_proxy".into()].map(|name| [name.clone(), name.to_uppercase()]);
    let set = |name: &String| Some((name.clone(), env::var(name).ok().filter(|value| !value.is_empty())?));
    let is_exempt = || Some(Proxy::try_from_env()?.is_no_proxy(&address.url.as_str().parse().ok()?));
    match names.iter().flatten().find_map(set) {
        Some((name, value)) if is_exempt() != Some(true) => match Proxy::new(&value) {
            Ok(proxy) if !value.starts_with("socks") => Ok(Some(proxy)),
            _ => fail!(Download, "{name} must be the URL of an http or https proxy"),
        },
        _ => Ok(None),
    }
}

struct Job {
    transfer: Transfer,
    address: Address,
    file: File,
    shared: Arc<Shared>,
    /// What shows that the server still has the file whose start we hold.
    validator: Option<HeaderValue>,
}

impl Job {
    fn run(mut self) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.attempt(), pauses.next().filter(|_| !self.shared.abandoned.load(Relaxed))) {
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
        let resumes = text(header::CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {held}-")));
        match status.as_u16() {
            206 if resumes && held > 0 => {}
            200 => self.start_over(&response)?,
            206 | 416 => {
                self.validator = None;
                return Err(Failure::Passing("the server sent the wrong part".into(), None));
            }
            408 | 429 | 500 | 502..=504 => {
                let pause = text(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
                return Err(Failure::Passing(format!("the server answered {status}"), pause));
            }
            _ => fail!(Download, "the server answered {status}"),
        }
        self.receive(response.into_body())
    }

    /// Sends the request, and follows redirects. `ureq` would pass all headers but two on to another host.
    fn ask(&self, held: u64) -> Result<Response<Body>, Failure> {
        let mut address = self.address.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.transfer.agent(&address)?.get(address.url.as_str());
            for (name, value) in self.transfer.headers.iter().filter(|_| address.url.origin() == self.transfer.home) {
                request = request.header(name, value);
            }
            if let Some(validator) = self.validator.as_ref().filter(|_| held > 0) {
                request = request.header(header::RANGE, format!("bytes={held}-")).header(header::IF_RANGE, validator);
            }
            let response = request.call().map_err(|error| self.explain(error))?;
            match response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => address = address.follow(&String::from_utf8_lossy(location.as_bytes()))?,
                None => return Ok(response),
            }
        }
        fail!(Download, "it redirects more than {MOST_REDIRECTS} times")
    }

    fn start_over(&mut self, response: &Response<Body>) -> Result<()> {
        let headers = response.headers();
        if let Some(encoding) = headers.get(header::CONTENT_ENCODING).filter(|encoding| *encoding != "identity") {
            fail!(Download, "the server sent it encoded as {encoding:?}, unasked");
        }
        let strong_tag = headers.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
        self.validator = strong_tag.or(headers.get(header::LAST_MODIFIED)).cloned();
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
