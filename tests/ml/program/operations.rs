//! Each `Op` reaches its function with its inputs in their places, and gives the type that its rule says.

use super::Sketch;
use crate::harness::on_the_device;
use lapilli::Result;
use lapilli::ml::{
    Activation, Attention, Binary, Combine, Conv, Cumsum, DType, DeltaNet, GridPadding, GridSample, Matmul, Op,
    Padding, Pool2d, Random, Reduction, Resize, Rnn, Rope, Routing, Sampling, SortOrder, TensorType, Unary, Value,
};

/// The inputs from which the cases choose, by a letter each. A dash leaves one out.
fn input(p: &Sketch, letter: char) -> Result<Option<Value>> {
    Ok(Some(match letter {
        'x' => p.given(&[1.0f32, 2.0, 4.0, 3.0], &[2, 2])?,
        'I' => p.given(&[1.0f32, 2.0, 4.0, 3.0], &[1, 1, 2, 2])?,
        'e' => p.given(&[1.0f32, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 2.0], &[2, 2, 2])?,
        'z' => p.given(&[0.0f32; 4], &[2, 2])?,
        'm' => p.given(&[0.0, f32::NEG_INFINITY], &[2])?,
        'r' => p.given(&[10.0f32, 20.0], &[2])?,
        's' => p.given(&[4.0f32], &[1])?,
        't' => p.given(&[2.0f32], &[1])?,
        '_' => p.given(&[0.0f32], &[1])?,
        'n' => p.given(&[7i32, -2], &[2])?,
        'i' => p.given(&[1u32, 0], &[2])?,
        'j' => p.given(&[1u32, 1], &[2, 1])?,
        'o' => p.given(&[1u32], &[1])?,
        'u' => p.given(&[2.0f32], &[1, 1, 1])?,
        'g' => p.given(&[0.0f32, 0.0, 50.0], &[1, 3, 1])?,
        'l' => p.given(&[50.0f32, 50.0, 0.0, 50.0], &[1, 4, 1])?,
        '0' => p.given(&[0.0f32; 0], &[0, 2])?,
        _ => return Ok(None),
    }))
}

