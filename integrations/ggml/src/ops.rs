//! One of ggml's nodes as one of lapilli's operations.
//!
//! Shapes, strides and types are left to lapilli to check. What is refused here is only what it would take for
//! something else, and `Node::read` refuses a node with a source or a parameter that is not read here.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::ffi::{hint, kind, precision, rope_type};
use crate::names::{glu_op, op, unary_op};
use crate::node::{Node, Reader};
use crate::{library::ggml, operands::Operands};
use lapilli::ml::{
    self, Activation, Attention, Matmul, Norm, Reduction, Rope, RopePairing, RopeScaling, Softmax, Tensor, Unary,
};
use lapilli::{Result, Stream};
use std::collections::hash_map::{Entry, HashMap};

/// Queues the nodes of one graph.
pub struct Lowering<'s, 'a> {
    pub stream: &'s Stream,
    pub operands: Operands<'a>,
    /// By their settings, which most of a model's layers share.
    ropes: HashMap<([i32; 9], usize, Option<usize>), Rope>,
}

impl<'s, 'a> Lowering<'s, 'a> {
    pub fn new(stream: &'s Stream, operands: Operands<'a>) -> Self {
        Self { stream, operands, ropes: HashMap::new() }
    }

    pub fn compute(&mut self, node: Node) -> Result<()> {
        let wide = node.sources().chain([node]).find(|tensor| tensor.kind() == kind::I64);
        if wide.is_some() && (node.op() != Some(op::SET_ROWS) || wide != node.source(1)) {
            return refuse("only the indices of a scatter may have 64 bits");
        }
        node.read(|reader| self.lower(reader))
    }

    fn lower(&mut self, reader: &Reader) -> Result<()> {
        let (stream, operands, node) = (self.stream, self.operands, reader.node());
        let Some(op) = node.op() else { return unsupported(node) };
        let (source, out) = (|index| operands.input(reader.source(index)?), operands.output(node)?);
        let unary = |function: Unary| ml::unary(stream, source(0)?, out, function);
        match op {
            op::ADD => ml::add(stream, source(0)?, source(1)?, out),
            op::SUB => ml::sub(stream, source(0)?, source(1)?, out),
            op::MUL => ml::mul(stream, source(0)?, source(1)?, out),
            op::DIV => ml::div(stream, source(0)?, source(1)?, out),
            op::SQR => unary(Unary::Square),
            op::SQRT => unary(Unary::Sqrt),
            op::LOG => unary(Unary::Log),
            op::SIN => unary(Unary::Sin),
            op::COS => unary(Unary::Cos),
            op::SCALE => unary(Unary::Scale { factor: reader.float(0), bias: reader.float(1) }),
            op::CLAMP => unary(Unary::Clamp { min: reader.float(0), max: reader.float(1) }),
            op::UNARY => unary(function(reader)?),
            op::GLU => {
                let [gate, up] = self.halves(reader)?;
                ml::gated(stream, gate, up, out, gate_activation(reader)?)
            }
            op::SUM => {
                ml::reduce(stream, source(0)?.reshape(&[source(0)?.len()])?, out.reshape(&[])?, Reduction::Sum, 0)
            }
            op::SUM_ROWS => ml::reduce(stream, source(0)?, out, Reduction::Sum, 3),
            op::MEAN => ml::reduce(stream, source(0)?, out, Reduction::Mean, 3),
            op::DUP | op::CONT => ml::copy(stream, source(0)?, out),
            op::CPY => {
                // The destination, which the node is a view of.
                reader.skip_source(1);
                ml::copy(stream, source(0)?, out)
            }
            op::REPEAT => ml::copy(stream, source(0)?.broadcast_to(&node.shape())?, out),
            op::CONCAT => {
                let (front, axis) = (source(0)?, 3 - reader.int(0).clamp(0, 3) as usize);
                ml::copy(stream, front, out.slice(axis, 0..front.shape()[axis])?)?;
                ml::copy(stream, source(1)?, out.slice(axis, front.shape()[axis]..node.shape()[axis])?)
            }
            op::GET_ROWS => ml::gather(stream, source(0)?, last_axes(source(1)?, 3)?, out),
            op::SET_ROWS => {
                // The destination, as for `CPY`.
                reader.skip_source(2);
                ml::scatter(stream, source(0)?, last_axes(source(1)?, 3)?, out)
            }
            op::NORM | op::RMS_NORM => self.normalize(reader, None, None, node),
            op::MUL_MAT => {
                reader.allow(0, f32_sums_suffice);
                // The matrix is there all the same.
                reader.allow(1, |hint| hint == hint::SRC0_IS_HADAMARD);
                // The least precision for the activations, which a GEMM may round to `f16`.
                reader.allow(3, |least| matches!(least, precision::F16 | precision::Q8 | precision::Q4));
                ml::matmul(stream, source(1)?, source(0)?, out, Matmul::linear())
            }
            // Nothing turns. This is how llama.cpp asks whether it may put RoPE's factors on the device.
            op::ROPE if reader.int(1) == 0 => {
                reader.skip_source(1);
                reader.skip_source(2);
                ml::copy(stream, source(0)?, out)
            }
            op::ROPE => ml::rope(stream, source(0)?, last_axes(source(1)?, 1)?, out, self.rope(reader)?),
            op::SOFT_MAX => {
                let options = Softmax::default().scale(reader.float(0));
                let mask = self.mask(reader, 1, node.shape()[2])?;
                ml::softmax(stream, source(0)?, out, mask.map_or(options, |mask| options.mask(mask)))
            }
            op::FLASH_ATTN_EXT => {
                reader.allow(3, f32_sums_suffice);
                // A bound on the keys that the mask leaves in a row, for back ends that gather those.
                reader.allow(4, |most_keys| most_keys > 0);
                let (mut options, cap) = (Attention::new().scale(reader.float(0)), reader.float(2));
                if let Some(mask) = self.mask(reader, 3, node.shape()[1])? {
                    options = options.mask(mask);
                }
                if cap != 0.0 {
                    options = options.soft_cap(cap);
                }
                ml::attention(stream, source(0)?, source(1)?, source(2)?, out.transpose(1, 2)?, options)
            }
            op::NONE | op::RESHAPE | op::VIEW | op::PERMUTE | op::TRANSPOSE => Ok(()),
        }
    }

