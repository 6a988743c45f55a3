//! A call that waits for a worker, and the one answer that it gets.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
};

use crate::{
    Call, ErrorKind, Result,
    error::fail,
    process::lock,
    run::{Control, Stop},
};

/// Whose memory a run reads and writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// A stop is reported at once, while the engine finishes its node.
    Own,
    /// A stop is reported only when the engine has let go.
    Callers,
}

pub(crate) type Deliver = Box<dyn FnOnce(Result<Call>) + Send>;

/// Delivers one outcome, to whichever of the worker and a stop comes first.
struct Reply(Mutex<Option<Deliver>>);

impl Reply {
    fn send(&self, outcome: Result<Call>) {
        let deliver = lock(&self.0).take();
        if let Some(deliver) = deliver {
            deliver(outcome);
        }
    }
}

pub(crate) struct Job {
    pub call: Call,
    pub control: Control,
    reply: Arc<Reply>,
}

/// The way to answer a job that is stopped.
pub(crate) struct Watch(Arc<Stop>, std::sync::Weak<Reply>);

impl Job {
    pub fn new(call: Call, control: Control, deliver: impl FnOnce(Result<Call>) + Send + 'static) -> Self {
        Self { call, control, reply: Arc::new(Reply(Mutex::new(Some(Box::new(deliver))))) }
    }

    pub fn watch(&self) -> Watch {
        Watch(self.control.stop().clone(), Arc::downgrade(&self.reply))
    }

    pub fn answer(self, outcome: Result<()>) {
        let Self { call, control, reply } = self;
        drop(control);
        reply.send(outcome.map(|()| call));
    }

    pub fn refuse_as_closed(self, what: &str) {
        self.answer(Err(ErrorKind::Closed.error(format_args!("the {what} was closed while the run waited"))));
    }
}

impl Watch {
    /// On a stop, `withdraw` takes the job out of its queue, if it is still there.
    pub fn answer_on_stop(self, memory: Memory, withdraw: impl Fn() -> Option<Job> + Send + Sync + 'static) {
        let Self(stop, reply) = self;
        stop.listen(move |reason| match (withdraw(), reply.upgrade()) {
            (Some(job), _) => job.answer(Err(reason.error())),
            (None, Some(reply)) if memory == Memory::Own => reply.send(Err(reason.error())),
            _ => {}
        });
    }
}

/// Calls `work` on a worker, where a panic must still end in an answer.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(ErrorKind::Run.error("the run panicked")))
}

/// The limits of a queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub most_jobs: usize,
    pub most_bytes: usize,
}

impl Room {
    /// Fails unless a job of `bytes` may join those that wait.
    pub fn check(self, waiting: usize, waiting_bytes: usize, bytes: usize) -> Result<()> {
        let Self { most_jobs, most_bytes } = self;
        if waiting >= most_jobs {
            fail!(Overloaded, "{waiting} runs are already waiting, and max_queue is {most_jobs}");
        } else if waiting_bytes + bytes > most_bytes {
            fail!(
                Overloaded,
                "{waiting_bytes} bytes are waiting, this run adds {bytes}, and max_queue_bytes is {most_bytes}"
            );
        }
        Ok(())
    }
}
