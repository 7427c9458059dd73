//! Random programs, whose values alias and are updated in place, against a model on the CPU.

use crate::harness::{in_parallel, is_software, on_the_device};
use fastrand::Rng;
use lapilli::ml::{
    Activation, Binary, DType, Op, OwnedTensor, Program, ProgramBuilder, Reduction, Rope, RopePairing, Unary, Value,
};
use lapilli::{Result, Stream};
use std::array;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Every value is a square matrix, so that any can meet any other, also transposed.
const SIDE: usize = 8;
const LEN: usize = SIDE * SIDE;
/// The floats of the one variable, in which placed values collide often.
const ARENA: usize = 6 * LEN;
const EPSILON: f64 = 0.25;
/// The positions of the rows, and their indices in a scatter, of which one is dropped.
const ROWS: [u32; SIDE] = [3, 0, 7, 99, 1, 6, 2, 5];

type Matrix = [[f64; SIDE]; SIDE];

/// A value on both sides.
#[derive(Clone, Copy)]
struct Twin {
    value: Value,
    memory: usize,
    first: usize,
    strides: [usize; 2],
}

struct Generator {
    rng: Rng,
    p: ProgramBuilder,
    rows: Value,
    arena: Value,
    /// The arena is the first.
    memories: Vec<Vec<f64>>,
    /// Whether each float of the arena was last written as scratch.
    is_unspecified: Vec<bool>,
    twins: Vec<Twin>,
    largest: f64,
}

fn matrix(element: impl Fn(usize, usize) -> f64) -> Matrix {
    array::from_fn(|row| array::from_fn(|column| element(row, column)))
}

impl Generator {
    fn read(&self, twin: Twin) -> Matrix {
        matrix(|row, column| self.memories[twin.memory][twin.first + row * twin.strides[0] + column * twin.strides[1]])
    }

    fn placed(&mut self) -> Result<Twin> {
        let (first, strides) = match self.rng.u8(..8) {
            0 => (self.rng.usize(..8) * LEN / 2 + self.rng.usize(..2) * SIDE, [2 * SIDE, 1]),
            1 => (self.rng.usize(..10) * LEN / 2, [SIDE, 1]),
            _ => (self.rng.usize(..6) * LEN, [SIDE, 1]),
        };
        Ok(Twin {
            value: self.p.strided(self.arena, 4 * first, DType::F32, &[SIDE; 2], &strides)?,
            memory: 0,
            first,
            strides,
        })
    }

    /// Most often the last result, which makes chains.
    fn operand(&mut self) -> Result<Twin> {
        let twin = match (self.rng.u8(..10), self.twins.len()) {
            (0..2, _) | (_, 0) => self.placed()?,
            (2..4, len) => self.twins[self.rng.usize(..len)],
            (4, len) => self.twins[len.saturating_sub(2)],
            (_, len) => self.twins[len - 1],
        };
        let transposed =
            Twin { value: self.p.transpose(twin.value, 0, 1)?, strides: [twin.strides[1], twin.strides[0]], ..twin };
        Ok(if self.rng.u8(..12) == 0 { transposed } else { twin })
    }

    /// An operand other than the last result, or the first row of one.
    fn side_operand(&mut self) -> Result<(Value, Matrix)> {
        let twin = if self.rng.bool() { self.placed()? } else { self.operand()? };
        if self.rng.u8(..3) > 0 {
            return Ok((twin.value, self.read(twin)));
        }
        Ok((self.p.slice(twin.value, 0, ..1)?, [self.read(twin)[0]; SIDE]))
    }

