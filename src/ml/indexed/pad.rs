//! Padding and flips: the host's side of `pad.comp`.
//!
//! Both fill the output from a window on the input, which is extended past its ends by the border rule. A flip is a
//! window that starts at the last element of a reflected input, and so covers the first mirror image.

use super::{STEPS, Scalar, Sequence, axis_len, ensure_converts, scalar::words, vec4_groups};
use crate::ml::call::Call;
use crate::ml::device::binding_room;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::{KERNEL_RANK, MAX_RANK};
use crate::ml::shaders::pad::{Buffers, Constants, Kernel, Push};
use crate::ml::shaders::{BORDER_CONSTANT, BORDER_EDGE, BORDER_REFLECT, BORDER_WRAP};
use crate::ml::strided::{LAST, access, element_access, moved, shape, strides};
use crate::ml::{Tensor, TensorMut};
use crate::{Result, Stream};
use std::array;

/// The most elements in one dispatch, and along an axis of its input. This keeps the dispatch short, and its
/// coordinates within an `i32`.
const MAX_LEN: usize = 1 << 28;

/// What [`pad`] puts around a tensor. The examples add two elements on each side of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// One value: `v v a b c v v`.
    Constant(Scalar),
    /// The nearest element, which PyTorch calls `replicate`: `a a a b c c c`.
    Edge,
    /// Mirror images that do not repeat the edge: `c b a b c b a`.
    Reflect,
    /// The opposite end of the axis, which PyTorch calls `circular`: `b c a b c a b`.
    Wrap,
}

/// Adds elements before and after `x` along each axis. `amounts` has a pair `[before, after]` for every axis.
///
/// A negative amount removes elements, before any are added. An amount may exceed the axis's length, and reflections
/// and wraps then repeat, as in NumPy. Float types convert to each other, and any other type must be the same in `x`
/// and `out`.
///
/// ```
/// use lapilli::{Device, ml::{self, Padding}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1, 2, 3])?, stream.zeros::<i32>(6)?);
/// ml::pad(&stream, &x, &mut out, &[[2, 1]], Padding::Reflect)?;
/// assert_eq!(stream.to_vec(&out)?, [3, 2, 1, 2, 3, 2]);
/// ml::pad(&stream, &x, &mut out, &[[-1, 4]], Padding::Constant(9.into()))?;
/// assert_eq!(stream.to_vec(&out)?, [2, 3, 9, 9, 9, 9]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn pad<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    amounts: &[[isize; 2]],
    padding: Padding,
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::pad").run(|call| {
        let (mut window, shape, own) = (Window::new(call, x, out, padding)?, x.shape(), out.shape());
        let padded = |(&len, &[before, after]): (&usize, &[isize; 2])| len as i128 + before as i128 + after as i128;
        call.ensure(
            amounts.len() == shape.len()
                && shape.iter().zip(amounts).map(padded).eq(own.iter().map(|&len| len as i128)),
            format_args!("`out` has the shape {own:?}, which is not {shape:?} with the amounts {amounts:?}"),
        )?;
        for (axis, sides) in amounts.iter().enumerate() {
            let (len, [before, after]) = (shape[axis], sides.map(|amount| amount.min(0).unsigned_abs()));
            call.ensure(
                before.saturating_add(after) <= len,
                format_args!("the amounts {sides:?} remove more than the {len} elements of axis {axis}"),
            )?;
            window.x = window.x.slice(axis, before..len - after)?;
            window.starts[axis] = -(sides[0].max(0) as i128);
        }
        call.ensure(
            !window.x.is_empty() || out.is_empty() || matches!(padding, Padding::Constant(_)),
            format_args!("no element of `x` is left, and {padding:?} needs one"),
        )?;
        window.run(call)
    })
}

