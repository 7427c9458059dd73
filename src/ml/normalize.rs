//! Operations that scale each row by statistics of the row.

use super::{
    Tensor, TensorMut,
    call::{Call, groups},
    layout::KERNEL_RANK,
    merger::Merger,
    shaders::{norm, softmax},
    split::ROWS,
    strided::{ABSENT, LAST, QUAD, access, moved, row_count, row_len, shape, strides},
    team::{Team, team_kernel},
};
use crate::{Result, Stream};

/// The quads that a lane keeps in registers.
const STEPS: u32 = 4;

/// The settings of a [`softmax`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Softmax<'a> {
    scale: f32,
    mask: Option<Tensor<'a>>,
}

impl Default for Softmax<'_> {
    fn default() -> Self {
        Self { scale: 1.0, mask: None }
    }
}

impl<'a> Softmax<'a> {
    /// The plain softmax.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `x` is multiplied by. The default is 1.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// What is added to the scaled `x`, such as 0 and −∞. It is broadcast to the shape of `out`.
    pub fn mask(self, mask: impl Into<Tensor<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }
}

/// The softmax of `x · scale + mask` along the last axis. `out` may be `x`.
///
/// An element of −∞ is masked, and a row that is masked whole gives zeros. A row that fits in a workgroup's registers
/// (16,384 elements on most GPUs) is read once, and a longer one twice.
///
/// ```
/// use lapilli::{Device, ml::{self, Softmax}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (scores, mask) = (stream.upload(&[2.0f32, 9.0, 2.0])?, stream.upload(&[0.0, f32::NEG_INFINITY, 0.0])?);
/// let mut weights = stream.zeros::<f32>(3)?;
/// ml::softmax(&stream, &scores, &mut weights, Softmax::new().scale(0.125).mask(&mask))?;
/// assert!(stream.to_vec(&weights)?.iter().zip([0.5, 0.0, 0.5]).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn softmax<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Softmax<'a>,
) -> Result<()> {
    let (out, scale) = (out.into(), options.scale);
    Call::new(stream, "ml::softmax").run(|call| {
        call.ensure(scale.is_finite(), format_args!("the scale is {scale}, and must be finite"))?;
        call.ensure_float("out", &out.view())?;
        let x = call.float_like_output("x", x.into(), &out)?;
        let mask = options.mask.map(|mask| call.float_like_output("mask", mask, &out)).transpose()?;

        for block in Merger::new(&[&out.view(), &x, mask.as_ref().unwrap_or(&x)], 1).blocks(KERNEL_RANK) {
            let (x, mask, out) = (block.of(x)?, mask.map(|mask| block.of(mask)).transpose()?, block.of_mut(out)?);
            for piece in call.split_rows(&x, [x, out.into()].into_iter().chain(mask).map(|tensor| (tensor, ROWS)))? {
                let mask = mask.map(|mask| piece.of(mask, ROWS)).transpose()?;
                launch_softmax(call, piece.of(x, ROWS)?, mask, piece.of_mut(out, ROWS)?, scale)?;
            }
        }
        Ok(())
    })
}

fn launch_softmax(call: Call, x: Tensor, mask: Option<Tensor>, out: TensorMut, scale: f32) -> Result<()> {
    let (team, one_tile) = team_for(call, &x)?;
    let (x_access, out_access) = (access(&x), access(&out.view()));
    let mask_access = mask.as_ref().map_or(ABSENT, access);
    let kernel = team_kernel!(call, team, softmax { one_tile, x_access, mask_access, out_access })?;
    let buffers = softmax::Buffers { x: x.bytes(), mask: mask.as_ref().map(Tensor::bytes), out: out.bytes() };
    let push = softmax::Push {
        shape: shape(&x),
        x_strides: strides(&x),
        mask_strides: mask.as_ref().map(strides).unwrap_or_default(),
        out_strides: strides(&out.view()),
        scale,
    };
    let launch = kernel.launch(call.stream, buffers, push).work(moved([x, out.view()].into_iter().chain(mask)), 0);
    // SAFETY: the kernel touches the elements of tensors that all have this shape, each by its own strides and
    // access.
    unsafe { launch.dispatch(groups(row_count(&x), team.count())) }
}

/// The settings of an [`rms_norm`] or a [`layer_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Norm<'a> {
    epsilon: f32,
    weight: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    residual: Option<Tensor<'a>>,
    sum: Option<TensorMut<'a>>,
}

impl<'a> Norm<'a> {
    /// A norm that adds `epsilon` under its square root.
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon, weight: None, bias: None, residual: None, sum: None }
    }

    /// One row, by which each normalized row is multiplied.
    pub fn weight(self, weight: impl Into<Tensor<'a>>) -> Self {
        Self { weight: Some(weight.into()), ..self }
    }

    /// One row, which is added last.
    pub fn bias(self, bias: impl Into<Tensor<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Normalizes `x + residual` in place of `x`. It is broadcast to the shape of `out`, and may be `out`.
    pub fn residual(self, residual: impl Into<Tensor<'a>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Also writes `x + residual` here. It has the shape of `out`, and may be `x` or the residual.
    pub fn sum(self, sum: impl Into<TensorMut<'a>>) -> Self {
        Self { sum: Some(sum.into()), ..self }
    }
}

/// `out = x / √(mean(x²) + epsilon) · weight + bias` along the last axis. `out` may be `x`.
///
/// It keeps f32's whole range, though the squares may not. A row that fits in a workgroup's registers is read once, and
/// a longer one three times.
///
/// ```
/// use lapilli::{Device, ml::{self, Norm}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (update, weight) = (stream.upload(&[1.0f32, -4.0])?, stream.upload(&[3.0f32, 5.0])?);
/// let (mut hidden, mut normed) = (stream.upload(&[1.0f32, 2.0])?, stream.zeros::<f32>(2)?);
/// let hidden = hidden.view_mut();
/// ml::rms_norm(&stream, &update, &mut normed, Norm::new(0.0).residual(hidden).sum(hidden).weight(&weight))?;
/// assert_eq!(stream.to_vec(hidden)?, [2.0, -2.0]);
/// assert!((stream.to_vec(&normed)?[1] + 5.0).abs() < 1e-5);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn rms_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Norm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::rms_norm").run(|call| normalize(call, x.into(), out.into(), options, false))
}

