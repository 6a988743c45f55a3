//! What a program tells the provider about one session, and learns from it.

use std::{
    cell::RefCell,
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{Target, store::Store};

/// What the provider does with the groups that it matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Run,
    /// Keeps them as they are while the engine optimizes the rest, since a model with fused nodes cannot be saved.
    /// The saved model then matches in the same way. Such a session cannot run.
    Reserve,
}

/// The nodes behind one fused node.
#[derive(Debug, Clone)]
pub struct Fused {
    pub kernel: &'static str,
    /// The main one first.
    pub nodes: Vec<String>,
}

pub struct Setup {
    pub(crate) target: Target,
    pub(crate) threads: usize,
    pub(crate) role: Role,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub store: Store,
    pub folder: Option<PathBuf>,
    pub has_claimed: bool,
    /// By the name that the engine gave the fused node.
    pub fused: HashMap<String, Fused>,
}

thread_local!(static CURRENT: RefCell<Option<Arc<Setup>>> = const { RefCell::new(None) });

impl Setup {
    /// `threads` is the size of the session's pool.
    pub fn new(target: Target, threads: usize, role: Role) -> Arc<Self> {
        Arc::new(Self { target, threads: threads.max(1), role, state: Mutex::default() })
    }

    /// Applies to a session that `create` makes on this thread, with the provider among its own. In any other session
    /// the provider claims nothing. A fork must wait for this to return.
    pub fn during<T>(self: &Arc<Self>, create: impl FnOnce() -> T) -> T {
        CURRENT.set(Some(self.clone()));
        let created = create();
        CURRENT.set(None);
        created
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_claimed(&self) -> bool {
        self.state().has_claimed
    }

    /// The session's fused nodes, by the names that the engine's profiles give them.
    pub fn take_fused(&self) -> HashMap<String, Fused> {
        std::mem::take(&mut self.state().fused)
    }

    /// Says where the model's external weights are.
    ///
    /// # Safety
    /// Nothing changes those files while the session is made.
    pub unsafe fn find_weights_in(&self, folder: &Path) {
        self.state().folder = Some(folder.into());
    }

    /// Prepares for a model whose weights are in one file that never changes, so that [`Self::save_packed`] can follow.
    pub fn record_packed(&self) {
        self.state().store.trusts_offsets = true;
    }

    /// Writes the packed weights of the session that was made.
    pub fn save_packed(&self, path: &Path) -> io::Result<()> {
        self.state().store.save(path)
    }

    /// Maps what [`Self::save_packed`] wrote for the same model and target, in place of packing again.
    ///
    /// # Safety
    /// Nothing changes the file while the session lives.
    pub unsafe fn use_packed(&self, path: &Path) -> io::Result<()> {
        // SAFETY: as the caller promised.
        unsafe { Store::open(path) }.map(|store| self.state().store = store)
    }
}