#[rustfmt::skip]
fn cases() -> Vec<(Op, &'static str, &'static str, Vec<f32>)> {
    let (relu, vector) = (Activation::Relu, |dtype| TensorType::new(dtype, &[3]).unwrap());
    let (sin, cos) = 1f32.sin_cos();
    vec![
        (Op::Cast(DType::I8), "x", "I8[2, 2]", vec![1.0, 2.0, 4.0, 3.0]),
        (Op::Unary(Unary::Neg), "n", "I32[2]", vec![-7.0, 2.0]),
        (Op::Unary(Unary::Reciprocal), "n", "F32[2]", vec![1.0 / 7.0, -0.5]),
        (Op::Binary(Binary::Sub), "xn", "F32[2, 2]", vec![-6.0, 4.0, -3.0, 5.0]),
        (Op::Binary(Binary::Div), "nj", "I64[2, 2]", vec![7.0, -2.0, 7.0, -2.0]),
        (Op::Binary(Binary::Less), "ni", "Bool[2]", vec![0.0, 1.0]),
        (Op::Binary(Binary::Add), "0r", "F32[0, 2]", vec![]),
        (Op::Select, "ixr", "F32[2, 2]", vec![1.0, 20.0, 4.0, 20.0]),
        (Op::Gated(relu.into()), "mx", "F32[2, 2]", vec![0.0; 4]),
        (Op::Matmul(Matmul::new()), "xxrx", "F32[2, 2]", vec![20.0, 30.0, 30.0, 40.0]),
        (Op::Matmul(Matmul::linear()), "rx", "F32[2]", vec![50.0, 100.0]),
        (Op::Matmul(Matmul::linear()), "xe--j", "F32[2, 1, 2]", vec![2.0, 4.0, 8.0, 6.0]),
        (Op::Matmul(Matmul::linear()), "xe--js", "F32[2, 2]", vec![8.0, 16.0, 32.0, 24.0]),
        (Op::Conv(Conv::new()), "IIst", "F32[1, 1, 1, 1]", vec![36.0]),
        (Op::Conv(Conv::new().stride(&[2]).padding(&[[0, 1]])), "eer", "F32[2, 2, 1]", vec![12.0, 24.0, 14.0, 28.0]),
        (Op::Conv(Conv::transposed().padding(&[[1, 1], [0, 0]])), "II", "F32[1, 1, 1, 3]", vec![8.0, 22.0, 12.0]),
        (Op::Pool2d(Pool2d::max([1, 2])), "x", "F32[2, 1]", vec![2.0, 4.0]),
        (Op::Resize { size: [1, 2], resize: Resize::linear() }, "x", "F32[1, 2]", vec![2.5, 2.5]),
        (Op::GridSample(GridSample::nearest().padding(GridPadding::Border)), "II", "F32[1, 1, 1, 2]", vec![3.0, 3.0]),
        (Op::Lstm(Rnn::new()), "ull-o-u", "F32[1, 1, 1, 1] F32[1, 1, 1] F32[1, 1, 1]", vec![2f32.tanh(), 2f32.tanh(), 2.0]),
        (Op::Gru(Rnn::new()), "ugg--u", "F32[1, 1, 1, 1] F32[1, 1, 1]", vec![1.5, 1.5]),
        (Op::ShortConv(relu), "xxr", "F32[1, 1, 2]", vec![15.0, 45.0]),
        (Op::GatedDeltaNet { snapshots: 1, delta_net: DeltaNet::new() }, "sts_tt", "F32[1, 1, 1, 1] F32[1, 1, 1, 1, 1]", vec![8.0, 2.0]),
        (Op::SelectiveScan { snapshots: 1 }, "_s_tst", "F32[1, 1, 1, 1] F32[1, 1, 1, 1, 1]", vec![8.0, 2.0]),
        (Op::Attention(Attention::new()), "zzxm", "F32[2, 2]", vec![1.0, 2.0, 1.0, 2.0]),
        (Op::Attention(Attention::new()), "zzx-os", "F32[2, 2]", [1.0, 2.0, 1.0, 2.0].map(|x| x / (1.0 + 4f32.exp())).to_vec()),
        (Op::Rope(Rope::builder(2)), "ro", "F32[2]", vec![10.0 * cos - 20.0 * sin, 10.0 * sin + 20.0 * cos]),
        (Op::Rope(Rope::builder(2)), "ros", "F32[2]", vec![4.741_045, 21.852_288]),
        (Op::Route { chosen: 1, routing: Routing::softmax().normalize(true) }, "xm", "U32[2, 1] F32[2, 1]", vec![0.0, 0.0, 1.0, 1.0]),
        (Op::Reduce { reduction: Reduction::ArgMax, axes: vec![1] }, "x", "I64[2, 1]", vec![1.0, 0.0]),
        (Op::Reduce { reduction: Reduction::Mean, axes: vec![0] }, "n", "F32[1]", vec![2.5]),
        (Op::Reduce { reduction: Reduction::Sum, axes: vec![0] }, "0", "F32[1, 2]", vec![0.0, 0.0]),
        (Op::Cumsum(Cumsum::new(0)), "x", "F32[2, 2]", vec![1.0, 2.0, 5.0, 5.0]),
        (Op::Softmax { scale: 2.0 }, "xm", "F32[2, 2]", vec![1.0, 0.0, 1.0, 0.0]),
        (Op::LogSoftmax { scale: 0.0 }, "r", "F32[2]", vec![0.5f32.ln(); 2]),
        (Op::RmsNorm { epsilon: 0.0 }, "sss", "F32[1]", vec![8.0]),
        (Op::LayerNorm { epsilon: 0.0 }, "zrsx", "F32[2, 2]", vec![-6.0, 24.0, 14.0, -16.0]),
        (Op::L2Norm { epsilon: 0.0, axis: 0 }, "s", "F32[1]", vec![1.0]),
        (Op::GroupNorm { groups: 1, epsilon: 0.0, activation: relu }, "xrs", "F32[2, 2]", vec![0.0, 24.0, 14.0, 0.0]),
        (Op::BatchNorm { epsilon: 0.0, activation: relu }, "xss-r", "F32[2, 2]", vec![8.5, 19.0, 10.0, 19.5]),
        (Op::Gather, "xi", "F32[2, 2]", vec![4.0, 3.0, 1.0, 2.0]),
        (Op::Scatter, "xro", "F32[2, 2]", vec![1.0, 2.0, 10.0, 20.0]),
        (Op::GatherSlices { axis: 1 }, "xj", "F32[2, 2, 1]", vec![2.0, 2.0, 3.0, 3.0]),
        (Op::GatherElements { axis: 1 }, "xj", "F32[2, 1]", vec![2.0, 3.0]),
        (Op::ScatterSlices { axis: 0, combine: Combine::Add }, "xxi", "F32[2, 2]", vec![5.0; 4]),
        (Op::ScatterElements { axis: 1, combine: Combine::Add }, "zxj", "F32[2, 2]", vec![0.0, 3.0, 0.0, 7.0]),
        (Op::TopK { k: 1, axis: 0, order: SortOrder::Descending, indices: DType::I32 }, "x", "F32[1, 2] I32[1, 2]", vec![4.0, 3.0, 1.0, 1.0]),
        (Op::ArgTopK { k: 2, axis: 1, order: SortOrder::Ascending, indices: DType::I64 }, "x", "I64[2, 2]", vec![0.0, 1.0, 1.0, 0.0]),
        (Op::Concat { axis: 0 }, "rns", "F32[5]", vec![10.0, 20.0, 7.0, -2.0, 4.0]),
        (Op::Pad { amounts: vec![[-1, 2]], padding: Padding::Edge }, "n", "I32[3]", vec![-2.0; 3]),
        (Op::Flip { axes: vec![0] }, "x", "F32[2, 2]", vec![4.0, 3.0, 1.0, 2.0]),
        (Op::Triu { diagonal: 1 }, "x", "F32[2, 2]", vec![0.0, 2.0, 0.0, 0.0]),
        (Op::Tril { diagonal: 0 }, "x", "F32[2, 2]", vec![1.0, 0.0, 4.0, 3.0]),
        (Op::Fill { result: vector(DType::F16), value: 1.5f32.into() }, "", "F16[3]", vec![1.5; 3]),
        (Op::Arange { result: vector(DType::I64), start: 5i64.into(), step: (-2i64).into() }, "", "I64[3]", vec![5.0, 3.0, 1.0]),
        (Op::Random { result: vector(DType::F32), random: Random::normal(2.0, 1e-9) }, "o", "F32[3]", vec![2.0; 3]),
        (Op::Sample(Sampling::new(0.0)), "xo", "U32[2]", vec![1.0, 0.0]),
    ]
}

