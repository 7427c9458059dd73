use super::philox::{normal, uniform};
use crate::array::{Array, Form::*, Kind, PLAIN};
use crate::harness::*;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Random};

const SEED: u64 = 0x0123_4567_89ab_cdef;
const COUNTER: i64 = 5 << 32 | 7;

fn generate(stream: &Stream, kind: Kind, shape: &[usize], random: Random) -> Array {
    let (counter, mut out) = (stream.upload(&[COUNTER]).unwrap(), Array::dirty(stream, kind, shape));
    ml::random(stream, Some((&counter).into()), out.tensor_mut(), random.seed(SEED)).unwrap();
    out
}

#[test]
fn uniform_numbers_are_those_of_philox_in_any_layout() {
    let check = |stream: &Stream, form, shape: &[usize]| {
        let len = shape.iter().product();
        let expected = Vec::from_iter(uniform(SEED, COUNTER).take(len).map(|unit| 4.0 * unit - 1.0));
        generate(stream, (F32, form), shape, Random::uniform(-1.0, 3.0)).assert_equals(&expected, "uniform");
    };
    on_the_device(|stream| {
        check(stream, Packed, &[4099]);
        check(stream, Transposed, &[2, 3, 1, 2, 2, 3, 2, 3]);
        check(stream, Packed, &[3, 0]);
    });
    on_a_cramped_device(|stream| check(stream, Shifted, &[3, 3001]));
}

#[test]
fn uniform_numbers_stay_in_their_range_when_they_are_rounded() {
    on_the_device(|stream| {
        for (dtype, [low, high], ends) in [
            (Bf16, [-1.003, -0.98], [-1.0, -0.98046875]),
            (F16, [2047.0, 2050.0], [2047.0, 2048.0]),
            (F32, [16_777_215.0, 16_777_218.0], [16_777_215.0, 16_777_216.0]),
            (F32, [3.0, 3.0], [3.0, 3.0]),
        ] {
            let values = generate(stream, (dtype, Packed), &[1000], Random::uniform(low, high)).read();
            let seen = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap());
            assert_eq!(seen, ends, "{dtype:?}");
        }
    });
}

#[test]
fn normal_numbers_follow_box_and_muller_and_have_the_right_distribution() {
    on_the_device(|stream| {
        let len = 1 << 17;
        let out = generate(stream, PLAIN, &[len], Random::normal(1.0, 2.0));
        out.assert_close(
            &Vec::from_iter(normal(SEED, COUNTER).take(len).map(|unit| 1.0 + 2.0 * unit)),
            0.0,
            2e-5,
            "normal",
        );

        let values = out.read();
        for (deviations, share) in [(-3.0, 0.001_35), (-1.0, 0.158_655), (0.0, 0.5), (0.5, 0.691_462), (2.0, 0.977_25)]
        {
            let seen = values.iter().filter(|&&value| value < 1.0 + 2.0 * deviations).count() as f64 / len as f64;
            assert!((seen - share).abs() < 4.0 * (share * (1.0 - share) / len as f64).sqrt(), "{deviations}: {seen}");
        }
    });
}

#[test]
fn a_graph_that_advances_its_counter_draws_anew_at_each_replay() {
    on_the_device(|stream| {
        let (mut counter, one) = (stream.zeros::<i64>(1).unwrap(), stream.upload(&[1i64]).unwrap());
        let (mut out, unit) = (stream.zeros::<f32>(8).unwrap(), Random::uniform(0.0, 1.0).seed(SEED));
        let (counter, out) = (counter.view_mut(), out.view_mut());
        let check = |count| {
            let expected = Vec::from_iter(uniform(SEED, count).take(8));
            assert_close(&stream.to_vec(out).unwrap(), &expected, 0.0, 0.0, count);
        };
        ml::random(stream, None, out, unit).unwrap();
        check(0);
        let graph = stream.record(|stream| {
            ml::add(stream, counter, &one, counter)?;
            ml::random(stream, Some(counter.into()), out, unit)
        });
        let graph = graph.unwrap();
        for count in 1..3 {
            stream.replay(&graph).unwrap();
            check(count);
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut out, mut words) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<u32>(2).unwrap());
        let unit = Random::uniform(0.0, 1.0);
        assert_invalid(ml::random(stream, None, &mut out, Random::uniform(1.0, 0.0)), "the range");
        assert_invalid(ml::random(stream, None, &mut out, Random::uniform(f32::MIN, f32::MAX)), "the range");
        assert_invalid(ml::random(stream, None, &mut out, Random::normal(0.0, -1.0)), "the deviation");
        assert_invalid(ml::random(stream, Some((&words).into()), &mut out, unit), "`counter` has 2 elements");
        assert_invalid(ml::random(stream, None, &mut words, unit), "`out` is U32");
    });
}
