//! The common form of every gather and scatter along an axis, and the host's side of `indexed_move.comp`.

use super::{STEPS, Scalar, Sequence, vec4_groups};
use crate::ml::call::Call;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::indexed_move::{Buffers, Constants, Kernel, Push};
use crate::ml::shaders::window::Window;
use crate::ml::split::Axes;
use crate::ml::strided::{LAST, access, element_access, moved, shape, strides};
use crate::ml::{Tensor, TensorMut};
use crate::{Result, ViewMut};
use std::array;

/// The indexed axis of the work, which follows the four axes of the dense tensor. The table may be split along this
/// axis into *windows*. Each piece of the dense tensor is then dispatched with each window, since the host cannot know
/// where an index points.
pub const INDEXED: usize = KERNEL_RANK;
const DENSE: Axes<5> = [None, Some(0), Some(1), Some(2), Some(3)];
const TABLE: Axes<5> = [Some(0), Some(1), Some(2), Some(3), Some(INDEXED)];

/// A gather or a scatter between a *dense* tensor, which is accessed in order, and a table, which is accessed by index.
///
/// `dense`, `indices` and `origins` have one shape. For each element of `dense`, `origins` is the element of the table
/// that an index of 0 would select, and `indices` is the number of steps from there along `axis`. To move whole slices,
/// the indices are broadcast.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    dense: Tensor<'a>,
    indices: Tensor<'a>,
    /// `None` if the table is empty.
    origins: Option<Tensor<'a>>,
    table: Tensor<'a>,
    axis: usize,
}

/// The part of a lookup that one dispatch binds.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub dense: Tensor<'a>,
    pub indices: Tensor<'a>,
    /// The bound part of the table. Its axes are the four of `dense`, with the length 1 where the table is broadcast,
    /// and then the indexed axis.
    pub table: Tensor<'a>,
    pub window: Window,
}

impl<'a> Lookup<'a> {
    /// `origin_strides` are the table's strides along the axes of `dense`.
    pub fn new(
        call: Call,
        dense: Tensor<'a>,
        indices: Tensor<'a>,
        table: Tensor<'a>,
        axis: usize,
        origin_strides: &[usize],
    ) -> Result<Self> {
        let len = table.shape()[axis];
        call.ensure(
            u32::try_from(len).is_ok(),
            format_args!("axis {axis} of `table` has {len} elements: 2^32 or more"),
        )?;
        let origins = || Tensor::strided(table.bytes(), table.dtype(), dense.shape(), origin_strides);
        Ok(Self { dense, indices, origins: (!table.is_empty()).then(origins).transpose()?, table, axis })
    }

    /// Queues the gather. `out` must be the dense tensor.
    pub fn gather(self, call: Call, out: TensorMut) -> Result<()> {
        if self.origins.is_none() {
            let missing = if out.dtype().is_float() { Scalar::Float(f32::NAN) } else { Scalar::Integer(-1) };
            return Sequence::constant(missing.bits(out.dtype())).fill(call, out);
        }
        self.for_each_piece(call, None, elements, |piece| piece.launch(call, false, bytes_within(out, &piece.dense)?))
    }

    pub fn scatter(self, call: Call, table: TensorMut) -> Result<()> {
        self.for_each_piece(call, None, elements, |piece| piece.launch(call, true, bytes_within(table, &piece.table)?))
    }

