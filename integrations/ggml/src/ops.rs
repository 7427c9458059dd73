//! One of ggml's nodes as one of lapilli's operations.
//!
//! Shapes, strides and types are left to lapilli to check. What is refused here is only what it would take for
//! something else.

#![forbid(unsafe_code)]

use crate::boundary::refuse;
use crate::ffi::{glu_op, kind, op, rope_type, unary_op};
use crate::{node::Node, operands::Operands};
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
    ropes: HashMap<([i32; 10], usize, Option<usize>), Rope>,
}

impl<'s, 'a> Lowering<'s, 'a> {
    pub fn new(stream: &'s Stream, operands: Operands<'a>) -> Self {
        Self { stream, operands, ropes: HashMap::new() }
    }

    pub fn compute(&mut self, node: Node) -> Result<()> {
        let wide = node.sources().chain([node]).find(|tensor| tensor.kind() == kind::I64);
        if wide.is_some() && (node.op() != op::SET_ROWS || wide != node.source(1)) {
            return refuse("only the indices of a scatter may have 64 bits");
        }
        let (stream, operands) = (self.stream, self.operands);
        let (source, out) = (|index| operands.source(node, index), operands.output(node)?);
        let unary = |function: Unary| ml::unary(stream, source(0)?, out, function);
        match node.op() {
            op::ADD => ml::add(stream, source(0)?, source(1)?, out),
            op::SUB => ml::sub(stream, source(0)?, source(1)?, out),
            op::MUL => ml::mul(stream, source(0)?, source(1)?, out),
            op::DIV => ml::div(stream, source(0)?, source(1)?, out),
            op::SQR => unary(Unary::Square),
            op::SQRT => unary(Unary::Sqrt),
            op::LOG => unary(Unary::Log),
            op::SIN => unary(Unary::Sin),
            op::COS => unary(Unary::Cos),
            op::SCALE => unary(Unary::Scale { factor: node.float(0), bias: node.float(1) }),
            op::CLAMP => unary(Unary::Clamp { min: node.float(0), max: node.float(1) }),
            op::UNARY => unary(function(node)?),
            op::GLU => {
                let [gate, up] = self.halves(node)?;
                ml::gated(stream, gate, up, out, gate_activation(node)?)
            }
            op::SUM => {
                ml::reduce(stream, source(0)?.reshape(&[source(0)?.len()])?, out.reshape(&[])?, Reduction::Sum, 0)
            }
            op::SUM_ROWS => ml::reduce(stream, source(0)?, out, Reduction::Sum, 3),
            op::MEAN => ml::reduce(stream, source(0)?, out, Reduction::Mean, 3),
            op::DUP | op::CPY | op::CONT => ml::copy(stream, source(0)?, out),
            op::REPEAT => ml::copy(stream, source(0)?.broadcast_to(&node.shape())?, out),
            op::CONCAT => {
                let (front, axis) = (source(0)?, 3 - node.int(0).clamp(0, 3) as usize);
                ml::copy(stream, front, out.slice(axis, 0..front.shape()[axis])?)?;
                ml::copy(stream, source(1)?, out.slice(axis, front.shape()[axis]..node.shape()[axis])?)
            }
            op::GET_ROWS => ml::gather(stream, source(0)?, last_axes(source(1)?, 3)?, out),
            op::SET_ROWS => ml::scatter(stream, source(0)?, last_axes(source(1)?, 3)?, out),
            op::NORM | op::RMS_NORM => self.normalize(node, None, None, node),
            op::MUL_MAT => ml::matmul(stream, source(1)?, source(0)?, out, Matmul::linear()),
            // Nothing turns. This is how llama.cpp asks whether it may put RoPE's factors on the device.
            op::ROPE if node.int(1) == 0 => ml::copy(stream, source(0)?, out),
            op::ROPE => ml::rope(stream, source(0)?, last_axes(source(1)?, 1)?, out, self.rope(node)?),
            op::SOFT_MAX => {
                ensure_plain_scores(node, 2)?;
                let options = Softmax::default().scale(node.float(0));
                let mask = self.mask(node, 1, node.shape()[2])?;
                ml::softmax(stream, source(0)?, out, mask.map_or(options, |mask| options.mask(mask)))
            }
            op::FLASH_ATTN_EXT => {
                ensure_plain_scores(node, 4)?;
                let (mut options, cap) = (Attention::new().scale(node.float(0)), node.float(2));
                if let Some(mask) = self.mask(node, 3, node.shape()[1])? {
                    options = options.mask(mask);
                }
                if cap != 0.0 {
                    options = options.soft_cap(cap);
                }
                ml::attention(stream, source(0)?, source(1)?, source(2)?, out.transpose(1, 2)?, options)
            }
            other => refuse(format!("the operation {other} is not supported")),
        }
    }

