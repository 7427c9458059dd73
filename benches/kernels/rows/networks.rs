//! The memory-bound layers of `f16` networks, and the short steps of decoding. Each is timed in a graph of dependent calls.

use super::{EPSILON, ensure_close, sampled};
use crate::data::random;
use crate::kernel::{Bench, Outcome, report_time};
use crate::reference;
use lapilli::ml::{self, DType, Norm, Pool2d, Program, Projection, Rope, Routing, Tensor, TensorMut, f16};
use lapilli::{Result, Stream};

/// The calls in a graph, so that its own start and end count for little.
const CALLS: usize = 32;

/// The tokens or pixels and the channels of ViT-B and of ConvNeXt's stages at a batch of 32, and of ViT-B at a batch of 1.
const SHAPES: [[usize; 2]; 5] = [[6304, 768], [100_352, 96], [25_088, 192], [6272, 384], [197, 768]];

pub fn run(bench: &Bench) -> Outcome {
    for &shape in if bench.is_quick { &[[197, 96]][..] } else { &SHAPES } {
        layer_norm(bench, "layer_norm", shape, false)?;
        layer_norm(bench, "add_layer_norm", shape, true)?;
        scale(bench, "scale", shape, false)?;
        scale(bench, "scale_add", shape, true)?;
    }
    split_heads(bench, if bench.is_quick { 1 } else { 32 })?;
    max_pool(bench, if bench.is_quick { [1, 14, 14, 64] } else { [32, 112, 112, 64] })?;
    heads(bench)?;
    route(bench)
}

/// The name of a case, if it is wanted.
fn wanted(bench: &Bench, name: &str, shape: &[usize]) -> Option<String> {
    let sides = Vec::from_iter(shape.iter().map(usize::to_string));
    Some(format!("f16_{name}_{}", sides.join("x"))).filter(|case| bench.wants(case))
}

/// Times work that fills a tensor, compares some of its rows with their references, and reports the time of one call.
fn measure(
    bench: &Bench,
    case: &str,
    shape: &[usize],
    work: impl Fn(&Stream, TensorMut) -> Result<()>,
    expected: impl Fn(usize) -> Vec<f64>,
) -> Outcome {
    let (len, width) = (shape.iter().product(), shape[shape.len() - 1]);
    let mut out = bench.stream.upload(&vec![f16::NAN; len])?;
    let (target, calls) = (TensorMut::new(&mut out, shape)?, if bench.is_quick { 2 } else { CALLS });
    let graph = bench.stream.record(|stream| (0..calls).try_for_each(|_| work(stream, target)))?;
    let time = bench.time(|stream| stream.replay(&graph).map(drop))?;
    let actual = bench.stream.to_vec(&out)?;
    for row in sampled(len / width) {
        ensure_close(case, row, &reference::widen(&actual[row * width..][..width]), &expected(row), 1e-3, 1e-3)?;
    }
    report_time(case, time / calls as f64);
    Ok(())
}

fn layer_norm(bench: &Bench, name: &str, shape @ [rows, width]: [usize; 2], has_residual: bool) -> Outcome {
    let Some(case) = wanted(bench, name, &shape) else { return Ok(()) };
    let halves = |seed, len| random(bench, seed, len, f16::from_f32);
    let [(x, on_x), (residual, on_residual)] = [halves(1, rows * width)?, halves(2, rows * width)?];
    let [(weight, on_weight), (bias, on_bias)] = [halves(3, width)?, halves(4, width)?];
    let mut sum = bench.stream.zeros::<f16>(rows * width)?;
    let mut options = Norm::new(EPSILON).weight(&on_weight).bias(&on_bias);
    if has_residual {
        options = options.residual(Tensor::new(&on_residual, &shape)?).sum(TensorMut::new(&mut sum, &shape)?);
    }
    let work = |stream: &Stream, out: TensorMut| ml::layer_norm(stream, Tensor::new(&on_x, &shape)?, out, options);
    let expected = |row: usize| {
        let input = |at: usize| x[at].to_f64() + if has_residual { residual[at].to_f64() } else { 0.0 };
        let normed = reference::standardized(&Vec::from_iter((row * width..).take(width).map(input)), EPSILON);
        (0..width).map(|at| normed[at] * weight[at].to_f64() + bias[at].to_f64()).collect()
    };
    measure(bench, &case, &shape, work, expected)
}

