//! A convolution as a GEMM whose A is never written out: see `conv_planes.comp`.

use super::operands::{Convolution, Piece};
use crate::ml::call::Call;
use crate::ml::matmul::gemm::{Job, OCTET, Operand, Packed, Plan, Planes, is_scaled, mover_width, packed_bytes};
use crate::ml::matmul::pieces::{Need, product};
use crate::ml::matmul::shape::{Shape, Size, Storage};
use crate::ml::matmul::{Hardware, Precision};
use crate::ml::shaders::{conv_peaks, conv_planes};
use crate::ml::{DType, Tensor};
use crate::{Buffer, Result, View};
use std::cmp::Reverse;

/// The channels of a group, with the zeros that complete their last octet.
fn tap_depth(convolution: &Convolution) -> usize {
    convolution.group_inputs().div_ceil(OCTET).saturating_mul(OCTET)
}

fn saturated(factors: [usize; 3]) -> usize {
    usize::try_from(product(factors)).unwrap_or(usize::MAX)
}

/// The GEMM that it amounts to.
pub fn shape(convolution: &Convolution, precision: Precision) -> Shape {
    let ([images, height, width, _], [taps_y, taps_x]) = (convolution.out().layout.dims(), convolution.taps());
    let depth = saturated([taps_y, taps_x, tap_depth(convolution)]);
    let size = Size {
        batches: convolution.groups,
        rows: images * height * width,
        columns: convolution.group_outputs(),
        depth,
    };
    let [a, b] = [convolution.input, convolution.filters].map(|tensor| Storage::contiguous(tensor.dtype(), OCTET));
    Shape { is_convolution: true, ..Shape::plain(size, a, b, precision) }
}

pub fn run(call: Call, whole: Convolution, shape: &Shape, plan: Plan) -> Result<()> {
    let hardware = Hardware::of(call.device());
    let (dtype, tap_depth) = (plan.tiling.operand_type(shape).unwrap_or(DType::F32), tap_depth(&whole));
    let ([taps_y, taps_x], [phases_y, phases_x]) = (whole.taps(), phases(&whole));
    let filter_type = if is_scaled(whole.filters.dtype(), dtype) { DType::F32 } else { dtype };
    let needs = |Piece { images, lines, groups, filters }| {
        // With no padding shared, which no piece passes.
        let (height, width) = (lines + overhang(&whole, 0), whole.out().layout.dims()[2] + overhang(&whole, 1));
        let (rows, depth) = (saturated([images, height, width]), saturated([taps_y, taps_x, tap_depth]));
        let size = Size { batches: groups, rows, columns: filters, depth };
        let planes = packed_bytes([groups, saturated([1, phases_y, phases_x]), rows, tap_depth], dtype);
        let [partials, flops] = plan.needs(shape, size, None, hardware);
        [
            Need::Binding(planes),
            Need::Binding(packed_bytes([1, groups, filters, depth], filter_type)),
            Need::Budget(planes, hardware.class.panel_bytes),
            partials,
            flops,
        ]
    };
    whole.for_each_piece(call, needs, |piece| multiply(call, piece, shape, plan))
}

