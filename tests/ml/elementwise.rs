use crate::array::{Form::*, *};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::ml::{self, Activation, DType::*, Tensor, TensorMut, Unary};
use lapilli::{Result, Stream};

const INFINITY: f32 = f32::INFINITY;

type Binary = for<'a> fn(&Stream, Tensor<'a>, Tensor<'a>, TensorMut<'a>) -> Result<()>;

/// The ordinary range, small numbers, and those at which naive formulas overflow.
fn arguments() -> Vec<f32> {
    let magnitudes = [0.0, 1e-30, 1e-8, 1e-3, 0.29, 0.31, 20.0, 100.0, 1e4, 1e30];
    let mut values = random(&mut Rng::with_seed(1), 4000, 6.0);
    values.extend(magnitudes.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN; 4]));
    values
}

fn check_unary(stream: &Stream, x: &[f32], function: Unary, definition: fn(f64) -> f64, absolute: f64) {
    let (x, mut out) = (Array::new(stream, PLAIN, &[x.len()], x), Array::dirty(stream, PLAIN, &[x.len()]));
    ml::unary(stream, x.tensor(), out.tensor_mut(), function).unwrap();
    let expected: Vec<_> = x.values.iter().map(|&x| definition(x)).collect();
    out.assert_close(&expected, 2e-6, absolute, function);
}

#[test]
fn the_references_give_known_values() {
    assert!((reference::silu(1.0) - 0.731_058_578_6).abs() < 1e-9);
    assert!((reference::gelu(1.0) - 0.841_191_990_6).abs() < 1e-9);
    assert!((reference::gelu_erf(1.0) - 0.841_344_746_1).abs() < 1e-9);
    assert!((reference::gelu_erf(-3.0) + 0.004_049_694_1).abs() < 1e-9);
}

#[test]
fn activations_match_their_definitions_near_and_far_from_zero() {
    on_the_device(|stream| {
        let check = |activation: Activation, definition, absolute| {
            check_unary(stream, &arguments(), activation.into(), definition, absolute);
        };
        check(Activation::Identity, |x| x, 0.0);
        check(Activation::Relu, |x| if x < 0.0 { 0.0 } else { x }, 0.0);
        check(Activation::Sigmoid, reference::sigmoid, 1e-30);
        check(Activation::Tanh, f64::tanh, 0.0);
        check(Activation::Silu, reference::silu, 1e-30);
        check(Activation::Gelu, reference::gelu, 1e-7);
        check(Activation::GeluErf, reference::gelu_erf, 5e-7);
        check(Activation::GeluQuick, |x| x * reference::sigmoid(1.702 * x), 1e-7);
    });
}

#[test]
fn other_functions_match_their_definitions_in_and_outside_their_domains() {
    let x = [&arguments()[..], &[INFINITY, -INFINITY, 1.0, -1.0]].concat();
    on_the_device(|stream| {
        let check = |function, definition, absolute| check_unary(stream, &x, function, definition, absolute);
        check(Unary::Scale { factor: -0.375, bias: 2.0 }, |x| x * -0.375 + 2.0, 2e-7);
        check(Unary::Clamp { min: -1.0, max: 2.5 }, |x| x.clamp(-1.0, 2.5), 0.0);
        check(Unary::Neg, |x| -x, 0.0);
        check(Unary::Abs, f64::abs, 0.0);
        check(Unary::Square, |x| x * x, 0.0);
        check(Unary::Sqrt, f64::sqrt, 0.0);
        check(Unary::Exp, f64::exp, 1e-30);
        check(Unary::Log, f64::ln, 5e-7);
    });
}

