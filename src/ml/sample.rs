//! Drawing a token from logits.

use super::call::{Call, groups};
use super::shaders::gumbel::{Buffers, Constants, Kernel, Push};
use super::split::WHOLE;
use super::team::PORTABLE_WORKGROUP;
use super::{DType, Tensor, TensorMut, reduce::best_index};
use crate::{Result, Stream};

/// The options of [`sample`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    seed: u64,
}

impl Sampling {
    /// The logits are divided by `temperature`. At 0, the largest is taken.
    pub fn new(temperature: f32) -> Self {
        Self { temperature, seed: 0 }
    }

    /// The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

/// Draws an index with the probabilities `softmax(logits / temperature)`. One whose logit is −∞ is never drawn.
///
/// If a logit is NaN, or all are −∞, there are no such probabilities, and the result is `u32::MAX`. That is past every
/// vocabulary, so [`gather`](super::gather) turns it into a row of NaN.
///
/// `logits` is one contiguous row of `f32`, and `draw` and `out` are one `u32` each. The random numbers depend on the
/// seed and on `draw` alone. That is read on the device, so a graph that passes the token's position draws anew at each
/// replay, and the token can feed [`gather`](super::gather) with no wait. It takes scratch memory the size of the logits.
///
/// ```
/// use lapilli::{Device, ml::{self, Sampling}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let logits = stream.upload(&[f32::NEG_INFINITY, 0.5, 1.5])?;
/// let (position, mut token) = (stream.upload(&[7u32])?, stream.zeros::<u32>(1)?);
/// ml::sample(&stream, &logits, &position, &mut token, Sampling::new(0.8).seed(42))?;
/// assert!(matches!(stream.to_vec(&token)?[..], [1 | 2]));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn sample<'a>(
    stream: &Stream,
    logits: impl Into<Tensor<'a>>,
    draw: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    sampling: Sampling,
) -> Result<()> {
    let (logits, draw, out) = (logits.into(), draw.into(), out.into());
    Call::new(stream, "ml::sample").run(|call| {
        let (Sampling { temperature, seed }, len) = (sampling, logits.len());
        call.ensure(
            temperature.is_finite() && temperature >= 0.0,
            format_args!("the temperature is {temperature}, and must be finite and not negative"),
        )?;
        call.ensure_dtype("logits", &logits, DType::F32)?;
        let is_row = len > 0 && logits.is_contiguous() && logits.layout.dims()[3] == len;
        call.ensure(
            is_row,
            format_args!("`logits` is a {logits:?}, and must be one contiguous row that is not empty"),
        )?;
        call.ensure_one_index("draw", &draw)?;
        call.ensure_one_index("out", &out.view())?;
        call.split([1; 4], [(logits, WHOLE)])?;

        let constants = Constants { workgroup_size_x: PORTABLE_WORKGROUP, ..Constants::DEFAULT };
        let kernel = Kernel::new(call.device(), constants)?;
        // SAFETY: the kernel writes every element before anything reads it.
        let mut noisy = unsafe { stream.uninit::<f32>(len) }?;
        let buffers = Buffers { logits: logits.bytes(), draw: draw.bytes().cast()?, out: noisy.view_mut() };
        let push = Push { seed: [seed as u32, (seed >> 32) as u32], len: len as u32, temperature };
        // SAFETY: the kernel touches `len` elements of `logits` and `noisy`, and one of `draw`.
        unsafe { kernel.launch(stream, buffers, push).dispatch(groups(len, 4 * PORTABLE_WORKGROUP)) }?;
        best_index(call, noisy.view().into(), out.reshape(&[1])?)
    })
}
