use clap::Parser;
use fastrand::Rng;
use lapilli::ml::{DType, OwnedTensor, Program};

use crate::common::device;
use crate::train::network::Network;
use crate::train::spiral::{self, ARMS, Point};
use crate::train::training::{Options, Step, train};
use crate::{assert_close, read};

const HIDDEN: usize = 19;
const BATCH: usize = 37;

type Parameters = [Vec<f64>; 4];

fn batch(random: &mut Rng) -> Vec<Point> {
    (0..BATCH).map(|_| Point::random(random)).collect()
}

/// By the definition, one point at a time.
fn loss([w1, b1, w2, b2]: &Parameters, points: &[Point]) -> f64 {
    let mut total = 0.0;
    for point in points {
        let [x, y] = point.position.map(f64::from);
        let score = |arm: usize| {
            let unit = |unit: usize| (x * w1[unit] + y * w1[HIDDEN + unit] + b1[unit]).max(0.0) * w2[unit * ARMS + arm];
            b2[arm] + (0..HIDDEN).map(unit).sum::<f64>()
        };
        total += (0..ARMS).map(|arm| score(arm).exp()).sum::<f64>().ln() - score(point.arm);
    }
    total / points.len() as f64
}

/// By central differences, which share nothing with back-propagation.
fn gradients(parameters: &Parameters, points: &[Point]) -> Parameters {
    const NUDGE: f64 = 1e-6;
    std::array::from_fn(|tensor| {
        let nudged = |index: usize, by: f64| {
            let mut parameters = parameters.clone();
            parameters[tensor][index] += by;
            loss(&parameters, points)
        };
        (0..parameters[tensor].len()).map(|i| (nudged(i, NUDGE) - nudged(i, -NUDGE)) / (2.0 * NUDGE)).collect()
    })
}

#[test]
fn the_loss_and_its_gradients_match_finite_differences() -> lapilli::Result<()> {
    let device = device();
    let (stream, points) = (device.stream(), batch(&mut Rng::with_seed(1)));
    let (p, mut network) = (Program::builder(stream.device()), Network::random(&stream, [2, HIDDEN, ARMS], 1)?);
    let inputs = p.constant(&OwnedTensor::upload(&stream, &spiral::positions(&points), &[BATCH, 2])?)?;
    let targets = p.constant(&OwnedTensor::upload(&stream, &spiral::targets(&points), &[BATCH, ARMS])?)?;
    let (total, Network([a, b, c, d])) = network.within(&p)?.gradients(&p, inputs, targets)?;
    let results = [a, b, c, d, total];
    let mut actual =
        results.map(|result| OwnedTensor::zeros(&stream, DType::F32, p.type_of(result).unwrap().shape()).unwrap());
    p.compile(&stream, &results)?.run(&stream, &[], &actual.each_mut().map(OwnedTensor::view_mut))?;

    let parameters = network.0.each_ref().map(|tensor| read(&stream, tensor));
    assert_close(&read(&stream, &actual[4]), &[loss(&parameters, &points)], 1e-5, "the loss");
    for (index, expected) in gradients(&parameters, &points).iter().enumerate() {
        assert!(expected.iter().any(|gradient| gradient.abs() > 0.01));
        assert_close(&read(&stream, &actual[index]), expected, 2e-6, &format!("parameter {index}"));
    }
    Ok(())
}

#[test]
fn runs_with_no_wait_between_them_follow_adamw_on_the_cpu() {
    let device = device();
    let (stream, mut random) = (device.stream(), Rng::with_seed(2));
    let mut network = Network::random(&stream, [2, HIDDEN, ARMS], 2).unwrap();
    let mut parameters = network.0.each_ref().map(|tensor| read(&stream, tensor));
    let mut step = Step::compile(&stream, &mut network, BATCH).unwrap();
    let text = step.program.to_string();
    assert_eq!(
        text.split_once("\"update\":").unwrap().1.matches(" = ").count(),
        4,
        "one kernel for each parameter:\n{text}"
    );
    let steps = [(1, 0.05), (2, 0.01), (3, 0.03), (4, 0.02)].map(|(number, rate)| (number, rate, batch(&mut random)));
    for (number, rate, points) in &steps {
        step.run(&stream, *number as u32, *rate as f32, points).unwrap();
    }

    let mut moments = vec![(0.0, 0.0); parameters.iter().map(Vec::len).sum()];
    let mut last_loss = f64::NAN;
    for (number, rate, points) in &steps {
        last_loss = loss(&parameters, points);
        let gradients = gradients(&parameters, points).concat();
        for ((parameter, gradient), (mean, square)) in parameters.iter_mut().flatten().zip(gradients).zip(&mut moments)
        {
            (*mean, *square) = (0.9 * *mean + 0.1 * gradient, 0.99 * *square + 0.01 * gradient * gradient);
            let (mean, square) = (*mean / (1.0 - 0.9f64.powi(*number)), *square / (1.0 - 0.99f64.powi(*number)));
            *parameter -= rate * (mean / (square.sqrt() + 1e-8) + 1e-3 * *parameter);
        }
    }
    assert_close(&[step.loss(&stream).unwrap().into()], &[last_loss], 1e-4, "the loss");
    for (index, expected) in parameters.iter().enumerate() {
        assert_close(&read(&stream, &network.0[index]), expected, 1e-4, &format!("parameter {index}"));
    }
}

#[test]
fn it_learns_the_spiral_and_fails_if_it_has_too_few_steps_to() {
    let device = device();
    let mut output = Vec::new();
    train(&device, &Options::parse_from(["train"]), &mut output).unwrap();
    let output = String::from_utf8(output).unwrap();
    assert!(output.contains("step  1000") && output.contains("% held out"), "{output}");

    for steps in ["0", "5"] {
        let error = train(&device, &Options::parse_from(["train", "--steps", steps]), &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("has not learnt"), "{error}");
    }
}

#[test]
fn a_tie_or_a_nan_counts_as_a_miss() {
    let scores = [[0.0, 1.0, 0.5], [1.0, 1.0, 0.0], [0.0, f32::NAN, 0.0], [0.0, 1.0, 2.0]];
    assert_eq!(spiral::accuracy(&[Point { position: [0.0; 2], arm: 1 }; 4], scores.as_flattened()), 0.25);
}