#[test]
fn special_functions_match_those_of_the_c_library() {
    let edges = [0.5, 0.499_999, 1.0, 0.999_999, 1.000_001, 1.5, 2.5, 19.9, 89.0, 1e9, 1e10, 3e38, INFINITY];
    let x = [arguments(), edges.into_iter().flat_map(|x| [x, -x]).collect()].concat();
    type Definition = fn(f64) -> f64;
    let softplus: Definition = |x| x.max(0.0) + (-x.abs()).exp().ln_1p();
    let functions: [(Unary, Definition, f64); 26] = [
        (Unary::Asin, f64::asin, 0.0),
        (Unary::Acos, f64::acos, 0.0),
        (Unary::Atan, f64::atan, 0.0),
        (Unary::Sinh, f64::sinh, 0.0),
        (Unary::Cosh, f64::cosh, 0.0),
        (Unary::Asinh, f64::asinh, 0.0),
        (Unary::Acosh, f64::acosh, 0.0),
        (Unary::Atanh, f64::atanh, 0.0),
        (Unary::Reciprocal, f64::recip, 1e-37),
        (Unary::Rsqrt, |x| x.sqrt().recip(), 0.0),
        (Unary::Expm1, f64::exp_m1, 0.0),
        (Unary::Log1p, f64::ln_1p, 0.0),
        (Unary::Erf, reference::erf, 0.0),
        (Unary::Softplus, softplus, 1e-30),
        (Unary::Mish, |x| x * (x.max(0.0) + (-x.abs()).exp().ln_1p()).tanh(), 1e-30),
        (Unary::LeakyRelu { slope: 0.25 }, |x| if x < 0.0 { x / 4.0 } else { x }, 0.0),
        (Unary::Elu { alpha: 1.5 }, |x| if x < 0.0 { 1.5 * x.exp_m1() } else { x }, 0.0),
        (Unary::HardSigmoid { slope: 0.25, offset: 0.5 }, |x| (x / 4.0 + 0.5).clamp(0.0, 1.0), 0.0),
        (Unary::HardSwish, |x| x * ((x + 3.0) / 6.0).clamp(0.0, 1.0), 0.0),
        (Unary::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }, 0.0),
        (Unary::Floor, f64::floor, 0.0),
        (Unary::Ceil, f64::ceil, 0.0),
        (Unary::Round, f64::round_ties_even, 0.0),
        (Unary::Trunc, f64::trunc, 0.0),
        (Unary::IsNan, |x| x.is_nan().into(), 0.0),
        (Unary::IsInfinite, |x| x.is_infinite().into(), 0.0),
    ];
    on_the_device(|stream| {
        in_parallel(stream, functions, |(function, definition, absolute)| {
            check_unary(stream, &x, function, definition, absolute)
        });
        let up_to_overflow = Vec::from_iter((0..205).map(|index| 20.0 + 0.347 * index as f32));
        check_unary(stream, &up_to_overflow, Unary::Sinh, f64::sinh, 0.0);
        check_unary(stream, &up_to_overflow, Unary::Cosh, f64::cosh, 0.0);
        let far_from_poles: Vec<_> = x.iter().copied().filter(|&x| f64::from(x).cos().abs() > 0.01).collect();
        check_unary(stream, &far_from_poles, Unary::Tan, f64::tan, 1e-8);
    });
}

#[test]
fn division_is_correctly_rounded() {
    let mut rng = Rng::with_seed(6);
    let whole = (1..100).flat_map(|a| (1..100).map(move |b| [(a * b) as f32, b as f32]));
    let edges = [1.0, 1.0f32.next_up(), 2.0f32.next_down(), -3.0, 3e38, f32::MAX, f32::MIN_POSITIVE, 0.0, INFINITY];
    let edges = edges.into_iter().flat_map(|a| edges.map(|b| [a, b]));
    let pairs = whole.chain(edges).chain((0..20_000).map(|_| [0, 1].map(|_| f32::from_bits(rng.u32(..)))));
    // A GPU may flush subnormal numbers, and so also the reciprocal of a huge divisor.
    let is_defined = |&[a, b]: &[f32; 2]| {
        [a, b, a / b].iter().all(|x| x.is_normal()) || [a, b, a / b, 1.0 / b].iter().all(|x| !x.is_subnormal())
    };
    let pairs = Vec::from_iter(pairs.filter(is_defined));
    on_the_device(|stream| {
        let [a, b] = [0, 1].map(|side| {
            Array::new(stream, PLAIN, &[pairs.len()], &Vec::from_iter(pairs.iter().map(|pair| pair[side])))
        });
        let mut out = Array::dirty(stream, PLAIN, &[pairs.len()]);
        ml::div(stream, a.tensor(), b.tensor(), out.tensor_mut()).unwrap();
        out.assert_equals(&Vec::from_iter(pairs.iter().map(|[a, b]| f64::from(a / b))), "div");

        let x = Vec::from_iter((1..2000).map(|index| index as f32 * 0.1));
        let (input, mut out) = (Array::new(stream, PLAIN, &[x.len()], &x), Array::dirty(stream, PLAIN, &[x.len()]));
        let mut check = |function, definition: fn(f32) -> f32| {
            ml::unary(stream, input.tensor(), out.tensor_mut(), function).unwrap();
            out.assert_equals(&Vec::from_iter(x.iter().map(|&x| f64::from(definition(x)))), function);
        };
        check(Unary::DivideBy { divisor: -41.0 }, |x| x / -41.0);
        check(Unary::Reciprocal, f32::recip);
    });
}

