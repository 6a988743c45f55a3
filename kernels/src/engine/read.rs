//! Copies what the matchers need out of the engine's graph.

use std::{collections::HashMap, ffi::CStr, marker::PhantomData, path::Path, ptr};

use ort_sys::{OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtStatusPtr, OrtTypeInfo, OrtValueInfo};

use super::{api, check, compute, fetch, text};
use crate::{
    Result,
    matching::graph::{Attribute, Element, Graph, Node, Value, ValueId},
};

/// An object of the engine that is live for `'a`.
pub struct Ref<'a, T>(pub *const T, PhantomData<&'a T>);

impl<T> Clone for Ref<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Ref<'_, T> {}

type Count<T> = unsafe extern "system" fn(*const T, *mut usize) -> OrtStatusPtr;
type List<T, U> = unsafe extern "system" fn(*const T, *mut *const U, usize) -> OrtStatusPtr;
type Text<T> = unsafe extern "system" fn(*const T, *mut *const std::ffi::c_char) -> OrtStatusPtr;

impl<'a, T> Ref<'a, T> {
    /// # Safety
    /// The object is live for `'a`.
    pub unsafe fn new(pointer: *const T) -> Self {
        Self(pointer, PhantomData)
    }

    /// An input or output that is left out is `None`.
    fn list<U>(self, count: Count<T>, list: List<T, U>) -> Result<Vec<Option<Ref<'a, U>>>> {
        // SAFETY: the object is live, there is room for the items, and they live as long as it does.
        unsafe {
            let mut items = vec![ptr::null(); fetch!((count)(self.0))?];
            if !items.is_empty() {
                check(list(self.0, items.as_mut_ptr(), items.len()))?;
            }
            Ok(items.into_iter().map(|item| (!item.is_null()).then(|| Ref::new(item))).collect())
        }
    }

    fn text(self, get: Text<T>) -> Result<&'a CStr> {
        // SAFETY: the object is live, and owns the string.
        unsafe { fetch!((get)(self.0)).map(|text| if text.is_null() { c"" } else { CStr::from_ptr(text) }) }
    }
}

impl<'a> Ref<'a, OrtGraph> {
    pub fn nodes(self) -> Result<Vec<Ref<'a, OrtNode>>> {
        Ok(self.list(api().Graph_GetNumNodes, api().Graph_GetNodes)?.into_iter().flatten().collect())
    }
}

impl<'a> Ref<'a, OrtNode> {
    pub fn name(self) -> Result<&'a CStr> {
        self.text(api().Node_GetName)
    }

    /// Its name or, for want of one, what the engine's profiles would call it.
    pub fn label(self) -> Result<String> {
        // SAFETY: the node is live.
        let (name, id) = (self.name()?.to_string_lossy(), unsafe { fetch!(Node_GetId(self.0)) }?);
        Ok(if name.is_empty() { format!("{}_{id}", self.operator()?.1.to_string_lossy()) } else { name.into() })
    }

    /// Its domain, type and version.
    pub fn operator(self) -> Result<(&'a CStr, &'a CStr, i32)> {
        // SAFETY: the node is live.
        let version = unsafe { fetch!(Node_GetSinceVersion(self.0)) }?;
        Ok((self.text(api().Node_GetDomain)?, self.text(api().Node_GetOperatorType)?, version))
    }

    pub fn inputs(self) -> Result<Vec<Option<Ref<'a, OrtValueInfo>>>> {
        self.list(api().Node_GetNumInputs, api().Node_GetInputs)
    }

    pub fn outputs(self) -> Result<Vec<Option<Ref<'a, OrtValueInfo>>>> {
        self.list(api().Node_GetNumOutputs, api().Node_GetOutputs)
    }
}

impl<'a> Ref<'a, OrtValueInfo> {
    pub fn name(self) -> Result<&'a [u8]> {
        self.text(api().GetValueInfoName).map(CStr::to_bytes)
    }

    fn describe(self, folder: Option<&Path>) -> Result<Value> {
        let mut value = Value { name: self.name()?.into(), ..Value::default() };
        // SAFETY: the value is live, and owns its type. The engine fails, or gives null, for a value that has none.
        unsafe {
            value.is_constant = fetch!(ValueInfo_IsConstantInitializer(self.0))?;
            value.is_output = fetch!(ValueInfo_IsGraphOutput(self.0))?;
            if let Some(kind) = fetch!(GetValueInfoTypeInfo(self.0)).ok().filter(|kind| !kind.is_null()) {
                describe_type(kind, &mut value)?;
            }
        }
        let len = match value.shape.as_deref() {
            Some(&[Some(len @ 1..=8)]) if value.element == Element::Int64 => len,
            shape => shape.is_some_and(|shape| shape.iter().all(|&size| size == Some(1))).into(),
        };
        if value.is_constant && len > 0 && !matches!(value.element, Element::Int32 | Element::Other) {
            match **self.content(len * value.element.size(), folder)? {
                [flag] => value.scalar = Some(flag.into()),
                [a, b, c, d] => value.scalar = Some(f32::from_ne_bytes([a, b, c, d]).into()),
                ref bytes => {
                    let integers: Vec<_> = bytes.as_chunks().0.iter().map(|&bytes| i64::from_ne_bytes(bytes)).collect();
                    value.scalar = if let [integer] = integers[..] { Some(integer as f64) } else { None };
                    value.integers = Some(integers);
                }
            }
        }
        Ok(value)
    }
}

