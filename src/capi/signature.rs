//! A session's names, types and metadata. The crate takes an unknown rank for a scalar, panics on nested sequences
//! and reads element types into an enum that lacks the newest.

use std::{ffi::CString, ptr};

use ort::sys::{self, ONNXType};

use super::{Handle, Outcome, call, check, default_allocator, fetch, session::EngineSession, slice, take_string, text};
use crate::{
    session::Metadata,
    value::{Dim, Element, ValueType},
};

#[derive(Clone, Copy)]
pub enum Side {
    Inputs,
    Initializers,
    Outputs,
}

impl EngineSession {
    pub fn ports(&self, side: Side) -> Outcome<Vec<(CString, ValueType)>> {
        let api = ort::api();
        let (count_of, name_of, type_of) = match side {
            Side::Inputs => (api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo),
            Side::Outputs => (api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo),
            Side::Initializers => (
                api.SessionGetOverridableInitializerCount,
                api.SessionGetOverridableInitializerName,
                api.SessionGetOverridableInitializerTypeInfo,
            ),
        };
        let (session, allocator, mut count) = (self.as_ptr(), default_allocator()?, 0);
        // SAFETY: the session is live, each index is below the count, and each name and type is ours to free.
        unsafe {
            check(count_of(session, &mut count))?;
            (0..count)
                .map(|index| {
                    let (mut name, mut info) = (ptr::null_mut(), ptr::null_mut());
                    check(name_of(session, index, allocator, &mut name))?;
                    let name = take_string(name)?;
                    check(type_of(session, index, &mut info))?;
                    Ok((name, take_type(info)?))
                })
                .collect()
        }
    }

    pub fn metadata(&self) -> Outcome<Metadata> {
        let (api, allocator) = (ort::api(), default_allocator()?);
        let lossy = |string: CString| string.to_string_lossy().into_owned();
        // SAFETY: the session is live; every string, and the list of keys, comes from `allocator` and is freed once.
        unsafe {
            let handle = Handle::new(fetch!(SessionGetModelMetadata(self.as_ptr()))?, api.ReleaseModelMetadata)?;
            let metadata = handle.get();
            let mut keys = ptr::null_mut();
            let count = fetch!(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &mut keys))?;
            let mut custom = Vec::new();
            for &key in slice(keys, count as usize) {
                let key = take_string(key)?;
                let value = fetch!(ModelMetadataLookupCustomMetadataMap(metadata, allocator, key.as_ptr()))?;
                // A key with a NUL in it is cut short, and so not found.
                if !value.is_null() {
                    custom.push((lossy(key), lossy(take_string(value)?)));
                }
            }
            call!(AllocatorFree(allocator, keys.cast()))?;
            custom.sort();
            let field = |string: Outcome<_>| take_string(string?).map(lossy);
            Ok(Metadata {
                name: field(fetch!(ModelMetadataGetGraphName(metadata, allocator)))?,
                description: field(fetch!(ModelMetadataGetDescription(metadata, allocator)))?,
                graph_description: field(fetch!(ModelMetadataGetGraphDescription(metadata, allocator)))?,
                producer: field(fetch!(ModelMetadataGetProducerName(metadata, allocator)))?,
                domain: field(fetch!(ModelMetadataGetDomain(metadata, allocator)))?,
                version: fetch!(ModelMetadataGetVersion(metadata))?,
                custom,
            })
        }
    }
}

/// # Safety
/// The caller owns `info`, and does not use it again.
unsafe fn take_type(info: *mut sys::OrtTypeInfo) -> Outcome<ValueType> {
    // SAFETY: each cast follows the kind that the engine reported, and borrows from `owner`; inner types are copies
    // that we own; the C enum of elements is an `int`.
    unsafe {
        let owner = Handle::new(info, ort::api().ReleaseTypeInfo)?;
        let inner = |info: Outcome<_>| take_type(info?).map(Box::new);
        Ok(match fetch!(GetOnnxTypeFromTypeInfo(owner.get()))? {
            ONNXType::ONNX_TYPE_TENSOR => tensor_type(fetch!(CastTypeInfoToTensorInfo(info))?)?,
            ONNXType::ONNX_TYPE_SEQUENCE => {
                let sequence = fetch!(CastTypeInfoToSequenceTypeInfo(info))?;
                ValueType::Sequence(inner(fetch!(GetSequenceElementType(sequence)))?)
            }
            ONNXType::ONNX_TYPE_OPTIONAL => {
                let optional = fetch!(CastTypeInfoToOptionalTypeInfo(info))?;
                ValueType::Optional(inner(fetch!(GetOptionalContainedTypeInfo(optional)))?)
            }
            ONNXType::ONNX_TYPE_MAP => {
                let (map, mut code) = (fetch!(CastTypeInfoToMapTypeInfo(info))?, 0i32);
                call!(GetMapKeyType(map, (&raw mut code).cast()))?;
                let value = inner(fetch!(GetMapValueType(map)))?;
                Element::from_engine_code(code).map_or(ValueType::Unsupported, |key| ValueType::Map { key, value })
            }
            _ => ValueType::Unsupported,
        })
    }
}

/// # Safety
/// `info` is live.
unsafe fn tensor_type(info: *const sys::OrtTensorTypeAndShapeInfo) -> Outcome<ValueType> {
    // SAFETY: the buffers have `rank` places, the names last as long as `info`, and the C enum is an `int`.
    unsafe {
        let mut code = 0i32;
        call!(GetTensorElementType(info, (&raw mut code).cast()))?;
        let Some(element) = Element::from_engine_code(code) else { return Ok(ValueType::Unsupported) };
        let rank = fetch!(GetDimensionsCount(info))?;
        let (mut sizes, mut names) = (vec![0; rank], vec![ptr::null(); rank]);
        call!(GetDimensions(info, sizes.as_mut_ptr(), rank))?;
        call!(GetSymbolicDimensions(info, names.as_mut_ptr(), rank))?;
        let dims = sizes.into_iter().zip(names).map(|(size, name)| Dim::new(size, &text(name)));
        Ok(ValueType::Tensor { element, shape: (ort::api().TensorTypeAndShape_HasShape)(info).then(|| dims.collect()) })
    }
}
