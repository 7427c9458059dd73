//! Values that share bytes in ways that the random programs seldom find.

use super::{Sketch, compare};
use crate::harness::on_the_device;
use lapilli::ml::{DType, Op, Rope, Unary, Value};

#[test]
fn a_value_in_the_gaps_of_a_later_write_is_still_read_from_its_own() {
    on_the_device(|stream| {
        let outcome = compare(stream, 0.0, |p| {
            let whole = p.state(DType::F32, &[3, 8])?;
            let (between, strided) = (p.slice(p.slice(whole, 0, ..1)?, 1, 4..)?, p.slice(whole, 1, ..4)?);
            let power = p.unary(p.floats(&[1, 4])?, Unary::Exp)?;
            p.apply_into(Op::Unary(Unary::Neg), [power], between)?;
            p.apply_into(Op::Fill { result: p.type_of(strided)?, value: 0.into() }, None::<Value>, strided)?;
            Ok(vec![p.add(power, between)?])
        });
        assert_eq!(outcome.results[0], [0.0; 4]);
    });
}

#[test]
fn scratch_that_is_written_as_bytes_may_be_read_as_words() {
    on_the_device(|stream| {
        let outcome = Sketch::run(stream, true, |p| {
            let lent = p.scratch(p.state(DType::F32, &[4])?)?;
            let bytes = [&[9; 3][..], &2.5f32.to_le_bytes()].concat();
            p.assign(p.strided(lent, 1, DType::U8, &[7], &[1])?, p.given(&bytes, &[7])?)?;
            Ok(vec![p.unary(p.slice(lent, 0, 1..2)?, Unary::Neg)?])
        });
        assert_eq!(outcome.unwrap().results[0], [-2.5]);
    });
}

#[test]
fn rope_follows_factors_that_change_between_two_nodes() {
    on_the_device(|stream| {
        let outcome = Sketch::run(stream, true, |p| {
            let (factors, x, position) = (p.state(DType::F32, &[2])?, p.floats(&[4])?, p.given(&[3u32], &[1])?);
            let rotated = |factors| p.apply(Op::Rope(Rope::builder(4)), [x, position, factors]);
            let set = |index: usize, value: f32| p.assign(p.slice(factors, 0, index..=index)?, p.scalar(value));
            set(0, 1.0).and(set(1, 2.0))?;
            let before = rotated(factors)?;
            set(0, 4.0)?;
            Ok(vec![before, rotated(factors)?, rotated(p.given(&[4.0f32, 2.0], &[2])?)?])
        });
        let results = outcome.unwrap().results;
        assert!(results[0] != results[1] && results[1] == results[2], "{results:?}");
    });
}

#[test]
fn a_scatter_into_a_quantized_table_may_leave_that_table_as_it_is() {
    on_the_device(|stream| {
        let outcome = Sketch::run(stream, true, |p| {
            let inputs =
                [p.state(DType::Q8_0, &[3, 32])?, p.given(&[127.0f32; 32], &[1, 32])?, p.given(&[1u32], &[1])?];
            Ok(vec![p.apply(Op::Scatter, inputs)?])
        });
        let [changed, table] = &outcome.unwrap().results[..] else { panic!() };
        assert_eq!(*changed, [&table[..32], &[127.0; 32], &table[64..]].concat());
        assert!(table.iter().all(|value| value.abs() < 1.1));
    });
}
