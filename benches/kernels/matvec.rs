//! Products of a matrix and a vector.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_bytes};
use crate::reference;
use lapilli::ml::{self, f16};

pub fn run(bench: &Bench) -> Outcome {
    let (rows, width) = (if bench.is_quick { 448 } else { 14_336 }, 4096);
    let case = format!("matvec_f16_{rows}x{width}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let (matrix, on_matrix) = random(bench, 1, rows * width, f16::from_f32)?;
    let (x, on_x) = random(bench, 2, width, f32::from)?;
    let expected = matrix.chunks(width).map(|row| reference::dot(row, &x));
    let time = measure(bench, &case, rows, |stream, out| ml::matvec(stream, &on_matrix, &on_x, out), expected, 1e-3)?;
    report_bytes(&case, size_of_val(&matrix[..]), time);
    Ok(())
}
