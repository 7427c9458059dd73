//! From a checked product to its dispatches.

use super::tiling::{Problem, Setup};
use super::{Fused, MAX_VECTORS, Matvec};
use crate::ml::shaders::{matvec, matvec_quant};
use crate::ml::split::{Axes, ELEMENTS, Piece, ROWS, Split, WHOLE};
use crate::ml::{DType, Tensor, call::Call, strided::moved};
use crate::{Result, View};
use bytemuck::Pod;

// The axes of the work are the two of batches, the vectors and the rows. A product with indices has no batches, and its
// second axis is the rows of the table.
const MATRIX: Axes = [Some(0), Some(1), Some(3), None];
const TABLE: Axes = [None, None, Some(1), Some(3)];
const FOR_EACH_VECTOR: Axes = [None, None, None, Some(2)];
const FOR_EACH_ROW: Axes = [None, None, None, Some(3)];

enum Kernel {
    Floats(matvec::Kernel),
    Quantized(matvec_quant::Kernel),
}

/// A product that nothing but the device can make fail any more.
pub struct Dispatches<'a> {
    call: Call<'a>,
    product: Matvec<'a>,
    split: Split,
    setup: Setup,
    kernel: Kernel,
}

impl<'a> Dispatches<'a> {
    /// `product` is checked and not empty, its gate is laid out like its matrix, and those have the output's batches or
    /// one. If it `multiplies`, the residual is a factor.
    pub fn new(call: Call<'a>, product: Matvec<'a>, multiplies: bool) -> Result<Self> {
        let Matvec { x, matrix, out, activation, fused, .. } = product;
        let split = product.split(call)?;
        let ([outers, inners, vectors, rows], width) = (split.piece_lens(), x.layout.dims[3]);
        let batches = if fused.indices.is_some() { 1 } else { outers * inners };

        // With no columns nothing is read, and only the kernel for floats can do that.
        let dtype = if width == 0 { DType::F32 } else { matrix.dtype() };
        let norm = fused.norm.map(|(weight, _)| weight).filter(|_| width > 0);
        let in_packets = |tensors: [Option<Tensor>; 2]| tensors.iter().flatten().all(Tensor::is_in_packets);
        let (matrix_in_packets, x_in_packets) = (in_packets([Some(matrix), fused.gate]), in_packets([Some(x), norm]));
        let aligned = x_in_packets && (matrix_in_packets || dtype.is_quantized());
        let (gated, norm) = (fused.gate.is_some(), norm.is_some());
        let problem = Problem { dtype, batches, vectors, rows, width, gated, norm, aligned, matrix_in_packets };
        let setup = problem.setup(call, fused.tiling)?;

        let rope = fused.rope.map(|(rope, _)| rope);
        macro_rules! constants {
            ($shader:ident { $($name:ident),* }) => {
                $shader::Constants {
                    workgroup_size_x: setup.workgroup,
                    subgroup: setup.subgroup,
                    once: setup.once,
                    compensated: setup.compensated,
                    lanes: setup.lanes,
                    rows: setup.rows,
                    vectors: setup.vectors,
                    format: dtype.format(),
                    out_format: out.dtype().format(),
                    aligned,
                    batched: batches > 1,
                    norm,
                    gated,
                    activation: activation.kind(),
                    multiply: multiplies,
                    has_bias: product.bias.is_some(),
                    has_gate_bias: gated && product.fused.gate_bias.is_some(),
                    has_residual: !gated && product.residual.is_some(),
                    has_indices: product.fused.indices.is_some(),
                    rotated: rope.map_or(0, |rope| rope.rotated() as u32),
                    head_size: rope.map_or(2, |rope| rope.head_size() as u32),
                    adjacent: rope.is_some_and(|rope| rope.is_adjacent()),
                    magnitude: rope.map_or(1.0, |rope| rope.magnitude()),
                    $($name: setup.$name,)*
                    ..$shader::Constants::DEFAULT
                }
            };
        }
        let (device, has_subgroups) = (call.device(), setup.subgroup > 1);
        #[allow(clippy::needless_update, reason = "only one shader uses every constant that it includes")]
        let kernel = if dtype.is_quantized() {
            let dot = if has_subgroups { matvec_quant::Dot::Integer } else { matvec_quant::Dot::Float };
            let constants = constants!(matvec_quant { chunk, restage, wide });
            Kernel::Quantized(matvec_quant::Kernel::new(device, dot, constants)?)
        } else {
            let reduce = if has_subgroups { matvec::Reduce::Subgroup } else { matvec::Reduce::Shared };
            Kernel::Floats(matvec::Kernel::new(device, reduce, constants!(matvec { steps }))?)
        };
        Ok(Self { call, product, split, setup, kernel })
    }

    pub fn queue(self) -> Result<()> {
        self.split.pieces().try_for_each(|piece| self.queue_piece(piece))
    }