fn multiply(call: Call, piece: Convolution, shape: &Shape, plan: Plan) -> Result<()> {
    let kernel_type = plan.tiling.operand_type(shape);
    let dtype = kernel_type.unwrap_or(DType::F32);
    let ([taps_y, taps_x], batches, columns) = (piece.taps(), piece.groups, piece.group_outputs());
    let depth = taps_y * taps_x * tap_depth(&piece);
    let (mut epilogue, mut copy) = (piece.epilogue, None);
    let peaks = is_scaled(piece.input.dtype(), dtype).then(|| find_peaks(call, piece.input)).transpose()?;
    let peaks = peaks.as_ref().map(Buffer::view);
    let (planes, rows, bytes) = match as_it_lies(call, &piece, plan, kernel_type) {
        Some(planes) => {
            epilogue.out = epilogue.out.reshape(&[1, 1, planes.len, columns])?;
            (planes, planes.len, piece.input.bytes())
        }
        None => {
            let (planes, rows) = arrange(&piece);
            (planes, rows, copy.insert(write_planes(call, &piece, planes, dtype, peaks)?).view())
        }
    };
    let batch_stride = bytes.len() / dtype.block_bytes() / batches;
    let a = Operand { bytes, dtype, along: true, stride: planes.tap_depth, batch_stride, count: batches, peaks };

    // Packing pads each tap to whole octets. Scaling is a second step, since its unit is a whole filter.
    let (filters, is_scaled) = (piece.filters, is_scaled(piece.filters.dtype(), dtype));
    let has_type = is_scaled || kernel_type.is_none_or(|wanted| filters.dtype() == wanted);
    let is_ready = has_type && filters.is_contiguous() && filters.is_in_runs_of(OCTET);
    let padded =
        (!is_ready).then(|| Packed::new(call, filters, if is_scaled { DType::F32 } else { dtype })).transpose()?;
    let filters = padded.as_ref().map_or(Ok(filters), Packed::tensor)?.reshape(&[1, batches, columns, depth])?;
    let scaled = is_scaled.then(|| Packed::new(call, filters, dtype)).transpose()?;
    let b = scaled.as_ref().map_or(Ok(Operand::new(filters, true)), |scaled| scaled.operand(true))?;

    let size = Size { batches, rows, columns, depth };
    let job = Job { size, a, b, gate: None, grouping: None, planes: Some(planes), epilogue };
    // SAFETY: a plane reaches as far past the last row as the last tap does, or else its tiling finds the borders. The
    // filters are contiguous lines of the whole depth. Rows that are no pixel of the output are not stored.
    // `for_each_piece` found that all of it binds.
    unsafe { job.run(call, shape, plan) }
}

/// The input as the one plane, if it needs no copy: its channels lie last, and the output has its size.
fn as_it_lies(call: Call, convolution: &Convolution, plan: Plan, kernel_type: Option<DType>) -> Option<Planes> {
    let (Convolution { input, window, groups, .. }, out) = (*convolution, convolution.out());
    let [images, height, pitch, _] = input.layout.dims();
    let is_a_matrix = groups == 1
        && window.stride == [1; 2]
        && input.layout.dims()[..3] == out.layout.dims()[..3]
        && Some(input.dtype()) == kernel_type
        && input.is_in_runs_of(OCTET)
        && input.is_contiguous()
        && out.is_contiguous();
    let (image_pitch, len) = (height * pitch, images * height * pitch);
    let planes = || Planes { pitch, image_pitch, len, border: Some(window.padding), ..arrange(convolution).0 };
    (is_a_matrix && plan.tiling.finds_borders(call.device().caps(), convolution.taps())).then(planes)
}

/// The remainders by the stride that taps can have.
fn phases(convolution: &Convolution) -> [usize; 2] {
    [0, 1].map(|axis| convolution.window.stride[axis].min(convolution.reach(axis) + 1))
}

/// The places by which the last tap is past its output's own.
fn overhang(convolution: &Convolution, axis: usize) -> usize {
    convolution.reach(axis) / convolution.window.stride[axis]
}

/// The planes, and the rows of the product: the places up to the last pixel of the output.
fn arrange(convolution: &Convolution) -> (Planes, usize) {
    let (window, [images, out_size @ .., _]) = (convolution.window, convolution.out().layout.dims());
    // The padding after a line or an image can be that before the next, as far as both are zeros in every phase.
    let [height, pitch] = [0, 1].map(|axis| {
        let (stride, padding, whole) =
            (window.stride[axis], window.padding[axis], out_size[axis] + overhang(convolution, axis));
        let filled = (padding + convolution.input.layout.dims()[1 + axis]).div_ceil(stride);
        whole.saturating_sub(padding / stride).max(filled).clamp(out_size[axis], whole)
    });
    let rows = ((images - 1) * height + out_size[0] - 1) * pitch + out_size[1];
    let planes = Planes {
        taps: convolution.taps(),
        stride: window.stride,
        dilation: window.dilation,
        phases: phases(convolution),
        tap_depth: tap_depth(convolution),
        pitch,
        image_pitch: height * pitch,
        len: rows + overhang(convolution, 0) * pitch + overhang(convolution, 1),
        border: None,
    };
    (planes, rows)
}

