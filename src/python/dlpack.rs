//! DLPack, for what numpy cannot pass: device memory, bfloat16 and float8.

use std::{
    ffi::{CStr, c_void},
    ptr,
};

use pyo3::{exceptions::PyBufferError, ffi, prelude::*, types::PyDict};

use crate::{Element, value::Class};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
pub const OTHER: i32 = 12;
pub const WEBGPU: i32 = 15;
const READ_ONLY: u64 = 1;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut c_void)>,
    flags: u64,
    tensor: Tensor,
}

/// The name of each kind of capsule, before and after a consumer takes it.
const LEGACY: [&CStr; 2] = [c"dltensor", c"used_dltensor"];
const VERSIONED: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

fn code(element: Element) -> Option<u8> {
    Some(match (element, element.class()) {
        _ if !element.is_plain() => return None,
        (Element::Bfloat16, _) => 4,
        (Element::Float8E4m3fn, _) => 10,
        (Element::Float8E4m3fnuz, _) => 11,
        (Element::Float8E5m2, _) => 12,
        (Element::Float8E5m2fnuz, _) => 13,
        (Element::Float8E8m0, _) => 14,
        (_, Class::Signed) => 0,
        (_, Class::Unsigned) => 1,
        (_, Class::Float) => 2,
        (_, Class::Complex) => 5,
        (_, Class::Bool | Class::String) => 6,
    })
}

/// A tensor's memory, as either side describes it.
pub struct Memory {
    pub element: Element,
    pub shape: Vec<usize>,
    /// In bytes; `None` for row-major order.
    pub strides: Option<Vec<isize>>,
    pub address: *mut u8,
    /// The kind of device, and its number.
    pub device: (i32, i32),
    pub writable: bool,
}

fn row_major(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// Keeps another library's tensor alive: the `base` of an array, or the keeper of a value.
#[pyclass(frozen, module = "corten")]
pub struct Borrowed {
    managed: usize,
    deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: we took the capsule, so the one call to its deleter is ours.
            unsafe { deleter(ptr::with_exposed_provenance_mut(self.managed)) }
        }
    }
}

/// Takes the memory of an object that has `__dlpack__`.
pub fn import<'py>(object: &Bound<'py, PyAny>) -> PyResult<(Memory, Bound<'py, Borrowed>)> {
    let (py, keywords) = (object.py(), PyDict::new(object.py()));
    if object.call_method0("__dlpack_device__")?.get_item(0)?.eq(CUDA)? {
        // The default stream, which copies and runs wait for.
        keywords.set_item("stream", 1)?;
    }
    let newer = keywords.copy()?;
    newer.set_item("max_version", (1, 1))?;
    let capsule = match object.call_method("__dlpack__", (), Some(&newer)) {
        // An older producer knows no such keyword. A subclass is a library's own refusal.
        Err(error) if error.value(py).is_exact_instance_of::<pyo3::exceptions::PyTypeError>() => {
            object.call_method("__dlpack__", (), Some(&keywords))?
        }
        capsule => capsule?,
    };
    // SAFETY: a capsule of either name holds that struct, which renaming makes ours. It is read while `owner` lives,
    // and its shape and strides have `rank` entries.
    unsafe {
        let is_versioned = ffi::PyCapsule_IsValid(capsule.as_ptr(), VERSIONED[0].as_ptr()) != 0;
        let names = if is_versioned { VERSIONED } else { LEGACY };
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), names[0].as_ptr());
        let (tensor, deleter, flags) =
            match (managed.cast::<Versioned>().as_ref().filter(|_| is_versioned), managed.is_null()) {
                (_, true) => return Err(PyErr::fetch(py)),
                (Some(managed), _) if managed.version[0] != 1 => {
                    return Err(PyBufferError::new_err("only DLPack 1 is supported"));
                }
                (Some(managed), _) => (&managed.tensor, managed.deleter, managed.flags),
                (None, _) => (&(*managed.cast::<Legacy>()).tensor, (*managed.cast::<Legacy>()).deleter, 0),
            };
        ffi::PyCapsule_SetName(capsule.as_ptr(), names[1].as_ptr());
        let owner = Bound::new(py, Borrowed { managed: managed.expose_provenance(), deleter })?;

        let fits = |element: &Element| {
            code(*element) == Some(tensor.code) && element.bits() == usize::from(tensor.bits) && tensor.lanes == 1
        };
        let Some(element) = Element::ALL.iter().copied().find(fits) else {
            return Err(PyBufferError::new_err(format!(
                "ONNX has no type for DLPack's code {} of {} bits",
                tensor.code, tensor.bits
            )));
        };
        let numbers = |pointer: *mut i64| (0..tensor.rank as isize).map(move |axis| *pointer.offset(axis));
        let shape: Vec<_> = numbers(tensor.shape).map(|size| size as usize).collect();
        let is_packed = || {
            numbers(tensor.strides)
                .zip(row_major(&shape))
                .zip(&shape)
                .all(|((given, packed), &size)| given == packed || size <= 1)
        };
        let in_bytes = |stride| stride as isize * element.byte_len(1) as isize;
        let strides = (!tensor.strides.is_null() && !shape.contains(&0) && !is_packed())
            .then(|| numbers(tensor.strides).map(in_bytes).collect());
        let device = if tensor.device[0] == CUDA_HOST { (CPU, 0) } else { tensor.device.into() };
        let address = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
        Ok((Memory { element, shape, strides, address, device, writable: flags & READ_ONLY == 0 }, owner))
    }
}