#[test]
fn powers_remainders_and_angles_match_those_of_the_c_library() {
    let special = [0.0, 1e-30, 0.1, 0.5, 1.0, 2.0, 3.0, 7.25, 16.0, 17.0, 1e4, 1e30, INFINITY, f32::NAN];
    let special: Vec<_> = special.into_iter().flat_map(|x| [x, -x]).collect();
    let mut rng = Rng::with_seed(5);
    let mut pairs: Vec<_> = special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b])).collect();
    pairs.extend((0..3000).map(|_| [(40.0 * rng.f32() - 20.0).exp2(), 10.0 * rng.f32() - 5.0]));
    type Definition = fn(f64, f64) -> f64;
    let modulo: Definition = |a, b| if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    let functions: [(ml::Binary, Definition, f64); 4] = [
        (ml::Binary::Pow, f64::powf, 2e-6),
        (ml::Binary::Rem, |a, b| a % b, 0.0),
        (ml::Binary::Mod, modulo, 0.0),
        (ml::Binary::Atan2, f64::atan2, 2e-6),
    ];
    on_the_device(|stream| {
        let check = |pairs: &[[f32; 2]], function, expected: Vec<f64>, relative| {
            let [a, b] = [0, 1].map(|side| {
                Array::new(stream, PLAIN, &[pairs.len()], &Vec::from_iter(pairs.iter().map(|pair| pair[side])))
            });
            let mut out = Array::dirty(stream, PLAIN, &[pairs.len()]);
            ml::binary(stream, a.tensor(), b.tensor(), out.tensor_mut(), function).unwrap();
            out.assert_close(&expected, relative, 1e-37, function);
        };
        in_parallel(stream, functions, |(function, definition, relative)| {
            check(&pairs, function, pairs.iter().map(|&[a, b]| definition(a.into(), b.into())).collect(), relative);
        });
        check(
            &[[3.0, 2.0], [-2.0, 15.0], [4.0, 0.5], [2.0, -20.0]],
            ml::Binary::Pow,
            vec![9.0, -32_768.0, 2.0, 0.5f64.powi(20)],
            0.0,
        );
        // As in Python. 0.1 is a little more than a tenth, so it goes into 1 only nine times.
        let pairs = [[7.0, 2.0], [-7.0, 2.0], [7.0, -2.0], [-6.0, 2.0], [1.0, 0.1], [-1.0, INFINITY], [1.0, 0.0]];
        check(&pairs, ml::Binary::FloorDiv, vec![3.0, -4.0, -4.0, -3.0, 9.0, -1.0, f64::INFINITY], 0.0);
    });
}

#[test]
fn sines_and_cosines_are_right_at_every_magnitude() {
    let mut rng = Rng::with_seed(2);
    let x: Vec<_> = (0..20_000).map(|_| f32::from_bits(rng.u32(..))).chain([INFINITY; 4]).chain(arguments()).collect();
    on_the_device(|stream| {
        check_unary(stream, &x, Unary::Sin, f64::sin, 1e-8);
        check_unary(stream, &x, Unary::Cos, f64::cos, 1e-8);
    });
}

#[test]
fn every_function_of_two_elements_matches_its_definition() {
    on_the_device(|stream| {
        let mut rng = Rng::with_seed(3);
        let a = [random(&mut rng, 996, 6.0), vec![f32::NAN, 1.0, INFINITY, 3.0]].concat();
        let b = [random(&mut rng, 996, 2.0), vec![1.0, f32::NAN, 2.0, 0.0]].concat();
        let [a, b] = [a, b].map(|values| Array::new(stream, PLAIN, &[1000], &values));
        let check = |name: &str, kernel: Binary, definition: fn(f64, f64) -> f64| {
            let mut out = Array::dirty(stream, PLAIN, &[1000]);
            kernel(stream, a.tensor(), b.tensor(), out.tensor_mut()).unwrap();
            let with_nan = |(&a, &b): (&f64, &f64)| if (a + b).is_nan() { f64::NAN } else { definition(a, b) };
            out.assert_close(&Vec::from_iter(a.values.iter().zip(&b.values).map(with_nan)), 2e-6, 0.0, name);
        };
        check("add", |stream, a, b, out| ml::add(stream, a, b, out), |a, b| a + b);
        check("sub", |stream, a, b, out| ml::sub(stream, a, b, out), |a, b| a - b);
        check("mul", |stream, a, b, out| ml::mul(stream, a, b, out), |a, b| a * b);
        check("div", |stream, a, b, out| ml::div(stream, a, b, out), |a, b| a / b);
        check("minimum", |stream, a, b, out| ml::minimum(stream, a, b, out), f64::min);
        check("maximum", |stream, a, b, out| ml::maximum(stream, a, b, out), f64::max);
        let swiglu: Binary = |stream, a, b, out| ml::gated(stream, a, b, out, Activation::Silu);
        check("swiglu", swiglu, |a, b| reference::silu(a) * b);
        let clamped: Binary =
            |stream, a, b, out| ml::gated(stream, a, b, out, ml::Gating::new(Activation::Silu).clamped(1.5, 0.25));
        check("clamped", clamped, |a, b| reference::silu(a.min(1.5)) * (b.clamp(-1.5, 1.5) + 0.25));
    });
}

