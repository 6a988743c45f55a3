//! numpy's arrays and dtypes, in terms of the core's elements.

use std::{ptr, sync::OnceLock};

use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyUntypedArray,
    npyffi::{self, NpyTypes},
    prelude::*,
};
use pyo3::prelude::*;

use super::first_use::import_numpy;
use crate::{Element, value::Class, words::bracketed};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// Type numbers from here up belong to extensions such as `ml_dtypes`.
const FIRST_USER_TYPE: i32 = 256;

/// The dtype of arrays of `element`: `object` for strings, and one from `ml_dtypes` where numpy has none.
#[inline]
pub fn dtype(py: Python<'_>, element: Element) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static DTYPES: [OnceLock<Py<PyArrayDescr>>; Element::ALL.len()] = [const { OnceLock::new() }; Element::ALL.len()];
    let known = &DTYPES[element as usize];
    if let Some(dtype) = known.get() {
        return Ok(dtype.bind(py));
    }
    import_numpy(py)?;
    let dtype = match element {
        Element::String => PyArrayDescr::object(py),
        _ if is_extension(element) => PyArrayDescr::new(py, super::import(py, "ml_dtypes")?.getattr(element.name())?)?,
        _ => PyArrayDescr::new(py, element.name())?,
    };
    Ok(known.get_or_init(|| dtype.unbind()).bind(py))
}

pub fn is_extension(element: Element) -> bool {
    element as usize >= Element::Bfloat16 as usize
}

/// The element that a dtype holds, in any byte order.
pub fn element_of(given: &Bound<'_, PyArrayDescr>) -> Option<Element> {
    if given.num() >= FIRST_USER_TYPE && given.kind() != b'T' {
        let name = given.typeobj().name().ok()?;
        return Element::ALL.iter().copied().find(|&element| is_extension(element) && name == element.name());
    }
    let fits = |element: &Element| {
        !is_extension(*element) && element.bits() == 8 * given.itemsize() && Some(element.class()) == class_of(given)
    };
    if b"OSUT".contains(&given.kind()) { Some(Element::String) } else { Element::ALL.iter().copied().find(fits) }
}

/// The element of anything that numpy takes for a dtype, or of its own name.
pub fn element_named(dtype: &Bound<'_, PyAny>) -> Option<Element> {
    let by_name = dtype
        .extract::<&str>()
        .ok()
        .and_then(|name| Element::ALL.iter().copied().find(|element| element.name() == name));
    by_name.or_else(|| element_of(&PyArrayDescr::new(dtype.py(), dtype).ok().filter(|_| !dtype.is_none())?))
}

/// The kind of number in a dtype, if it holds numbers.
pub fn class_of(dtype: &Bound<'_, PyArrayDescr>) -> Option<Class> {
    let kind = if dtype.num() < FIRST_USER_TYPE {
        dtype.kind()
    } else {
        let name = dtype.typeobj().name().ok()?.to_string();
        [("int", b'i'), ("uint", b'u'), ("float", b'f'), ("bfloat", b'f')]
            .iter()
            .find(|kind| name.starts_with(kind.0))?
            .1
    };
    match kind {
        b'b' => Some(Class::Bool),
        b'i' => Some(Class::Signed),
        b'u' => Some(Class::Unsigned),
        b'f' => Some(Class::Float),
        b'c' => Some(Class::Complex),
        _ => None,
    }
}

/// Whether `array` has the dtype of `element`, in native byte order.
#[inline]
pub fn holds(array: &Array<'_>, element: Element) -> PyResult<bool> {
    let (given, wanted) = (array.dtype(), dtype(array.py(), element)?);
    Ok(given.is(wanted) || (given.num() == wanted.num() || !is_extension(element)) && given.is_equiv_to(wanted))
}

#[inline]
pub fn is_packed(array: &Array<'_>) -> bool {
    array.is_c_contiguous() && array.is_aligned()
}

pub fn is_writable(array: &Array<'_>) -> bool {
    // SAFETY: the pointer is a live array's.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags & npyffi::NPY_ARRAY_WRITEABLE != 0 }
}

/// The memory of a C-contiguous array. It stays in place while the array lives.
#[inline]
pub fn memory(array: &Array<'_>) -> *mut [u8] {
    // SAFETY: the pointer is a live array's.
    let data = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data };
    ptr::slice_from_raw_parts_mut(data.cast(), array.len() * array.dtype().itemsize())
}

/// The elements of an array.
///
/// # Safety
/// The array is packed and holds `T`s, and nothing else writes to it while the slice is in use.
#[inline]
pub unsafe fn elements<'a, T>(array: &'a Array<'_>) -> &'a [T] {
    let memory = memory(array);
    if memory.is_empty() {
        return &[];
    }
    // SAFETY: as the caller promised. An empty array's pointer may be unaligned, and is not used.
    unsafe { std::slice::from_raw_parts(memory.cast(), memory.len() / size_of::<T>()) }
}