    pub fn normalize(&self, norm: Node, weight: Option<Node>, bias: Option<Node>, out: Node) -> Result<()> {
        let (x, mut options) = (self.operands.source(norm, 0)?, Norm::new(norm.float(0)));
        if let Some(weight) = weight {
            options = options.weight(self.operands.row(weight)?);
        }
        if let Some(bias) = bias {
            options = options.bias(self.operands.row(bias)?);
        }
        let normalize = if norm.op() == op::RMS_NORM { ml::rms_norm } else { ml::layer_norm };
        normalize(self.stream, x, self.operands.output(out)?, options)
    }

    pub fn rope(&mut self, node: Node) -> Result<&Rope> {
        let (settings, head_size) = (std::array::from_fn(|index| node.int(1 + index)), node.shape()[3]);
        let vacancy = match self.ropes.entry((settings, head_size, node.source(2).map(Node::id))) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let pairing = match node.int(2) {
            rope_type::NORMAL => RopePairing::Adjacent,
            rope_type::NEOX => RopePairing::Halves,
            other => return refuse(format!("RoPE of the type {other} is not supported")),
        };
        let [base, scale, extrapolation, magnitude, beta_fast, beta_slow] =
            [5, 6, 7, 8, 9, 10].map(|index| f64::from(node.float(index)));
        let (factor, original_context) = (1.0 / scale, node.int(4) as usize);
        let scaling = if extrapolation == 0.0 {
            RopeScaling::linear(factor)
        } else {
            RopeScaling::yarn(factor, extrapolation, beta_fast, beta_slow, original_context)
        };
        let rotated = node.int(1) as usize;
        let mut builder = Rope::builder(head_size)
            .rotated(rotated)
            .base(base)
            .pairing(pairing)
            .scaling(scaling)
            .attention_factor(magnitude);
        if let Some(factors) = node.source(2) {
            builder = builder.factors(self.operands.row(factors)?.slice(0, 0..rotated / 2)?);
        }
        Ok(vacancy.insert(builder.build(self.stream)?))
    }

    /// The gate and what it multiplies: two sources, or the halves of one.
    fn halves(&self, node: Node) -> Result<[Tensor<'a>; 2]> {
        let (first, width) = (self.operands.source(node, 0)?, node.shape()[3]);
        if let Some(second) = self.operands.optional(node, 1)? {
            return Ok([first, second]);
        }
        let (front, back) = (first.slice(3, 0..width)?, first.slice(3, width..2 * width)?);
        Ok(if node.int(1) == 0 { [front, back] } else { [back, front] })
    }

    /// ggml's masks may have rows to spare.
    fn mask(&self, node: Node, index: usize, rows: usize) -> Result<Option<Tensor<'a>>> {
        self.operands.optional(node, index)?.map(|mask| mask.slice(2, 0..rows)).transpose()
    }
}

/// ggml gives every tensor four axes.
pub fn last_axes(tensor: Tensor, count: usize) -> Result<Tensor> {
    tensor.reshape(&tensor.shape()[4 - count..])
}

fn ensure_plain_scores(node: Node, sinks: usize) -> Result<()> {
    let is_plain = node.float(1) == 0.0 && node.source(sinks).is_none();
    if is_plain { Ok(()) } else { refuse("ALiBi and attention sinks are not supported") }
}

fn function(node: Node) -> Result<Unary> {
    Ok(match node.int(0) {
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
        other => return refuse(format!("the unary operation {other} is not supported")),
    })
}

pub fn gate_activation(node: Node) -> Result<Activation> {
    Ok(match node.int(0) {
        glu_op::REGLU => Activation::Relu,
        glu_op::SWIGLU => Activation::Silu,
        glu_op::GEGLU => Activation::Gelu,
        glu_op::GEGLU_ERF => Activation::GeluErf,
        glu_op::GEGLU_QUICK => Activation::GeluQuick,
        other => return refuse(format!("the gated operation {other} is not supported")),
    })
}
