//! Norms of images, with channels first and with channels last.

use super::{EPSILON, ensure_close, images, sampled};
use crate::data::random;
use crate::kernel::{Bench, Outcome, report_bytes};
use crate::reference;
use lapilli::ml::{self, ChannelNorm, Norm, Tensor, TensorMut};

/// As in Stable Diffusion.
const GROUPS: usize = 32;

#[derive(Clone, Copy)]
enum Kind {
    Group,
    Instance,
    Batch,
    L2,
}

pub fn run(bench: &Bench, len: usize) -> Outcome {
    let kinds = [("group", Kind::Group), ("instance", Kind::Instance), ("batch", Kind::Batch), ("l2", Kind::L2)];
    let mut cases = kinds.map(|(name, kind)| (format!("{name}_norm_{}M", len >> 20), kind, images(len))).to_vec();
    // The first level of Stable Diffusion's U-Net, and the last of its decoder.
    for shape in [[2, 320, 64, 64], [1, 128, 512, 512]].into_iter().filter(|_| !bench.is_quick) {
        cases.push((format!("group_norm_{}", shape.map(|len: usize| len.to_string()).join("x")), Kind::Group, shape));
    }
    cases.into_iter().try_for_each(|(case, kind, shape)| {
        measure(bench, &case, kind, shape, false)?;
        measure(bench, &format!("{case}_nhwc"), kind, shape, true)
    })
}

fn measure(bench: &Bench, case: &str, kind: Kind, shape: [usize; 4], channels_last: bool) -> Outcome {
    if !bench.wants(case) {
        return Ok(());
    }
    let ([batch, channels, height, width], len) = (shape, shape.iter().product());
    let ((x, on_x), mut out) = (random(bench, 1, len, f32::from)?, bench.stream.zeros::<f32>(len)?);
    let vector = |seed| random(bench, seed, channels, |noise| 1.0 + noise / 4.0);
    let [(weight, on_weight), (bias, on_bias)] = [vector(2)?, vector(3)?];
    let [(mean, on_mean), (variance, on_variance)] = [vector(4)?, vector(5)?];

    let (stored, axes) =
        if channels_last { ([batch, height, width, channels], [0, 3, 1, 2]) } else { (shape, [0, 1, 2, 3]) };
    let (maps, normed) =
        (Tensor::new(&on_x, &stored)?.permute(&axes)?, TensorMut::new(&mut out, &stored)?.permute(&axes)?);
    let options = ChannelNorm::new(EPSILON).weight(&on_weight).bias(&on_bias);
    let time = bench.time(|stream| match kind {
        Kind::Group => ml::group_norm(stream, maps, normed, options, GROUPS),
        Kind::Instance => ml::instance_norm(stream, maps, normed, options),
        Kind::Batch => ml::batch_norm(stream, maps, &on_mean, &on_variance, normed, options),
        Kind::L2 => ml::l2_norm(stream, maps, normed, Norm::new(EPSILON), 1),
    })?;

    // A line is the elements that share their statistics: some channels and some pixels of one image.
    let pixels = height * width;
    let (line_channels, line_pixels) = match kind {
        Kind::Group => (channels / GROUPS, pixels),
        Kind::Instance | Kind::Batch => (1, pixels),
        Kind::L2 => (channels, 1),
    };
    let (actual, line_len) = (bench.stream.to_vec(&out)?, line_channels * line_pixels);
    for line in sampled(len / line_len) {
        let (image, within) = (line * line_len / (channels * pixels), line % (channels * pixels / line_len));
        let (first_channel, first_pixel) = if line_pixels == 1 { (0, within) } else { (within * line_channels, 0) };
        let channel_of = |at: usize| first_channel + at / line_pixels;
        let index_of = |at: usize| {
            let place = [image, channel_of(at), 0, first_pixel + at % line_pixels];
            place.iter().zip(maps.strides()).map(|(index, stride)| index * stride).sum::<usize>()
        };
        let [inputs, actual] =
            [&x, &actual].map(|all| Vec::from_iter((0..line_len).map(|at| f64::from(all[index_of(at)]))));
        let affine =
            |(at, value): (usize, f64)| value * f64::from(weight[channel_of(at)]) + f64::from(bias[channel_of(at)]);
        let given =
            |x: &f64| (x - f64::from(mean[first_channel])) / f64::from(variance[first_channel] + EPSILON).sqrt();
        let expected = match kind {
            Kind::L2 => reference::l2_norm(&inputs, EPSILON),
            Kind::Batch => inputs.iter().map(given).enumerate().map(affine).collect(),
            _ => reference::standardized(&inputs, EPSILON).into_iter().enumerate().map(affine).collect(),
        };
        ensure_close(case, line, &actual, &expected, 0.0, 2e-5)?;
    }
    report_bytes(case, 2 * size_of_val(&x[..]), time);
    Ok(())
}
