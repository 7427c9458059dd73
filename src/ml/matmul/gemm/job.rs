//! Launches the kernels of one GEMM whose operands are prepared and whose views all fit the binding range.

use super::operand::Operand;
use super::pack::mover_width;
use super::plan::Plan;
use super::schedule::Partition;
use super::tiling::{Kernel, Staging, Tiling};
use crate::ml::counters::Counters;
use crate::ml::device::{can_size_arrays, wants_compact_code};
use crate::ml::matmul::experts::Grouping;
use crate::ml::matmul::shape::{Shape, Size};
use crate::ml::matmul::{Epilogue, Hardware};
use crate::ml::shaders::matmul::{Buffers, Constants, Problem};
use crate::ml::shaders::{gemm::Push, gemm_direct, gemm_merge, gemm_registers, gemm_runs, gemm_shared};
use crate::ml::strided::VEC4_LEN;
use crate::ml::{DType, Tensor, call::Call};
use crate::{Buffer, Result, View};

/// The most vec4s that an invocation adds up at once in `gemm/split.glsl`.
const MAX_MERGE_WIDTH: u32 = 8;
/// A vec4's loads, sums and compensation take 24 registers with a gate.
const REGISTERS_PER_MERGED_VEC4: u32 = 32;

/// The A of an implicit GEMM, with one row for each output pixel's window: see `gemm/gather.glsl`. Pairs are (y, x).
#[derive(Clone, Copy)]
pub struct Windows {
    pub gather: Gather,
    pub taps: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    /// The part of K that one tap takes.
    pub tap_k: usize,
    pub in_size: [usize; 2],
    pub out_size: [usize; 2],
    /// The strides of the input's images, image rows, pixels and channels.
    pub strides: [usize; 4],
}

/// How a kernel loads [`Windows`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gather {
    /// The input is a contiguous matrix with a row for each output pixel, so each tap is a constant offset. This needs
    /// a tiling that [finds borders](Tiling::finds_borders).
    Shifted,
    /// The channels of a tap are whole, aligned vec8s.
    Vec8s,
    Elements,
}

/// A batch of GEMMs.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub size: Size,
    pub a: Operand<'a>,
    pub b: Operand<'a>,
    /// Laid out like B.
    pub gate: Option<View<'a, u8>>,
    pub grouping: Option<&'a Grouping>,
    pub windows: Option<Windows>,
    pub epilogue: Epilogue<'a>,
}

/// The constants of `gemm/finish.glsl`, for rows of `columns`.
pub fn vec4_constants(epilogue: &Epilogue, columns: usize) -> Constants {
    let is_in_vec4s = |tensor: Tensor| tensor.has_rows_in_multiples_of(VEC4_LEN) && columns.is_multiple_of(VEC4_LEN);
    Constants {
        out_aligned: is_in_vec4s(epilogue.out.view()),
        addends_aligned: epilogue.addends().all(is_in_vec4s),
        ..epilogue.constants()
    }
}

/// The push constants of a matmul with no split-K.
pub fn plain_push(problem: Problem) -> Push {
    Push { problem, ..Push::default() }
}