/// "uint8 [224, 224, 3]"
pub fn describe(array: &Array<'_>) -> String {
    format!("{} {}", array.dtype(), bracketed(array.shape()))
}

/// A new array, which `fill` must write whole. The slots of an object array start null.
///
/// # Safety
/// `T` is the type of `element`'s items in numpy, or `u8`.
#[inline]
pub unsafe fn new_with<'py, T, E: From<PyErr>>(
    py: Python<'py>,
    element: Element,
    shape: &[usize],
    fill: impl FnOnce(&mut [T]) -> Result<(), E>,
) -> Result<Array<'py>, E> {
    // SAFETY: a null pointer has numpy allocate, aligned, and nobody else has the new array yet.
    unsafe {
        let array = over(py, element, shape, None, ptr::null_mut(), 0)?;
        let memory = memory(&array);
        fill(std::slice::from_raw_parts_mut(memory.cast(), memory.len() / size_of::<T>()))?;
        Ok(array)
    }
}

/// An array over `data`, which `owner` keeps alive. `strides` are in bytes, and row-major by default.
///
/// # Safety
/// `data` holds `shape` elements, at those strides, for as long as `owner` lives.
pub unsafe fn view<'py>(
    element: Element,
    shape: &[usize],
    strides: Option<&[isize]>,
    data: *mut u8,
    owner: Bound<'py, PyAny>,
    writable: bool,
) -> PyResult<Array<'py>> {
    let py = owner.py();
    // SAFETY: as the caller promised. Setting the base takes our reference, and cannot fail on a new array.
    unsafe {
        let array = over(
            py,
            element,
            shape,
            strides,
            data,
            if writable && !data.is_null() { npyffi::NPY_ARRAY_WRITEABLE } else { 0 },
        )?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr());
        Ok(array)
    }
}

/// # Safety
/// `data` is null, or holds `shape` elements for as long as the array lives.
#[inline]
unsafe fn over<'py>(
    py: Python<'py>,
    element: Element,
    shape: &[usize],
    strides: Option<&[isize]>,
    data: *mut u8,
    flags: i32,
) -> PyResult<Array<'py>> {
    let dtype = dtype(py, element)?.clone().into_dtype_ptr();
    // SAFETY: numpy takes our reference to the dtype, checks the sizes, only reads them, and returns an array or null.
    unsafe {
        let (class, dims) = (npyffi::get_type_object(py, NpyTypes::PyArray_Type), shape.as_ptr().cast_mut().cast());
        let (rank, strides, owner) =
            (shape.len() as _, strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()), ptr::null_mut());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, rank, dims, strides, data.cast(), flags, owner);
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// `array` packed and as `dtype`, copied only if need be. The cast is unchecked.
pub fn pack_as<'py>(array: &Array<'py>, dtype: &Bound<'py, PyArrayDescr>) -> PyResult<Array<'py>> {
    let py = array.py();
    let flags = npyffi::NPY_ARRAY_C_CONTIGUOUS | npyffi::NPY_ARRAY_ALIGNED | npyffi::NPY_ARRAY_FORCECAST;
    // SAFETY: numpy takes our reference to the dtype, and returns an array or null.
    unsafe {
        let packed = PY_ARRAY_API.PyArray_FromArray(py, array.as_array_ptr(), dtype.clone().into_dtype_ptr(), flags);
        Ok(Bound::from_owned_ptr_or_err(py, packed)?.cast_into_unchecked())
    }
}

/// Whether `object` is a plain `ndarray`. A subclass may give its data another meaning.
#[inline]
pub fn as_plain<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Array<'py>> {
    // SAFETY: the object is live, and is cast only if it has the array type.
    unsafe { (npyffi::PyArray_CheckExact(object.py(), object.as_ptr()) != 0).then(|| object.cast_unchecked()) }
}

pub fn is_numpy_scalar(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: both the object and numpy's type are live.
    unsafe {
        let generic = npyffi::get_type_object(object.py(), NpyTypes::PyGenericArrType_Type);
        pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), generic) != 0
    }
}

/// The number that a model file has for a dtype.
#[pyfunction]
pub fn onnx_type(dtype: &Bound<'_, PyAny>) -> PyResult<i32> {
    import_numpy(dtype.py())?;
    super::options::read("dtype", dtype).map(Element::onnx_code)
}

/// The dtype of a number in a model file.
#[pyfunction]
pub fn onnx_dtype(py: Python<'_>, code: i32) -> PyResult<Bound<'_, PyAny>> {
    let Some(element) = Element::from_onnx_code(code) else {
        crate::error::fail!(Config, "ONNX has no element type {code}")
    };
    Ok(dtype(py, element)?.clone().into_any())
}
