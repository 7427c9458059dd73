//! Tensors of random numbers.

use crate::ml::call::Call;
use crate::ml::check::ensure;
use crate::ml::indexed::{Sequence, ensure_index_type};
use crate::ml::shaders::{SEQUENCE_NORMAL, SEQUENCE_UNIFORM};
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut, bf16, copy, f16};
use crate::{Result, Stream};

/// The distribution and the seed of [`random`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Random {
    distribution: Distribution,
    seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Distribution {
    Uniform { low: f32, high: f32 },
    Normal { mean: f32, deviation: f32 },
}

impl Random {
    /// Uniform numbers from `low` up to, but not including, `high`, in 2²⁴ equal steps. They stay in that range after
    /// rounding to the output's type, provided that the type has a value in the range.
    pub fn uniform(low: f32, high: f32) -> Self {
        Self { distribution: Distribution::Uniform { low, high }, seed: 0 }
    }

    /// Normally distributed numbers with this mean and standard deviation. None is more than 5.77 deviations from the
    /// mean.
    pub fn normal(mean: f32, deviation: f32) -> Self {
        Self { distribution: Distribution::Normal { mean, deviation }, seed: 0 }
    }

    /// Sets the seed, which is Philox's key. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(in crate::ml) fn check(self) -> Result<()> {
        match self.distribution {
            Distribution::Uniform { low, high } => ensure(
                low <= high && (high - low).is_finite(),
                format_args!("the range is {low} to {high}, and must be in order and of a finite width"),
            ),
            Distribution::Normal { mean, deviation } => ensure(
                mean.is_finite() && deviation.is_finite() && deviation >= 0.0,
                format_args!(
                    "the mean {mean} and the deviation {deviation} must be finite, and the deviation not negative"
                ),
            ),
        }
    }

    fn sequence<'a>(self, dtype: DType, counter: Option<Tensor<'a>>) -> Sequence<'a> {
        let (kind, offset, scale, bounds) = match self.distribution {
            Distribution::Uniform { low, high } => (SEQUENCE_UNIFORM, low, high - low, bounds_within(dtype, low, high)),
            Distribution::Normal { mean, deviation } => (SEQUENCE_NORMAL, mean, deviation, [0.0; 2]),
        };
        let [offset, scale] = [offset, scale].map(|term| term.to_bits().into());
        Sequence { kind, offset, scale, seed: self.seed, bounds, counter }
    }
}

/// Fills a tensor of floats with random numbers from the counter-based generator Philox4x32-10.
///
/// An element depends only on the seed, the counter and its index in row-major order, and so not on the strides or the
/// device. However, normally distributed numbers may differ between devices in their last bits. `counter` is one `U32`,
/// `I32` or `I64`, and `None` counts as 0. It is read on the device, so a graph that also increments it gets new
/// numbers at each replay.
///
/// An output that is not contiguous takes scratch memory of its size.
///
/// ```
/// use lapilli::{Device, ml::{self, Random}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (step, mut noise) = (stream.upload(&[7u32])?, stream.zeros::<f32>(100)?);
/// ml::random(&stream, Some((&step).into()), &mut noise, Random::uniform(-1.0, 1.0).seed(42))?;
/// assert!(stream.to_vec(&noise)?.iter().all(|value| (-1.0..1.0).contains(value)));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn random<'a>(
    stream: &Stream,
    counter: Option<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    random: Random,
) -> Result<()> {
    let out = out.into();
    Call::new(stream, "ml::random").run(|call| {
        call.ensure_float("out", &out.view())?;
        if let Some(counter) = &counter {
            ensure_index_type(call, "counter", counter)?;
            call.ensure(counter.len() == 1, format_args!("`counter` has {} elements, and must have 1", counter.len()))?;
            call.ensure_disjoint("counter", counter, &out)?;
        }
        random.check()?;
        let sequence = random.sequence(out.dtype(), counter);
        if out.is_contiguous() {
            return sequence.fill(call, out.reshape(&[out.len()])?);
        }
        // SAFETY: the sequence fills every element before the copy reads it.
        let mut packed = unsafe { OwnedTensor::uninit(stream, out.dtype(), &[out.len()]) }?;
        sequence.fill(call, packed.view_mut())?;
        copy(stream, &packed, out)
    })
}

/// The smallest and the largest value of a float type in `low..high`, or `low` twice if the type has no value there.
fn bounds_within(dtype: DType, low: f32, high: f32) -> [f32; 2] {
    let (least, largest) = (-round_down(dtype, -low), round_down(dtype, high.next_down()));
    if least <= largest { [least, largest] } else { [low; 2] }
}

fn round_down(dtype: DType, value: f32) -> f32 {
    let (nearest, widen): (u16, fn(u16) -> f32) = match dtype {
        DType::F16 => (f16::from_f32(value).to_bits(), |bits| f16::from_bits(bits).into()),
        DType::Bf16 => (bf16::from_f32(value).to_bits(), |bits| bf16::from_bits(bits).into()),
        _ => return value,
    };
    match widen(nearest) {
        rounded if rounded <= value => rounded,
        _ if value < 0.0 => widen(nearest + 1),
        _ => widen(nearest - 1),
    }
}