    fn add_node(&mut self) -> Result<()> {
        let first = self.operand()?;
        let (x, (other, y), weight) = (self.read(first), self.side_operand()?, self.placed()?);
        let sums = |term: &dyn Fn(usize, usize) -> f64| {
            array::from_fn::<_, SIDE, _>(|row| (0..SIDE).map(|at| term(row, at)).sum::<f64>())
        };
        let unary = |function: Unary, model: fn(f64) -> f64| {
            (Op::Unary(function), vec![first.value], matrix(|i, j| model(x[i][j])))
        };
        let binary = |function, model: fn(f64, f64) -> f64| {
            (Op::Binary(function), vec![first.value, other], matrix(|i, j| model(x[i][j], y[i][j])))
        };
        let (op, inputs, result) = match self.rng.u8(..20) {
            0 => unary(Activation::Relu.into(), |x| x.max(0.0)),
            1 => unary(Activation::Silu.into(), |x| x / (1.0 + (-x).exp())),
            2 => unary(Unary::Scale { factor: 0.5, bias: 0.0 }, |x| 0.5 * x),
            3..7 => binary(Binary::Add, |x, y| x + y),
            7..10 => binary(Binary::Mul, |x, y| x * y),
            10 => (Op::Cast(DType::F32), vec![first.value], x),
            11..14 => {
                let w = self.read(weight);
                let result = matrix(|i, j| (0..SIDE).map(|k| x[i][k] * w[j][k]).sum());
                (Op::Matmul(lapilli::ml::Matmul::linear()), vec![first.value, weight.value], result)
            }
            14..16 => {
                let (squares, w) = (sums(&|i, j| x[i][j] * x[i][j]), self.read(weight)[0]);
                let result = matrix(|i, j| x[i][j] / (squares[i] / SIDE as f64 + EPSILON).sqrt() * w[j]);
                (
                    Op::RmsNorm { epsilon: EPSILON as f32 },
                    vec![first.value, self.p.slice(weight.value, 0, ..1)?],
                    result,
                )
            }
            16 => {
                let totals = sums(&|i, j| x[i][j].exp());
                (Op::Softmax { scale: 1.0 }, vec![first.value], matrix(|i, j| x[i][j].exp() / totals[i]))
            }
            17 => {
                let mean = self.p.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![1] }, [first.value])?;
                let totals = sums(&|i, j| x[i][j]);
                (Op::Binary(Binary::Sub), vec![first.value, mean], matrix(|i, j| x[i][j] - totals[i] / SIDE as f64))
            }
            18 => {
                // Heads of two elements rotate by one radian for each position.
                let (rope, heads) = (
                    Rope::builder(2).pairing(RopePairing::Adjacent),
                    self.p.reshape(first.value, &[SIDE, SIDE / 2, 2])?,
                );
                let rotated = self.p.reshape(self.p.apply(Op::Rope(rope), [heads, self.rows])?, &[SIDE; 2])?;
                let result = matrix(|i, j| {
                    let (sin, cos) = f64::from(ROWS[i]).sin_cos();
                    x[i][j] * cos + x[i][j ^ 1] * if j % 2 == 0 { -sin } else { sin }
                });
                (Op::Cast(DType::F32), vec![rotated], result)
            }
            _ => {
                let mut table = self.read(weight);
                ROWS.iter()
                    .zip(x)
                    .filter(|(index, _)| (**index as usize) < SIDE)
                    .for_each(|(&index, row)| table[index as usize] = row);
                return self.finish_node(
                    Op::Scatter,
                    vec![weight.value, first.value, self.rows],
                    table,
                    Some(weight),
                    false,
                );
            }
        };
        let target = match self.rng.u8(..6) {
            0..3 => None,
            3 => Some(first),
            _ => Some(self.placed()?),
        };
        let is_scratch = self.rng.u8(..4) > 0;
        self.finish_node(op, inputs, result, target, is_scratch)
    }

    fn finish_node(
        &mut self,
        op: Op,
        inputs: Vec<Value>,
        result: Matrix,
        target: Option<Twin>,
        is_scratch: bool,
    ) -> Result<()> {
        let twin = if let Some(twin) = target {
            self.p.apply_into(op, inputs, if is_scratch { self.p.scratch(twin.value)? } else { twin.value })?;
            twin
        } else {
            self.memories.push(vec![0.0; LEN]);
            Twin { value: self.p.apply(op, inputs)?, memory: self.memories.len() - 1, first: 0, strides: [SIDE, 1] }
        };
        for (index, &element) in result.as_flattened().iter().enumerate() {
            let at = twin.first + index / SIDE * twin.strides[0] + index % SIDE * twin.strides[1];
            (self.memories[twin.memory][at], self.largest) = (element, element.abs().max(self.largest));
            if twin.memory == 0 {
                self.is_unspecified[at] = is_scratch;
            }
        }
        self.twins.push(twin);
        Ok(())
    }
}