    fn queue_piece(&self, piece: Piece) -> Result<()> {
        let Matvec { x, matrix, out, scale, bias, residual, fused, .. } = self.product.piece(piece)?;
        let ([outers, inners, table_rows, rows], [.., vectors, width]) = (out.view().layout.dims, x.layout.dims);
        let (norm, positions) = (fused.norm.map(|(weight, _)| weight), fused.rope.map(|(_, positions)| positions));
        // A stride within a tensor that binds fits in 32 bits, if it counts blocks.
        let strides = |tensor: Option<Tensor>| {
            tensor.map_or([0; 4], |tensor| tensor.layout.steps.map(|step| (step / tensor.dtype().block_len()) as u32))
        };
        let [of_matrix, of_x, of_out, of_residual, of_positions, of_indices] =
            [Some(matrix), Some(x), Some(out.into()), residual, positions, fused.indices].map(strides);

        let weights = (1 + u64::from(fused.gate.is_some())) * (rows * width) as u64;
        let flops = 2 * weights * (outers * inners * vectors) as u64;
        let read = [Some(matrix), fused.gate, Some(x), norm, bias, residual].into_iter().flatten();
        let written = (outers * inners * vectors * rows * out.dtype().block_bytes()) as u64;
        let moved = moved(read) + written;
        let grid = self.setup.grid(outers * inners, vectors, rows, fused.gate.is_some());

        macro_rules! dispatch {
            ($shader:ident, $kernel:expr) => {{
                let buffers = $shader::Buffers {
                    matrix: matrix.bytes(),
                    gate: fused.gate.map(|gate| gate.bytes()),
                    x: x.bytes().cast()?,
                    norm: elements(norm)?,
                    bias: elements(bias)?,
                    gate_bias: elements(fused.gate_bias)?,
                    residual: elements(residual)?,
                    positions: elements(positions)?,
                    frequencies: fused.rope.map(|(rope, _)| rope.frequencies()),
                    indices: elements(fused.indices)?,
                    out: out.bytes(),
                };
                let push = $shader::Push {
                    rows: rows as u32,
                    width: width as u32,
                    vectors: vectors as u32,
                    inner_batches: inners as u32,
                    matrix_stride: of_matrix[2],
                    x_stride: of_x[2],
                    out_strides: [of_out[2], of_out[3]],
                    residual_strides: [of_residual[2], of_residual[3]],
                    matrix_batch_strides: [of_matrix[0], of_matrix[1]],
                    x_batch_strides: [of_x[0], of_x[1]],
                    out_batch_strides: [of_out[0], of_out[1]],
                    residual_batch_strides: [of_residual[0], of_residual[1]],
                    scale,
                    epsilon: fused.norm.map_or(0.0, |(_, epsilon)| epsilon),
                    position_stride: of_positions[3],
                    index_stride: of_indices[3],
                    first_table_row: if fused.indices.is_some() { piece.range(1).start as u32 } else { 0 },
                    table_rows: table_rows as u32,
                };
                let launch = $kernel.launch(self.call.stream, buffers, push).work(moved, flops);
                // SAFETY: the kernel touches only elements within these lengths, by the tensors' own strides, and
                // `checked` saw that every tensor has them. Rows are whole heads, so RoPE stays within them and within
                // its frequencies. An index is compared with the table's rows on the device. Packets are loaded only
                // from rows that are whole packets, and `Setup` keeps within the shared arrays.
                unsafe { launch.dispatch(grid) }
            }};
        }
        match &self.kernel {
            Kernel::Floats(kernel) => dispatch!(matvec, kernel),
            Kernel::Quantized(kernel) => dispatch!(matvec_quant, kernel),
        }
    }
}

impl<'a> Matvec<'a> {
    fn out_axes(&self) -> Axes {
        if self.fused.indices.is_some() { TABLE } else { ELEMENTS }
    }

    fn split(&self, call: Call) -> Result<Split> {
        let (Fused { norm, gate, gate_bias, rope, indices, .. }, out) = (self.fused, self.out.view());
        let ([outers, inners, table_rows, rows], [.., vectors, width]) = (out.layout.dims, self.x.layout.dims);
        let tensors = [
            (Some(self.matrix), MATRIX),
            (gate, MATRIX),
            (Some(self.x), ROWS),
            (Some(out), self.out_axes()),
            (self.residual, ELEMENTS),
            (norm.map(|(weight, _)| weight), WHOLE),
            (self.bias, FOR_EACH_ROW),
            (gate_bias, FOR_EACH_ROW),
            (rope.map(|(_, positions)| positions), FOR_EACH_VECTOR),
            (indices, FOR_EACH_VECTOR),
        ];
        // No index reaches a row of a table past 2^32.
        let lens = [outers, if indices.is_some() { table_rows.min(u32::MAX as usize) } else { inners }, vectors, rows];
        let split = call.split(lens, tensors.into_iter().filter_map(|(tensor, axes)| Some((tensor?, axes))))?;
        let split = split.shortened(|[outers, inners, vectors, rows]| {
            let inners = if indices.is_some() { 1 } else { inners };
            [outers, inners, vectors.div_ceil(MAX_VECTORS), rows].into_iter().fold(width.max(1), usize::saturating_mul)
        });
        let head = rope.map_or(1, |(rope, _)| rope.head_size());
        split
            .in_multiples_of(3, head)
            .ok_or_else(|| call.invalid(format!("the {head} rows of a head are too large for one dispatch")))
    }

    fn piece(self, piece: Piece) -> Result<Self> {
        let part = |tensor: Option<Tensor<'a>>, axes| tensor.map(|tensor| piece.of(tensor, axes)).transpose();
        let Fused { gate, gate_bias, rope, indices, .. } = self.fused;
        let positions = part(rope.map(|(_, positions)| positions), FOR_EACH_VECTOR)?;
        Ok(Self {
            x: piece.of(self.x, ROWS)?,
            matrix: piece.of(self.matrix, MATRIX)?,
            out: piece.of_mut(self.out, self.out_axes())?,
            bias: part(self.bias, FOR_EACH_ROW)?,
            residual: part(self.residual, ELEMENTS)?,
            fused: Fused {
                gate: part(gate, MATRIX)?,
                gate_bias: part(gate_bias, FOR_EACH_ROW)?,
                rope: rope.map(|(rope, _)| rope).zip(positions),
                indices: part(indices, FOR_EACH_VECTOR)?,
                ..self.fused
            },
            ..self
        })
    }
}

fn elements<T: Pod>(tensor: Option<Tensor<'_>>) -> Result<Option<View<'_, T>>> {
    tensor.map(|tensor| tensor.bytes().cast()).transpose()
}
