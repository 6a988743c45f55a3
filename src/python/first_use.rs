//! PyO3 and rust-numpy set some things up on first use, under a lock that they hold without the GIL. A fork at that
//! moment leaves the child waiting for ever, so each of those first uses is made here, where no fork can come.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::{
    prelude::*,
    types::{PyCFunction, PyMapping, PySequence, PyTuple},
};

use super::arrays;

/// Those that need no numpy, made while the module is imported.
pub fn of_python(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let _ = (module.cast::<PyMapping>(), module.cast::<PySequence>());
    let _ = PyTuple::empty(module.py()).try_iter()?.size_hint();
    // The note on an argument of the wrong type.
    let _ = module.call_method1("onnx_dtype", (module,));
    Ok(())
}

/// Imports numpy, so that a missing one is an ImportError here and not a panic later. `import corten` does without,
/// for the sake of the commands that only read a model.
#[inline]
pub fn import_numpy(py: Python<'_>) -> PyResult<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Relaxed) {
        let task = PyCFunction::new_closure(py, None, None, |arguments, _| of_numpy(arguments.py()))?;
        py.import("corten._imports")?.call_method1("without_fork", (task,))?;
        DONE.store(true, Relaxed);
    }
    Ok(())
}

fn of_numpy(py: Python<'_>) -> PyResult<()> {
    let numpy = py.import("numpy")?;
    arrays::as_plain(&numpy.call_method1("empty", (1,))?).map(arrays::memory);
    numpy.getattr("True_")?.extract::<bool>().map(drop)
}