/// Returns the number of steps, unless the values grew too large to compare.
fn check(stream: &Stream, seed: u64, [relocates, fuses]: [bool; 2]) -> Result<Option<usize>> {
    let (mut rng, p) = (Rng::with_seed(seed), Program::builder(stream.device()));
    p.passes(relocates, fuses);
    let start: Vec<f32> = crate::harness::random(&mut rng, ARENA, 1.0);
    let mut arena = OwnedTensor::upload(stream, &start, &[ARENA])?;
    let mut generator = Generator {
        rows: p.constant(&OwnedTensor::upload(stream, &ROWS, &[SIDE])?)?,
        arena: p.variable(&mut arena)?,
        memories: vec![start.iter().copied().map(f64::from).collect()],
        is_unspecified: vec![false; ARENA],
        twins: Vec::new(),
        largest: 1.0,
        rng,
        p,
    };
    (0..generator.rng.usize(2..14)).try_for_each(|_| generator.add_node())?;
    if generator.largest > 50.0 {
        return Ok(None);
    }
    let results = [generator.twins[generator.twins.len() - 1], generator.operand()?];
    let expected = results.map(|twin| generator.read(twin));
    let Generator { p, memories, is_unspecified, largest, .. } = generator;
    let program = p.compile(stream, &results.map(|twin| twin.value))?;

    let mut outputs = [(); 2].map(|()| OwnedTensor::zeros(stream, DType::F32, &[SIDE; 2]).unwrap());
    // As eager calls, and then as a graph, which reorders them.
    for run in 0..2 {
        stream.write(&start, arena.view_mut().bytes().cast()?)?;
        program.run(stream, &[], &outputs.each_mut().map(OwnedTensor::view_mut))?;
        let actual = [arena.to_vec::<f32>(stream)?, outputs[0].to_vec(stream)?, outputs[1].to_vec(stream)?].concat();
        let wanted = memories[0].iter().chain(expected.as_flattened().as_flattened());
        for (index, (&actual, &wanted)) in actual.iter().zip(wanted).enumerate() {
            let is_right =
                is_unspecified.get(index) == Some(&true) || (f64::from(actual) - wanted).abs() < 2e-4 * largest;
            assert!(is_right, "seed {seed}, run {run}: element {index} is {actual}, not {wanted}, in\n{program}");
        }
    }
    Ok(Some(program.step_count()))
}

#[test]
fn random_programs_agree_with_the_cpu_fused_and_unfused() {
    on_the_device(|stream| {
        let totals = [0; 3].map(AtomicUsize::new);
        // A program compiles a few pipelines of its own, which takes even a GPU's driver a large part of a second.
        let sample = if is_software(stream) { 40 } else { 120 };
        let seeds = 0..if crate::common::setting("LAPILLI_TEST_ALL") == Some(1) { 1500 } else { sample };
        in_parallel(stream, seeds, |seed| {
            for (total, passes) in totals.iter().zip([[false, false], [false, true], [true, true]]) {
                let steps = check(stream, seed, passes).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                total.fetch_add(steps.unwrap_or(0), Relaxed);
            }
        });
        let totals = totals.map(AtomicUsize::into_inner);
        assert!(totals[2] <= totals[1] && totals[1] < totals[0], "the steps are {totals:?}");
    });
}
