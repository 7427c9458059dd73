//! Operations with random arguments never panic, and never raise a validation message.

use crate::common::outcomes::{Outcomes, size};
use crate::harness::*;
use fastrand::Rng;
use lapilli::ml::{
    self, Activation, Attention, DType, Norm, Pool2d, Reduction, Rope, Softmax, Tensor, TensorMut, Unary, f16,
};
use lapilli::{Result, Stream, ViewMut};

/// A view of about `len` elements. It is seldom aligned, and now and then overlaps another.
fn view<'a, T: bytemuck::Pod>(rng: &mut Rng, memory: ViewMut<'a, u32>, len: usize) -> ViewMut<'a, T> {
    let memory = memory.cast::<T>().unwrap();
    let len = size(rng, len).min(memory.len());
    let start = if rng.u32(..6) == 0 { 0 } else { rng.usize(..=memory.len() - len) };
    memory.slice(start..start + len).unwrap()
}

fn number(rng: &mut Rng) -> f32 {
    rng.choice([1e-5, 0.5, 1.0, 2.0, 1e4, 0.0, -1.0, f32::MAX, f32::INFINITY, f32::NAN]).unwrap()
}

/// A tensor of about this shape, and mostly of this type, at any place and with any strides.
fn tensor<'a>(rng: &mut Rng, memory: ViewMut<'a, u32>, dtype: DType, shape: &[usize]) -> Result<TensorMut<'a>> {
    let dtype = if rng.u32(..30) == 0 { rng.choice([DType::U32, DType::F32, DType::Q8_0]).unwrap() } else { dtype };
    let shape: Vec<_> = shape.iter().map(|&len| if rng.u32(..4) == 0 { size(rng, len) } else { len }).collect();
    let (mut axes, mut strides, mut stride) = (Vec::from_iter((0..shape.len()).rev()), shape.clone(), 1usize);
    if rng.u32(..4) == 0 {
        rng.shuffle(&mut axes);
    }
    for axis in axes {
        strides[axis] = stride.saturating_add(usize::from(rng.u32(..8) == 0));
        stride = strides[axis].saturating_mul(shape[axis]);
    }
    // An odd start keeps to the kernels that take any layout, since each of the others is a pipeline of its own.
    let start = if rng.u32(..6) == 0 { 1 } else { 2 * rng.usize(..memory.len() / 3) + 1 };
    TensorMut::strided(memory.cast::<u8>()?.slice(start * dtype.alignment()..)?, dtype, &shape, &strides)
}

fn tensor_call(rng: &mut Rng, stream: &Stream, memory: ViewMut<u32>) -> Result<(&'static str, Result<()>)> {
    let (batches, rows, width) = (rng.usize(1..3), rng.usize(..5), rng.choice([6, 6, 6, 5000]).unwrap());
    let (shape, slots, value) = ([batches, rows, width], rng.usize(..4), number(rng));
    let (x, out) = (tensor(rng, memory, DType::F32, &shape)?, tensor(rng, memory, DType::F16, &shape)?);
    let (which, axis, pair) = (rng.u32(..12), size(rng, 2), [size(rng, 1), size(rng, 2)]);
    let mut other = |dtype, shape: &[usize]| tensor(rng, memory, dtype, shape);
    let (row, indices) = (other(DType::F32, &[width])?, other(DType::U32, &[batches, rows])?);
    Ok(match which {
        0 => ("add", ml::add(stream, x, row, out)),
        1 => ("unary", ml::unary(stream, x, out, Unary::Clamp { min: value, max: 1.0 })),
        2 => ("gated", ml::gated(stream, x, out, out, Activation::Gelu)),
        3 => ("copy", ml::copy(stream, x, other(DType::F16, &[width, rows, batches])?)),
        4 => ("softmax", ml::softmax(stream, x, out, Softmax::new().scale(value).mask(row))),
        5 => ("layer_norm", ml::layer_norm(stream, x, out, Norm::new(value).weight(row).residual(out).sum(x))),
        6 => ("sum", ml::reduce(stream, x, other(DType::F16, &[batches, rows])?, Reduction::Sum, axis)),
        7 => ("argmax", ml::reduce(stream, x, indices, Reduction::ArgMax, axis)),
        8 => ("gather", ml::gather(stream, other(DType::F16, &[slots, width])?, indices, out)),
        9 => ("scatter", ml::scatter(stream, x, indices, other(DType::F16, &[batches, slots, width])?)),
        10 => {
            let (positions, builder) = (other(DType::U32, &[batches])?, Rope::builder(width).rotated(pair[1]));
            ("rope", builder.build(stream).and_then(|rope| ml::rope(stream, x, positions, out, &rope)))
        }
        _ => {
            let options = Pool2d::max(pair).padding([0, axis ^ 2]);
            ("pool2d", ml::pool2d(stream, x, other(DType::F16, &[batches, rows, width / 2])?, options))
        }
    })
}