fn check_sub(stream: &Stream, kinds: [Kind; 3], shapes: [&[usize]; 3]) {
    let mut rng = Rng::with_seed(4);
    let [a, b] = [0, 1].map(|input| Array::random(stream, &mut rng, kinds[input], shapes[input], 6.0));
    let mut out = Array::dirty(stream, kinds[2], shapes[2]);
    ml::sub(stream, a.tensor(), b.tensor(), out.tensor_mut()).unwrap();
    let expected: Vec<_> = a.broadcast(shapes[2]).iter().zip(b.broadcast(shapes[2])).map(|(a, b)| a - b).collect();
    out.assert_equals(&expected, (kinds, shapes));
}

const MIXTURES: [[Kind; 3]; 5] = [
    [PLAIN; 3],
    [(F16, Packed), (F32, Padded), (Bf16, Padded)],
    [(Bf16, Shifted), (F16, Sparse), (F16, Shifted)],
    [(F32, Transposed), (Bf16, Transposed), (F16, Sparse)],
    [(F32, Sparse), (F32, Shifted), (F32, Transposed)],
];

#[test]
fn operands_of_any_type_and_layout_broadcast() {
    on_the_device(|stream| {
        for kinds in MIXTURES {
            for len in [0, 1, 3, 1023, 5001] {
                check_sub(stream, kinds, [&[len]; 3]);
            }
            check_sub(stream, kinds, [&[]; 3]);
            check_sub(stream, kinds, [&[2, 3, 5, 8]; 3]);
            check_sub(stream, kinds, [&[2, 3, 5, 8], &[8], &[2, 3, 5, 8]]);
            check_sub(stream, kinds, [&[3, 1, 7], &[2, 1, 5, 1], &[2, 3, 5, 7]]);
            check_sub(stream, kinds, [&[41, 67], &[], &[41, 67]]);
            check_sub(stream, kinds, [&[0, 5], &[5], &[3, 0, 5]]);
        }
    });
}

#[test]
fn large_tensors_of_halves_broadcast_along_each_axis() {
    on_the_device(|stream| {
        let (kinds, shape) = ([(F16, Packed); 3], [3, 7001, 100]);
        check_sub(stream, kinds, [&shape, &[100], &shape]);
        check_sub(stream, kinds, [&shape, &[7001, 1], &shape]);
    });
}

#[test]
fn tensors_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        for kinds in [MIXTURES[0], MIXTURES[3]] {
            check_sub(stream, kinds, [&[CRAMPED_RANGE + 3]; 3]);
            check_sub(stream, kinds, [&[3, 5, 41, 67], &[5, 1, 67], &[3, 5, 41, 67]]);
        }
    });
}

#[test]
fn the_output_may_be_either_input_or_both() {
    on_the_device(|stream| {
        let mut a = Array::new(stream, (F16, Shifted), &[3], &[1.0, 2.0, 3.0]);
        let mut b = Array::new(stream, (F16, Sparse), &[3], &[4.0, 5.0, 6.0]);
        let (x, y) = (a.tensor_mut(), b.tensor_mut());
        ml::add(stream, x, y, x).unwrap();
        ml::add(stream, x, y, y).unwrap();
        ml::add(stream, x, x, x).unwrap();
        assert_eq!((a.read(), b.read()), (vec![10.0, 14.0, 18.0], vec![9.0, 12.0, 15.0]));
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let mut buffer = stream.zeros::<f32>(16).unwrap();
        let all = buffer.view_mut();
        let part = |range| all.slice(range).unwrap();
        let (square, blocks) = (
            TensorMut::new(all, &[4, 4]).unwrap(),
            Tensor::from_bytes(part(0..9).cast::<u8>().unwrap().slice(..34).unwrap(), Q8_0, &[32]).unwrap(),
        );
        assert_invalid(ml::add(stream, part(0..4), part(4..7), part(8..12)), "`b` has the shape [3]");
        assert_invalid(ml::unary(stream, part(0..4), part(3..7), Unary::Abs), "`x` overlaps");
        assert_invalid(ml::add(stream, square, part(0..4), square), "`b` overlaps");
        assert_invalid(ml::add(stream, square.transpose(0, 1).unwrap(), square, square), "`a` overlaps");
        assert_invalid(ml::gated(stream, blocks, part(4..8), part(4..8), Activation::Silu), "`gate` is Q8_0");
    });
}
