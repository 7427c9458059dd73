//! Sorts and top-k. Each gives values and `I64` indices, as PyTorch's do.

use crate::data::random;
use crate::kernel::{Bench, Outcome, report_time};
use lapilli::ml::{self, DType, OwnedTensor, SortOrder, Tensor};

const VOCABULARY: usize = 128_256;

/// One row in this many is checked.
const SAMPLE_STEP: usize = 61;

pub fn run(bench: &Bench) -> Outcome {
    if bench.is_sweep {
        return Ok(());
    }
    let (rows, long) = if bench.is_quick { (256, 1 << 16) } else { (16_384, 1 << 22) };
    largest(bench, &format!("top_k_{VOCABULARY}"), [1, VOCABULARY], 50)?;
    largest(bench, &format!("sort_{rows}x128"), [rows, 128], 128)?;
    largest(bench, &format!("sort_{long}"), [1, long], long)
}

fn largest(bench: &Bench, case: &str, [rows, len]: [usize; 2], k: usize) -> Outcome {
    if !bench.wants(case) {
        return Ok(());
    }
    let (x, on_x) = random(bench, 1, rows * len, f32::from)?;
    let (on_x, output) =
        (Tensor::new(&on_x, &[rows, len])?, |dtype| OwnedTensor::zeros(&bench.stream, dtype, &[rows, k]));
    let (mut values, mut indices) = (output(DType::F32)?, output(DType::I64)?);
    let outputs = (Some(values.view_mut()), Some(indices.view_mut()));
    let time = bench.time(|stream| ml::top_k(stream, on_x, outputs.0, outputs.1, 1, SortOrder::Descending))?;

    let (values, indices) = (values.to_vec::<f32>(&bench.stream)?, indices.to_vec::<i64>(&bench.stream)?);
    for (number, row) in x.chunks(len).enumerate().step_by(SAMPLE_STEP) {
        let mut order = Vec::from_iter(0..len);
        order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        for (rank, &index) in order[..k].iter().enumerate() {
            let (actual, expected) =
                ((values[number * k + rank], indices[number * k + rank]), (row[index], index as i64));
            if actual != expected {
                return Err(format!("{case}: [{number}, {rank}] is {actual:?}, and should be {expected:?}").into());
            }
        }
    }
    report_time(case, time);
    Ok(())
}
