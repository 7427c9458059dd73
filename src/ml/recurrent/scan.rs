//! The selective scan of state-space models.

#![forbid(unsafe_code)]

use super::recurrence::{Recurrence, Rule};
use super::state::{RecurrentState, Sizes};
use crate::ml::check::ensure_floats;
use crate::ml::{Tensor, TensorMut, TensorType, call::Call};
use crate::{Result, Stream};

/// The inputs of a [`selective_scan`]. Each has any float type. The last axis must be contiguous in all but `dt`.
#[derive(Clone, Copy, Debug)]
pub struct ScanInputs<'a> {
    /// `[sequences, tokens, heads, head_size]`. In Mamba 1, each channel is a head of size 1.
    pub x: Tensor<'a>,
    /// The step size before the softplus, with any bias added: `[sequences, tokens, heads]`.
    pub dt: Tensor<'a>,
    /// The rate of decay, which is negative: `[heads, state_size]` in Mamba 1, and `[heads, 1]` in Mamba 2.
    pub a: Tensor<'a>,
    /// `[sequences, tokens, groups, state_size]`. `groups` divides `heads`, and neighbouring heads share a group.
    pub b: Tensor<'a>,
    /// `[sequences, tokens, groups, state_size]`.
    pub c: Tensor<'a>,
}

/// Checks the inputs of a [`selective_scan`]. [`Sizes::check_state`] checks the rest.
pub(in crate::ml) fn check_scan([x, dt, a, b, c]: [TensorType; 5]) -> Result<Sizes> {
    let sizes = Sizes::new(("x", x), ("b", b))?;
    ensure_floats("dt", dt, [sizes.sequences, sizes.tokens, sizes.heads])?;
    ensure_floats("a", a, [sizes.heads, sizes.gate_width(a)])?;
    ensure_floats("c", c, sizes.key_shape())?;
    Ok(sizes)
}

/// The selective scan of Mamba 1 and Mamba 2. Each head has a state `S` of the shape `[head_size, state_size]`, and
/// each token applies these steps:
///
/// ```text
/// step = softplus(dt)
/// S    = S · diag(exp(step · a)) + step · x · bᵀ
/// out  = S · c
/// ```
///
/// `out` has the shape of `x`, and a contiguous last axis. The skip connection `d · x` is not added.
///
/// ```
/// use lapilli::{Device, ml::{self, RecurrentState, ScanInputs}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// // One token of one channel. The softplus of 32 is 32, and a rate of 0 keeps the state.
/// let (x, dt, a) = (stream.upload(&[0.5f32])?, stream.upload(&[32.0f32])?, stream.upload(&[0.0f32])?);
/// let (b, c) = (stream.upload(&[1.0f32, 0.0])?, stream.upload(&[1.0f32, 2.0])?);
/// let (before, mut after) = (stream.upload(&[1.0f32, 3.0])?, stream.zeros::<f32>(2)?);
/// let mut out = stream.zeros::<f32>(1)?;
///
/// let [x, dt, a, b, c] = [&x, &dt, &a, &b, &c].map(Into::into);
/// ml::selective_scan(&stream, ScanInputs { x, dt, a, b, c }, RecurrentState::new(&before).store(&mut after), &mut out)?;
/// assert_eq!(stream.to_vec(&after)?, [17.0, 3.0]);
/// assert_eq!(stream.to_vec(&out)?, [23.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn selective_scan<'a>(
    stream: &Stream,
    inputs: ScanInputs<'a>,
    state: RecurrentState<'a>,
    out: impl Into<TensorMut<'a>>,
) -> Result<()> {
    let (ScanInputs { x, dt, a, b, c }, out) = (inputs, out.into());
    Call::new(stream, "ml::selective_scan").run(|call| {
        let sizes = check_scan([x, dt, a, b, c].map(TensorType::from))?;
        let Sizes { sequences, tokens, heads, .. } = sizes;
        let dt = dt.reshape(&[sequences, tokens, heads, 1])?;
        let a = a.broadcast_to(&[sequences, tokens, heads, sizes.gate_width(a.into())])?;
        let recurrence = Recurrence { rule: Rule::Scan, sizes, norm_epsilon: None, scale: 1.0, oldest_first: false };
        recurrence.run(call, [("c", c), ("b", b), ("x", x), ("a", a), ("dt", dt)], state, Some(out))
    })
}
