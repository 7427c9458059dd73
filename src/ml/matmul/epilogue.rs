//! The host side of `matmul/epilogue.glsl`.

#![forbid(unsafe_code)]

use crate::View;
use crate::ml::ids::ResidualUse;
use crate::ml::shaders::matmul::{Buffers, Constants, Problem};
use crate::ml::strided::{format_of, strides};
use crate::ml::{Activation, Rope, Tensor, TensorMut};

/// `out = activation(scale · sum + bias) + residual`, or with a gate
/// `out = activation(scale · gate's sum + gate's bias) · (scale · sum + bias)`. RoPE and the scatter come last.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    /// `[.., batches, rows, columns]`, or for a convolution `[images, y, x, batches · columns]`.
    pub out: TensorMut<'a>,
    pub scale: f32,
    /// `[1, 1, experts or 1, columns]`, with no gaps in a row.
    pub bias: Option<Tensor<'a>>,
    /// Laid out like the bias.
    pub gate_bias: Option<Tensor<'a>>,
    pub activation: Activation,
    /// The limit and the offset of a [clamped](crate::ml::Gating::clamped) gate.
    pub gate_clamp: Option<[f32; 2]>,
    /// The residual has the output's shape, and in a convolution also its strides. There is none with a gate.
    pub residual: Option<Tensor<'a>>,
    pub residual_use: ResidualUse,
    /// With the position of each row, as `[1, 1, rows, 1]`.
    pub rope: Option<(&'a Rope, Tensor<'a>)>,
    /// If set, the output is a table, and each row is written at its index.
    pub scatter: Option<Indices<'a>>,
}

/// Indices on the device, into experts or table rows of which a piece may bind only some.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    /// `[1, batches, rows, 1]` of `U32`.
    pub tensor: Tensor<'a>,
    /// The first index that is bound, and the length of the whole range.
    pub first: usize,
    pub all: usize,
}

impl<'a> Epilogue<'a> {
    /// Stores the sums as they are.
    pub fn plain(out: TensorMut<'a>) -> Self {
        Self {
            out,
            scale: 1.0,
            bias: None,
            gate_bias: None,
            activation: Activation::Identity,
            gate_clamp: None,
            residual: None,
            residual_use: ResidualUse::AddAfterActivation,
            rope: None,
            scatter: None,
        }
    }

    /// The biases and the residual.
    pub fn addends(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        [self.bias, self.gate_bias, self.residual].into_iter().flatten()
    }

    /// The stride between experts' biases.
    pub fn bias_stride(&self) -> u32 {
        self.bias.or(self.gate_bias).map_or(0, |bias| bias.layout.steps()[2] as u32)
    }

    /// The specialization constants, with the kernel-specific ones left at their defaults.
    pub fn constants(&self) -> Constants {
        let [gate_limit, gate_offset] = self.gate_clamp.unwrap_or_default();
        Constants {
            out_format: self.out.dtype().id(),
            bias_format: format_of(self.bias),
            gate_bias_format: format_of(self.gate_bias),
            residual_format: format_of(self.residual),
            residual_use: self.residual_use.id(),
            activation: self.activation.id(),
            clamps_gate: self.gate_clamp.is_some(),
            gate_limit,
            gate_offset,
            ..Constants::DEFAULT
        }
    }

    /// The push constants for an output of `columns`. The operands' fields are left at zero.
    pub fn problem(&self, columns: usize) -> Problem {
        let [_, out_batch_stride, out_row_stride, out_column_stride] = strides(&self.out.view());
        let [_, residual_batch_stride, residual_row_stride, residual_column_stride] =
            self.residual.as_ref().map(strides).unwrap_or_default();
        Problem {
            columns: columns as u32,
            out_row_stride,
            out_column_stride,
            out_batch_stride,
            residual_row_stride,
            residual_column_stride,
            residual_batch_stride,
            scale: self.scale,
            ..Problem::default()
        }
    }

    /// The bindings of the epilogue and the two operands. The kernel-specific ones are `None`.
    pub fn buffers(&self, a: View<'a, u8>, b: View<'a, u8>) -> Buffers<'a> {
        let [bias, gate_bias, residual] =
            [self.bias, self.gate_bias, self.residual].map(|tensor| tensor.map(|tensor| tensor.bytes()));
        Buffers {
            a,
            b,
            bias,
            gate_bias,
            residual,
            out: self.out.bytes(),
            gate: None,
            norm: None,
            update: None,
            update_norm: None,
            indices: None,
            positions: None,
            frequencies: None,
            expert_tiles: None,
            expert_rows: None,
            partials: None,
            counters: None,
            a_peaks: None,
            b_peaks: None,
        }
    }
}
