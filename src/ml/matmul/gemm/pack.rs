//! Copies of a GEMM's operands in scratch memory, in the type and the layout that its kernels take.

use super::operand::Operand;
use crate::ml::lane_group::{LaneGroup, widest_workgroup};
use crate::ml::matmul::pieces::product;
use crate::ml::shaders::{gemm_dequantize, gemm_pack, gemm_scale};
use crate::ml::{DType, Tensor, TensorMut, call::Call, copy::copy_alike, device::binding_room};
use crate::{Buffer, Result, ViewMut};

/// The rows of a packed tensor are a multiple of this many elements: 16 bytes of a 16-bit type.
pub const VEC8_LEN: usize = 8;

/// The fewest invocations that share a line in `lines.glsl`.
const MIN_LANES: u32 = 8;

/// The vec8s that an invocation of `gemm_scale.comp` holds at most.
const MAX_STEPS: usize = 4;

/// The bytes that `gemm_dequantize.comp` stages in shared memory, with a small codebook and with a large one.
const DECODED_BYTES: [u32; 2] = [8 << 10, 4 << 10];

/// Whether packing scales each line into the range of `f16`: see `row_scale.glsl`.
pub fn is_scaled(from: DType, to: DType) -> bool {
    to == DType::F16 && from != DType::F16
}

/// The size of a tensor of this shape once it is packed.
pub fn packed_bytes([a, b, c, len]: [usize; 4], dtype: DType) -> u64 {
    product([a, b, c, len.div_ceil(VEC8_LEN), VEC8_LEN * dtype.block_bytes()])
}

/// The width of the workgroups that only move data.
pub fn mover_width(call: Call) -> u32 {
    1 << call.device().caps().max_workgroup_size()[0].min(128).ilog2()
}

/// A contiguous tensor of rank 4 in scratch memory.
pub struct Packed {
    bytes: Buffer<u8>,
    dtype: DType,
    shape: [usize; 4],
    /// The largest magnitude of each row, if the rows were scaled.
    peaks: Option<Buffer<u32>>,
}

impl Packed {
    /// Copies a tensor of rank 4, and pads its rows to whole vec8s. The copy must fit the binding range, and so must
    /// one row of the source.
    pub fn new(call: Call, source: Tensor, dtype: DType) -> Result<Self> {
        let shape @ [a, b, c, len] = source.layout.dims();
        // SAFETY: `pack` writes every byte.
        let mut bytes = unsafe { call.stream.uninit(packed_bytes(shape, dtype) as usize) }?;
        // SAFETY: `pack` writes the peak of every line.
        let mut peaks =
            is_scaled(source.dtype(), dtype).then(|| unsafe { call.stream.uninit(a * b * c) }).transpose()?;
        pack(call, source, dtype, bytes.view_mut(), peaks.as_mut().map(Buffer::view_mut))?;
        Ok(Self { bytes, dtype, shape: [a, b, c, len.next_multiple_of(VEC8_LEN)], peaks })
    }

    /// Copies a float tensor with any strides to contiguous `f32`, with no scaling or padding.
    pub fn transposed(call: Call, source: Tensor) -> Result<Self> {
        let (dtype, shape) = (DType::F32, source.layout.dims());
        // SAFETY: the copy writes every element.
        let mut bytes = unsafe { call.stream.uninit(source.len() * dtype.block_bytes()) }?;
        copy_alike(call, source, TensorMut::from_bytes(&mut bytes, dtype, &shape)?)?;
        Ok(Self { bytes, dtype, shape, peaks: None })
    }

    pub fn tensor(&self) -> Result<Tensor<'_>> {
        Tensor::from_bytes(&self.bytes, self.dtype, &self.shape)
    }

    pub fn operand(&self, along: bool) -> Result<Operand<'_>> {
        Ok(Operand { peaks: self.peaks.as_ref().map(Buffer::view), ..Operand::new(self.tensor()?, along) })
    }
}

/// Packs the source, halving it until it fits the binding range.
fn pack(call: Call, source: Tensor, dtype: DType, target: ViewMut<u8>, peaks: Option<ViewMut<u32>>) -> Result<()> {
    let dims = source.layout.dims();
    let is_too_large = source.bytes().len() as u64 > binding_room(call.device().caps());
    let Some(axis) = (0..3).find(|&axis| is_too_large && dims[axis] > 1) else {
        let job = Job { call, source, dtype, target, peaks: peaks.map(ViewMut::cast).transpose()? };
        return match (source.dtype().is_quantized(), peaks) {
            (true, _) => job.dequantize(),
            (false, Some(_)) => job.scale(),
            (false, None) => job.convert(),
        };
    };
    let middle = dims[axis] / 2;
    let (front, back) = target.split_at(target.len() / dims[axis] * middle)?;
    let peaks = peaks.map(|peaks| peaks.split_at(peaks.len() / dims[axis] * middle)).transpose()?;
    pack(call, source.slice(axis, 0..middle)?, dtype, front, peaks.map(|(front, _)| front))?;
    pack(call, source.slice(axis, middle..dims[axis])?, dtype, back, peaks.map(|(_, back)| back))
}

