//! All that the choice of a plan depends on, as plain data.

#![forbid(unsafe_code)]

use super::Precision;
use super::pieces::product;
use super::problem::Problem;
use super::strategy::Strategy;
use crate::ml::device::binding_room;
use crate::ml::{DType, Tensor, call::Call};

/// Up to this many rows, a linear layer keeps the error bound for decoding.
pub const DECODING_ROWS: usize = 8;

/// The sizes of a batch of matmuls: M is `rows`, N is `columns` and K is `k_len`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub k_len: usize,
}

impl Size {
    pub fn flops(self) -> u64 {
        product([2, self.batches, self.rows, self.columns, self.k_len])
    }
}

/// How an operand is stored. Its *lines* are its vectors of K elements: the rows of A, or the columns of B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    pub dtype: DType,
    /// Whether it is contiguous along K.
    pub is_dense: bool,
    /// False only if the contiguous axis is M or N.
    pub along: bool,
    /// The length of the aligned vectors in which it can be loaded along the contiguous axis: 8, 4 or 1.
    pub vector_len: usize,
}

impl Storage {
    /// For a tensor of `[.., .., lines, K]`.
    pub fn of(call: Call, tensor: Tensor) -> Self {
        let ([.., lines, k_len], [.., line_step, k_step]) = (tensor.layout.dims(), tensor.layout.steps());
        let along = k_step == 1 || line_step != 1;
        let stored = if along {
            Some(tensor).filter(|_| lines == 1 || line_step >= k_len)
        } else {
            // Splitting the contiguous axis hardly shortens a piece's span, so a whole matrix must fit a binding.
            let binds = tensor.corner_bytes([1, 1, lines, k_len]) <= binding_room(call.device().caps());
            tensor.transpose(2, 3).ok().filter(|_| binds && (k_len == 1 || k_step >= lines))
        };
        let vector_len = match stored {
            Some(stored) if stored.is_in_packets() && stored.layout.dims()[3].is_multiple_of(8) => 8,
            Some(stored) if stored.has_rows_in_multiples_of(4) => 4,
            _ => 1,
        };
        Self { dtype: tensor.dtype(), is_dense: tensor.layout.has_dense_rows(), along, vector_len }
    }

    /// The storage of a copy that is contiguous along K.
    pub fn contiguous(dtype: DType, k_len: usize) -> Self {
        let vector_len = [8, 4].into_iter().find(|&len| k_len.is_multiple_of(len)).unwrap_or(1);
        Self { dtype, is_dense: true, along: true, vector_len }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub size: Size,
    /// A as it is after any update and norm.
    pub a: Storage,
    pub b: Storage,
    pub gated: bool,
    /// The number of experts.
    pub experts: Option<usize>,
    /// Whether the kernel also makes the weighted sum of each token's experts.
    pub mixes_experts: bool,
    /// Whether A has a norm or an update.
    pub has_norm: bool,
    /// The number of further fused steps: the update's norm, RoPE and the scatter.
    pub other_steps: u32,
    pub is_convolution: bool,
    pub precision: Precision,
    /// Whether the error bound for decoding must hold, which f16 operands cannot meet.
    pub is_decoding: bool,
}

impl Shape {
    /// A matmul with nothing fused.
    pub fn plain(size: Size, a: Storage, b: Storage, precision: Precision) -> Self {
        Self {
            size,
            a,
            b,
            gated: false,
            experts: None,
            mixes_experts: false,
            has_norm: false,
            other_steps: 0,
            is_convolution: false,
            precision,
            is_decoding: false,
        }
    }

    /// The 16-bit type in which its operands may be multiplied.
    pub fn narrow_type(&self) -> Option<DType> {
        self.precision.narrow_type(self.a.dtype, self.b.dtype)
    }

    /// N, or twice N with a gate.
    pub fn weight_lines(&self) -> usize {
        self.size.columns << u32::from(self.gated)
    }
}

impl Problem<'_> {
    pub fn size(&self) -> Size {
        let [_, batches, rows, columns] = self.dims();
        Size { batches, rows, columns, k_len: self.k_len() }
    }

    pub fn shape(&self, call: Call, strategy: Strategy) -> Shape {
        let size = self.size();
        // If K is 0, only the epilogue is left, which any float kernel can run.
        let storage =
            |operand| if size.k_len == 0 { Storage::contiguous(DType::F32, 0) } else { Storage::of(call, operand) };
        let (a, mut b) = (storage(self.a), storage(self.b));
        // The gate has B's strides, but may start at a less aligned place.
        b.vector_len = self.gate.map_or(b.vector_len, |gate| storage(gate).vector_len.min(b.vector_len));
        let has_norm = self.norm.is_some() || self.update.is_some();
        let other_steps = [self.update.is_some(), self.epilogue.rope.is_some(), self.epilogue.scatter.is_some()];
        let a = if has_norm { Storage::contiguous(DType::F32, size.k_len) } else { a };
        let tokens = if self.experts.is_some() { size.batches } else { size.rows };
        let may_round = strategy.precision == Precision::Fast && tokens > 1 && self.experts.is_none();
        let is_strict = tokens <= DECODING_ROWS && b.is_dense && !may_round || strategy.keeps_decoding_bound;
        let needs_no_rounding = a.dtype == b.dtype && a.dtype != DType::F32;
        Shape {
            gated: self.gate.is_some(),
            experts: self.experts.map(|_| self.indexed_len()),
            has_norm,
            other_steps: other_steps.into_iter().map(u32::from).sum(),
            is_decoding: is_strict && a.dtype.is_float() && !needs_no_rounding,
            ..Shape::plain(size, a, b, if size.k_len == 0 { Precision::Exact } else { strategy.precision })
        }
    }
}
