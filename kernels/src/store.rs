//! The kernels' constants, packed and held once: within a session, among sessions, and through a file among processes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    io::{self, BufWriter, Write},
    ops::{Deref, Range},
    path::Path,
    sync::{Arc, Mutex, PoisonError, Weak},
    thread,
};

use memmap2::{Mmap, MmapMut};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::{
    Error, Result,
    error::fail,
    matching::Form,
    math::Matrix,
    ops::{Output, Threads, share},
};

/// Each constant is padded with zeros to a multiple of this many bytes, which is also how far a bias may be overread.
const ALIGNMENT: usize = 128;
/// The panels that one task packs.
const PANELS: usize = 8;
const HUGE_PAGE: usize = 2 << 20;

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
            Form::Plain => self.len,
            Form::Packed { packing, transposed } => {
                self.shape[usize::from(!transposed)].div_ceil(packing.width()) * packing.panel_len() * size_of::<f32>()
            }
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
            let name = Some(all_keys.digest128()).filter(|_| !self.trusts_offsets);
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
                Form::Plain => None,
                Form::Packed { packing, transposed } => Some((packing.width(), packing.format, transposed)),
            };
            let mut key = Xxh3::new();
            std::hash::Hash::hash(&(form, request.shape, request.len, offset(request), digest), &mut key);
            key.digest128()
        };
        Ok(requests.iter().zip(digests.into_inner().unwrap_or_else(PoisonError::into_inner)).map(key).collect())
    }

    /// The file is a count, a key and a length for each constant, and then their bytes. The numbers have 128 bits.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create_new(path)?);
        let index = self.known.iter().flat_map(|(&key, stored)| [key, stored.1.len() as u128]);
        let mut header: Vec<u8> =
            [self.known.len() as u128].into_iter().chain(index).flat_map(u128::to_le_bytes).collect();
        header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&header)?;
        self.known.values().try_for_each(|stored| file.write_all(stored.bytes()))?;
        file.flush()
    }

    /// # Safety
    /// Nothing changes the file while the store's constants are in use.
    pub unsafe fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: as the caller promised.
        let memory = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
        let read = || {
            let mut numbers = memory.as_chunks().0.iter().map(|&bytes| u128::from_le_bytes(bytes));
            let count = u32::try_from(numbers.next()?).ok()? as usize;
            let mut end = ((1 + 2 * count) * size_of::<u128>()).next_multiple_of(ALIGNMENT);
            let entry = |_| {
                let (key, start) = (numbers.next()?, end);
                end = start.checked_add(numbers.next()?.try_into().ok()?).filter(|&end| end <= memory.len())?;
                Some((key, Stored(memory.clone(), start..end)))
            };
            (0..count).map(entry).collect::<Option<_>>()
        };
        Ok(Self { known: read().ok_or(io::ErrorKind::InvalidData)?, trusts_offsets: true })
    }
}

/// New memory with each constant in its range.
fn fill(constants: &[(&Request, u128, Range<usize>)], len: usize, threads: &dyn Threads) -> Result<Mmap> {
    let mut memory = MmapMut::map_anon(len.max(1)).map_err(|_| Error::shortage())?;
    // Huge pages make both this first writing and every later reading quicker. They are a wish, and may be refused.
    #[cfg(target_os = "linux")]
    let _ = (len > HUGE_PAGE).then(|| memory.advise(memmap2::Advice::HugePage));
    let mut jobs = Vec::new();
    let contents = constants.iter().map(|it| (it.0.read)()).collect::<Result<Vec<_>>>()?;
    for ((request, _, range), bytes) in constants.iter().zip(&contents) {
        let Form::Packed { packing, transposed } = request.form else {
            memory[range.clone()][..bytes.len()].copy_from_slice(bytes);
            continue;
        };
        let (data, [rows, columns]) = (cast(bytes)?, [0, 1].map(|axis| request.shape[axis]));
        let matrix = match transposed {
            true => Matrix { data, rows: columns, columns: rows, row_stride: 1, column_stride: columns },
            false => Matrix { data, rows, columns, row_stride: columns, column_stride: 1 },
        };
        let (panels, panel_len) = (matrix.columns.div_ceil(packing.width()), packing.panel_len());
        for first in (0..panels).step_by(PANELS) {
            let start = range.start / size_of::<f32>() + first * panel_len;
            jobs.push((packing, matrix, first, start, PANELS.min(panels - first) * panel_len));
        }
    }
    // SAFETY: any bits are a float, and a mapping is aligned to a page.
    let out = Output::new(unsafe { memory.align_to_mut() }.1);
    share(threads, threads.worth(len / 4), jobs.len(), [], |tasks, []| {
        for (packing, matrix, first, start, len) in tasks.map(|task| jobs[task]) {
            // SAFETY: each job has panels of its own.
            packing.pack(&matrix, first, unsafe { out.part(start, len) });
        }
    })?;
    memory.make_read_only().map_err(|_| Error::shortage())
}

/// Threads for one job. The engine lends its own only during a run.
pub struct Spawned(pub usize);

impl Threads for Spawned {
    fn count(&self) -> usize {
        self.0
    }

    fn run(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        thread::scope(|scope| {
            // The tasks of a thread that cannot start go to the others.
            let spawn = |worker| thread::Builder::new().spawn_scoped(scope, move || work(worker)).ok();
            let others: Vec<_> = (1..workers).map_while(spawn).collect();
            work(0);
            others.into_iter().for_each(|thread| drop(thread.join()));
        });
        Ok(())
    }
}