/// One packing dispatch, whose views all fit the binding range.
#[derive(Clone, Copy)]
struct Job<'a> {
    call: Call<'a>,
    source: Tensor<'a>,
    dtype: DType,
    target: ViewMut<'a, u8>,
    peaks: Option<ViewMut<'a, u8>>,
}

impl Job<'_> {
    fn convert(&self) -> Result<()> {
        use gemm_pack::{Buffers, Constants, Kernel, Push};
        let (Self { call, source, target, .. }, shape) = (*self, self.shape());
        let [source_format, target_format] = self.formats();
        let workgroup_size_x = mover_width(call);
        let aligned = source.has_rows_in_multiples_of(4);
        let kernel = Kernel::new(call.device(), Constants { workgroup_size_x, source_format, target_format, aligned })?;
        let push = Push { shape, strides: source.layout.steps().map(|step| step as u32) };
        let launch = kernel.launch(call.stream, Buffers { source: source.bytes(), target }, push);
        let vec8s = shape[2] * shape[3].div_ceil(VEC8_LEN as u32);
        // SAFETY: the kernel reads the elements of this shape and these strides, and writes `packed_bytes` of them.
        unsafe { launch.work(self.moved(), 0).dispatch([vec8s.div_ceil(workgroup_size_x), shape[1], shape[0]]) }
    }

    fn scale(&self) -> Result<()> {
        use gemm_scale::{Buffers, Constants, Kernel, Push};
        let Self { call, source, target, peaks, .. } = *self;
        let [source_format, target_format] = self.formats();
        let vec8s = source.layout.dims()[3].div_ceil(VEC8_LEN);
        let widest = widest_workgroup(call.device().caps()).min(1024);
        // A short line gets as many lanes as it can use, so that each lane waits for only one round of loads.
        let lanes = lanes_for(vec8s.div_ceil(MAX_STEPS), widest).max(lanes_for(vec8s, mover_width(call)));
        let steps = vec8s.div_ceil(lanes as usize).min(MAX_STEPS).next_power_of_two() as u32;
        let lane_group = LaneGroup { subgroup: 1, workgroup: lanes.max(mover_width(call)), lanes, steps };
        let constants = Constants {
            workgroup_size_x: lane_group.workgroup,
            source_format,
            target_format,
            aligned: source.has_rows_in_multiples_of(4),
            lanes,
            steps,
            one_tile: lane_group.tiles(call, vec8s)? == 1,
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let push = Push { shape: self.shape(), strides: source.layout.steps().map(|step| step as u32) };
        let launch = kernel.launch(call.stream, Buffers { source: source.bytes(), target, peaks }, push);
        // SAFETY: the kernel reads the elements of this shape and these strides. It writes `packed_bytes` of them, and
        // a peak for each line.
        unsafe { launch.work(self.moved(), 0).dispatch(self.grid(lane_group)) }
    }

    fn dequantize(&self) -> Result<()> {
        use gemm_dequantize::{Buffers, Codebook, Constants, Kernel, Push};
        let Self { call, source, dtype, target, peaks } = *self;
        let [source_format, target_format] = self.formats();
        let pairs = source.layout.dims()[3] / 32;
        let from = source.dtype();
        let workgroup = mover_width(call)
            .min(from.codebook_variant(DECODED_BYTES[0], DECODED_BYTES[1]) / (32 * dtype.block_bytes() as u32));
        let lane_group = LaneGroup { subgroup: 1, workgroup, lanes: lanes_for(pairs, workgroup), steps: 1 };
        lane_group.tiles(call, pairs)?;
        let constants =
            Constants { workgroup_size_x: workgroup, source_format, target_format, lanes: lane_group.lanes };
        let kernel = Kernel::new(call.device(), from.codebook_variant(Codebook::Small, Codebook::Large), constants)?;
        let strides = source.layout.steps().map(|step| (step / from.block_len() * from.block_bytes()) as u32);
        let buffers = Buffers { source: source.bytes(), target, peaks };
        let launch = kernel.launch(call.stream, buffers, Push { shape: self.shape(), strides });
        // SAFETY: the kernel reads the blocks of this shape and these strides, and writes as many contiguous elements.
        // For a target of `f16`, `peaks` is bound, and the kernel also writes a peak for each line.
        unsafe { launch.work(self.moved(), 0).dispatch(self.grid(lane_group)) }
    }

    fn formats(&self) -> [u32; 2] {
        [self.source.dtype().id(), self.dtype.id()]
    }

    fn shape(&self) -> [u32; 4] {
        self.source.layout.dims().map(|len| len as u32)
    }

    fn grid(&self, lane_group: LaneGroup) -> [u32; 3] {
        let [outer, inner, lines, _] = self.shape();
        [lines.div_ceil(lane_group.count()), inner, outer]
    }

    fn moved(&self) -> u64 {
        (self.source.bytes().len() + self.target.len()) as u64
    }
}

/// The lanes that give each of `items` its own, as a power of two from `MIN_LANES` to `most`.
fn lanes_for(items: usize, most: u32) -> u32 {
    (items.min(most as usize) as u32).next_power_of_two().max(MIN_LANES)
}