/// A managed tensor, first, with all that it points to.
#[repr(C)]
struct Exported<M> {
    managed: M,
    numbers: Vec<i64>,
    owner: Py<PyAny>,
}

unsafe extern "C" fn delete<M>(managed: *mut c_void) {
    // SAFETY: `managed` is the first field of a box from `export`, and a consumer calls this once. Without the GIL,
    // the owner's release is put off until it is next held.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

unsafe extern "C" fn drop_untaken(capsule: *mut ffi::PyObject) {
    // SAFETY: the capsule is ours, and still has its first name only if no consumer has taken the tensor.
    unsafe {
        let held = |name: &CStr| {
            (ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0)
                .then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))
        };
        held(LEGACY[0]).into_iter().for_each(|managed| delete::<Legacy>(managed));
        held(VERSIONED[0]).into_iter().for_each(|managed| delete::<Versioned>(managed));
    }
}

/// A capsule for row-major `memory`, which `owner` keeps alive.
pub fn export<'py>(memory: &Memory, owner: &Bound<'py, PyAny>, versioned: bool) -> PyResult<Bound<'py, PyAny>> {
    let (py, owner, rank) = (owner.py(), owner.clone().unbind(), memory.shape.len());
    let Some(code) = code(memory.element).filter(|_| versioned || memory.writable) else {
        return Err(PyBufferError::new_err(format!(
            "this version of DLPack cannot hold this {} tensor",
            memory.element
        )));
    };
    let mut numbers: Vec<_> = memory.shape.iter().map(|&size| size as i64).chain(row_major(&memory.shape)).collect();
    let tensor = Tensor {
        data: memory.address.cast(),
        device: memory.device.into(),
        rank: rank as i32,
        code,
        bits: memory.element.bits() as u8,
        lanes: 1,
        shape: numbers.as_mut_ptr(),
        strides: numbers.as_mut_ptr().wrapping_add(rank),
        byte_offset: 0,
    };
    let context = ptr::null_mut();
    let (name, managed): (_, *mut c_void) = if versioned {
        let flags = if memory.writable { 0 } else { READ_ONLY };
        let managed = Versioned { version: [1, 1], context, deleter: Some(delete::<Versioned>), flags, tensor };
        (VERSIONED[0], Box::into_raw(Box::new(Exported { managed, numbers, owner })).cast())
    } else {
        let managed = Legacy { tensor, context, deleter: Some(delete::<Legacy>) };
        (LEGACY[0], Box::into_raw(Box::new(Exported { managed, numbers, owner })).cast())
    };
    // SAFETY: the name is static, and the capsule or its consumer frees the box.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(managed, name.as_ptr(), Some(drop_untaken))) }
}
