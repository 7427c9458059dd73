//! A graph as plain data. It borrows the bytes of its constants from ONNX Runtime.

#![forbid(unsafe_code)]

use lapilli::ml::{DType, TensorType};
use std::fmt;

/// A position in [`Graph::values`].
pub type ValueId = usize;

#[derive(Default)]
pub struct Graph<'a> {
    /// Each comes after the nodes that it reads from.
    pub nodes: Vec<Node>,
    pub values: Vec<Value<'a>>,
}

pub struct Node {
    pub name: String,
    pub domain: String,
    pub operator: String,
    /// The opset in which the operator last changed, as of the model's own.
    pub version: i32,
    /// An optional input or output that is left out is `None`.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// What the node's own graphs, such as the body of a loop, read from this one.
    pub captures: Vec<ValueId>,
    pub attributes: Vec<(String, Attribute)>,
    /// Whether a provider has taken it already.
    pub is_assigned: bool,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.operator, self.name)
    }
}

pub enum Attribute {
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(TensorType, Vec<u8>),
    /// A graph, or a tensor of a type that lapilli lacks.
    Other,
}

pub struct Value<'a> {
    pub name: String,
    /// ONNX's number for the type of its elements, or 0 if it is not a tensor.
    pub element: i32,
    /// `None` for a rank or a length that only a run will tell.
    pub shape: Option<Vec<Option<usize>>>,
    /// The bytes of an initializer that no run can override.
    pub constant: Option<&'a [u8]>,
    /// Whether it is an initializer that a run may override.
    pub is_overridable: bool,
}

impl Value<'_> {
    pub fn dtype(&self) -> Option<DType> {
        dtype(self.element)
    }

    /// Its type, if the graph fixes every length.
    pub fn static_type(&self) -> Option<TensorType> {
        let shape: Vec<_> = self.shape.as_ref()?.iter().copied().collect::<Option<_>>()?;
        TensorType::new(self.dtype()?, &shape).ok()
    }
}

/// lapilli's type for one of ONNX's `TensorProto.DataType`.
pub fn dtype(element: i32) -> Option<DType> {
    Some(match element {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        12 => DType::U32,
        16 => DType::Bf16,
        _ => return None,
    })
}

/// ONNX's name for a type of element.
pub fn element_name(element: i32) -> String {
    const NAMES: &str = "non-tensor float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
                         complex64 complex128 bfloat16";
    NAMES.split(' ').nth(element as usize).map_or_else(|| format!("type {element}"), str::to_owned)
}
