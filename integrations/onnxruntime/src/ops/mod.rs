//! The table from ONNX's operators to lapilli's operations.
//!
//! An operator has a row, which says what its inputs may be, and a function. That function reads the node's attributes
//! once, and returns a closure which adds the node to a program whenever the shapes are new.

#![forbid(unsafe_code)]

mod attention;
mod convolution;
mod decoder;
mod elementwise;
mod indexing;
mod matmul;
mod movement;
mod norms;
mod quantized;
mod reader;
mod recurrent;
mod reductions;
mod resize;
mod row;
mod spectral;
mod table;

pub use row::Role;
pub use table::operator_table;

use crate::graph::{Graph, Node, ValueId};
use crate::lower::{Builder, Constant, Tensor, is_small, refuse};
use lapilli::ml::DType;
use lapilli::{Device, Result, Stream};
use reader::Reader;
use row::Row;
use std::ops::Index;

const FAMILIES: [(&str, &[Row]); 13] = [
    ("Element-wise", elementwise::ROWS),
    ("Shapes and movement", movement::ROWS),
    ("Indexing", indexing::ROWS),
    ("Reductions", reductions::ROWS),
    ("Norms", norms::ROWS),
    ("Matmul", matmul::ROWS),
    ("Convolution and pooling", convolution::ROWS),
    ("Resampling", resize::ROWS),
    ("Recurrent layers", recurrent::ROWS),
    ("Signals", spectral::ROWS),
    ("Attention", attention::ROWS),
    ("Decoders", decoder::ROWS),
    ("Quantization", quantized::ROWS),
];

/// A node's inputs. Indexing is for those that its row requires.
pub struct Inputs(Vec<Option<Tensor>>);

impl Inputs {
    fn get(&self, slot: usize) -> Option<Tensor> {
        self.0.get(slot).copied().flatten()
    }

    fn all(&self) -> impl Iterator<Item = Tensor> {
        self.0.iter().flatten().copied()
    }
}

impl Index<usize> for Inputs {
    type Output = Tensor;

    fn index(&self, slot: usize) -> &Tensor {
        self.0[slot].as_ref().expect("the reader saw every input that the row requires")
    }
}

/// Gives a result for each output up to the last that the node has. They are then cast to the types that the graph
/// declares.
type Lowering = Box<dyn Fn(&Builder, &Inputs) -> Result<Vec<Tensor>> + Send + Sync>;

fn many(lowering: impl Fn(&Builder, &Inputs) -> Result<Vec<Tensor>> + Send + Sync + 'static) -> Result<Lowering> {
    Ok(Box::new(lowering))
}

fn one(lowering: impl Fn(&Builder, &Inputs) -> Result<Tensor> + Send + Sync + 'static) -> Result<Lowering> {
    many(move |b, x| Ok(vec![lowering(b, x)?]))
}

/// A node whose attributes have been read.
pub struct Translation {
    /// Whether the host can compute it, given its inputs.
    pub folds: bool,
    row: &'static Row,
    lowering: Lowering,
    output_types: Vec<Option<DType>>,
}

impl Translation {
    pub fn inputs(&self, node: &Node) -> impl Iterator<Item = (ValueId, Role)> {
        node.inputs.iter().enumerate().filter_map(|(slot, &input)| Some((input?, self.row.input(slot)?.role)))
    }

    /// The past and the present value of each of the node's [caches](Row::caches) that has a past.
    pub fn caches(&self, node: &Node) -> impl Iterator<Item = (ValueId, Option<ValueId>)> {
        let at = |values: &[Option<ValueId>], slot: usize| values.get(slot).copied().flatten();
        self.row
            .caches
            .iter()
            .filter_map(move |&[past, present]| Some((at(&node.inputs, past)?, at(&node.outputs, present))))
    }

    pub fn lower(&self, b: &Builder, inputs: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let results = (self.lowering)(b, &Inputs(inputs))?.into_iter().zip(&self.output_types);
        results.map(|(result, dtype)| b.cast(result, dtype.unwrap_or(result.dtype()))).collect()
    }
}

/// Reads a node, or says why it cannot run here. Weights that need another format are uploaded on `stream`, if there is
/// one.
pub fn translate(stream: Option<&Stream>, graph: &Graph, node: &Node) -> Result<Translation> {
    let mut rows = FAMILIES.iter().flat_map(|(_, rows)| *rows);
    let Some(row) = rows.find(|row| row.name == node.operator && row.domain == node.domain) else {
        return refuse("the operator is not implemented");
    };
    let reader = Reader::new(stream, graph, node, row)?;
    let lowering = (row.read)(&reader)?;
    reader.finish()?;
    let output_types = node.outputs.iter().map(|&output| graph.values[output?].dtype()).collect();
    Ok(Translation { folds: row.folds, row, lowering, output_types })
}

/// As [`translate`]. Where the graph fixes the node's shapes, it also tries them on the device's limits.
pub fn claim(device: &Device, graph: &Graph, node: &Node) -> Result<Translation> {
    let translation = translate(None, graph, node)?;
    let (b, mut inputs, mut is_static) = (Builder::new(device, None), Vec::new(), true);
    for (slot, input) in node.inputs.iter().enumerate() {
        let Some((value, role)) = input.map(|input| &graph.values[input]).zip(translation.row.input(slot)) else {
            inputs.push(None);
            continue;
        };
        inputs.push(Some(match (value.static_type(), value.constant, role.role.is_on_host()) {
            (Some(large), Some(_), true) if !is_small(large) => {
                return refuse("a shape or a setting is too long");
            }
            (Some(tensor_type), Some(bytes), _) => b.constant(&Constant::new(None, tensor_type, bytes)?)?,
            (None, ..) | (_, None, true) => {
                is_static = false;
                continue;
            }
            (Some(tensor_type), None, _) => b.input(tensor_type)?,
        }));
    }
    if is_static {
        translation.lower(&b, inputs)?;
    }
    Ok(translation)
}
