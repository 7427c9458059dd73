//! A convolution as an implicit GEMM, with no im2col matrix in memory: see `gemm/gather.glsl`.

use super::operands::{Convolution, Piece};
use super::scratch::reshaped;
use crate::ml::call::Call;
use crate::ml::matmul::gemm::{
    Gather, Job, Operand, Packed, Plan, VEC8_LEN, Windows, is_scaled, mover_width, packed_bytes,
};
use crate::ml::matmul::pieces::{Need, product};
use crate::ml::matmul::shape::{Shape, Size, Storage};
use crate::ml::matmul::{Hardware, Precision};
use crate::ml::shaders::{conv_pack, conv_peaks};
use crate::ml::{DType, OwnedTensor, Tensor};
use crate::{Buffer, Result, View};
use std::cmp::Reverse;

/// Whether to gather the input element by element. That is for a group with so few channels that padding them to a vec8
/// would give mostly zeros, as in a network's first layer. Such a gather cannot convert the input's type.
fn gathers_elements(convolution: &Convolution, precision: Precision) -> bool {
    let dtype = convolution.input.dtype();
    let narrow = precision.narrow_type(dtype, convolution.filters.dtype());
    convolution.group_inputs() < VEC8_LEN && narrow.is_none_or(|narrow| narrow == dtype)
}

/// The part of K that one tap takes.
fn tap_k(convolution: &Convolution, precision: Precision) -> usize {
    let channels = convolution.group_inputs();
    if gathers_elements(convolution, precision) { channels } else { whole_vec8s(channels) }
}

fn whole_vec8s(len: usize) -> usize {
    len.div_ceil(VEC8_LEN).saturating_mul(VEC8_LEN)
}

fn saturated(factors: [usize; 3]) -> usize {
    usize::try_from(product(factors)).unwrap_or(usize::MAX)
}

/// The shape of the implicit GEMM.
pub fn shape(convolution: &Convolution, precision: Precision) -> Shape {
    let ([images, height, width, _], [taps_y, taps_x]) = (convolution.out().layout.dims(), convolution.taps());
    let size = Size {
        batches: convolution.groups,
        rows: images * height * width,
        columns: convolution.group_outputs(),
        k_len: whole_vec8s(saturated([taps_y, taps_x, tap_k(convolution, precision)])),
    };
    let [a, b] = [convolution.input, convolution.filters].map(|tensor| Storage::contiguous(tensor.dtype(), VEC8_LEN));
    Shape { is_convolution: true, ..Shape::plain(size, a, b, precision) }
}

pub fn run(call: Call, whole: Convolution, shape: &Shape, plan: Plan) -> Result<()> {
    let (hardware, kernel_type, k_len) =
        (Hardware::of(call.device()), plan.tiling.operand_type(shape), shape.size.k_len);
    let dtype = kernel_type.unwrap_or(whole.input.dtype());
    let has_vec8s = whole.input.has_rows_in_multiples_of(VEC8_LEN) && whole.group_inputs().is_multiple_of(VEC8_LEN);
    let is_in_place = gathers_elements(&whole, shape.precision) || has_vec8s && whole.input.dtype() == dtype;
    let filter_type = kernel_type.filter(|&dtype| !is_scaled(whole.filters.dtype(), dtype)).unwrap_or(DType::F32);
    let needs = |Piece { images, sides, groups, filters }| {
        let size = Size { batches: groups, rows: saturated([images, sides[0], sides[1]]), columns: filters, k_len };
        let [height, width] = whole.input_sides(sides);
        let pixels = if is_in_place { 0 } else { saturated([images, height, width]) };
        let copy = packed_bytes([1, pixels, groups, whole.group_inputs()], dtype);
        let [partials, flops] = plan.needs(shape, size, None, hardware);
        [
            Need::Binding(copy),
            Need::Binding(packed_bytes([1, groups, filters, k_len], filter_type)),
            Need::Budget(copy, hardware.class.panel_bytes),
            partials,
            flops,
        ]
    };
    whole.for_each_piece(call, needs, |piece| {
        if is_in_place {
            return multiply(call, piece, None, shape, plan);
        }
        let peaks = is_scaled(piece.input.dtype(), dtype).then(|| find_peaks(call, piece.input)).transpose()?;
        let peaks = peaks.as_ref().map(Buffer::view);
        let copy = pack_input(call, &piece, dtype, peaks)?;
        multiply(call, Convolution { input: copy.view(), ..piece }, peaks, shape, plan)
    })
}

