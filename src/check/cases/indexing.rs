//! Copies, indexing, sorting and sampling.

use super::{ranking, sum};
use crate::Result;
use crate::check::rig::{Finding, Output, Rig};
use crate::ml::{self, Combine, DType, Padding, Sampling, SortOrder};

/// `Stream::copy`, between views that have different alignments.
pub fn copy(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[100_004])?;
    rig.check(
        Output::exact(DType::F32, [100_001]),
        |stream, out| stream.copy(x.view().slice(0, 3..)?.bytes(), out.bytes()),
        |[i]| x.flat(i + 3),
    )
}

pub fn transpose(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[77, 131])?;
    rig.check(
        Output::exact(DType::F32, [131, 77]),
        |stream, out| ml::copy(stream, x.view().transpose(0, 1)?, out),
        |[row, column]| x.at([column, row]),
    )
}

pub fn gather(rig: &Rig) -> Result<Finding> {
    let (table, rows) = (rig.random(DType::Q4K, &[13, 512])?, rig.indices(&[7], |i| i * 5 % 13)?);
    rig.check(
        Output::near([7, 512], 1e-6),
        |stream, out| ml::gather(stream, table.view(), rows.view(), out),
        |[row, i]| table.at([rows.flat(row) as usize, i]),
    )
}

pub fn scatter_add(rig: &Rig) -> Result<Finding> {
    let (values, rows) = (rig.floats(&[101, 9])?, rig.indices(&[101], |i| i * i % 13)?);
    rig.check(
        Output::near([13, 9], 1e-5),
        |stream, out| {
            ml::fill(stream, out, 0.0f32)?;
            ml::scatter_slices(stream, values.view(), rows.view(), out, 0, Combine::Add)
        },
        |[row, i]| sum(101, |source| if rows.flat(source) == row as f64 { values.at([source, i]) } else { 0.0 }),
    )
}

pub fn pad(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[7, 13])?;
    rig.check(
        Output::exact(DType::F32, [10, 18]),
        |stream, out| ml::pad(stream, x.view(), out, &[[1, 2], [3, 2]], Padding::Edge),
        |[row, column]| x.at([row.clamp(1, 7) - 1, column.clamp(3, 15) - 3]),
    )
}

pub fn argsort(rig: &Rig) -> Result<Finding> {
    let x = rig.floats(&[3001])?;
    let order = ranking(3001, |i| x.flat(i));
    rig.check(
        Output::exact(DType::U32, [3001]),
        |stream, out| ml::argsort(stream, x.view(), out, 0, SortOrder::Descending),
        |[rank]| order[rank] as f64,
    )
}

/// The temperature is so low that the largest logit always wins.
pub fn sample(rig: &Rig) -> Result<Finding> {
    let (logits, draw) = (rig.floats(&[3, 1001])?, rig.indices(&[1], |_| 7)?);
    rig.check(
        Output::exact(DType::U32, [3]),
        |stream, out| ml::sample(stream, logits.view(), draw.view(), out, Sampling::new(1e-6).top_k(40)),
        |[row]| ranking(1001, |i| logits.at([row, i]))[0] as f64,
    )
}
