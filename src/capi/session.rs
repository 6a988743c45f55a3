//! The engine's session. The crate's `commit` reads the signature unsoundly (see `signature`), and its `run` takes
//! `&mut self`, which would keep runs from overlapping.

use std::{
    ffi::{CStr, c_char},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use ort::{AsPointer, environment::Environment, session::builder::SessionBuilder, sys};

use super::{Handle, Outcome, c_string, call, fetch};

/// Where the engine reads a model from.
#[derive(Clone, Copy)]
pub enum ModelInput<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

pub struct EngineSession {
    handle: Handle<sys::OrtSession>,
    /// Owns what the session was given, such as operator domains and loggers.
    _builder: SessionBuilder,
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
    pub fn create(environment: &Environment, builder: SessionBuilder, model: ModelInput) -> Outcome<Self> {
        let (environment, options) = (environment.ptr(), builder.ptr());
        // SAFETY: the environment, options and model are live during the call, and the session is ours to release.
        let handle = unsafe {
            let session = match model {
                ModelInput::File(path) => {
                    let path = c_string(path.as_os_str().as_bytes())?;
                    fetch!(CreateSession(environment, path.as_ptr(), options))
                }
                ModelInput::Bytes(bytes) => {
                    fetch!(CreateSessionFromArray(environment, bytes.as_ptr().cast(), bytes.len(), options))
                }
            };
            Handle::new(session?, ort::api().ReleaseSession)?
        };
        Ok(Self { handle, _builder: builder })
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

    pub fn set_dynamic_option(&self, key: &CStr, value: &str) -> Outcome<()> {
        let value = c_string(value)?;
        // SAFETY: one key and one value, both C strings.
        unsafe { call!(SetEpDynamicOptions(self.as_ptr(), &key.as_ptr(), &value.as_ptr(), 1)) }
    }
}

/// Adds a config entry to options that another thread may be terminating, which the crate's `&mut` rules out.
///
/// # Safety
/// No run is using `options`, and no other thread is adding to them.
pub unsafe fn add_run_entry(options: &ort::session::RunOptions, key: &CStr, value: &CStr) -> Outcome<()> {
    // SAFETY: as the caller promised; terminating touches a different field.
    unsafe { call!(AddRunConfigEntry(options.ptr().cast_mut(), key.as_ptr(), value.as_ptr())) }
}