/// # Safety
/// `kind` is live.
unsafe fn describe_type(kind: *const OrtTypeInfo, value: &mut Value) -> Result<()> {
    // SAFETY: as the caller promised. The element type is read as a number, since the crate's enum lacks newer ones.
    unsafe {
        let tensor = fetch!(CastTypeInfoToTensorInfo(kind))?;
        if tensor.is_null() {
            return Ok(());
        }
        let mut code = 0i32;
        check((api().GetTensorElementType)(tensor, (&raw mut code).cast()))?;
        value.element = compute::element(code);
        if (api().TensorTypeAndShape_HasShape)(tensor) {
            let mut sizes = vec![0; fetch!(GetDimensionsCount(tensor))?];
            check((api().GetDimensions)(tensor, sizes.as_mut_ptr(), sizes.len()))?;
            value.shape = Some(sizes.into_iter().map(|size| size.try_into().ok()).collect());
        }
    }
    Ok(())
}

impl Ref<'_, OrtOpAttr> {
    fn describe(self) -> Result<(String, Attribute)> {
        use OrtOpAttrType::*;
        // SAFETY: the attribute is live. Its type is read as a number, since the crate's enum lacks some.
        unsafe {
            let mut code = 0i32;
            check((api().OpAttr_GetType)(self.0, (&raw mut code).cast()))?;
            // No attribute that a matcher reads is longer, and one that is counts as `Other`.
            let (mut room, mut len) = ([0i64; 16], 0);
            let kinds = [ORT_OP_ATTR_INT, ORT_OP_ATTR_INTS, ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_STRING];
            let kind = kinds.into_iter().find(|&kind| {
                kind as i32 == code
                    && check((api().ReadOpAttr)(self.0, kind, room.as_mut_ptr().cast(), size_of_val(&room), &mut len))
                        .is_ok()
            });
            let attribute = match kind {
                None => Attribute::Other,
                Some(ORT_OP_ATTR_FLOAT) => Attribute::Float(room.as_ptr().cast::<f32>().read()),
                Some(ORT_OP_ATTR_STRING) => {
                    Attribute::Text(room.iter().flat_map(|it| it.to_ne_bytes()).take(len).collect())
                }
                Some(_) => Attribute::Integers(room.into_iter().take(len / size_of::<i64>()).collect()),
            };
            Ok((text(fetch!(OpAttr_GetName(self.0))?), attribute))
        }
    }
}

/// `None` if another provider has some of the nodes, or if they are not in order.
pub fn graph(nodes: &[Ref<OrtNode>], folder: Option<&Path>) -> Result<Option<Graph>> {
    let (mut graph, mut ids) = (Graph::default(), HashMap::<&[u8], ValueId>::new());
    for &node in nodes {
        let provider = node.text(api().Node_GetEpName)?;
        let captured = node.list(api().Node_GetNumImplicitInputs, api().Node_GetImplicitInputs)?;
        let mut lists = [Vec::new(), Vec::new(), Vec::new()];
        for (values, list) in [node.inputs()?, node.outputs()?, captured].into_iter().zip(&mut lists) {
            for value in values {
                let name = value.map(Ref::<OrtValueInfo>::name).transpose()?.unwrap_or_default();
                if let Some(value) = value.filter(|_| !name.is_empty() && !ids.contains_key(name)) {
                    ids.insert(name, graph.values.len());
                    graph.values.push(value.describe(folder)?);
                }
                list.push(ids.get(name).copied());
            }
        }
        let [inputs, outputs, captured] = lists;
        let outputs: Vec<_> = outputs.into_iter().flatten().collect();
        if !provider.is_empty() || outputs.iter().any(|&output| !graph.values[output].readers.is_empty()) {
            return Ok(None);
        }
        let attributes = node.list(api().Node_GetNumAttributes, api().Node_GetAttributes)?;
        let attributes = attributes.into_iter().flatten().map(Ref::<OrtOpAttr>::describe).collect::<Result<_>>()?;
        let (domain, op, version) = node.operator()?;
        let op = match domain.to_bytes() {
            b"" | b"ai.onnx" => op.to_string_lossy().into(),
            _ => format!("{}.{}", domain.to_string_lossy(), op.to_string_lossy()),
        };
        graph.push(Node { op, version, inputs, outputs, attributes }, &Vec::from_iter(captured.into_iter().flatten()));
    }
    Ok(Some(graph))
}
