//! The kernels' constants, packed and held once: within a session, among sessions, and through a file among processes.

mod file;
mod fill;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::{Deref, Range},
    sync::{Arc, Mutex, PoisonError, Weak},
};

pub use fill::Spawned;
use fill::fill;
use memmap2::Mmap;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::{
    Result,
    error::fail,
    matching::Form,
    math::MOST_LANES,
    ops::{Threads, share},
};

/// Each constant is padded with zeros to a multiple of this many bytes.
const ALIGNMENT: usize = 128;

/// The memory of every live session, by the keys of all that it holds. Only loads take the lock.
static LIVE: Mutex<BTreeMap<u128, Weak<Mmap>>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Stored(Arc<Mmap>, Range<usize>);

impl Stored {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

/// Reads bytes as numbers, unless they are not aligned for that.
#[inline]
pub fn cast<T: Number>(bytes: &[u8]) -> Result<&[T]> {
    // SAFETY: any bits are a valid number.
    let ([], numbers, _) = (unsafe { bytes.align_to() }) else { fail!("a tensor's data is not aligned") };
    Ok(numbers)
}

pub trait Number {}
impl Number for f32 {}
impl Number for i32 {}
impl Number for i64 {}

pub type Content<'a> = Box<dyn Deref<Target = [u8]> + Sync + 'a>;

/// A constant that a kernel needs.
pub struct Request<'a> {
    pub form: Form,
    pub shape: &'a [usize],
    pub len: usize,
    /// Where it starts in the model's file of weights, if it is there.
    pub offset: Option<u64>,
    /// A constant that is packed already is never read.
    pub read: Box<dyn Fn() -> Result<Content<'a>> + 'a>,
}

impl Request<'_> {
    fn stored_len(&self) -> usize {
        let len = match self.form {
            // A vector of a bias may start at any of its elements.
            Form::Plain | Form::Map => self.len + MOST_LANES * size_of::<f32>(),
            Form::Packed { packing, transposed } => {
                packing.len_of(self.shape[usize::from(!transposed)]) * size_of::<f32>()
            }
            Form::Filter(packing, filter) => filter.bands(packing).map(|band| band.2 * size_of::<f32>()).sum(),
        };
        len.next_multiple_of(ALIGNMENT)
    }
}

/// The constants of one session.
#[derive(Default)]
pub struct Store {
    known: HashMap<u128, Stored>,
    /// Whether the model has one file of weights, which never changes. An offset in it then names a constant.
    pub trusts_offsets: bool,
}

impl Store {
    /// Gives each constant in its form, and packs those that are new on up to `threads` threads.
    pub fn get(&mut self, requests: &[Request], threads: usize) -> Result<Vec<Stored>> {
        let threads = &Spawned(threads);
        let keys = self.keys(requests, threads)?;
        let (mut seen, mut missing, mut all_keys, mut len) = (HashSet::new(), Vec::new(), Xxh3::new(), 0);
        for (request, &key) in
            requests.iter().zip(&keys).filter(|it| !self.known.contains_key(it.1) && seen.insert(it.1))
        {
            missing.push((request, key, len..len + request.stored_len()));
            len += request.stored_len();
            all_keys.update(&key.to_le_bytes());
        }
        if !missing.is_empty() {
            let live = || LIVE.lock().unwrap_or_else(PoisonError::into_inner);
            // Offsets mean nothing to another model.
            let name = (!self.trusts_offsets).then(|| all_keys.digest128());
            let shared = name.and_then(|name| live().get(&name)?.upgrade());
            let memory = shared.map_or_else(|| fill(&missing, len, threads).map(Arc::new), Ok)?;
            live().retain(|_, memory| memory.strong_count() > 0);
            live().extend(name.map(|name| (name, Arc::downgrade(&memory))));
            self.known.extend(missing.into_iter().map(|(_, key, range)| (key, Stored(memory.clone(), range))));
        }
        let stored = keys.iter().map(|key| self.known[key].clone()).collect::<Vec<_>>();
        if stored.iter().zip(requests).any(|(stored, request)| stored.1.len() != request.stored_len()) {
            fail!("the packed weights do not fit the model");
        }
        Ok(stored)
    }

    fn keys(&self, requests: &[Request], threads: &dyn Threads) -> Result<Vec<u128>> {
        let offset = |request: &Request| request.offset.filter(|_| self.trusts_offsets);
        let contents =
            requests.iter().map(|it| if offset(it).is_some() { Ok(Box::new(&[][..]) as Content) } else { (it.read)() });
        let contents: Vec<_> = contents.collect::<Result<_>>()?;
        let (digests, bytes) = (Mutex::new(vec![0; requests.len()]), contents.iter().map(|it| it.len()).sum::<usize>());
        share(threads, threads.worth(bytes / 16), contents.len(), [], |tasks, []| {
            for (task, digest) in tasks.map(|task| (task, xxh3_128(&contents[task]))) {
                digests.lock().unwrap_or_else(PoisonError::into_inner)[task] = digest;
            }
        })?;
        let key = |(request, digest): (&Request, u128)| {
            let form = match request.form {
                Form::Plain | Form::Map => None,
                Form::Packed { packing, transposed } => Some((packing.width(), packing.format, transposed, None)),
                Form::Filter(packing, filter) => Some((packing.width(), packing.format, false, Some(filter))),
            };
            let mut key = Xxh3::new();
            std::hash::Hash::hash(&(form, request.shape, request.len, offset(request), digest), &mut key);
            key.digest128()
        };
        Ok(requests.iter().zip(digests.into_inner().unwrap_or_else(PoisonError::into_inner)).map(key).collect())
    }
}
