//! What a program refuses, and how it says so.

use crate::harness::{CRAMPED_RANGE, assert_invalid, on_a_cramped_device, on_the_device};
use lapilli::Error;
use lapilli::ml::{Attention, DType, DeltaNet, Op, OwnedTensor, Program, Random, Routing, Sampling, TensorType};

#[test]
fn an_invalid_node_is_named_and_leaves_the_builder_usable() {
    on_the_device(|stream| {
        let (p, other) = (Program::builder(stream.device()), Program::builder(stream.device()));
        let (a, b) = (p.input(DType::F32, &[2, 3]).unwrap(), p.input(DType::F32, &[4, 5]).unwrap());
        let square = p.mul(a, a).unwrap();
        p.label("mlp");
        assert_invalid(p.matmul(a, b), "node 1 (Matmul in \"mlp\"): the inner sizes of F32[2, 3] and F32[4, 5] differ");
        assert_invalid(p.add(a, b), "node 1 (Add in \"mlp\")");
        assert_invalid(p.apply(Op::Gather, [a]), "`indices` is missing");
        assert_invalid(p.apply(Op::RmsNorm { epsilon: -1.0 }, [a]), "`epsilon` is -1");
        assert_invalid(p.apply(Op::Route { chosen: 1, routing: Routing::softmax() }, [a]), "apply_many");
        assert_invalid(p.assign(a, square), "the target is an input or a constant");
        assert_invalid(p.assign(p.broadcast_to(square, &[2, 2, 3]).unwrap(), a), "may overlap itself");
        assert_invalid(p.reshape(a, &[7]), "differ in their number of elements");
        assert_invalid(p.slice(a, 1, 2..4), "is not a range");
        assert_invalid(p.strided(a, 4, DType::F32, &[6], &[1]), "past the end");
        assert_invalid(p.strided(a, usize::MAX, DType::F32, &[usize::MAX / 2], &[1]), "past the end");
        assert_invalid(p.strided(a, 2, DType::F32, &[2], &[1]), "multiple of 4 bytes");
        assert_invalid(p.input(DType::Q4_0, &[2, 33]), "whole blocks");
        assert_invalid(p.input(DType::I64, &[usize::MAX / 2]), "too large");
        assert_invalid(other.mul(a, a), "another builder");
        assert!(p.compile(stream, &[square]).unwrap().to_string().starts_with("1 nodes in 1 steps"));
    });
}

#[test]
fn the_check_refuses_the_settings_that_the_eager_call_refuses() {
    on_the_device(|stream| {
        let floats = |shape| TensorType::new(DType::F32, shape).unwrap();
        let check = |op: Op, inputs: &[TensorType]| {
            op.check(stream.device(), &Vec::from_iter(inputs.iter().copied().map(Some)))
        };
        let (logits, draw, one) = (floats(&[8]), TensorType::new(DType::U32, &[1]).unwrap(), floats(&[1; 4]));
        assert_invalid(check(Op::Sample(Sampling::new(-1.0)), &[logits, draw]), "the temperature is -1");
        assert_invalid(
            check(Op::Random { result: logits, random: Random::uniform(1.0, 0.0) }, &[]),
            "the range is 1 to 0",
        );
        let delta_net = DeltaNet::new().l2_norm(f32::NAN);
        assert_invalid(check(Op::GatedDeltaNet { snapshots: 1, delta_net }, &[one; 6]), "`epsilon` is NaN");
    });
}

#[test]
fn the_check_tells_invalid_from_unimplemented_and_from_too_large() {
    on_a_cramped_device(|stream| {
        let check = |op: Op, shapes: &[&[usize]]| {
            op.check(
                stream.device(),
                &Vec::from_iter(shapes.iter().map(|shape| TensorType::new(DType::F32, shape).ok())),
            )
        };
        let attention = || Op::Attention(Attention::new());
        assert_invalid(check(attention(), &[&[1, 64], &[9, 32], &[9, 32]]), "Attention: `keys` is F32[9, 32]");
        assert!(matches!(check(attention(), &[&[1, 2048], &[9, 2048], &[9, 2048]]), Err(Error::Unimplemented { .. })));
        assert!(matches!(check(Op::Softmax { scale: 1.0 }, &[&[CRAMPED_RANGE]]), Err(Error::Limit { .. })));
    });
}

#[test]
fn a_run_checks_its_arguments() {
    on_the_device(|stream| {
        let zeros = |shape: &[usize]| OwnedTensor::zeros(stream, DType::F32, shape).unwrap();
        let (p, mut weight) = (Program::builder(stream.device()), zeros(&[2, 2]));
        let sum = p.add(p.input(DType::F32, &[2, 2]).unwrap(), p.constant(&weight).unwrap()).unwrap();
        let program = p.compile(stream, &[sum]).unwrap();

        let (x, mut memory) = (zeros(&[2, 2]), zeros(&[4, 2]));
        let memory = memory.view_mut();
        let [front, middle, back] = [0, 1, 2].map(|row| memory.slice(0, row..row + 2).unwrap());
        assert_invalid(program.run(stream, &[], &[front]), "1 inputs and 1 outputs, not 0 and 1");
        assert_invalid(program.run(stream, &[memory.view()], &[front]), "input 0 is");
        assert_invalid(
            program.run(stream, &[x.view()], &[front.transpose(0, 1).unwrap()]),
            "must be a contiguous F32[2, 2]",
        );
        assert_invalid(program.run(stream, &[middle.view()], &[front]), "output 0 overlaps input 0");
        assert_invalid(program.run(stream, &[middle.view()], &[back]), "output 0 overlaps input 0");
        assert_invalid(program.run(stream, &[x.view()], &[weight.view_mut()]), "also a constant or a variable");
        program.run(stream, &[back.view()], &[front]).unwrap();
    });
}
