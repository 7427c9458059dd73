//! Launches the kernels of one product whose factors are ready and whose operands all bind.

use super::factor::Factor;
use super::pack::mover_width;
use super::plan::{Planner, Size};
use super::tiling::{Path, Tiling, can_size_shared_memory, fragment};
use crate::ml::shaders::{product_merge, product_registers, product_subgroup};
use crate::ml::{Activation, DType, Tensor, TensorMut, call::Call, strided::format_of};
use crate::{Error, Result};

/// What becomes of the sums: `out = activation(scale · sum + bias) + residual`.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    /// `[1, batches, rows, columns]`, or for planes that hold their padding `[images, y, x, batches · columns]`.
    pub out: TensorMut<'a>,
    /// Contiguous, with one element for each along the output's last axis.
    pub bias: Option<Tensor<'a>>,
    /// Of the output's shape. A convolution has none.
    pub residual: Option<Tensor<'a>>,
    pub scale: f32,
    pub activation: Activation,
}

impl<'a> Epilogue<'a> {
    /// Stores the sums as they are.
    pub fn plain(out: TensorMut<'a>) -> Self {
        Self { out, bias: None, residual: None, scale: 1.0, activation: Activation::Identity }
    }
}

/// How the left factor of a convolution lies: see `conv_planes.comp`. Pairs are y and then x.
#[derive(Clone, Copy)]
pub struct Planes {
    pub taps: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub phases: [usize; 2],
    /// The elements of a place.
    pub tap_depth: usize,
    /// The places from one line to the next, from one image to the next, and in a plane.
    pub pitch: usize,
    pub image_pitch: usize,
    pub len: usize,
    /// The padding, if the one plane is the input as it lies, and each place is a pixel of the output. Only a tiling that
    /// [finds borders](Tiling::finds_borders) takes it.
    pub border: Option<[usize; 2]>,
}

impl Planes {
    /// What a plain product tells its kernel.
    const NONE: Self = Self {
        taps: [1; 2],
        stride: [1; 2],
        dilation: [1; 2],
        phases: [1; 2],
        tap_depth: 0,
        pitch: 0,
        image_pitch: 0,
        len: 0,
        border: None,
    };
}

/// A batch of products.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub size: Size,
    pub a: Factor<'a>,
    pub b: Factor<'a>,
    pub planes: Option<Planes>,
    pub epilogue: Epilogue<'a>,
}

/// The `Push` of `product/problem.glsl`, of which each kernel's module has its own copy.
macro_rules! push {
    ($module:ident, $job:expr, $pixels:expr, $split_depth:expr) => {{
        let Job { size, a, b, epilogue, .. } = $job;
        let (planes, out) = ($job.planes.unwrap_or(Planes::NONE), epilogue.out.view().layout);
        let residual = epilogue.residual.map_or([0; 4], |residual| residual.layout.steps);
        $module::Push {
            rows: size.rows as u32,
            columns: size.columns as u32,
            depth: size.depth as u32,
            split_depth: $split_depth as u32,
            a_stride: a.stride as u32,
            a_batch_stride: a.batch_stride as u32,
            b_stride: b.stride as u32,
            b_batch_stride: b.batch_stride as u32,
            out_row_stride: out.steps[2] as u32,
            out_column_stride: out.steps[3] as u32,
            out_batch_stride: if $pixels { size.columns * out.steps[3] } else { out.steps[1] } as u32,
            residual_row_stride: residual[2] as u32,
            residual_column_stride: residual[3] as u32,
            residual_batch_stride: residual[1] as u32,
            scale: epilogue.scale,
            pitch: planes.pitch as u32,
            image_pitch: planes.image_pitch as u32,
            plane_len: planes.len as u32,
            out_width: out.dims[2] as u32,
            out_height: out.dims[1] as u32,
            out_line_stride: out.steps[1] as u32,
            out_image_stride: out.steps[0] as u32,
            a_repeat: (size.batches / a.count) as u32,
            b_repeat: (size.batches / b.count) as u32,
        }
    }};
}

/// The constants of `product/problem.glsl`, and a kernel's own.
macro_rules! constants {
    ($module:ident, $job:expr, $pixels:expr, { $($own:tt)* }) => {{
        let Epilogue { out, bias, residual, activation, .. } = $job.epilogue;
        let (out, unit) = (out.view(), 16 / out.dtype().block_bytes());
        $module::Constants {
            out_format: out.dtype().format(),
            out_aligned: out.is_in_runs_of(unit) && $job.size.columns.is_multiple_of(unit),
            out_pixels: $pixels,
            bias_format: format_of(bias),
            residual_format: format_of(residual),
            activation: activation.kind(),
            $($own)*
        }
    }};
}