#[test]
fn every_operation_gives_its_known_answer() {
    on_the_device(|stream| {
        for (op, letters, types, expected) in cases() {
            let outcome = Sketch::run(stream, true, |p| {
                let results = p.apply_many(
                    op.clone(),
                    letters.chars().map(|letter| input(p, letter)).collect::<Result<Vec<_>>>()?,
                )?;
                let actual: Vec<_> = results.iter().map(|&result| p.type_of(result).unwrap().to_string()).collect();
                assert_eq!(actual.join(" "), types, "{op:?}");
                Ok(results)
            });
            let actual = outcome.unwrap_or_else(|error| panic!("{op:?}: {error}")).results.concat();
            let is_close = actual.iter().zip(&expected).all(|(actual, expected)| (actual - expected).abs() < 1e-4);
            assert!(is_close && actual.len() == expected.len(), "{op:?} gives {actual:?}, not {expected:?}");
        }
    });
}

/// A framework asks `check` before it takes a node, so whatever passes must also compile.
#[test]
fn what_passes_the_check_compiles_and_the_rest_names_its_node() {
    on_the_device(|stream| {
        let (mut rng, cases, mut accepted) = (fastrand::Rng::with_seed(1), cases(), 0);
        let letters: Vec<_> = "xIezmrsnijougl0-".chars().collect();
        for _ in 0..crate::harness::sampled(stream, 0..6000, 10).count() {
            let (op, own, ..) = &cases[rng.usize(..cases.len())];
            let (mut chosen, changed): (Vec<_>, _) = (own.chars().collect(), rng.usize(..=own.len()));
            chosen.resize(chosen.len().max(changed + 1), '-');
            chosen[changed] = letters[rng.usize(..letters.len())];
            let was_checked = std::cell::Cell::new(false);
            let outcome = Sketch::run(stream, true, |p| {
                let inputs = chosen.iter().map(|&letter| input(p, letter)).collect::<Result<Vec<_>>>()?;
                p.apply_many(op.clone(), inputs).inspect(|_| was_checked.set(true))
            });
            match outcome {
                Ok(_) => accepted += 1,
                Err(error) => assert!(
                    !was_checked.get() && error.to_string().starts_with("node 0 ("),
                    "{op:?} of {chosen:?}: {error}"
                ),
            }
        }
        assert!(accepted > 50, "{accepted}");
    });
}
