//! The engine's session. The crate's `commit` reads the signature unsoundly (see `signature`), and its `run` takes
//! `&mut self`, which would keep runs from overlapping.

use std::{
    ffi::{CStr, c_char, c_void},
    path::Path,
    ptr,
    sync::Mutex,
};

use ort::{
    AsPointer,
    environment::Environment,
    session::builder::{PrepackedWeights, SessionBuilder},
    sys,
};

use super::{Handle, Outcome, c_path, c_string, call, fetch, slice, text, value::Value};
use crate::{engine::replay::Replays, process::lock};

/// Where the engine reads a model from.
#[derive(Clone, Copy)]
pub enum ModelInput<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

pub struct EngineSession {
    handle: Handle<sys::OrtSession>,
    /// Held by each run, if the session has Rust operators.
    one_at_a_time: Option<Mutex<()>>,
    /// Set if a provider replays a recorded graph.
    pub replays: Option<Box<Replays>>,
    _builder: Builder,
}

/// The crate's builder, with all else that must outlive the session. The crate would take only its own values.
pub struct Builder {
    /// Owns what it was given, such as operator domains and loggers.
    pub options: SessionBuilder,
    pub prepacked: Option<PrepackedWeights>,
    /// Whether the program has had `options` in its hands.
    pub is_customized: bool,
    values: Vec<Value>,
}

impl Builder {
    pub fn new(options: SessionBuilder, prepacked: Option<PrepackedWeights>) -> Self {
        Self { options, prepacked, is_customized: false, values: Vec::new() }
    }

    /// Has the session use `value` for an initializer, where it lies.
    pub fn share_initializer(&mut self, name: &str, value: Value) -> Outcome<()> {
        // SAFETY: the name is copied, and the value is kept.
        unsafe { call!(AddInitializer(self.options.ptr_mut(), c_string(name)?.as_ptr(), value.as_ptr())) }
            .map(|()| self.values.push(value))
    }

    /// Supplies an initializer that the model keeps in an external file.
    pub fn supply_initializer(&mut self, name: &str, value: Value) -> Outcome<()> {
        let (name, pointer) = (c_string(name)?, value.as_ptr().cast_const());
        // SAFETY: one name, which is copied, and one value, which is kept.
        unsafe { call!(AddExternalInitializers(self.options.ptr_mut(), &name.as_ptr(), &pointer, 1)) }
            .map(|()| self.values.push(value))
    }

    /// The crate does this only in its own `commit`.
    pub fn use_shared_threads(&mut self) -> Outcome<()> {
        // SAFETY: the options are live.
        unsafe { call!(DisablePerSessionThreads(self.options.ptr_mut())) }
    }
}

// SAFETY: the engine lets any thread use or release a session. The builder is never touched again, only dropped, as
// the crate's own session does with the same objects.
unsafe impl Send for EngineSession {}
// SAFETY: as above.
unsafe impl Sync for EngineSession {}

/// The arguments of one `Run`. A null output is for the engine to make.
#[derive(Default)]
pub struct RunArguments {
    pub input_names: Vec<*const c_char>,
    pub inputs: Vec<*const sys::OrtValue>,
    pub output_names: Vec<*const c_char>,
    pub outputs: Vec<*mut sys::OrtValue>,
}

// SAFETY: these are plain addresses; whoever calls `run` answers for what they lead to.
unsafe impl Send for RunArguments {}
// SAFETY: as above.
unsafe impl Sync for RunArguments {}