impl Job<'_> {
    /// # Safety
    /// The factors hold the lines and the depth of `size`, in a type that `planner` takes, and as `planes` says if there
    /// are any. The epilogue's operands have the shapes that it describes. No view is past `binding_room`.
    pub unsafe fn run(self, call: Call, planner: &Planner) -> Result<()> {
        let size @ Size { batches, rows, columns, depth } = self.size;
        let pixels = self.planes.is_some_and(|planes| planes.border.is_none());
        let (tiling, splits) = planner.choose(size);
        let split_depth = depth.div_ceil(splits).max(1).next_multiple_of(tiling.depth as usize);
        let splits = depth.div_ceil(split_depth);
        if splits <= 1 {
            // SAFETY: by the caller's promise.
            return unsafe { self.sum(call, planner, tiling, pixels, split_depth) };
        }

        // SAFETY: the first kernel writes every sum. The second reads whole quads, and ignores what is past a row.
        let mut partials = unsafe { call.stream.uninit::<u8>(size.partial_bytes(splits) as usize) }?;
        let stride = columns.next_multiple_of(4);
        let out = TensorMut::from_bytes(&mut partials, DType::F32, &[1, batches, splits * rows, stride])?;
        let epilogue = Epilogue::plain(out.slice(3, 0..columns)?);
        // SAFETY: by the caller's promise, and since the output has the rows of every split.
        unsafe { Job { epilogue, ..self }.sum(call, planner, tiling, false, split_depth) }?;

        let a = Factor { bytes: partials.view(), stride, batch_stride: splits * rows * stride, ..self.a };
        let merge = Job { size: Size { depth: splits, ..size }, a, ..self };
        let workgroup_size_x = mover_width(call);
        let kernel =
            product_merge::Kernel::new(call.device(), constants!(product_merge, merge, pixels, { workgroup_size_x }))?;
        let Epilogue { out, bias, residual, .. } = self.epilogue;
        let (bias, residual) = (bias.map(|bias| bias.bytes()), residual.map(|residual| residual.bytes()));
        let buffers = product_merge::Buffers { a: a.bytes, bias, residual, out: out.bytes() };
        let grid = [((rows * stride / 4) as u32).div_ceil(workgroup_size_x), 1, batches as u32];
        // SAFETY: the kernel reads the partial sums, and touches the same elements of the rest as one without splits.
        unsafe { kernel.launch(call.stream, buffers, push!(product_merge, merge, pixels, 0)).dispatch(grid) }
    }

    /// # Safety
    /// As for `run`. The output has the rows of each split after those of the last, and `pixels` says which form it has.
    unsafe fn sum(self, call: Call, planner: &Planner, tiling: Tiling, pixels: bool, split_depth: usize) -> Result<()> {
        let (Self { size, a, b, epilogue, .. }, device) = (self, call.device());
        let (caps, planes) = (device.caps(), self.planes.unwrap_or(Planes::NONE));
        let tiles = size.rows.div_ceil(tiling.rows as usize) * size.columns.div_ceil(tiling.columns as usize);
        let grid = [tiles, size.depth.div_ceil(split_depth).max(1), size.batches].map(|side| side as u32);
        let (bias, residual) = (epilogue.bias.map(|bias| bias.bytes()), epilogue.residual.map(|rest| rest.bytes()));
        let moved = (a.bytes.len() + b.bytes.len() + epilogue.out.bytes().len()) as u64;

        macro_rules! launch {
            ($module:ident, $variant:expr, { $($buffers:tt)* }, { $($own:tt)* }) => {{
                let constants = constants!($module, self, pixels, {
                    workgroup_size_x: tiling.invocations(caps),
                    tile_rows: tiling.rows,
                    tile_columns: tiling.columns,
                    tile_depth: tiling.depth,
                    a_along: a.along,
                    b_along: b.along,
                    batched: a.count > 1 || b.count > 1,
                    compensated: planner.compensates(tiling),
                    tap_depth: planes.tap_depth as u32,
                    taps_x: planes.taps[1] as u32,
                    stride_x: planes.stride[1] as u32,
                    stride_y: planes.stride[0] as u32,
                    dilation_x: planes.dilation[1] as u32,
                    dilation_y: planes.dilation[0] as u32,
                    phases_x: planes.phases[1] as u32,
                    ragged: size.depth == 0 || !size.depth.is_multiple_of(tiling.depth as usize),
                    $($own)*
                });
                let kernel = $module::Kernel::new(device, $variant, constants)?;
                let buffers = $module::Buffers { a: a.bytes, b: b.bytes, bias, residual, out: epilogue.out.bytes(), $($buffers)* };
                let launch = kernel.launch(call.stream, buffers, push!($module, self, pixels, split_depth));
                // SAFETY: the tiling suits the device. The kernel reads nothing past the last line and depth of `size`,
                // and writes only its rows and columns, all of which the caller vouches for.
                unsafe { launch.work(moved, size.flops()).dispatch(grid) }
            }};
        }

        let is_bf16 = a.dtype == DType::Bf16;
        match tiling.path {
            Path::Subgroup { patch: [rows, columns], stages } => {
                use product_subgroup::Factor::{Bf16, F16};
                let missing = || Error::invalid_argument(call.name, "the device lists no matrix shape for the factors");
                let shape = fragment(caps, a.dtype).ok_or_else(missing)?;
                let [padding_y, padding_x] = planes.border.unwrap_or_default().map(|padding| padding as u32);
                launch!(product_subgroup, if is_bf16 { Bf16 } else { F16 }, { a_peaks: a.peaks, b_peaks: b.peaks }, {
                    a_scaled: a.peaks.is_some(),
                    b_scaled: b.peaks.is_some(),
                    fragment_rows: shape.m,
                    fragment_columns: shape.n,
                    fragment_depth: shape.k,
                    patch_rows: rows / shape.m,
                    patch_columns: columns / shape.n,
                    stages,
                    lanes: caps.subgroup_size(),
                    bordered: planes.border.is_some(),
                    padding_x,
                    padding_y,
                })
            }
            Path::Registers { patch: [rows, columns], stages } => {
                use product_registers::Shared::{Fixed, Sized};
                launch!(product_registers, if can_size_shared_memory(caps) { Sized } else { Fixed }, {}, {
                    a_format: a.dtype.format(),
                    b_format: b.dtype.format(),
                    patch_rows: rows / 4,
                    patch_columns: columns / 4,
                    rolled: tiling.is_compact,
                    stages,
                })
            }
        }
    }
}
