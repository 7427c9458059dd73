//! What becomes of the nodes around convolutions.

use super::{Sketch, assert_fuses_to, compare, kernels};
use crate::common;
use crate::harness::{has_software_tiles, on_the_device};
use lapilli::Result;
use lapilli::ml::{self, Activation, Conv, DType::F16, DType::F32, Op, OwnedTensor, Pool2d, Program, ProgramCache};
use lapilli::ml::{Reduction, TensorType, Unary, Value, f16};
use std::sync::Arc;

const CLOSE: f32 = 1e-5;

fn conv(p: &Sketch, x: Value, filters: &[usize], options: Conv<'static>) -> Result<Value> {
    p.apply(Op::Conv(options), [x, p.weight(F32, filters)?])
}

fn same(p: &Sketch, x: Value, filters: &[usize]) -> Result<Value> {
    conv(p, x, filters, Conv::new().padding(&[[1, 1]; 2]).groups(p.type_of(x)?.shape()[1] / filters[1]))
}

fn batch_norm(p: &Sketch, x: Value, activation: Activation) -> Result<Value> {
    let channels = p.type_of(x)?.shape()[1];
    let vector = || p.weight(F32, &[channels]);
    p.apply(
        Op::BatchNorm { epsilon: 0.1, activation },
        [x, vector()?, p.unary(vector()?, Unary::Abs)?, vector()?, vector()?],
    )
}

#[test]
fn a_residual_block_is_its_convolutions() {
    let block = |p: &Sketch| {
        let stem = batch_norm(p, same(p, p.floats(&[2, 8, 6, 10])?, &[8, 8, 3, 3])?, Activation::Relu)?;
        let x = p.apply(Op::Pool2d(Pool2d::max([2, 2])), [stem])?;
        let inner = batch_norm(p, same(p, x, &[8, 1, 3, 3])?, Activation::Identity)?;
        let inner = same(p, p.unary(inner, Unary::Clamp { min: 0.0, max: 6.0 })?, &[8, 8, 3, 3])?;
        // A frozen batch norm, as DETR has it.
        let inner = p.add(p.mul(p.weight(F32, &[8, 1, 1])?, inner)?, p.weight(F32, &[8, 1, 1])?)?;
        let block = p.unary(p.add(inner, x)?, Unary::HardSwish)?;
        Ok(vec![p.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![2, 3] }, [block])?])
    };
    on_the_device(|stream| {
        let outcome = compare(stream, CLOSE, block);
        assert_eq!(kernels(&outcome.program), ["Conv", "Pool2d", "Conv", "Conv", "Reduce"], "{}", outcome.program);
        // Only the program's input is copied to put its channels last. A GPU may add steps that merge split sums.
        assert!(outcome.barriers == 5 || !has_software_tiles(stream), "{}", outcome.barriers);
    });
}

#[test]
fn a_factor_is_folded_into_16_bit_filters_only_if_they_keep_their_range() {
    for (input, factor, steps) in
        [(1.0, 0.5f32, &["Conv"][..]), (1e-3, 1e6, &["Conv", "Mul"]), (1e3, 1e-7, &["Conv", "Mul"])]
    {
        assert_fuses_to(steps, 2e-3, |p| {
            let x = p.given(&[f16::from_f32(input); 4], &[1, 1, 2, 2])?;
            let factors =
                p.apply(Op::Fill { result: TensorType::new(F32, &[3, 1, 1])?, value: factor.into() }, None::<Value>)?;
            Ok(vec![p.mul(p.apply(Op::Conv(Conv::new()), [x, p.weight(F16, &[3, 1, 1, 1])?])?, factors)?])
        });
    }
}

#[test]
fn folded_filters_are_computed_before_they_are_reordered() {
    assert_fuses_to(&["Conv"], CLOSE, |p| {
        let filters = p.unary(p.unary(p.weight(F32, &[8, 8, 3, 3])?, Unary::Neg)?, Unary::Exp)?;
        Ok(vec![p.apply(Op::Conv(Conv::new()), [p.floats(&[2, 8, 5, 6])?, filters])?])
    });
}