impl Job<'_> {
    /// # Safety
    /// The plan suits `shape`. The operands have the M, N and K of `size`, in the form that the tiling intends, and
    /// match `windows` if that is set. Any grouping was made for B's experts and the tiling's rows. The epilogue's
    /// tensors have their documented shapes. No view exceeds `binding_room`, and neither do the plan's
    /// [needs](Plan::needs).
    pub unsafe fn run(self, call: Call, shape: &Shape, plan: Plan) -> Result<()> {
        let (Self { a, b, gate, grouping, epilogue, .. }, hardware) = (self, Hardware::of(call.device()));
        let partition = plan.partition(shape, self.size, grouping.map(|_| b.count), hardware);
        let (constants, push) = (self.constants(shape, plan.tiling, partition, hardware), self.push(partition));

        let mut counters = partition.merges_in_place.then(|| Counters::new(call, partition.split_tiles)).transpose()?;
        let bytes = partition.partial_bytes(plan.tiling) as usize;
        // SAFETY: each partial sum is written before it is added up. Those of columns past the last are dropped.
        let mut partials = partition.is_split().then(|| unsafe { call.stream.uninit::<u8>(bytes) }).transpose()?;
        let buffers = Buffers {
            gate,
            a_peaks: a.peaks,
            b_peaks: b.peaks,
            expert_tiles: grouping.map(|grouping| grouping.tiles.view()),
            expert_rows: grouping.map(|grouping| grouping.rows.view()),
            partials: partials.as_mut().map(Buffer::view_mut),
            counters: counters.as_mut().map(Counters::view_mut).transpose()?,
            ..epilogue.buffers(a.bytes, b.bytes)
        };
        // SAFETY: by the caller's promise, and the scratch memory is what the partition needs.
        unsafe { self.sum(call, shape, plan.tiling, constants, buffers, push, partition.workgroups() as u32) }?;
        if !partition.is_split() || partition.merges_in_place {
            return Ok(());
        }

        let workgroup_size_x = mover_width(call);
        let kernel =
            gemm_merge::Kernel::new(call.device(), Constants { workgroup_size_x, merge_width: 1, ..constants })?;
        let grid = [partition.split_tiles as u32, self.tile_vec4s(plan.tiling).div_ceil(workgroup_size_x)];
        // SAFETY: the kernel reads the partial sums, and otherwise touches only what an unsplit GEMM's epilogue does.
        unsafe { kernel.launch(call.stream, buffers, push).dispatch(grid) }
    }

    /// # Safety
    /// As for `run`, and the arguments are those that `run` computes.
    #[allow(clippy::too_many_arguments, reason = "they are the parts of one dispatch")]
    unsafe fn sum(
        &self,
        call: Call,
        shape: &Shape,
        tiling: &Tiling,
        constants: Constants,
        buffers: Buffers,
        push: Push,
        grid: u32,
    ) -> Result<()> {
        let (device, stream, weights) = (call.device(), call.stream, self.b.dtype);
        let matrices = 1 + u64::from(self.gate.is_some());
        let bytes =
            (self.a.bytes.len() + self.epilogue.out.bytes().len()) as u64 + matrices * self.b.bytes.len() as u64;
        let (flops, is_bf16) = (matrices * self.size.flops(), tiling.operand_type(shape) == Some(DType::Bf16));
        // SAFETY: the tiling suits the device. The kernel reads nothing past the M, N and K of `size`, and writes only
        // those rows and columns, all of which the caller guarantees to exist.
        unsafe {
            match tiling.kernel {
                Kernel::Registers => {
                    use gemm_registers::Shared::{Fixed, Sized};
                    let shared = if can_size_arrays(device.caps()) { Sized } else { Fixed };
                    let kernel = gemm_registers::Kernel::new(device, shared, constants)?;
                    kernel.launch(stream, buffers, push).work(bytes, flops).dispatch(grid)
                }
                Kernel::Shared => {
                    use gemm_shared::Operand::{Bf16, F16};
                    let kernel = gemm_shared::Kernel::new(device, if is_bf16 { Bf16 } else { F16 }, constants)?;
                    kernel.launch(stream, buffers, push).work(bytes, flops).dispatch(grid)
                }
                Kernel::Runs(staging) => {
                    use gemm_runs::{Codebook, Dot};
                    let dot = if staging == Staging::Float { Dot::Float } else { Dot::Integer };
                    let constants = Constants { int8: staging == Staging::Int8, ..constants };
                    let codebook = weights.codebook_variant(Codebook::Small, Codebook::Large);
                    let kernel = gemm_runs::Kernel::new(device, dot, codebook, constants)?;
                    kernel.launch(stream, buffers, push).work(bytes, flops).dispatch(grid)
                }
                Kernel::Direct(_) => {
                    use gemm_direct::Weights::{Bf16, F16, LargeCodebook, SmallCodebook};
                    let variant = match weights {
                        DType::F16 => F16,
                        DType::Bf16 => Bf16,
                        _ => weights.codebook_variant(SmallCodebook, LargeCodebook),
                    };
                    let kernel = gemm_direct::Kernel::new(device, variant, constants)?;
                    kernel.launch(stream, buffers, push).work(bytes, flops).dispatch(grid)
                }
            }
        }
    }

    /// Whether this is a convolution whose output cannot be addressed as one matrix.
    fn has_pixel_rows(&self) -> bool {
        self.windows.is_some() && (self.size.batches > 1 || self.epilogue.out.view().layout.dims()[..2] != [1, 1])
    }

    /// The vec4s of the output in a tile.
    fn tile_vec4s(&self, tiling: &Tiling) -> u32 {
        tiling.rows * (tiling.columns >> u32::from(self.gate.is_some())) / VEC4_LEN as u32
    }

    fn constants(&self, shape: &Shape, tiling: &Tiling, partition: Partition, hardware: Hardware) -> Constants {
        let (Self { size, a, b, .. }, workgroup_size_x) = (self, tiling.invocations(hardware.caps));
        // If K is 0, nothing is read, and the operands may be of any type.
        let [a_format, b_format] = [a, b].map(|operand| if size.k_len == 0 { DType::F32 } else { operand.dtype }.id());
        let most_vec4s = MAX_MERGE_WIDTH.min(hardware.caps.entry().registers / REGISTERS_PER_MERGED_VEC4);
        let merge_width = (self.tile_vec4s(tiling) / workgroup_size_x).next_power_of_two().min(most_vec4s);
        let mut constants = Constants {
            workgroup_size_x,
            tile_rows: tiling.rows,
            tile_columns: tiling.columns,
            tile_k: tiling.k_len,
            subtile_rows: tiling.subtile[0],
            subtile_columns: tiling.subtile[1],
            stages: tiling.stages,
            a_format,
            b_format,
            a_along: a.along,
            b_along: b.along,
            a_scaled: a.peaks.is_some(),
            b_scaled: b.peaks.is_some(),
            batched: size.batches > 1,
            gated: self.gate.is_some(),
            experts: self.grouping.is_some(),
            ragged: size.k_len == 0 || !size.k_len.is_multiple_of(tiling.k_len as usize),
            compensated: tiling.compensates(shape, hardware),
            split_k: partition.is_split() && !partition.is_streamed,
            stream_k: partition.is_streamed,
            merges: partition.merges_in_place,
            merge_width,
            out_pixels: self.has_pixel_rows(),
            rolled: hardware.class.rolls_loops || wants_compact_code(hardware.caps),
            subgroup: hardware.caps.subgroup_size(),
            high_low: tiling.is_high_low(),
            mma_layout: tiling.has_mma_layout(shape, hardware),
            ..vec4_constants(&self.epilogue, size.columns)
        };
        if let Kernel::Direct(direct) = tiling.kernel {
            constants = Constants { slices: direct.slices, parts: direct.parts, ..constants };
        }
        if let Some(fragment) = tiling.fragment(shape, hardware) {
            constants = Constants {
                fragment_rows: fragment.m,
                fragment_columns: fragment.n,
                fragment_k: fragment.k,
                ..constants
            };
        }
        self.windows.map_or(constants, |windows| windows.constants(constants))
    }

    fn push(&self, partition: Partition) -> Push {
        let (Self { size, a, b, epilogue, .. }, out) = (self, self.epilogue.out.view().layout);
        let mut problem = Problem {
            rows: size.rows as u32,
            k_len: size.k_len as u32,
            a_stride: a.stride as u32,
            a_batch_stride: a.batch_stride as u32,
            b_stride: b.stride as u32,
            b_batch_stride: b.batch_stride as u32,
            a_repeat: size.batches.div_ceil(a.count) as u32,
            b_repeat: size.batches.div_ceil(b.count) as u32,
            ..epilogue.problem(size.columns)
        };
        if self.has_pixel_rows() {
            problem.out_batch_stride = (size.columns * out.steps()[3]) as u32;
        }
        let push = Push {
            problem,
            split_tiles: partition.split_tiles as u32,
            split_steps: partition.split_steps as u32,
            out_image_row_stride: out.steps()[1] as u32,
            out_image_stride: out.steps()[0] as u32,
            ..Push::default()
        };
        self.windows.map_or(push, |windows| windows.push(push))
    }
}

impl Windows {
    fn constants(&self, others: Constants) -> Constants {
        let [taps, stride, padding, dilation] =
            [self.taps, self.stride, self.padding, self.dilation].map(|pair| pair.map(|side| side as u32));
        Constants {
            bordered: self.gather == Gather::Shifted,
            gathered: self.gather != Gather::Shifted,
            gathers_elements: self.gather == Gather::Elements,
            tap_k: self.tap_k as u32,
            taps_y: taps[0],
            taps_x: taps[1],
            stride_y: stride[0],
            stride_x: stride[1],
            padding_y: padding[0],
            padding_x: padding[1],
            dilation_y: dilation[0],
            dilation_x: dilation[1],
            ..others
        }
    }

    fn push(&self, mut others: Push) -> Push {
        let [[in_height, in_width], [height, pitch]] =
            [self.in_size, self.out_size].map(|pair| pair.map(|side| side as u32));
        if self.gather != Gather::Shifted {
            let [image, image_row, _, channel] = self.strides.map(|stride| stride as u32);
            others.problem.residual_batch_stride = image;
            others.problem.residual_row_stride = image_row;
            others.problem.residual_column_stride = channel;
        }
        Push { pitch, image_pitch: height * pitch, in_width, in_height, ..others }
    }
}