impl EngineSession {
    pub fn create(environment: &Environment, builder: Builder, model: ModelInput) -> Outcome<Self> {
        let (environment, options) = (environment.ptr(), builder.options.ptr());
        let prepacked = builder.prepacked.as_ref().map(|container| container.ptr().cast_mut());
        // SAFETY: the environment, options and model are live during the call, the builder keeps the container, and
        // the session is ours to release.
        let handle = unsafe {
            let session = match (model, prepacked) {
                (ModelInput::File(file), None) => fetch!(CreateSession(environment, c_path(file)?.as_ptr(), options)),
                (ModelInput::File(file), Some(container)) => {
                    fetch!(CreateSessionWithPrepackedWeightsContainer(
                        environment,
                        c_path(file)?.as_ptr(),
                        options,
                        container
                    ))
                }
                (ModelInput::Bytes(bytes), None) => {
                    fetch!(CreateSessionFromArray(environment, bytes.as_ptr().cast(), bytes.len(), options))
                }
                (ModelInput::Bytes(bytes), Some(container)) => {
                    let (data, len) = (bytes.as_ptr().cast(), bytes.len());
                    fetch!(CreateSessionFromArrayWithPrepackedWeightsContainer(
                        environment,
                        data,
                        len,
                        options,
                        container
                    ))
                }
            };
            Handle::new(session?, ort::api().ReleaseSession)?
        };
        let has_operators = builder.is_customized && super::domains::may_have_operators(&builder.options);
        Ok(Self { handle, one_at_a_time: has_operators.then(Mutex::default), replays: None, _builder: builder })
    }

    pub fn overlaps_runs(&self) -> bool {
        self.one_at_a_time.is_none()
    }

    /// Waits until a run may begin.
    #[inline]
    pub(super) fn take_turn(&self) -> Option<impl Sized + '_> {
        self.one_at_a_time.as_ref().map(lock)
    }

    /// The providers that were given nodes, if the session was told to record that.
    pub fn assigned_providers(&self) -> Outcome<Vec<String>> {
        let mut parts = ptr::null();
        // SAFETY: the session is live, and owns the `count` parts and their names.
        unsafe {
            let count = fetch!(Session_GetEpGraphAssignmentInfo(self.as_ptr(), &mut parts))?;
            slice(parts, count).iter().map(|&part| Ok(text(fetch!(EpAssignedSubgraph_GetEpName(part))?))).collect()
        }
    }

    #[inline]
    pub(super) fn as_ptr(&self) -> *mut sys::OrtSession {
        self.handle.get()
    }

    /// The one call into the engine's `Run`. The caller owns the outputs that it adds.
    ///
    /// # Safety
    /// Each name has a value, and all of them, with any memory they borrow, are live until this returns.
    #[inline]
    pub unsafe fn run(&self, options: Option<&ort::session::RunOptions>, arguments: &mut RunArguments) -> Outcome<()> {
        let _turn = self.take_turn();
        // SAFETY: as the caller promised.
        unsafe {
            call!(Run(
                self.as_ptr(),
                options.map_or(ptr::null(), AsPointer::ptr),
                arguments.input_names.as_ptr(),
                arguments.inputs.as_ptr(),
                arguments.inputs.len(),
                arguments.output_names.as_ptr(),
                arguments.outputs.len(),
                arguments.outputs.as_mut_ptr(),
            ))
        }
    }

    /// Has one of the session's own threads call `task`, which must not panic. The engine's only way in is a run in
    /// the background, so this asks for one with no outputs, which fails at once and calls back.
    ///
    /// # Safety
    /// The session is not released until `task` has been called or dropped.
    pub unsafe fn on_own_thread<Task: FnOnce() + Send + 'static>(&self, task: Task) {
        unsafe extern "C" fn called<Task: FnOnce()>(
            task: *mut c_void,
            _outputs: *mut *mut sys::OrtValue,
            _count: usize,
            status: sys::OrtStatusPtr,
        ) {
            // SAFETY: the engine calls this once, with the box from below and a status that is ours.
            unsafe {
                let _ = super::check(status);
                Box::from_raw(task.cast::<Task>())();
            }
        }
        let task = Box::into_raw(Box::new(task));
        let (session, names, values) = (self.as_ptr(), ptr::null(), ptr::null());
        // SAFETY: all the lists are empty, and the caller keeps the session. If the engine refuses, it never calls back.
        unsafe {
            let callback: sys::RunAsyncCallbackFn = Some(called::<Task>);
            if call!(RunAsync(session, ptr::null(), names, values, 0, names, 0, ptr::null_mut(), callback, task.cast()))
                .is_err()
            {
                drop(Box::from_raw(task));
            }
        }
    }

    pub fn set_dynamic_option(&self, key: &CStr, value: &str) -> Outcome<()> {
        let value = c_string(value)?;
        // SAFETY: one key and one value, both C strings.
        unsafe { call!(SetEpDynamicOptions(self.as_ptr(), &key.as_ptr(), &value.as_ptr(), 1)) }
    }
}