fn call(rng: &mut Rng, stream: &Stream, memory: ViewMut<u32>) -> (&'static str, Result<()>) {
    // There are few widths, since each takes pipelines of its own.
    let (rows, width, slots) = (rng.usize(..5), rng.choice([6, 5000]).unwrap(), rng.usize(..4));
    let x = view::<f32>(rng, memory, rows * width);
    let (row, column) = (view::<f32>(rng, memory, width), view::<f32>(rng, memory, rows));
    let indices = view::<u32>(rng, memory, rows);
    match rng.u32(..3) {
        0 => {
            let options = ml::Matmul::linear().residual(view::<f32>(rng, memory, rows));
            (
                "matmul",
                Tensor::new(x, &[rows, width]).and_then(|weight| ml::matmul(stream, row, weight, column, options)),
            )
        }
        1 => {
            let (outputs, epsilon) = (rng.usize(..5), number(rng));
            let (weight, cache) =
                (view::<f16>(rng, memory, outputs * width), view::<f16>(rng, memory, slots * outputs));
            let project = |rope| {
                let normed = ml::Input::new(Tensor::new(x, &[rows, width])?).rms_norm(row, epsilon);
                let (weight, cache) =
                    (Tensor::new(weight, &[outputs, width])?, TensorMut::new(cache, &[slots, outputs])?);
                ml::project(stream, normed, weight, cache, ml::Projection::new().rope(&rope, indices).scatter(indices))
            };
            ("project", Rope::builder(size(rng, 2)).build(stream).and_then(project))
        }
        _ => {
            let (heads, kv_heads, keys) = (size(rng, 4), size(rng, 2), slots * 400);
            let [query, out] = [(); 2].map(|()| view::<f32>(rng, memory, 24));
            let [keys_view, values_view] = [(); 2].map(|()| view::<f16>(rng, memory, keys * 12));
            let options = Attention::new().scale(number(rng)).length(view::<u32>(rng, memory, 1));
            let cache = |view| Tensor::new(view, &[keys, kv_heads, 6])?.transpose(0, 1);
            let attend = || {
                let (query, out) = (Tensor::new(query, &[heads, 1, 6])?, TensorMut::new(out, &[heads, 1, 6])?);
                ml::attention(stream, query, cache(keys_view)?, cache(values_view)?, out, options)
            };
            ("attention", attend())
        }
    }
}

/// Runs `step` many times over memory in which about half of the words are in range as indices, positions and lengths.
fn run(steps: usize, calls: usize, step: impl Fn(&mut Rng, &Stream, ViewMut<u32>, &mut Outcomes)) {
    on_a_cramped_device(|stream| {
        let (mut rng, mut outcomes) = (Rng::with_seed(1), Outcomes::default());
        let words: Vec<_> = (0..100_000).map(|_| if rng.bool() { rng.u32(..4) } else { rng.u32(..) }).collect();
        let mut memory = stream.upload(&words).unwrap();
        for index in 0..steps {
            if index % 20 == 0 {
                stream.write(&words, &mut memory).unwrap();
            }
            step(&mut rng, stream, memory.view_mut(), &mut outcomes);
        }
        outcomes.assert_mixed(calls);
    });
}

#[test]
fn random_operations_succeed_or_are_refused() {
    run(500, 3, |rng, stream, memory, outcomes| {
        let (name, result) = call(rng, stream, memory);
        outcomes.note(name, result);
    });
}

#[test]
fn random_operations_on_strided_tensors_succeed_or_are_refused() {
    run(1500, 13, |rng, stream, memory, outcomes| {
        if let Some((name, result)) = outcomes.note("tensors", tensor_call(rng, stream, memory)) {
            outcomes.note(name, result);
        }
    });
}