    /// Calls `run` for each piece that fits in its bindings and in one dispatch. `elements` measures the work of a
    /// piece, as in `Split::shortened`. If `last` names an axis of the dense tensor, that axis is moved to the end, and
    /// is not merged with another.
    pub fn for_each_piece(
        self,
        call: Call,
        last: Option<usize>,
        elements: impl Fn(&Tensor, [usize; KERNEL_RANK]) -> usize,
        run: impl Fn(Piece) -> Result<()>,
    ) -> Result<()> {
        let Some(origins) = self.origins.filter(|_| !self.dense.is_empty()) else { return Ok(()) };
        let arranged =
            |tensor: Tensor<'a>| last.map_or(Ok(tensor), |axis| tensor.transpose(axis, tensor.shape().len() - 1));
        let (dense, indices, origins) = (arranged(self.dense)?, arranged(self.indices)?, arranged(origins)?);
        let table_len = self.table.shape()[self.axis];

        for block in Merger::new(&[&dense, &indices, &origins], last.iter().len()).blocks(KERNEL_RANK) {
            let (dense, indices, table) = (block.of(dense)?, block.of(indices)?, self.table_from(block.of(origins)?)?);
            let [a, b, c, d] = dense.layout.dims();
            let split = call.split([a, b, c, d, table_len], [(dense, DENSE), (indices, DENSE), (table, TABLE)])?;
            for piece in split.shortened(|[a, b, c, d, _]| elements(&indices, [a, b, c, d])).pieces() {
                let range = piece.range(INDEXED);
                run(Piece {
                    dense: piece.of(dense, DENSE)?,
                    indices: piece.of(indices, DENSE)?,
                    table: piece.of(table, TABLE)?,
                    window: Window { first: range.start as u32, len: range.len() as u32, table_len: table_len as u32 },
                })?;
            }
        }
        Ok(())
    }

    /// The part of the table that a block of the origins can access: those origins, extended along the whole indexed
    /// axis.
    fn table_from(&self, origins: Tensor) -> Result<Tensor<'a>> {
        let (mut dims, mut steps) = ([self.table.shape()[self.axis]; 5], [self.table.strides()[self.axis]; 5]);
        steps[..INDEXED].copy_from_slice(origins.strides());
        (0..INDEXED).for_each(|axis| dims[axis] = if steps[axis] == 0 { 1 } else { origins.shape()[axis] });
        let start = origins.bytes().byte_offset() - self.table.bytes().byte_offset();
        Tensor::strided(self.table.bytes().slice(start as usize..)?, self.table.dtype(), &dims, &steps)
    }
}

fn elements(_: &Tensor, lens: [usize; KERNEL_RANK]) -> usize {
    lens.iter().product()
}

/// The bytes of `part`, which lies within the output `whole`, as a mutable view.
pub fn bytes_within<'a>(whole: TensorMut<'a>, part: &Tensor) -> Result<ViewMut<'a, u8>> {
    let start = (part.bytes().byte_offset() - whole.bytes().byte_offset()) as usize;
    whole.bytes().slice(start..start + part.bytes().len())
}

impl Piece<'_> {
    fn launch(self, call: Call, scatters: bool, target: ViewMut<u8>) -> Result<()> {
        let Self { dense, indices, table, window } = self;
        let moves_rows = strides(&indices)[LAST] == 0;
        let shares_vec4 = !scatters && !moves_rows && window.len < window.table_len;
        let dense_access = if shares_vec4 { element_access(&dense) } else { access(&dense) };
        let table_access = if moves_rows { access(&table.transpose(LAST, INDEXED)?) } else { element_access(&table) };
        let (source, source_access, target_access) =
            if scatters { (dense, dense_access, table_access) } else { (table, table_access, dense_access) };
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: STEPS,
            scatters,
            source_access,
            index_access: access(&indices),
            target_access,
            moves_rows,
            shares_vec4,
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let push = Push {
            shape: shape(&dense),
            dense_strides: strides(&dense),
            index_strides: strides(&indices),
            table_strides: array::from_fn(|axis| table.strides()[axis] as u32),
            window,
            table_step: table.strides()[INDEXED] as u32,
        };
        // The kernel may access far less of the table than it binds, so only the elements that are moved count as work.
        let bytes = moved([dense, indices]) + (dense.len() * table.dtype().block_bytes()) as u64;
        let buffers = Buffers { source: source.bytes(), indices: indices.bytes(), target };
        let launch = kernel.launch(call.stream, buffers, push).work(bytes, 0);
        // SAFETY: the kernel accesses the elements of `dense` and `indices`, which have one shape. It accesses an
        // element of the table only after checking that the index lies in the window. Along each other axis, the table
        // has the length of `dense`, or the stride 0.
        unsafe { launch.dispatch(vec4_groups(&dense)) }
    }
}
