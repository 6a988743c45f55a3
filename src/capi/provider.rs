//! Adding providers by name, with options as text. The crate has a type and a cargo feature for each provider, and
//! by default carries on in silence when one fails.

use ort::{AsPointer, session::builder::SessionBuilder};

use super::{Handle, Outcome, Pairs, c_string, call, fetch, slice, text};

/// The providers compiled into the engine, best first.
pub fn built_in() -> Outcome<Vec<String>> {
    let mut names = std::ptr::null_mut();
    // SAFETY: the engine returns `count` C strings, which are copied before the list is released.
    unsafe {
        let count = fetch!(GetAvailableProviders(&mut names))?;
        let copies = slice(names, count as usize).iter().map(|&name| text(name)).collect();
        call!(ReleaseAvailableProviders(names, count))?;
        Ok(copies)
    }
}

/// Adds a provider that is compiled into the engine.
pub fn append(builder: &mut SessionBuilder, name: &str, options: &[(String, String)]) -> Outcome<()> {
    let (api, session, pairs) = (ort::api(), builder.ptr_mut(), Pairs::new(options)?);
    let (keys, values, count) = (pairs.keys.as_ptr(), pairs.values.as_ptr(), options.len());
    // SAFETY: `keys` and `values` are `count` C strings each, and the engine copies all that it is given.
    unsafe {
        match name {
            "CUDAExecutionProvider" => {
                let cuda = Handle::new(fetch!(CreateCUDAProviderOptions())?, api.ReleaseCUDAProviderOptions)?;
                call!(UpdateCUDAProviderOptions(cuda.get(), keys, values, count))?;
                call!(SessionOptionsAppendExecutionProvider_CUDA_V2(session, cuda.get()))
            }
            "TensorrtExecutionProvider" => {
                let trt = Handle::new(fetch!(CreateTensorRTProviderOptions())?, api.ReleaseTensorRTProviderOptions)?;
                call!(UpdateTensorRTProviderOptions(trt.get(), keys, values, count))?;
                call!(SessionOptionsAppendExecutionProvider_TensorRT_V2(session, trt.get()))
            }
            _ => {
                let name = c_string(name)?;
                call!(SessionOptionsAppendExecutionProvider(session, name.as_ptr(), keys, values, count))
            }
        }
    }
}
