//! Where a session's time goes. Each run is profiled by itself, since the engine's session profile can be read once.

mod trace;

use std::{
    collections::{HashMap, VecDeque},
    fs,
    io::BufWriter,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use crate::{
    ErrorKind, Result,
    cache::Scratch,
    error::{Blame, fail},
    process::{PerProcess, lock, memory},
    session::Place,
};

/// Older executions are dropped, though they stay in the totals.
pub const MOST_EXECUTIONS: usize = 100_000;
/// For a trace of this many bytes, the engine took far more of the heap.
const LONG_TRACE: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub name: String,
    pub op_type: String,
    pub provider: String,
    /// The model's own nodes, if this one stands for a group that runs on corten's kernels. It has the first's name.
    pub fused: Vec<String>,
}

/// By the names that the engine gives them.
pub(crate) type FusedNodes = HashMap<String, corten_kernels::Fused>;

/// One execution of one node.
#[derive(Debug, Clone)]
pub struct Execution {
    pub node: Arc<Node>,
    /// In seconds, without the time of the nodes in its subgraphs.
    pub duration: f64,
    pub output_shapes: Vec<Vec<i64>>,
    /// Counts the session's runs from 0.
    pub run: usize,
    thread: u64,
    /// In microseconds, from the load.
    start: u64,
    span: u64,
}

/// All executions of one node.
#[derive(Debug, Clone)]
pub struct Total {
    pub node: Arc<Node>,
    pub duration: f64,
    pub count: usize,
    /// Those of the latest execution.
    pub output_shapes: Vec<Vec<i64>>,
}

#[derive(Default)]
struct Record {
    runs: usize,
    executions: VecDeque<Execution>,
    totals: HashMap<Arc<Node>, Total>,
    trace: Option<PathBuf>,
}

pub struct Profiler {
    /// What the path of the trace starts with.
    prefix: PathBuf,
    fused: FusedNodes,
    ended: AtomicBool,
    epoch: Instant,
    record: PerProcess<Mutex<Record>>,
}

/// A run that the engine is to profile into a folder.
pub(crate) struct Recording(Scratch, Instant);

impl Recording {
    pub fn prefix(&self) -> PathBuf {
        self.0.path().join("run")
    }
}

impl Profiler {
    pub(crate) fn new(place: &Place, fused: FusedNodes) -> Result<Option<Self>> {
        let prefix = match place {
            Place::Off => return Ok(None),
            Place::On => std::env::temp_dir().join("corten-profile"),
            Place::At(folder) if folder.is_dir() => folder.join("corten-profile"),
            Place::At(prefix) if prefix.parent().is_some_and(Path::is_dir) => prefix.clone(),
            Place::At(prefix) => fail!(Config, "profiling must be a path in a folder that exists, got {prefix:?}"),
        };
        Ok(Some(Self {
            prefix,
            fused,
            ended: AtomicBool::new(false),
            epoch: Instant::now(),
            record: PerProcess::new(),
        }))
    }

    pub(crate) fn begin(&self) -> Result<Option<Recording>> {
        let scratch = (!self.ended.load(Relaxed)).then(|| Scratch::fill(|_| Ok(()))).transpose();
        Ok(scratch
            .blame(ErrorKind::Run, "cannot make a folder for the profile")?
            .map(|(scratch, ())| Recording(scratch, Instant::now())))
    }

    /// Takes in what the engine wrote of a run that succeeded.
    pub(crate) fn finish(&self, Recording(scratch, began): Recording) -> Result<()> {
        let read = || fs::read(fs::read_dir(scratch.path())?.next().ok_or(std::io::ErrorKind::NotFound)??.path());
        let text = read().blame(ErrorKind::Run, "cannot read the engine's profile")?;
        memory::require::<u8>(2 * text.len())?;
        let nodes = trace::read(&String::from_utf8_lossy(&text).replace("\r\n", "\n"));
        let offset = (began - self.epoch).as_micros() as u64;
        let record = &mut *lock(self.record.get());
        for trace::Timed { mut node, output_shapes, thread, start, whole, own } in nodes {
            if let Some(corten_kernels::Fused { kernel, nodes }) = self.fused.get(&node.name) {
                node = Node { name: nodes[0].clone(), op_type: kernel.to_string(), fused: nodes.clone(), ..node };
            }
            let node = record.totals.get(&node).map_or_else(|| Arc::new(node), |total| total.node.clone());
            let fresh = || Total { node: node.clone(), duration: 0.0, count: 0, output_shapes: Vec::new() };
            let (total, duration) = (record.totals.entry(node.clone()).or_insert_with(fresh), own as f64 / 1e6);
            total.duration += duration;
            total.count += 1;
            total.output_shapes.clone_from(&output_shapes);
            if record.executions.len() == MOST_EXECUTIONS {
                record.executions.pop_front();
            }
            let (run, start) = (record.runs, offset + start);
            record.executions.push_back(Execution { node, duration, output_shapes, run, thread, start, span: whole });
        }
        record.runs += 1;
        if text.len() > LONG_TRACE {
            drop(text);
            crate::system::release_free_heap();
        }
        Ok(())
    }

    /// The latest [`MOST_EXECUTIONS`], oldest first.
    pub fn executions(&self) -> Result<Vec<Execution>> {
        let executions = &lock(self.record.get()).executions;
        memory::require::<Execution>(3 * executions.len()).map(|()| executions.iter().cloned().collect())
    }

    /// The number of runs, and each node's total over them all, slowest first.
    pub fn totals(&self) -> (usize, Vec<Total>) {
        let record = lock(self.record.get());
        let mut totals: Vec<_> = record.totals.values().cloned().collect();
        totals.sort_by(|a, b| b.duration.total_cmp(&a.duration).then_with(|| a.node.name.cmp(&b.node.name)));
        (record.runs, totals)
    }

    /// Stops profiling, writes the executions to a new file, and gives its path. A second call gives the same one.
    pub fn end(&self) -> Result<PathBuf> {
        let mut record = lock(self.record.get());
        if let Some(path) = &record.trace {
            return Ok(path.clone());
        }
        let write = || {
            let mut name = self.prefix.file_name().unwrap_or_default().to_owned();
            name.push("_");
            let file =
                tempfile::Builder::new().prefix(&name).suffix(".json").tempfile_in(self.prefix.with_file_name(""))?;
            trace::write(BufWriter::new(&file), record.executions.iter())?;
            std::io::Result::Ok(file.keep()?.1)
        };
        let path = write().blame(ErrorKind::Run, format_args!("cannot write the trace {:?}", self.prefix))?;
        self.ended.store(true, Relaxed);
        Ok(record.trace.insert(path).clone())
    }
}