#[test]
fn a_batch_norm_folds_into_a_transposed_convolution_but_not_past_an_activation_or_a_reader() {
    let options = Conv::transposed().stride(&[2]).groups(2);
    let upsampled = |p: &Sketch, options| {
        p.apply(Op::Conv(options), [p.floats(&[2, 4, 5])?, p.weight(F32, &[4, 3, 3])?, p.weight(F32, &[6])?])
    };
    assert_fuses_to(&["Conv"], CLOSE, |p| Ok(vec![batch_norm(p, upsampled(p, options)?, Activation::Identity)?]));
    assert_fuses_to(&["Conv", "BatchNorm"], CLOSE, |p| {
        Ok(vec![batch_norm(p, upsampled(p, options.activation(Activation::Relu))?, Activation::Identity)?])
    });
    assert_fuses_to(&["Conv", "BatchNorm"], CLOSE, |p| {
        let sums = upsampled(p, options)?;
        Ok(vec![batch_norm(p, sums, Activation::Identity)?, sums])
    });
}

#[test]
fn any_view_of_a_convolutions_result_keeps_its_elements() {
    type View = fn(&Sketch, Value) -> Result<Value>;
    let views: [View; 6] = [
        |p, x| p.permute(x, &[0, 2, 3, 1]),
        |p, x| p.slice(p.slice(p.slice(x, 0, 1..2)?, 1, 3..7)?, 3, 1..4),
        |p, x| p.permute(p.reshape(x, &[2, 2, 4, 15])?, &[0, 2, 1, 3]),
        // No strides express these with the channels last.
        |p, x| p.reshape(x, &[2, 120]),
        |p, x| p.reshape(x, &[16, 15]),
        |p, x| p.slice(p.reshape(x, &[240])?, 0, 10..20),
    ];
    for view in views {
        assert_fuses_to(&["Conv", "Neg"], CLOSE, |p| {
            Ok(vec![p.unary(view(p, same(p, p.floats(&[2, 8, 3, 5])?, &[8, 1, 3, 3])?)?, Unary::Neg)?])
        });
    }
}

#[test]
fn programs_for_many_shapes_share_one_copy_of_their_filters() {
    const SHAPE: [usize; 4] = [1024, 1024, 3, 3];
    const BYTES: u64 = 36 << 20;
    let device = common::device();
    let (stream, cache) = (device.stream(), ProgramCache::new());
    let mut filters = OwnedTensor::zeros(&stream, F32, &SHAPE).unwrap();
    let mut programs = Vec::new();
    for images in 1..=5 {
        // The earlier programs are still alive, and the new one must not take their weights.
        ml::fill(&stream, &mut filters, images as f32).unwrap();
        let compile = || {
            let p = Program::builder(&device);
            let y = p.apply(Op::Conv(Conv::new()), [p.input(F32, &[images, 1024, 3, 3])?, p.constant(&filters)?])?;
            p.compile(&stream, &[y])
        };
        let program = cache.get_or_compile(images, compile).unwrap();
        let x = OwnedTensor::upload(&stream, &vec![1.0f32; images * 9216], &[images, 1024, 3, 3]).unwrap();
        let mut y = OwnedTensor::zeros(&stream, F32, &[images, 1024, 1, 1]).unwrap();
        program.run(&stream, &[x.view()], &[y.view_mut()]).unwrap();
        assert_eq!(y.to_vec::<f32>(&stream).unwrap(), vec![(9216 * images) as f32; images * 1024]);
        programs.push(Arc::downgrade(&program));
    }
    assert!(programs.iter().all(|program| program.strong_count() == 1), "a program was evicted");
    assert_eq!(device.memory().in_use / BYTES, 2);
    cache.clear();
    assert_eq!(device.memory().in_use / BYTES, 1);
}
