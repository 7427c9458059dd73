//! Copies one of ONNX Runtime's graphs into a [`Graph`].

use super::api::{self, Status};
use super::{array, check, extent, get, tensor_type, text};
use crate::graph::{Attribute, Graph, Node, Value, ValueId};
use lapilli::{Result, bytemuck::Pod};
use std::{collections::HashMap, ptr};

/// `ONNXType`.
const TENSOR: i32 = 1;

/// `OrtOpAttrType`.
mod kind {
    pub const INT: i32 = 1;
    pub const INTS: i32 = 2;
    pub const FLOAT: i32 = 3;
    pub const FLOATS: i32 = 4;
    pub const STRING: i32 = 5;
    pub const STRINGS: i32 = 6;
    pub const TENSOR: i32 = 8;
}

/// The graph, and ONNX Runtime's handle for each of its nodes.
///
/// # Safety
/// The graph is alive for `'a`.
pub unsafe fn graph<'a>(graph: *const api::Graph) -> Result<(Graph<'a>, Vec<*const api::Node>)> {
    let mut values = Values::default();
    // SAFETY: the nodes belong to the graph. ONNX Runtime lists them in topological order.
    unsafe {
        let handles = list(graph, api::Graph_GetNumNodes, api::Graph_GetNodes)?;
        let nodes = handles.iter().map(|&handle| node(handle, &mut values)).collect::<Result<_>>()?;
        Ok((Graph { nodes, values: values.all }, handles))
    }
}

/// The operator of the node that has this graph as an attribute, if one does.
///
/// # Safety
/// The graph is alive.
pub unsafe fn parent_operator(graph: *const api::Graph) -> Result<Option<String>> {
    // SAFETY: the parent lives as long as the graph.
    unsafe {
        let parent = get(|out| api::Graph_GetParentNode(graph, out))?;
        (!parent.is_null()).then(|| Ok(text(get(|out| api::Node_GetOperatorType(parent, out))?))).transpose()
    }
}

/// The names of a node's inputs, and those of its outputs.
///
/// # Safety
/// The node is alive.
pub unsafe fn arguments(node: *const api::Node) -> Result<[Vec<String>; 2]> {
    // SAFETY: the values belong to the node.
    unsafe {
        let names = |infos: Vec<_>| infos.into_iter().map(|info| name(info)).collect::<Result<_>>();
        let inputs = names(list(node, api::Node_GetNumInputs, api::Node_GetInputs)?)?;
        Ok([inputs, names(list(node, api::Node_GetNumOutputs, api::Node_GetOutputs)?)?])
    }
}

/// # Safety
/// The owner is alive, and the two functions are the pair that lists its items.
unsafe fn list<Owner, Item>(
    owner: *const Owner,
    count: unsafe fn(*const Owner, *mut usize) -> Status,
    fill: unsafe fn(*const Owner, *mut *const Item, usize) -> Status,
) -> Result<Vec<*const Item>> {
    // SAFETY: the vector has room for as many items as there are.
    unsafe {
        let mut items = vec![ptr::null(); get(|out| count(owner, out))?];
        check(fill(owner, items.as_mut_ptr(), items.len())).map(|()| items)
    }
}

/// # Safety
/// The value is null or alive.
unsafe fn name(info: *const api::ValueInfo) -> Result<String> {
    // SAFETY: by the caller's promise.
    if info.is_null() { Ok(String::new()) } else { unsafe { Ok(text(get(|out| api::GetValueInfoName(info, out))?)) } }
}

#[derive(Default)]
struct Values<'a> {
    all: Vec<Value<'a>>,
    ids: HashMap<String, ValueId>,
}

impl Values<'_> {
    /// # Safety
    /// Each value is null, or alive for as long as `self` borrows.
    unsafe fn ids(&mut self, infos: Vec<*const api::ValueInfo>) -> Result<Vec<Option<ValueId>>> {
        let id = |info| {
            // SAFETY: by the caller's promise.
            let name = unsafe { name(info) }?;
            if !name.is_empty() && !self.ids.contains_key(&name) {
                // SAFETY: a value that has a name is not null.
                self.all.push(unsafe { value(info, name.clone()) }?);
                self.ids.insert(name.clone(), self.all.len() - 1);
            }
            Ok(self.ids.get(&name).copied())
        };
        infos.into_iter().map(id).collect()
    }
}

