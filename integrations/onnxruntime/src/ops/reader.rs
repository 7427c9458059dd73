//! Reads a node for its operator, and refuses the node if any part of it would be ignored.

use super::row::{Role, Row, Types};
use crate::graph::{Attribute, Graph, Node, Value, element_name};
use crate::lower::{Constant, invalid, refuse};
use lapilli::ml::{DType, OwnedTensor, TensorType};
use lapilli::{Result, Stream};
use std::{cell::Cell, fmt::Debug};

/// The highest rank of lapilli's tensors.
const MAX_RANK: usize = 8;

pub struct Reader<'a> {
    stream: Option<&'a Stream>,
    graph: &'a Graph<'a>,
    node: &'a Node,
    /// Whether each attribute has been read.
    was_read: Vec<Cell<bool>>,
}

/// A type that an attribute can be read as.
pub trait FromAttribute: Sized {
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

macro_rules! attribute_types {
    ($($type:ty: $variant:ident => $convert:expr;)*) => {$(
        impl FromAttribute for Vec<$type> {
            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                let Attribute::$variant(all) = attribute else { return None };
                all.iter().cloned().map($convert).collect()
            }
        }

        impl FromAttribute for $type {
            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                Vec::<Self>::from_attribute(attribute).filter(|all| all.len() == 1)?.pop()
            }
        }
    )*};
}

attribute_types! {
    i64: Integers => Some;
    // Products of two such lengths cannot overflow.
    usize: Integers => |value| i32::try_from(value).ok().and_then(|value| usize::try_from(value).ok());
    bool: Integers => |value| [0, 1].contains(&value).then_some(value == 1);
    f32: Floats => Some;
    String: Texts => Some;
}

impl FromAttribute for (TensorType, Vec<u8>) {
    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        if let Attribute::Tensor(tensor_type, bytes) = attribute { Some((*tensor_type, bytes.clone())) } else { None }
    }
}

impl<'a> Reader<'a> {
    /// Checks the node's version, inputs and outputs against the row.
    pub fn new(stream: Option<&'a Stream>, graph: &'a Graph<'a>, node: &'a Node, row: &Row) -> Result<Self> {
        let reader = Self { stream, graph, node, was_read: vec![Cell::new(false); node.attributes.len()] };
        if !row.versions.contains(&node.version) {
            return refuse(format!("its version {} is not implemented", node.version));
        }
        for value in node.inputs.iter().chain(&node.outputs).flatten().map(|&id| &graph.values[id]) {
            if value.dtype().is_none() {
                return refuse(format!("no kernel takes {}", element_name(value.element)));
            } else if value.shape.as_ref().is_some_and(|shape| shape.len() > MAX_RANK) {
                return refuse(format!("a tensor has more than {MAX_RANK} axes"));
            }
        }
        for slot in 0..node.inputs.len().max(row.inputs.len()) {
            let wanted = row.input(slot).filter(|wanted| wanted.types != Types::None);
            match (reader.input(slot), wanted) {
                (None, Some(wanted)) if !wanted.is_optional => return refuse(format!("input {slot} is missing")),
                (Some(_), None) => return refuse(format!("input {slot} is not implemented")),
                (Some(value), Some(wanted)) if !value.dtype().is_some_and(|dtype| wanted.types.admits(dtype)) => {
                    return refuse(format!("input {slot} is {}", element_name(value.element)));
                }
                (Some(value), Some(wanted)) if wanted.role == Role::Packed && value.constant.is_none() => {
                    return refuse(format!("input {slot} is not a constant"));
                }
                _ => {}
            }
        }
        match (row.outputs..node.outputs.len()).find(|&slot| reader.has_output(slot)) {
            Some(slot) => refuse(format!("output {slot} is not implemented")),
            None => Ok(reader),
        }
    }

    pub fn finish(self) -> Result<()> {
        match self.node.attributes.iter().zip(&self.was_read).find(|(_, was_read)| !was_read.get()) {
            Some(((name, _), _)) => refuse(format!("the attribute `{name}` is not implemented")),
            None => Ok(()),
        }
    }

    pub fn version(&self) -> i32 {
        self.node.version
    }

    pub fn input(&self, slot: usize) -> Option<&'a Value<'a>> {
        Some(&self.graph.values[(*self.node.inputs.get(slot)?)?])
    }

    pub fn dtype(&self, slot: usize) -> Option<DType> {
        self.input(slot)?.dtype()
    }

    /// The rank of an input, if the graph declares it.
    pub fn rank(&self, slot: usize) -> Option<usize> {
        Some(self.input(slot)?.shape.as_ref()?.len())
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn has_output(&self, slot: usize) -> bool {
        self.node.outputs.get(slot).is_some_and(Option::is_some)
    }

    /// The type that the graph declares for the first output.
    pub fn result_type(&self) -> Result<DType> {
        let dtype = self.node.outputs.first().and_then(|&output| self.graph.values[output?].dtype());
        dtype.map_or_else(|| invalid("it has no output"), Ok)
    }

    fn find(&self, name: &str) -> Option<&'a Attribute> {
        let position = self.node.attributes.iter().position(|(own, _)| own == name)?;
        self.was_read[position].set(true);
        Some(&self.node.attributes[position].1)
    }

    pub fn optional<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        let convert =
            |attribute| T::from_attribute(attribute).map_or_else(|| refuse(format!("`{name}` is out of range")), Ok);
        self.find(name).map(convert).transpose()
    }

    pub fn get<T: FromAttribute>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn required<T: FromAttribute>(&self, name: &str) -> Result<T> {
        self.optional(name)?.map_or_else(|| invalid(format!("`{name}` is missing")), Ok)
    }

    /// What a string attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.get(name, choices[0].0.to_owned())?;
        let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(&word));
        found.map_or_else(|| refuse(format!("`{name}` is {word}")), |&(_, meaning)| Ok(meaning))
    }

    /// Refuses the node unless an attribute is missing or has one of these values.
    pub fn only<T: FromAttribute + PartialEq + Debug>(&self, name: &str, allowed: &[T]) -> Result<()> {
        match self.optional::<T>(name)? {
            Some(value) if !allowed.contains(&value) => refuse(format!("`{name}` is {value:?}")),
            _ => Ok(()),
        }
    }

    /// Marks attributes that cannot change the result. The caller says why.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.find(name));
    }

    /// Uploads a weight that the operator derives. While the node is only being checked, `bytes` is not called.
    pub fn pack(&self, tensor_type: TensorType, bytes: impl FnOnce() -> Vec<u8>) -> Result<Constant> {
        let Some(stream) = self.stream else { return Ok(Constant::Declared(tensor_type)) };
        OwnedTensor::from_buffer(stream.upload(&bytes())?, tensor_type.dtype(), tensor_type.shape())
            .map(Constant::Uploaded)
    }
}
