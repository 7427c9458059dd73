//! `log_softmax`, and softmax on rows that are not whole vec4s.

use super::*;

fn check_log_softmax(stream: &Stream, mut x: Array) {
    let tensor = x.tensor_mut();
    ml::log_softmax(stream, tensor, tensor, Softmax::new()).unwrap();
    let expected = Vec::from_iter(rows(&x.values, &x.shape).flat_map(reference::log_softmax));
    x.assert_close(&expected, 1e-6, TOLERANCE, "log_softmax");
}

#[test]
fn short_rows_of_halves_may_start_and_end_anywhere_in_a_vec4() {
    on_the_device(|stream| {
        let mut rng = Rng::with_seed(1);
        let cases = [(9, Packed), (8, Shifted), (11, Shifted), (197, Packed), (198, Shifted), (259, Padded)];
        for (width, form) in sampled(stream, cases, 3) {
            let x = Array::random(stream, &mut rng, (F16, form), &[3, 7, width], 8.0);
            check_softmax(stream, &x, 1.0, None, (F16, form));
        }
    });
}

#[test]
fn inputs_may_start_elsewhere_in_a_vec4_than_the_output() {
    on_the_device(|stream| {
        let mut rng = Rng::with_seed(2);
        for (form, mask_shape) in sampled(stream, [(Packed, [1, 21]), (Shifted, [9, 21])], 2) {
            let x = Array::random(stream, &mut rng, (F32, form), &[9, 21], 8.0);
            let mask = Array::random(stream, &mut rng, (F16, Packed), &mask_shape, 8.0);
            check_softmax(stream, &x, 0.5, Some(&mask), (Bf16, Packed));
        }
    });
}

#[test]
fn halves_keep_nan_and_masked_rows() {
    let mut scores = [[MASKED; 9], [0.0; 9], [0.0; 9]];
    (scores[1][8], scores[2][0]) = (f32::NAN, 60_000.0);
    on_the_device(|stream| {
        let x = Array::new(stream, (F16, Packed), &[3, 9], scores.as_flattened());
        check_softmax(stream, &x, 1.0, None, (F16, Packed));
    });
}

#[test]
fn logarithms_match_the_reference_where_softmax_underflows() {
    on_the_device(|stream| {
        let cases =
            [(PLAIN, [5, 64]), ((F16, Shifted), [9, 197]), ((Bf16, Transposed), [3, 10]), (PLAIN, [2, 500_001])];
        for (kind, shape) in sampled(stream, cases, 2) {
            check_log_softmax(stream, Array::random(stream, &mut Rng::with_seed(3), kind, &shape, 200.0));
        }
    });
}

#[test]
fn the_logarithm_of_a_masked_element_is_minus_infinity() {
    let scores = [[MASKED; 3], [MASKED, 2.0, MASKED], [1.0, f32::NAN, 1.0], [3e38, 3e38, -1e4]];
    on_the_device(|stream| check_log_softmax(stream, Array::new(stream, PLAIN, &[4, 3], scores.as_flattened())));
}