    pub fn normalize(&self, norm: &Reader, weight: Option<Node>, bias: Option<Node>, out: Node) -> Result<()> {
        let (x, mut options) = (self.operands.input(norm.source(0)?)?, Norm::new(norm.float(0)));
        if let Some(weight) = weight {
            options = options.weight(self.operands.row(weight)?);
        }
        if let Some(bias) = bias {
            options = options.bias(self.operands.row(bias)?);
        }
        let normalize = if norm.node().op() == Some(op::RMS_NORM) { ml::rms_norm } else { ml::layer_norm };
        normalize(self.stream, x, self.operands.output(out)?, options)
    }

    pub fn rope(&mut self, reader: &Reader) -> Result<&Rope> {
        let (settings, head_size) =
            ([1, 2, 4, 5, 6, 7, 8, 9, 10].map(|index| reader.int(index)), reader.node().shape()[3]);
        let vacancy = match self.ropes.entry((settings, head_size, reader.optional(2).map(Node::id))) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let pairing = match reader.int(2) {
            rope_type::NORMAL => RopePairing::Adjacent,
            rope_type::NEOX => RopePairing::Halves,
            other => return refuse(format!("RoPE of the type {other} is not supported")),
        };
        let [base, scale, extrapolation, magnitude, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|index| f64::from(reader.float(index)));
        let (factor, original_context) = (1.0 / scale, reader.int(4) as usize);
        let scaling = if extrapolation == 0.0 {
            RopeScaling::linear(factor)
        } else {
            RopeScaling::yarn(factor, extrapolation, beta_fast, beta_slow, original_context)
        };
        let rotated = reader.int(1) as usize;
        let mut builder = Rope::builder(head_size)
            .rotated(rotated)
            .base(base)
            .pairing(pairing)
            .scaling(scaling)
            .attention_factor(magnitude);
        if let Some(factors) = reader.optional(2) {
            builder = builder.factors(self.operands.row(factors)?.slice(0, 0..rotated / 2)?);
        }
        Ok(vacancy.insert(builder.build(self.stream)?))
    }

    /// The gate and what it multiplies: two sources, or the halves of one.
    fn halves(&self, reader: &Reader) -> Result<[Tensor<'a>; 2]> {
        let (first, width) = (self.operands.input(reader.source(0)?)?, reader.node().shape()[3]);
        if let Some(second) = reader.optional(1) {
            return Ok([first, self.operands.input(second)?]);
        }
        let (front, back) = (first.slice(3, 0..width)?, first.slice(3, width..2 * width)?);
        Ok(if reader.int(1) == 0 { [front, back] } else { [back, front] })
    }

    /// ggml's masks may have rows to spare.
    fn mask(&self, reader: &Reader, index: usize, rows: usize) -> Result<Option<Tensor<'a>>> {
        reader.optional(index).map(|mask| self.operands.input(mask)?.slice(2, 0..rows)).transpose()
    }
}

/// ggml gives every tensor four axes.
pub fn last_axes(tensor: Tensor, count: usize) -> Result<Tensor> {
    tensor.reshape(&tensor.shape()[4 - count..])
}

fn unsupported<T>(node: Node) -> Result<T> {
    refuse(format!("the operation {} is not supported", node.op_name()))
}

/// Whether a node's least precision for its sums is one that `f32`, which lapilli sums in, meets.
fn f32_sums_suffice(least: i32) -> bool {
    matches!(least, precision::F32 | precision::BF16 | precision::F16)
}

fn function(reader: &Reader) -> Result<Unary> {
    let Some(function) = ggml().unary_ops.get(reader.int(0)) else { return unsupported(reader.node()) };
    Ok(match function {
        unary_op::ABS => Unary::Abs,
        unary_op::NEG => Unary::Neg,
        unary_op::EXP => Unary::Exp,
        unary_op::TANH => Activation::Tanh.into(),
        unary_op::RELU => Activation::Relu.into(),
        unary_op::SIGMOID => Activation::Sigmoid.into(),
        unary_op::SILU => Activation::Silu.into(),
        unary_op::GELU => Activation::Gelu.into(),
        unary_op::GELU_ERF => Activation::GeluErf.into(),
        unary_op::GELU_QUICK => Activation::GeluQuick.into(),
    })
}

pub fn gate_activation(reader: &Reader) -> Result<Activation> {
    let Some(function) = ggml().glu_ops.get(reader.int(0)) else { return unsupported(reader.node()) };
    Ok(match function {
        glu_op::REGLU => Activation::Relu,
        glu_op::SWIGLU => Activation::Silu,
        glu_op::GEGLU => Activation::Gelu,
        glu_op::GEGLU_ERF => Activation::GeluErf,
        glu_op::GEGLU_QUICK => Activation::GeluQuick,
    })
}
