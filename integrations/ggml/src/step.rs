//! Several of ggml's nodes as one of lapilli's fused operations.

#![forbid(unsafe_code)]

use crate::node::Node;
use crate::ops::{Lowering, gate_activation, last_axes};
use lapilli::Result;
use lapilli::ml::{self, Input, Projection};

/// A `NORM` or an `RMS_NORM`, with the operands of the `MUL` and the `ADD` that follow it.
#[derive(Clone, Copy)]
pub struct Normalized<'g> {
    pub norm: Node<'g>,
    pub weight: Option<Node<'g>>,
    pub bias: Option<Node<'g>>,
}

/// A `MUL_MAT`, with the operand of the `ADD` that follows it.
#[derive(Clone, Copy)]
pub struct Linear<'g> {
    pub product: Node<'g>,
    pub bias: Option<Node<'g>>,
}

#[derive(Clone, Copy)]
pub enum Fusion<'g> {
    Norm(Normalized<'g>),
    Product {
        linear: Linear<'g>,
        residual: Option<Node<'g>>,
    },
    /// For a few tokens. If it `scatters`, it ends in a `SET_ROWS`.
    Projection {
        input: Option<Normalized<'g>>,
        linear: Linear<'g>,
        rope: Option<Node<'g>>,
        scatters: bool,
    },
    /// For a few tokens. It ends in a `GLU`.
    Gated {
        input: Option<Normalized<'g>>,
        gate: Linear<'g>,
        up: Linear<'g>,
    },
}

/// It writes only `out`, and runs in that node's place.
#[derive(Clone)]
pub struct Step<'g> {
    pub fusion: Fusion<'g>,
    /// The other nodes that it stands for.
    pub absorbed: Vec<Node<'g>>,
    pub out: Node<'g>,
}

impl Step<'_> {
    pub fn compute(&self, lowering: &mut Lowering) -> Result<()> {
        let (stream, operands) = (lowering.stream, lowering.operands);
        let out = operands.output(self.out)?;
        let input = |normalized: Option<Normalized>, linear: Linear| -> Result<Input> {
            Ok(match normalized {
                Some(Normalized { norm, weight: Some(weight), .. }) => norm.read(|norm| {
                    Ok(Input::new(operands.input(norm.source(0)?)?).rms_norm(operands.row(weight)?, norm.float(0)))
                })?,
                _ => Input::new(operands.source(linear.product, 1)?),
            })
        };
        let layer = |Linear { product, bias }| -> Result<ml::Linear> {
            let plain = ml::Linear::new(operands.source(product, 0)?);
            bias.map_or(Ok(plain), |bias| Ok(plain.bias(operands.row(bias)?)))
        };
        match self.fusion {
            Fusion::Norm(Normalized { norm, weight, bias }) => {
                norm.read(|norm| lowering.normalize(norm, weight, bias, self.out))
            }
            Fusion::Product { linear: Linear { product, bias }, residual } => {
                let mut options = ml::Matmul::linear();
                if let Some(bias) = bias {
                    options = options.bias(operands.row(bias)?);
                }
                if let Some(residual) = residual {
                    options = options.residual(operands.input(residual)?);
                }
                ml::matmul(stream, operands.source(product, 1)?, operands.source(product, 0)?, out, options)
            }
            Fusion::Projection { input: normalized, linear, rope, scatters } => {
                let mut projection = Projection::new();
                if let Some(rope) = rope {
                    projection = rope.read(|rope| {
                        rope.skip_source(0);
                        Ok(projection.rope(lowering.rope(rope)?, last_axes(operands.input(rope.source(1)?)?, 1)?))
                    })?;
                }
                let out = if scatters {
                    projection = projection.scatter(last_axes(operands.source(self.out, 1)?, 1)?);
                    out
                } else {
                    out.reshape(&linear.product.shape())?
                };
                ml::project(stream, input(normalized, linear)?, layer(linear)?, out, projection)
            }
            Fusion::Gated { input: normalized, gate, up } => ml::project_gated(
                stream,
                input(normalized, up)?,
                layer(gate)?,
                layer(up)?,
                out,
                self.out.read(|glu| {
                    glu.skip_source(0);
                    glu.skip_source(1);
                    gate_activation(glu)
                })?,
            ),
        }
    }
}