/// `out = (x − mean(x)) / √(variance(x) + epsilon) · weight + bias` along the last axis. `out` may be `x`.
///
/// A row that fits in a workgroup's registers is read once, and a longer one four times.
pub fn layer_norm<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: Norm<'a>,
) -> Result<()> {
    Call::new(stream, "ml::layer_norm").run(|call| normalize(call, x.into(), out.into(), options, true))
}

fn normalize<'a>(call: Call, x: Tensor<'a>, out: TensorMut<'a>, options: Norm<'a>, centered: bool) -> Result<()> {
    let Norm { epsilon, weight, bias, residual, sum } = options;
    let valid = epsilon.is_finite() && epsilon >= 0.0;
    call.ensure(valid, format_args!("`epsilon` is {epsilon}, and must be finite and not negative"))?;
    call.ensure_float("out", &out.view())?;
    if let Some(sum) = &sum.map(TensorMut::view) {
        let (own, shape) = (sum.shape(), out.shape());
        call.ensure(own == shape, format_args!("`sum` has the shape {own:?}, and must have {shape:?}"))?;
        call.ensure_float("sum", sum)?;
        call.ensure_disjoint("sum", sum, &out)?;
    }
    let outputs = || [out].into_iter().chain(sum);
    let addend = |name, tensor| outputs().try_fold(tensor, |tensor, out| call.float_like_output(name, tensor, &out));
    let row = |name, tensor: Tensor<'a>| {
        call.ensure_float(name, &tensor)?;
        outputs().try_for_each(|out| call.ensure_disjoint(name, &tensor, &out))?;
        call.broadcast(name, tensor, &[row_len(&out.view())])
    };
    let (x, residual) = (addend("x", x)?, residual.map(|residual| addend("residual", residual)).transpose()?);
    let weight = weight.map(|weight| row("weight", weight)).transpose()?;
    let bias = bias.map(|bias| row("bias", bias)).transpose()?;

    let [addend, total] = [residual, sum.map(Tensor::from)].map(|tensor| tensor.unwrap_or(x));
    for block in Merger::new(&[&out.view(), &x, &addend, &total], 1).blocks(KERNEL_RANK) {
        let (x, out) = (block.of(x)?, block.of_mut(out)?);
        let residual = residual.map(|residual| block.of(residual)).transpose()?;
        let sum = sum.map(|sum| block.of_mut(sum)).transpose()?;
        let tensors = [Some(x), residual, weight, bias, sum.map(Tensor::from), Some(out.view())];
        for piece in call.split_rows(&x, tensors.into_iter().flatten().map(|tensor| (tensor, ROWS)))? {
            let residual = residual.map(|residual| piece.of(residual, ROWS)).transpose()?;
            let sum = sum.map(|sum| piece.of_mut(sum, ROWS)).transpose()?;
            let options = Norm { epsilon, weight, bias, residual, sum };
            launch_norm(call, piece.of(x, ROWS)?, piece.of_mut(out, ROWS)?, options, centered)?;
        }
    }
    Ok(())
}

fn launch_norm(call: Call, x: Tensor, out: TensorMut, options: Norm, centered: bool) -> Result<()> {
    let (team, one_tile) = team_for(call, &x)?;
    let optional = [options.residual, options.weight, options.bias, options.sum.map(Tensor::from)];
    let (x_access, out_access) = (access(&x), access(&out.view()));
    let [residual_access, weight_access, bias_access, sum_access] =
        optional.map(|tensor| tensor.as_ref().map_or(ABSENT, access));
    let kernel = team_kernel!(
        call,
        team,
        norm { one_tile, centered, x_access, residual_access, weight_access, bias_access, sum_access, out_access }
    )?;

    let [residual, weight, bias, _] = optional.map(|tensor| tensor.as_ref().map(Tensor::bytes));
    let sum = options.sum.as_ref().map(TensorMut::bytes);
    let buffers = norm::Buffers { x: x.bytes(), residual, weight, bias, sum, out: out.bytes() };
    let [residual_strides, weight_strides, bias_strides, sum_strides] =
        optional.map(|tensor| tensor.as_ref().map(strides).unwrap_or_default());
    let push = norm::Push {
        shape: shape(&x),
        x_strides: strides(&x),
        residual_strides,
        sum_strides,
        out_strides: strides(&out.view()),
        weight_step: weight_strides[LAST],
        bias_step: bias_strides[LAST],
        epsilon: options.epsilon,
    };
    let moved = moved([x, out.view()].into_iter().chain(optional.into_iter().flatten()));
    // SAFETY: the kernel touches the elements of tensors that have this shape, and of two that have one of its rows,
    // each by its own strides and access.
    unsafe { kernel.launch(call.stream, buffers, push).work(moved, 0).dispatch(groups(row_count(&x), team.count())) }
}

/// The team for a kernel that includes `normalize.glsl`, and whether a row is one of its tiles.
fn team_for(call: Call, x: &Tensor) -> Result<(Team, bool)> {
    let quads = row_len(x).div_ceil(QUAD);
    let team = Team::new(call.device().caps(), quads, STEPS, u32::MAX);
    Ok((team, team.tiles(call, quads)? == 1))
}
