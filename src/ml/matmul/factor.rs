//! The factors of a product as its kernels take them, and the packing of those that come in another form.

use super::pieces::Need;
use super::plan::{Planner, product};
use crate::ml::shaders::{product_dequantize, product_pack};
use crate::ml::{DType, Tensor, call::Call, device::binding_room};
use crate::{Buffer, Result, View, ViewMut};

/// Packed runs are a multiple of this many elements: 16 bytes of a 16-bit type.
pub const OCTET: usize = 8;

/// A batch of matrices of lines, laid out as `product/tile.glsl` says. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub bytes: View<'a, u8>,
    pub dtype: DType,
    /// Whether it is contiguous along its lines, rather than across them.
    pub along: bool,
    pub stride: usize,
    pub batch_stride: usize,
    /// The number of matrices, which divides that of the product's batches.
    pub count: usize,
}

impl<'a> Factor<'a> {
    /// `runs` is `[1, matrices, lines, depth]`, with the last two axes swapped if it is not `along`.
    pub fn new(runs: Tensor<'a>, along: bool) -> Self {
        let ([_, count, _, len], [_, batch_stride, stride, _]) = (runs.layout.dims, runs.layout.steps);
        Self { bytes: runs.bytes(), dtype: runs.dtype(), along, stride: stride.max(len), batch_stride, count }
    }
}

/// How the pieces of a tensor of `[.., .., lines, depth]` become factors. Packing keeps the contiguous axis.
#[derive(Clone, Copy)]
pub struct Form {
    along: bool,
    /// `None` if they are read where they are.
    packed_as: Option<DType>,
}

impl Form {
    /// For pieces of `step` lines.
    pub fn new(planner: &Planner, tensor: Tensor, step: usize) -> Self {
        let ([.., lines, depth], [.., line_step, depth_step]) = (tensor.layout.dims, tensor.layout.steps);
        let (along, wanted) = (depth_step == 1 || line_step != 1, planner.factor_type());
        let has_type = wanted.map_or(tensor.dtype().is_float(), |wanted| tensor.dtype() == wanted);
        let unit = if wanted.is_some() { OCTET } else { 4 };
        let is_ready = if along {
            has_type && tensor.is_in_runs_of(unit) && (lines == 1 || line_step >= depth)
        } else {
            // A cut across the runs must leave them aligned, and hardly shortens what a piece spans.
            has_type
                && tensor.transpose(2, 3).is_ok_and(|runs| runs.is_in_runs_of(unit))
                && (depth == 1 || depth_step >= lines)
                && (step >= lines || step.is_multiple_of(OCTET))
                && tensor.corner_bytes([1, 1, lines, depth]) <= binding_room(planner.caps())
        };
        Self { along, packed_as: (!is_ready && depth > 0).then(|| wanted.unwrap_or(DType::F32)) }
    }

    /// Those of a piece with `count` matrices of `lines`.
    pub fn needs(self, planner: &Planner, tensor: Tensor, count: usize, lines: usize) -> [Need; 2] {
        let (count, depth) = (count.min(tensor.layout.dims[1]), tensor.layout.dims[3]);
        let (bound, copy) = match self.packed_as {
            None => ([1, count, lines, depth], 0),
            Some(dtype) if self.along => ([1, 1, 1, depth], packed_bytes([1, count, lines, depth], dtype)),
            Some(dtype) => ([1, 1, lines, 1], packed_bytes([1, count, depth, lines], dtype)),
        };
        [Need::Binding(tensor.corner_bytes(bound).max(copy)), Need::Budget(copy, planner.panel_bytes())]
    }

    /// A piece as a factor. If it is packed, its buffer is left in `scratch`.
    pub fn prepare<'a>(self, call: Call, piece: Tensor<'a>, scratch: &'a mut Option<Buffer<u8>>) -> Result<Factor<'a>> {
        let runs = if self.along { piece } else { piece.transpose(2, 3)? };
        Ok(Factor::new(self.packed_as.map_or(Ok(runs), |dtype| pack(call, runs, dtype, scratch))?, self.along))
    }
}

/// The size of a tensor of this shape once it is packed.
pub fn packed_bytes([a, b, c, len]: [usize; 4], dtype: DType) -> u64 {
    product([a, b, c, len.div_ceil(OCTET), OCTET * dtype.block_bytes()])
}

/// The width of the workgroups that only move data.
pub fn mover_width(call: Call) -> u32 {
    1 << call.device().caps().max_workgroup_size()[0].min(128).ilog2()
}

/// Copies a tensor of rank 4 to a new buffer, as contiguous runs of whole octets of `dtype`. The copy must bind, and so
/// must one run of the source.
pub fn pack<'a>(call: Call, source: Tensor, dtype: DType, scratch: &'a mut Option<Buffer<u8>>) -> Result<Tensor<'a>> {
    let [a, b, c, len] = source.layout.dims;
    // SAFETY: `pack_into` writes every byte.
    let buffer = scratch.insert(unsafe { call.stream.uninit(packed_bytes([a, b, c, len], dtype) as usize) }?);
    pack_into(call, source, dtype, buffer.view_mut())?;
    Tensor::from_bytes(&*buffer, dtype, &[a, b, c, len.next_multiple_of(OCTET)])
}

fn pack_into(call: Call, source: Tensor, dtype: DType, target: ViewMut<u8>) -> Result<()> {
    let (dims, steps) = (source.layout.dims, source.layout.steps);
    let is_too_large = source.bytes().len() as u64 > binding_room(call.device().caps());
    if let Some(axis) = (0..3).find(|&axis| is_too_large && dims[axis] > 1) {
        let middle = dims[axis] / 2;
        let (front, back) = target.split_at(target.len() / dims[axis] * middle)?;
        pack_into(call, source.slice(axis, 0..middle)?, dtype, front)?;
        return pack_into(call, source.slice(axis, middle..dims[axis])?, dtype, back);
    }

    let (from, workgroup_size_x, moved) =
        (source.dtype(), mover_width(call), (source.bytes().len() + target.len()) as u64);
    let (source_format, target_format, shape) = (from.format(), dtype.format(), dims.map(|len| len as u32));
    let grid = |each: u32| [(shape[2] * shape[3].div_ceil(each)).div_ceil(workgroup_size_x), shape[1], shape[0]];
    if from.is_quantized() {
        use product_dequantize::{Buffers, Constants, Kernel, Push};
        let kernel = Kernel::new(call.device(), Constants { workgroup_size_x, source_format, target_format })?;
        let push = Push { shape, strides: steps.map(|step| (step / from.block_len() * from.block_bytes()) as u32) };
        let launch = kernel.launch(call.stream, Buffers { source: source.bytes(), target }, push);
        // SAFETY: the kernel reads the blocks of this shape and these strides, and writes as many contiguous elements.
        unsafe { launch.work(moved, 0).dispatch(grid(32)) }
    } else {
        use product_pack::{Buffers, Constants, Kernel, Push};
        let aligned = source.is_in_runs_of(4);
        let kernel = Kernel::new(call.device(), Constants { workgroup_size_x, source_format, target_format, aligned })?;
        let push = Push { shape, strides: steps.map(|step| step as u32) };
        let launch = kernel.launch(call.stream, Buffers { source: source.bytes(), target }, push);
        // SAFETY: the kernel reads the elements of this shape and these strides, and writes `packed_bytes` of them.
        unsafe { launch.work(moved, 0).dispatch(grid(OCTET as u32)) }
    }
}