/// `x * factors`, with a factor for each channel. With an addend it is a chain.
fn scale(bench: &Bench, name: &str, shape @ [rows, width]: [usize; 2], has_addend: bool) -> Outcome {
    let Some(case) = wanted(bench, name, &shape) else { return Ok(()) };
    let halves = |seed, len| random(bench, seed, len, f16::from_f32);
    let [(x, on_x), (y, on_y), (factors, on_factors)] =
        [halves(1, rows * width)?, halves(2, rows * width)?, halves(3, width)?];
    let inputs = [Tensor::new(&on_x, &shape)?, Tensor::new(&on_factors, &[width])?, Tensor::new(&on_y, &shape)?];

    let p = Program::builder(bench.stream.device());
    let product = p.mul(p.input(DType::F16, &shape)?, p.input(DType::F16, &[width])?)?;
    let sum = p.add(product, p.input(DType::F16, &shape)?)?;
    let chain = p.compile(&bench.stream, &[sum])?;
    let work = |stream: &Stream, out: TensorMut| match has_addend {
        true => chain.run(stream, &inputs, &[out]),
        false => ml::mul(stream, inputs[0], inputs[1], out),
    };
    let element = |at: usize| (x[at] * factors[at % width]).to_f64() + if has_addend { y[at].to_f64() } else { 0.0 };
    measure(bench, &case, &shape, work, |row| (row * width..).take(width).map(element).collect())
}

/// The copy that makes the heads of ViT-B's queries contiguous.
fn split_heads(bench: &Bench, batch: usize) -> Outcome {
    let shape @ [_, heads, tokens, size] = [batch, 12, 197, 64];
    let Some(case) = wanted(bench, "split_heads", &shape) else { return Ok(()) };
    let (x, on_x) = random(bench, 1, shape.iter().product(), f16::from_f32)?;
    let source = Tensor::new(&on_x, &[batch, tokens, heads, size])?.transpose(1, 2)?;
    let expected = |row: usize| {
        let (image, head, token) = (row / tokens / heads, row / tokens % heads, row % tokens);
        reference::widen(&x[((image * tokens + token) * heads + head) * size..][..size])
    };
    measure(bench, &case, &shape, |stream, out| ml::copy(stream, source, out), expected)
}

/// The pooling after ResNet's stem, with channels last.
fn max_pool(bench: &Bench, shape @ [batch, side, _, channels]: [usize; 4]) -> Outcome {
    const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
    let Some(case) = wanted(bench, "max_pool", &shape) else { return Ok(()) };
    let ((x, on_x), half) = (random(bench, 1, shape.iter().product(), f16::from_f32)?, side / 2);
    let maps = Tensor::new(&on_x, &shape)?.permute(&CHANNELS_FIRST)?;
    let options = Pool2d::max([3, 3]).stride([2, 2]).padding([1, 1]);
    let work = |stream: &Stream, out: TensorMut| ml::pool2d(stream, maps, out.permute(&CHANNELS_FIRST)?, options);
    let expected = |pixel: usize| {
        let window = |at: usize| (2 * at).saturating_sub(1)..2 * at + 2;
        let lines = window(pixel / half % half).map(|y| pixel / half / half * side + y);
        let taps = Vec::from_iter(lines.flat_map(|line| window(pixel % half).map(move |column| line * side + column)));
        let largest =
            |channel: usize| taps.iter().map(|tap| x[tap * channels + channel].to_f64()).fold(f64::MIN, f64::max);
        (0..channels).map(largest).collect()
    };
    measure(bench, &case, &[batch, half, half, channels], work, expected)
}

/// The norm and the RoPE of one token's keys, as in Qwen 3. At position 0 the rotation changes nothing.
fn heads(bench: &Bench) -> Outcome {
    let shape @ [_, heads, size] = [1, 8, 128];
    let Some(case) = wanted(bench, "heads", &shape) else { return Ok(()) };
    let [(x, on_x), (weight, on_weight)] =
        [random(bench, 1, heads * size, f32::from)?, random(bench, 2, size, f32::from)?];
    let (rope, position) = (Rope::builder(size).build(&bench.stream)?, bench.stream.zeros::<u32>(1)?);
    let (keys, norm) = (Tensor::new(&on_x, &shape)?, Some((Tensor::from(&on_weight), EPSILON)));
    let work =
        |stream: &Stream, out: TensorMut| Projection::new().rope(&rope, &position).heads(stream, keys, norm, out);
    measure(bench, &case, &shape, work, |head| reference::rms_norm(&x[head * size..][..size], &weight, EPSILON))
}

/// The router of Qwen3-30B-A3B, for one token.
fn route(bench: &Bench) -> Outcome {
    let (experts, chosen) = (128, 8);
    let Some(case) = wanted(bench, "route", &[1, experts]) else { return Ok(()) };
    let ((mut logits, on_logits), mut indices) =
        (random(bench, 1, experts, f32::from)?, bench.stream.zeros::<u32>(chosen)?);
    let (indices, routing) = (TensorMut::new(&mut indices, &[chosen])?, Routing::softmax().normalize(true));
    logits.sort_by(|a, b| b.total_cmp(a));
    let work = |stream: &Stream, out: TensorMut| ml::route(stream, &on_logits, indices, out, routing);
    measure(bench, &case, &[chosen], work, |_| reference::softmax(&logits[..chosen]))
}
