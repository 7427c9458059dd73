//! Matmuls, and `Einsum` as a series of matmuls.

use super::row::{FLOAT, Row, microsoft, row};
use super::{Lowering, Reader, one};
use crate::lower::{Builder, Tensor, broadcast_shape, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Matmul, Op, Reduction};

pub const ROWS: &[Row] = &[
    row("MatMul", 1..=13, &[FLOAT, FLOAT], |_| one(|b, x| scaled_matmul(b, x[0], x[1], 1.0))),
    row("Gemm", 7..=13, &[FLOAT, FLOAT, FLOAT.optional()], gemm),
    microsoft("FusedMatMul", &[FLOAT, FLOAT], fused).limits("No `transBatchA` or `transBatchB`"),
    row("Einsum", 12..=28, &[FLOAT], einsum).variadic().limits("No label twice in one operand"),
];

/// `scale` times NumPy's `matmul`.
pub fn scaled_matmul(b: &Builder, left: Tensor, right: Tensor, scale: f32) -> Result<Tensor> {
    match (left.axis(-1)?, right.axis(-1)?) {
        (_, 0) => {
            let column = scaled_matmul(b, left, b.regroup(right, 1..1, &[1])?, scale)?;
            b.reshape(column, &column.shape()[..column.rank() - 1])
        }
        (0, last) => b.regroup(scaled_matmul(b, b.regroup(left, 0..0, &[1])?, right, scale)?, last - 1..last, &[]),
        (left_last, right_last) => {
            // lapilli would also take batches that only divide each other.
            broadcast_shape(&left.shape()[..left_last - 1], &right.shape()[..right_last - 1])?;
            b.apply(Op::Matmul(Matmul::new().scale(scale)), [left, right])
        }
    }
}

fn transposed_if(b: &Builder, x: Tensor, transposes: bool) -> Result<Tensor> {
    if transposes && x.rank() > 1 { b.transpose(x, -2, -1) } else { Ok(x) }
}

fn gemm(r: &Reader) -> Result<Lowering> {
    let (alpha, beta) = (r.get("alpha", 1.0)?, r.get("beta", 1.0)?);
    let (transposes_a, transposes_b) = (r.get("transA", false)?, r.get("transB", false)?);
    let op = Op::Matmul(if transposes_b { Matmul::linear() } else { Matmul::new() }.scale(alpha));
    one(move |b, x| {
        x[0].dims::<2>().and(x[1].dims::<2>())?;
        let result = b.apply(op.clone(), [transposed_if(b, x[0], transposes_a)?, x[1]])?;
        // As in BLAS, a factor of 0 also hides a NaN.
        let addend = x.get(2).filter(|_| beta != 0.0).map(|addend| b.scale(addend, beta)).transpose()?;
        b.broadcast_to(b.add_some(result, addend)?, result.shape())
    })
}

fn fused(r: &Reader) -> Result<Lowering> {
    r.only("transBatchA", &[false]).and(r.only("transBatchB", &[false]))?;
    let (alpha, transposes_a, transposes_b) = (r.get("alpha", 1.0)?, r.get("transA", false)?, r.get("transB", false)?);
    one(move |b, x| {
        scaled_matmul(b, transposed_if(b, x[0], transposes_a)?, transposed_if(b, x[1], transposes_b)?, alpha)
    })
}

/// A letter, or below 32 the position from the end of an axis within an ellipsis.
type Label = u8;

/// The labels of a term whose ellipsis, if it has one, stands for this many axes.
fn labels(term: &str, hidden: usize) -> Vec<Label> {
    match term.split_once("...") {
        Some((before, after)) => before.bytes().chain((0..hidden as u8).rev()).chain(after.bytes()).collect(),
        None => term.bytes().collect(),
    }
}

