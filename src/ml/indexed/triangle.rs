//! The upper and lower triangles of matrices: the host's side of `triangle.comp`.

use super::{STEPS, ensure_converts, vec4_groups};
use crate::ml::call::Call;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::triangle::{Buffers, Constants, Kernel, Push};
use crate::ml::split::ELEMENTS;
use crate::ml::strided::{LAST, access, moved, shape, strides};
use crate::ml::{Tensor, TensorMut};
use crate::{Result, Stream};

/// Keeps the elements with `column − row ≥ diagonal` in the last two axes, and zeroes the rest.
///
/// `x` is broadcast to the shape of `out`, and may be `out`. Float types convert to each other, and any other type must
/// be the same in `x` and `out`.
///
/// ```
/// use lapilli::{Device, ml::{self, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (masked, mut mask) = (stream.upload(&[f32::NEG_INFINITY])?, stream.zeros::<f32>(4)?);
/// ml::triu(&stream, &masked, TensorMut::new(&mut mask, &[2, 2])?, 1)?;
/// assert_eq!(stream.to_vec(&mask)?, [0.0, f32::NEG_INFINITY, 0.0, 0.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn triu<'a>(stream: &Stream, x: impl Into<Tensor<'a>>, out: impl Into<TensorMut<'a>>, diagonal: i64) -> Result<()> {
    Call::new(stream, "ml::triu").run(|call| keep_band(call, x.into(), out.into(), [diagonal, i64::MAX]))
}

/// Keeps the elements with `column − row ≤ diagonal` in the last two axes, and zeroes the rest. See [`triu`].
///
/// ```
/// use lapilli::{Device, ml::{self, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[1, 2, 3, 4, 5, 6])?;
/// let matrix = TensorMut::new(&mut buffer, &[2, 3])?;
/// ml::tril(&stream, matrix, matrix, 0)?;
/// assert_eq!(stream.to_vec(&buffer)?, [1, 0, 0, 4, 5, 0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn tril<'a>(stream: &Stream, x: impl Into<Tensor<'a>>, out: impl Into<TensorMut<'a>>, diagonal: i64) -> Result<()> {
    Call::new(stream, "ml::tril").run(|call| keep_band(call, x.into(), out.into(), [i64::MIN, diagonal]))
}

/// Keeps the elements whose `column − row` lies within `band`, both ends included, and zeroes the rest.
fn keep_band(call: Call, x: Tensor, out: TensorMut, band: [i64; 2]) -> Result<()> {
    ensure_converts(call, ("x", &x), ("out", &out.view()))?;
    let own = out.shape();
    call.ensure(own.len() >= 2, format_args!("`out` has the shape {own:?}, and must have at least two axes"))?;
    let x = call.like_output("x", x, &out)?;
    for block in Merger::new(&[&out.view(), &x], 2).blocks(KERNEL_RANK) {
        let (x, out) = (block.of(x)?, block.of_mut(out)?);
        let split = call.split(x.layout.dims(), [(x, ELEMENTS), (out.view(), ELEMENTS)])?;
        for piece in split.shortened(|lens| lens.iter().product()).pieces() {
            let corner = piece.range(LAST).start as i128 - piece.range(LAST - 1).start as i128;
            let band = band.map(|bound| (i128::from(bound) - corner).clamp(i32::MIN.into(), i32::MAX.into()) as i32);
            launch(call, piece.of(x, ELEMENTS)?, piece.of_mut(out, ELEMENTS)?, band)?;
        }
    }
    Ok(())
}

fn launch(call: Call, x: Tensor, out: TensorMut, band: [i32; 2]) -> Result<()> {
    let (x_access, out_access) = (access(&x), access(&out.view()));
    let constants = Constants { workgroup_size_x: PORTABLE_WORKGROUP, steps: STEPS, x_access, out_access };
    let kernel = Kernel::new(call.device(), constants)?;
    let push = Push { shape: shape(&x), x_strides: strides(&x), out_strides: strides(&out.view()), band };
    let launch = kernel.launch(call.stream, Buffers { x: x.bytes(), out: out.bytes() }, push);
    // SAFETY: both tensors have this shape, and the kernel accesses only their elements, each with its own strides and
    // access constant.
    unsafe { launch.work(moved([x, out.view()]), 0).dispatch(vec4_groups(&x)) }
}