/// The peak of each image: see `row_scale.glsl`.
fn find_peaks(call: Call, input: Tensor) -> Result<Buffer<u32>> {
    use conv_peaks::{Buffers, Constants, Kernel, Push};
    let mut peaks = call.stream.zeros(input.layout.dims()[0])?;
    if input.is_empty() {
        return Ok(peaks);
    }
    let mut axes = [0, 1, 2, 3];
    axes[1..].sort_by_key(|&axis| Reverse(input.layout.steps()[axis]));
    let input = input.permute(&axes)?;
    let source_format = input.dtype().id();
    let constants = Constants { workgroup_size_x: mover_width(call), source_format, ..Constants::DEFAULT };
    let kernel = Kernel::new(call.device(), constants)?;

    let shape = input.layout.dims().map(|len| len as u32);
    let push = Push { shape, strides: input.layout.steps().map(|step| step as u32) };
    let launch = kernel.launch(call.stream, Buffers { source: input.bytes(), peaks: peaks.view_mut() }, push);
    let groups =
        (input.len() / input.layout.dims()[0]).div_ceil((constants.workgroup_size_x * constants.steps) as usize);
    // SAFETY: the kernel reads only elements within the input's shape, and touches one peak for each image.
    unsafe { launch.dispatch([groups as u32, shape[0]]) }?;
    Ok(peaks)
}

/// `peaks` are there if the input is scaled.
fn write_planes(
    call: Call,
    convolution: &Convolution,
    planes: Planes,
    dtype: DType,
    peaks: Option<View<u32>>,
) -> Result<Buffer<u8>> {
    use conv_planes::{Buffers, Constants, Kernel, Push};
    let (input, channels, workgroup_size_x) = (convolution.input, convolution.group_inputs(), mover_width(call));
    let (phases, octets) = (planes.phases[0] * planes.phases[1], planes.tap_depth / OCTET);
    let constants = Constants {
        workgroup_size_x,
        source_format: input.dtype().id(),
        target_format: dtype.id(),
        aligned: input.is_in_runs_of(4) && channels.is_multiple_of(4),
        octets: octets as u32,
    };
    let kernel = Kernel::new(call.device(), constants)?;

    let bytes = packed_bytes([convolution.groups, phases, planes.len, channels], dtype);
    // SAFETY: the kernel writes every place of every plane.
    let mut buffer = unsafe { call.stream.uninit(bytes as usize) }?;
    let [images, height, width, _] = input.layout.dims();
    let push = Push {
        shape: [images, height, width, channels].map(|side| side as u32),
        strides: input.layout.steps().map(|step| step as u32),
        stride: planes.stride.map(|stride| stride as u32),
        padding: convolution.window.padding.map(|padding| padding as u32),
        phases: planes.phases.map(|phases| phases as u32),
        pitch: planes.pitch as u32,
        image_pitch: planes.image_pitch as u32,
        plane_len: planes.len as u32,
    };
    let grid = [(planes.len * octets).div_ceil(workgroup_size_x as usize), phases, convolution.groups];
    let launch = kernel.launch(call.stream, Buffers { source: input.bytes(), target: buffer.view_mut(), peaks }, push);
    // SAFETY: the kernel reads only pixels within the input's shape and their images' peaks. The buffer holds all that the grid writes.
    unsafe { launch.dispatch(grid.map(|side| side as u32)) }?;
    Ok(buffer)
}
