//! The convolutions of `benches/peers/convolutions.txt`. Each is timed in a graph of calls that write one output.

use crate::data::repeated;
use crate::kernel::{Bench, Outcome, report_time};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, Conv, DType, OwnedTensor, f16};

/// The calls in a graph, so that its own start and end count for little.
const CALLS: usize = 32;

/// The outputs that are checked.
const SAMPLES: usize = 256;

/// An input repeats after this many elements. It is a prime, so that no two pixels are alike.
const PERIOD: usize = 65_521;

const LAYERS: &str = include_str!("../peers/convolutions.txt");

const QUICK_LAYERS: &str = "\
conv_stem_1x3x20x20 1x3x20x20 8x3x3x3 2 1 1
conv_depthwise_2x8x9x9 2x8x9x9 8x1x3x3 1 1 8
conv_upsample_1x16x20 1x16x20 16x4x4 2 1 2 transposed";

struct Layer {
    name: &'static str,
    input: Vec<usize>,
    filters: Vec<usize>,
    stride: usize,
    padding: usize,
    groups: usize,
    is_transposed: bool,
}

/// A tensor that repeats a period of random values, with its axes in some order in memory.
struct Operand {
    stored: OwnedTensor,
    /// For each axis, its place in `stored`.
    places: Vec<usize>,
    period: Vec<f16>,
}

impl Operand {
    /// The axes `moved` lie innermost, in that order.
    fn new(stream: &Stream, rng: &mut Rng, shape: &[usize], moved: &[usize]) -> Outcome<Self> {
        let order = Vec::from_iter((0..shape.len()).filter(|axis| !moved.contains(axis)).chain(moved.iter().copied()));
        let period = Vec::from_iter((0..PERIOD).map(|_| f16::from_f32(2.0 * rng.f32() - 1.0)));
        let bytes = repeated(stream, bytemuck::cast_slice(&period), 2 * shape.iter().product::<usize>())?;
        let stored =
            OwnedTensor::from_buffer(bytes, DType::F16, &Vec::from_iter(order.iter().map(|&axis| shape[axis])))?;
        let mut places = Vec::from_iter(0..shape.len());
        places.sort_by_key(|&place| order[place]);
        Ok(Self { stored, places, period })
    }

    fn index_of(&self, at: &[usize]) -> usize {
        at.iter().zip(&self.places).map(|(at, &place)| at * self.stored.view().strides()[place]).sum()
    }

    fn at(&self, at: &[usize]) -> f64 {
        self.period[self.index_of(at) % PERIOD].into()
    }
}

pub fn run(bench: &Bench) -> Outcome {
    let lines = if bench.is_quick { QUICK_LAYERS } else { LAYERS }.lines();
    for line in lines.filter(|line| line.starts_with(char::is_alphabetic)) {
        let layer = Layer::parse(line)?;
        if bench.wants(layer.name) {
            report_time(layer.name, layer.time(bench)?);
        }
    }
    Ok(())
}

impl Layer {
    fn parse(line: &'static str) -> Outcome<Self> {
        let [name, input, filters, stride, padding, groups, ref rest @ ..] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(format!("`{line}` has too few words").into());
        };
        let shape = |text: &str| text.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>();
        let (stride, padding, groups) = (stride.parse()?, padding.parse()?, groups.parse()?);
        Ok(Self {
            name,
            input: shape(input)?,
            filters: shape(filters)?,
            stride,
            padding,
            groups,
            is_transposed: !rest.is_empty(),
        })
    }

    fn out_shape(&self) -> Vec<usize> {
        let side = |(len, taps): (&usize, &usize)| match self.is_transposed {
            true => (len - 1) * self.stride + taps - 2 * self.padding,
            false => (len + 2 * self.padding - taps) / self.stride + 1,
        };
        let channels = if self.is_transposed { self.groups * self.filters[1] } else { self.filters[0] };
        [self.input[0], channels].into_iter().chain(self.input.iter().zip(&self.filters).skip(2).map(side)).collect()
    }

    /// The microseconds of a call.
    fn time(&self, bench: &Bench) -> Outcome<f64> {
        let (stream, rng, shape) = (&bench.stream, &mut Rng::with_seed(1), self.out_shape());
        // The filters lie as a program would store them.
        let innermost: &[usize] = match self.filters[..] {
            [_, 1, ..] => &[1, 0],
            [_, _, _, _, _] => &[2, 1],
            _ => &[1],
        };
        let filters = Operand::new(stream, rng, &self.filters, innermost)?;
        let (input, bias) =
            (Operand::new(stream, rng, &self.input, &[1])?, Operand::new(stream, rng, &shape[1..2], &[])?);
        let mut out = Operand::new(stream, rng, &shape, &[1])?;
        ml::fill(stream, &mut out.stored, f32::NAN)?;

        let (rank, calls) = (shape.len() - 2, if bench.is_quick { 2 } else { CALLS });
        let options = if self.is_transposed { Conv::transposed() } else { Conv::new() };
        let options = options.stride(&vec![self.stride; rank]).padding(&vec![[self.padding; 2]; rank]);
        let options = options.groups(self.groups).bias(&bias.stored);
        let (x, weights) =
            (input.stored.view().permute(&input.places)?, filters.stored.view().permute(&filters.places)?);
        let target = out.stored.view_mut().permute(&out.places)?;
        let graph =
            stream.record(|stream| (0..calls).try_for_each(|_| ml::conv(stream, x, weights, target, options)))?;
        let time = bench.time(|stream| stream.replay(&graph).map(drop))? / calls as f64;

        let values = out.stored.to_vec::<f16>(stream)?;
        let corners = [vec![0; shape.len()], shape.iter().map(|len| len - 1).collect()];
        for at in corners.into_iter().chain((2..SAMPLES).map(|_| shape.iter().map(|&len| rng.usize(..len)).collect())) {
            let terms = self.terms(&input, &filters, &at, shape[1] / self.groups);
            let (actual, expected) =
                (f64::from(values[out.index_of(&at)]), bias.at(&at[1..2]) + terms.iter().sum::<f64>());
            let is_close = (actual - expected).abs() <= 1e-3 * (expected.abs() + (terms.len() as f64).sqrt());
            if !is_close {
                return Err(format!("{}: element {at:?} is {actual}, and should be {expected}", self.name).into());
            }
        }
        Ok(time)
    }

    /// The products that one output sums.
    fn terms(&self, input: &Operand, filters: &Operand, at: &[usize], group_outputs: usize) -> Vec<f64> {
        let (group_inputs, taps) = (self.input[1] / self.groups, self.filters[2..].iter().product::<usize>());
        let term = |number: usize| {
            let (own, mut rest) = (number / taps, number % taps);
            let channel = at[1] / group_outputs * group_inputs + own;
            let mut in_input = vec![at[0], channel];
            let mut in_filters =
                if self.is_transposed { vec![channel, at[1] % group_outputs] } else { vec![at[1], own] };
            for ((&place, &len), &taps) in at.iter().zip(&self.input).zip(&self.filters).skip(2) {
                let tap = rest % taps;
                let pixel = match self.is_transposed {
                    true => {
                        (place + self.padding).checked_sub(tap).filter(|place| place % self.stride == 0)? / self.stride
                    }
                    false => (place * self.stride + tap).checked_sub(self.padding)?,
                };
                in_input.push(Some(pixel).filter(|&pixel| pixel < len)?);
                in_filters.push(tap);
                rest /= taps;
            }
            Some(input.at(&in_input) * filters.at(&in_filters))
        };
        (0..group_inputs * taps).filter_map(term).collect()
    }
}