/// Reverses the order of the elements along some axes. `out` has the shape of `x`, and types are as in [`pad`].
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.zeros::<i32>(6)?);
/// ml::flip(&stream, Tensor::new(&x, &[2, 3])?, TensorMut::new(&mut out, &[2, 3])?, &[1])?;
/// assert_eq!(stream.to_vec(&out)?, [3, 2, 1, 6, 5, 4]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn flip<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    axes: &[usize],
) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::flip").run(|call| {
        let (mut window, shape, own) = (Window::new(call, x, out, Padding::Reflect)?, x.shape(), out.shape());
        call.ensure(own == shape, format_args!("`out` has the shape {own:?}, and must have {shape:?}"))?;
        for (number, &axis) in axes.iter().enumerate() {
            let len = axis_len(call, "x", &x, axis)?;
            call.ensure(!axes[..number].contains(&axis), format_args!("`axes` names axis {axis} twice"))?;
            window.starts[axis] = len as i128 - 1;
        }
        window.run(call)
    })
}

/// An output, and its position on the extended input. Both tensors have the same rank.
#[derive(Clone, Copy)]
struct Window<'a> {
    x: Tensor<'a>,
    out: TensorMut<'a>,
    /// The position of the output's first element, in the input's coordinates.
    starts: [i128; MAX_RANK],
    padding: Padding,
}

impl<'a> Window<'a> {
    fn new(call: Call, x: Tensor<'a>, out: TensorMut<'a>, padding: Padding) -> Result<Self> {
        ensure_converts(call, ("x", &x), ("out", &out.view()))?;
        call.ensure_disjoint("x", &x, &out)?;
        Ok(Self { x, out, starts: [0; MAX_RANK], padding })
    }