/// # Safety
/// The node's graph is alive for as long as `values` borrows.
unsafe fn node(node: *const api::Node, values: &mut Values) -> Result<Node> {
    // SAFETY: all that these calls return belongs to the graph.
    unsafe {
        let captures = values.ids(list(node, api::Node_GetNumImplicitInputs, api::Node_GetImplicitInputs)?)?;
        let attributes = list(node, api::Node_GetNumAttributes, api::Node_GetAttributes)?.into_iter().map(|handle| {
            // One that cannot be read only keeps the node from being claimed.
            Ok((text(get(|out| api::OpAttr_GetName(handle, out))?), attribute(handle).unwrap_or(Attribute::Other)))
        });
        Ok(Node {
            name: text(get(|out| api::Node_GetName(node, out))?),
            domain: text(get(|out| api::Node_GetDomain(node, out))?),
            operator: text(get(|out| api::Node_GetOperatorType(node, out))?),
            version: get(|out| api::Node_GetSinceVersion(node, out))?,
            inputs: values.ids(list(node, api::Node_GetNumInputs, api::Node_GetInputs)?)?,
            outputs: values.ids(list(node, api::Node_GetNumOutputs, api::Node_GetOutputs)?)?,
            captures: captures.into_iter().flatten().collect(),
            attributes: attributes.collect::<Result<_>>()?,
            is_assigned: !text(get(|out| api::Node_GetEpName(node, out))?).is_empty(),
        })
    }
}

/// # Safety
/// The value's graph is alive for `'a`.
unsafe fn value<'a>(info: *const api::ValueInfo, name: String) -> Result<Value<'a>> {
    let mut value = Value { name, element: 0, shape: None, constant: None, is_overridable: false };
    // SAFETY: all that these calls return belongs to the graph, whose initializers are in host memory until the session
    // is ready.
    unsafe {
        let type_info = get(|out| api::GetValueInfoTypeInfo(info, out)).unwrap_or(ptr::null());
        if type_info.is_null() || get(|out| api::GetOnnxTypeFromTypeInfo(type_info, out))? != TENSOR {
            return Ok(value);
        }
        value.is_overridable = get(|out| api::ValueInfo_IsOptionalGraphInput(info, out))?;
        let tensor = get(|out| api::CastTypeInfoToTensorInfo(type_info, out))?;
        value.element = get(|out| api::GetTensorElementType(tensor, out))?;
        if api::TensorTypeAndShape_HasShape(tensor) {
            let mut shape = vec![0; get(|out| api::GetDimensionsCount(tensor, out))?];
            check(api::GetDimensions(tensor, shape.as_mut_ptr(), shape.len()))?;
            value.shape = Some(shape.into_iter().map(|len| usize::try_from(len).ok()).collect());
        }
        if value.dtype().is_some() && get(|out| api::ValueInfo_IsConstantInitializer(info, out))? {
            let initializer = get(|out| api::ValueInfo_GetInitializerValue(info, out))?;
            if let Some(Ok(actual)) = (!initializer.is_null()).then(|| tensor_type(initializer)) {
                let (data, bytes) = extent(initializer)?;
                value.shape = Some(actual.shape().iter().copied().map(Some).collect());
                value.constant = Some(array(data, bytes));
            }
        }
    }
    Ok(value)
}

/// # Safety
/// The attribute is alive.
unsafe fn attribute(handle: *const api::OpAttr) -> Result<Attribute> {
    let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // SAFETY: each kind is read as its own type. The tensor is ours, and is copied before it is released.
    unsafe {
        Ok(match get(|out| api::OpAttr_GetType(handle, out))? {
            kind @ (kind::INT | kind::INTS) => Attribute::Integers(elements(handle, kind)?),
            kind @ (kind::FLOAT | kind::FLOATS) => Attribute::Floats(elements(handle, kind)?),
            kind::STRING => Attribute::Texts(vec![string(&elements(handle, kind::STRING)?)]),
            kind::STRINGS => {
                let all = string(&elements(handle, kind::STRINGS)?);
                Attribute::Texts(all.split_terminator('\0').map(str::to_owned).collect())
            }
            kind::TENSOR => {
                let tensor = get(|out| api::OpAttr_GetTensorAttributeAsOrtValue(handle, out))?;
                let copy = tensor_type(tensor).and_then(|tensor_type| {
                    extent(tensor).map(|(data, bytes)| Attribute::Tensor(tensor_type, array(data, bytes).to_vec()))
                });
                api::ReleaseValue(tensor);
                copy?
            }
            _ => Attribute::Other,
        })
    }
}

/// # Safety
/// The attribute is alive.
unsafe fn elements<T: Pod>(handle: *const api::OpAttr, kind: i32) -> Result<Vec<T>> {
    let mut bytes = 0;
    // SAFETY: no call writes more than the capacity that it is given. The first one fails for lack of room, and tells
    // the size.
    unsafe {
        _ = check(api::ReadOpAttr(handle, kind, ptr::null_mut(), 0, &mut bytes));
        let mut all = vec![T::zeroed(); bytes / size_of::<T>()];
        check(api::ReadOpAttr(handle, kind, all.as_mut_ptr().cast(), size_of_val(&all[..]), &mut bytes)).map(|()| all)
    }
}