#[derive(Clone)]
struct Labelled {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Labelled {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn lens(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.tensor.shape()[axis]).collect()
    }

    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    /// Sums over the axes that are not kept.
    fn keep(self, b: &Builder, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let (labels, summed) = (self.those(&is_kept), self.axes(&self.those(|label| !is_kept(label))));
        let sums =
            if summed.is_empty() { self.tensor } else { b.reduce(b.widen(self.tensor)?, Reduction::Sum, summed)? };
        Ok(Self { tensor: b.reshape(sums, &self.lens(&labels))?, labels })
    }

    /// One matmul, which sums over the shared labels that are not `needed`.
    fn contract(self, b: &Builder, other: Self, needed: &[Label]) -> Result<Self> {
        let left = self.keep(b, |label| needed.contains(label) || other.labels.contains(label))?;
        let right = other.keep(b, |label| needed.contains(label) || left.labels.contains(label))?;
        let batches = left.those(|label| right.labels.contains(label) && needed.contains(label));
        let inner = left.those(|label| !needed.contains(label));
        let rows = left.those(|label| !right.labels.contains(label));
        let columns = right.those(|label| !left.labels.contains(label));
        let common = |labels: &[Label]| broadcast_shape(&left.lens(labels), &right.lens(labels));
        let lens = [common(&batches)?, left.lens(&rows), common(&inner)?, right.lens(&columns)];
        let matrices = |x: &Labelled, labels: [&[Label]; 3], lens: [&[usize]; 3]| {
            let whole = b.broadcast_to(b.permute(x.tensor, &x.axes(&labels.concat()))?, &lens.concat())?;
            b.reshape(whole, &lens.map(|lens| lens.iter().product()))
        };
        let left = matrices(&left, [&batches, &rows, &inner], [&lens[0], &lens[1], &lens[2]])?;
        let right = matrices(&right, [&batches, &inner, &columns], [&lens[0], &lens[2], &lens[3]])?;
        let tensor = b.reshape(scaled_matmul(b, left, right, 1.0)?, &[&lens[0][..], &lens[1], &lens[3]].concat())?;
        Ok(Self { tensor, labels: [batches, rows, columns].concat() })
    }
}

fn einsum(r: &Reader) -> Result<Lowering> {
    let equation = r.required::<String>("equation")?.replace(' ', "");
    let (operands, result) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let terms: Vec<_> = operands.split(',').map(str::to_owned).collect();
    let result = result.map(str::to_owned).unwrap_or_else(|| {
        let once = ('A'..='Z').chain('a'..='z').filter(|&letter| operands.matches(letter).count() == 1);
        "...".chars().chain(once).collect()
    });
    for letters in terms.iter().chain([&result]).map(|term| labels(term, 0)) {
        if !letters.iter().all(|letter| letter.is_ascii_alphabetic() && operands.as_bytes().contains(letter)) {
            return invalid(format!("`{equation}` is not an equation"));
        } else if letters.iter().enumerate().any(|(position, letter)| letters[..position].contains(letter)) {
            return refuse("it takes a diagonal");
        }
    }
    one(move |b, x| {
        let hidden = |(tensor, term): (Tensor, &String)| tensor.rank().saturating_sub(labels(term, 0).len());
        let operands: Vec<_> =
            x.all().zip(&terms).map(|pair| Labelled { tensor: pair.0, labels: labels(pair.1, hidden(pair)) }).collect();
        if x.all().count() != terms.len()
            || operands.iter().any(|operand| operand.labels.len() != operand.tensor.rank())
        {
            return invalid(format!("the inputs do not fit `{equation}`"));
        }
        let wanted = labels(&result, x.all().zip(&terms).map(hidden).max().unwrap_or(0));
        let mut partial = operands[0].clone();
        for (position, operand) in operands.iter().enumerate().skip(1) {
            let needed = operands[position + 1..].iter().flat_map(|later| &later.labels).chain(&wanted);
            partial = partial.contract(b, operand.clone(), &Vec::from_iter(needed.copied()))?;
        }
        let total = partial.keep(b, |label| wanted.contains(label))?;
        b.permute(total.tensor, &total.axes(&wanted))
    })
}