    /// Queues the copy, and halves the output recursively until each part fits in one dispatch.
    fn run(mut self, call: Call) -> Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        (0..self.out.shape().len()).try_for_each(|axis| self.narrow(axis))?;
        if self.x.is_empty() {
            return Sequence::constant(self.constant()).fill(call, self.out);
        }
        let whole = self.merged()?;
        let Some(axis) = whole.axis_to_cut(binding_room(call.device().caps())) else { return whole.launch(call) };
        let len = whole.out.shape()[axis];
        let half = 1 << (len - 1).ilog2();
        [0..half, half..len].into_iter().try_for_each(|range| {
            let mut part = whole;
            part.starts[axis] += range.start as i128;
            part.out = whole.out.slice(axis, range)?;
            part.run(call)
        })
    }

    /// Slices the input along an axis to the range that the window reads. With a periodic border, a window that crosses
    /// from one copy or mirror image of the input into the next needs the whole axis. A window of one element never
    /// does so, which ensures that the recursion in [`run`](Self::run) ends.
    fn narrow(&mut self, axis: usize) -> Result<()> {
        let (len, x_len, start) = (self.out.shape()[axis] as i128, self.x.shape()[axis] as i128, self.starts[axis]);
        let (seen, start) = match self.padding {
            Padding::Constant(_) => (start.clamp(0, x_len)..(start + len).clamp(0, x_len), start),
            Padding::Edge => (start.clamp(0, x_len - 1)..(start + len).clamp(1, x_len), start.clamp(-len, x_len)),
            Padding::Reflect | Padding::Wrap => {
                let period = if self.padding == Padding::Wrap { x_len } else { (2 * x_len - 2).max(1) };
                let has_mirror_images = self.padding == Padding::Reflect && x_len > 1;
                match start.rem_euclid(period) {
                    start if start + len <= x_len => (start..start + len, start),
                    // The window lies within one mirror image.
                    start if has_mirror_images && start >= x_len - 1 && start + len <= period + 1 => {
                        (period + 1 - start - len..period + 1 - start, period - start)
                    }
                    start => (0..x_len, start),
                }
            }
        };
        self.x = self.x.slice(axis, seen.start as usize..seen.end as usize)?;
        self.starts[axis] = start - seen.start;
        Ok(())
    }

    fn copies(&self, axis: usize) -> bool {
        self.starts[axis] == 0 && self.x.shape()[axis] == self.out.shape()[axis]
    }

    /// The same work with at least four axes, in the output's memory order. Axes of length 1 are dropped, and axes that
    /// are copied unchanged are merged where they are contiguous with each other.
    fn merged(self) -> Result<Self> {
        let (x, out) = (self.x, self.out);
        let mut inner_first: [_; MAX_RANK] = array::from_fn(|axis| axis);
        let inner_first = &mut inner_first[..out.shape().len()];
        inner_first.sort_unstable_by_key(|&axis| out.strides()[axis]);

        let ([mut x_dims, mut dims], [mut x_steps, mut steps]) = ([[1; MAX_RANK]; 2], [[0; MAX_RANK]; 2]);
        let (mut starts, mut first, mut inner_copies) = ([0; MAX_RANK], MAX_RANK, false);
        for &axis in inner_first.iter().filter(|&&axis| out.shape()[axis] > 1) {
            let continues = |own: &[usize], steps: &[usize]| steps[first].checked_mul(dims[first]) == Some(own[axis]);
            if !(inner_copies
                && self.copies(axis)
                && continues(x.strides(), &x_steps)
                && continues(out.strides(), &steps))
            {
                first -= 1;
                (x_steps[first], steps[first], starts[first]) =
                    (x.strides()[axis], out.strides()[axis], self.starts[axis]);
            }
            x_dims[first] *= x.shape()[axis];
            dims[first] *= out.shape()[axis];
            inner_copies = self.copies(axis);
        }
        let first = first.min(MAX_RANK - KERNEL_RANK);
        starts.rotate_left(first);
        let x = Tensor::strided(x.bytes(), x.dtype(), &x_dims[first..], &x_steps[first..])?;
        let out = TensorMut::strided(out.bytes(), out.dtype(), &dims[first..], &steps[first..])?;
        Ok(Self { x, out, starts, ..self })
    }

    /// The axis to halve, or `None` if the whole window fits in one dispatch.
    fn axis_to_cut(&self, room: u64) -> Option<usize> {
        let (x, out, rank) = (self.x, self.out.view(), self.out.shape().len());
        let widest = |of: Tensor| (0..rank).max_by_key(|&axis| (of.shape()[axis] - 1) * of.strides()[axis]);
        if rank > KERNEL_RANK {
            (0..rank - 1).min_by_key(|&axis| out.shape()[axis])
        } else if out.bytes().len() as u64 > room || out.len() > MAX_LEN {
            widest(out)
        } else if x.bytes().len() as u64 > room {
            widest(x)
        } else {
            (0..rank).find(|&axis| x.shape()[axis] > MAX_LEN)
        }
    }

    /// The bits of the padding value, in the output's type.
    fn constant(&self) -> u64 {
        if let Padding::Constant(value) = self.padding { value.bits(self.out.dtype()) } else { 0 }
    }

    fn launch(self, call: Call) -> Result<()> {
        let (x, out) = (self.x, self.out.view());
        let border = match self.padding {
            Padding::Constant(_) => BORDER_CONSTANT,
            Padding::Edge => BORDER_EDGE,
            Padding::Reflect => BORDER_REFLECT,
            Padding::Wrap => BORDER_WRAP,
        };
        let keeps_rows = self.copies(LAST);
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: STEPS,
            border,
            x_access: if keeps_rows { access(&x) } else { element_access(&x) },
            out_access: access(&out),
            keeps_rows,
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let push = Push {
            shape: shape(&out),
            out_strides: strides(&out),
            x_shape: shape(&x),
            x_strides: strides(&x),
            starts: array::from_fn(|axis| self.starts[axis] as i32),
            value: words(self.constant()),
        };
        let launch = kernel.launch(call.stream, Buffers { x: x.bytes(), out: self.out.bytes() }, push);
        // SAFETY: the kernel writes the elements of `out`. It reads an element of `x` only after checking each
        // coordinate against the shape of `x`.
        unsafe { launch.work(moved([x, out]), 0).dispatch(vec4_groups(&out)) }
    }
}