/// The input has the kernel's type, and each of its groups has [`tap_k`] channels.
fn multiply(call: Call, piece: Convolution, peaks: Option<View<u32>>, shape: &Shape, plan: Plan) -> Result<()> {
    let Convolution { input, filters, window, groups: batches, .. } = piece;
    let (columns, k_len, tap_k) = (piece.group_outputs(), shape.size.k_len, input.shape()[3] / batches);
    let ([_, in_size @ .., _], [images, out_size @ .., _]) = (input.layout.dims(), piece.out().layout.dims());
    let (rows, strides, taps) = (images * out_size[0] * out_size[1], input.layout.steps(), piece.taps());

    let matrix = piece.with_out_shape(&[1, 1, rows, columns]).ok();
    // `Gather::Shifted` indexes elements in 32 bits, up to the last row's last tap.
    let reach = [0, 1].map(|axis| filters.shape()[1 + axis].saturating_mul(window.dilation[axis]));
    let pixels = reach[0].saturating_mul(in_size[1]).saturating_add(reach[1]).saturating_add(rows);
    let is_shifted = matrix.is_some()
        && pixels.saturating_mul(input.shape()[3]) < 1 << 31
        && window.stride == [1; 2]
        && in_size == out_size
        && input.is_contiguous()
        && plan.tiling.finds_borders(call.device().caps(), taps);
    let (gather, stride, batch_stride) = match tap_k.is_multiple_of(VEC8_LEN) {
        false => (Gather::Elements, strides[2], tap_k * strides[3]),
        true if is_shifted => (Gather::Shifted, tap_k, input.len()),
        true => (Gather::Vec8s, strides[2], tap_k),
    };
    let a = Operand {
        bytes: input.bytes(),
        dtype: input.dtype(),
        along: true,
        stride,
        batch_stride,
        count: batches,
        peaks,
    };

    // Packing pads each tap to whole vec8s, or each filter if elements are gathered one by one.
    let mut merged = None;
    let filters = match gather {
        Gather::Elements => reshaped(call, filters, &[1, batches, columns, taps[0] * taps[1] * tap_k], &mut merged)?,
        _ => filters,
    };
    let kernel_type = plan.tiling.operand_type(shape);
    let dtype = kernel_type.unwrap_or(DType::F32);
    let is_scaled = is_scaled(filters.dtype(), dtype);
    let has_type = is_scaled || kernel_type.is_none_or(|wanted| filters.dtype() == wanted);
    let is_ready = has_type && filters.is_contiguous() && filters.has_rows_in_multiples_of(VEC8_LEN);
    let padded =
        (!is_ready).then(|| Packed::new(call, filters, if is_scaled { DType::F32 } else { dtype })).transpose()?;
    let filters = padded.as_ref().map_or(Ok(filters), Packed::tensor)?.reshape(&[1, batches, columns, k_len])?;
    // Scaling is a second step, since each filter has one scale for all its taps.
    let scaled = is_scaled.then(|| Packed::new(call, filters, dtype)).transpose()?;
    let b = scaled.as_ref().map_or(Ok(Operand::new(filters, true)), |scaled| scaled.operand(true))?;

    let windows = Windows {
        gather,
        taps,
        stride: window.stride,
        padding: window.padding,
        dilation: window.dilation,
        tap_k,
        in_size,
        out_size,
        strides,
    };
    let (size, epilogue) = (Size { batches, rows, columns, k_len }, matrix.unwrap_or(piece.epilogue));
    let job = Job { size, a, b, gate: None, grouping: None, windows: Some(windows), epilogue };
    // SAFETY: the kernel loads only the taps within `in_size`. Each filter is contiguous over all of K, and the
    // residual has the output's strides. `for_each_piece` checked the binding range.
    unsafe { job.run(call, shape, plan) }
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

/// Copies the input to channels last, padding each group to whole vec8s. `peaks` must be given if it is scaled.
fn pack_input(call: Call, convolution: &Convolution, dtype: DType, peaks: Option<View<u32>>) -> Result<OwnedTensor> {
    use conv_pack::{Buffers, Constants, Kernel, Push};
    let (input, channels, workgroup_size_x) = (convolution.input, convolution.group_inputs(), mover_width(call));
    let ([images, height, width, _], vec8s) = (input.layout.dims(), channels.div_ceil(VEC8_LEN));
    let constants = Constants {
        workgroup_size_x,
        source_format: input.dtype().id(),
        target_format: dtype.id(),
        aligned: input.has_rows_in_multiples_of(4) && channels.is_multiple_of(4),
        group_vec8_count: vec8s as u32,
    };
    let kernel = Kernel::new(call.device(), constants)?;

    let shape = [images, height, width, convolution.groups * vec8s * VEC8_LEN];
    // SAFETY: the kernel writes every vec8.
    let mut copy = unsafe { OwnedTensor::uninit(call.stream, dtype, &shape) }?;
    let push = Push {
        shape: [images, height, width, channels].map(|side| side as u32),
        strides: input.layout.steps().map(|step| step as u32),
    };
    let grid = [(images * height * width * vec8s).div_ceil(workgroup_size_x as usize), convolution.groups];
    let buffers = Buffers { source: input.bytes(), target: copy.view_mut().bytes(), peaks };
    // SAFETY: the kernel reads only pixels within the input's shape and their images' peaks. The copy holds all that
    // the grid writes.
    unsafe { kernel.launch(call.stream, buffers, push).dispatch(grid.map(|side| side as u32)) }?;
    Ok(copy)
}
