//! Scatters that reduce, without atomics: the host's side of `indexed_combine.comp`.

use super::lookup::{INDEXED, Lookup, Piece, bytes_within};
use super::sort::{NARROW_ENTRY_BYTES, sorted_positions};
use crate::ml::call::{Call, groups};
use crate::ml::device::binding_room;
use crate::ml::ids::ElementwiseOp as Operation;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::KERNEL_RANK;
use crate::ml::shaders::SEGMENT_CHUNK;
use crate::ml::shaders::indexed_combine::{Buffers, Constants, Kernel, Push};
use crate::ml::strided::{LAST, VEC4_LEN, access, element_access, moved, row_len, shape, strides};
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut};
use crate::{Result, ViewMut};

/// The axis along which values are combined, after the tensors are transposed so that the columns come last.
const ROWS: usize = LAST - 1;

/// How a scatter combines a value with the element of the table that its index selects.
///
/// Every mode but `Replace` sorts the indices, and then reduces the values of each element in a tree. The result is
/// therefore deterministic, and n indices take O(n log n) work however many of them are equal. Floats are combined in
/// `f32`. Integers are combined exactly, and wrap to the table's type. The scratch memory is up to 24 bytes for each
/// index, and one `f32` or `i64` for every 15 values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// The value replaces the element. If an element is given several different values, its result is unspecified.
    #[default]
    Replace,
    /// The sum of the element and all its values. For `Bool`, whether any is true.
    Add,
    /// The product of the element and all its values. For `Bool`, whether all are true.
    Mul,
    /// The smallest of the element and its values, or NaN if any is NaN.
    Min,
    /// The largest of the element and its values, or NaN if any is NaN.
    Max,
}

impl Combine {
    /// Queues the scatter. Two values can select the same element of the table only if their coordinates differ along
    /// `axis` alone.
    pub(super) fn run(self, call: Call, lookup: Lookup, axis: usize, table: TensorMut) -> Result<()> {
        let operation = match self {
            Self::Replace => return lookup.scatter(call, table),
            Self::Add => Operation::Add,
            Self::Mul => Operation::Mul,
            Self::Min => Operation::Minimum,
            Self::Max => Operation::Maximum,
        };
        // The scratch memory must fit in a binding too. The partial results take less than a byte for each value.
        let room = binding_room(call.device().caps()) as usize;
        let elements = |indices: &Tensor, lens: [usize; KERNEL_RANK]| {
            let batches = (0..LAST).filter(|&axis| indices.strides()[axis] != 0).map(|axis| lens[axis]);
            let (entries, values) = (batches.product::<usize>() * lens[LAST], lens.iter().product());
            if entries > room / NARROW_ENTRY_BYTES || values > room { usize::MAX } else { values }
        };
        lookup.for_each_piece(call, Some(axis), elements, |piece| {
            combine_piece(call, operation, piece, bytes_within(table, &piece.table)?)
        })
    }
}

fn combine_piece(call: Call, operation: Operation, piece: Piece, table_bytes: ViewMut<u8>) -> Result<()> {
    // Along an axis on which the indices are broadcast, one sort serves every row.
    let is_broadcast = |&axis: &usize| piece.indices.strides()[axis] == 0;
    let distinct = (0..LAST).filter(is_broadcast).try_fold(piece.indices, |part, axis| part.slice(axis, ..1))?;
    let sorted = sorted_positions(call, distinct, piece.window)?;
    let sorted = sorted.view().broadcast_to(piece.dense.shape())?.transpose(ROWS, LAST)?;

    let (dims, steps) = (piece.table.shape(), piece.table.strides());
    let [dims, steps] = [dims, steps].map(|all| [all[0], all[1], all[INDEXED], all[2]]);
    let table = TensorMut::strided(table_bytes, piece.table.dtype(), &dims, &steps)?;
    Level { operation, number: 0, sorted, table }.run(call, piece.dense.transpose(ROWS, LAST)?)
}

/// One level of the reduction tree. Its tensors are `[batches, batches, rows, columns]`.
#[derive(Clone, Copy)]
struct Level<'a> {
    operation: Operation,
    number: u32,
    sorted: Tensor<'a>,
    table: TensorMut<'a>,
}

impl Level<'_> {
    /// Queues this level and all the levels above it.
    fn run(self, call: Call, source: Tensor) -> Result<()> {
        let mut shape = source.layout.dims();
        let chunks = shape[ROWS].div_ceil(SEGMENT_CHUNK as usize);
        if chunks == 1 {
            return self.launch(call, source, None);
        }
        shape[ROWS] = 2 * chunks;
        // SAFETY: this level writes both rows of every chunk before the next reads them.
        let mut partials = unsafe { OwnedTensor::uninit(call.stream, self.arithmetic(), &shape) }?;
        self.launch(call, source, Some(partials.view_mut()))?;
        Self { number: self.number + 1, ..self }.run(call, partials.view())
    }

    fn arithmetic(&self) -> DType {
        if self.table.dtype().is_float() { DType::F32 } else { DType::I64 }
    }

    fn launch(self, call: Call, source: Tensor, partials: Option<TensorMut>) -> Result<()> {
        let (Self { sorted, .. }, table) = (self, self.table.view());
        let columns = if strides(&sorted)[LAST] == 0 && row_len(&source) > 1 { VEC4_LEN } else { 1 };
        let access = if columns == VEC4_LEN { access } else { element_access };
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            operation: self.operation.id(),
            columns: columns as u32,
            source_access: access(&source),
            table_access: access(&table),
            partial_access: partials.map_or(self.arithmetic().id(), |partials| access(&partials.view())),
            ..Constants::DEFAULT
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let push = Push {
            shape: shape(&source),
            source_strides: strides(&source),
            sorted_strides: strides(&sorted),
            table_strides: strides(&table),
            partial_strides: partials.map(|partials| strides(&partials.view())).unwrap_or_default(),
            level: self.number,
            sorted_len: shape(&sorted)[ROWS],
        };
        let buffers = Buffers {
            source: source.bytes(),
            sorted: sorted.bytes(),
            old: table.bytes(),
            table: self.table.bytes(),
            partials: partials.as_ref().map(TensorMut::bytes),
        };
        let [outer, inner, rows, width] = source.layout.dims();
        let items = outer * inner * rows.div_ceil(SEGMENT_CHUNK as usize) * width.div_ceil(columns);
        let launch = kernel.launch(call.stream, buffers, push).work(3 * moved([source]), source.len() as u64);
        // SAFETY: all the tensors have the source's batches and columns. Each sorted entry holds a row of the first
        // level's source, and either a row of the table's window or a marker that the kernel skips. The kernel writes
        // two rows of `partials` for each chunk, and only if there are several chunks.
        unsafe { launch.dispatch(groups(items, PORTABLE_WORKGROUP)) }
    }
}
