//! Makes new constants of a convolution's filters and bias, once, while the program is compiled.
//!
//! If that fails, as when memory runs out, the nodes stay as they are and give the same results.

use super::{BIAS, Flow, RESIDUAL, Source};
use crate::ml::layout::inverse;
use crate::ml::program::memory::{Home, Memory};
use crate::ml::program::node::{Node, Operand};
use crate::ml::program::place::Place;
use crate::ml::program::reordered::Reordered;
use crate::ml::{
    self, Activation, Binary, Conv, DType, Op, OwnedTensor, Precision, Reduction, Tensor, Unary, bf16, f16,
};
use crate::{Result, Stream};
use std::collections::HashMap;

const FILTERS: usize = 1;

/// `(x − mean) / √(variance + epsilon) · weight + bias`, from constant vectors with an element for each channel or one
/// for all.
#[derive(Clone, Copy, Default)]
struct Affine<'a> {
    statistics: Option<(Tensor<'a>, Tensor<'a>, f32)>,
    weight: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
}

/// Folds a batch norm, or a constant factor or addend for each channel, into the constants of the convolution that
/// feeds it.
pub fn affine(flow: &mut Flow, position: usize) -> Option<()> {
    (0..2).find_map(|slot| {
        let node = flow.node(position).filter(|node| matches!(flow.source_op(node, slot), Some(Op::Conv(_))))?;
        let read = node.input(slot)?;
        let Source { position: producer, node: source, written } = flow.producer(&read)?;
        let &Op::Conv(options @ Conv { activation: Activation::Identity, .. }) = source.op()? else { return None };
        if read.place != written.place || source.input(RESIDUAL).is_some() || !node.has_only_floats() {
            return None;
        }
        let (affine, activation) = flow.affine_of(node, slot)?;
        let filters = flow.constant(source.input(FILTERS)?.place)?;
        // Scaled filters are rounded to their own type again, which must be the precision that the convolution has
        // anyway.
        let may_round =
            source.input(0)?.place.dtype == filters.dtype() && options.strategy.precision != Precision::Exact;
        if affine.scales() && filters.dtype() != DType::F32 && !may_round {
            return None;
        }
        let bias = flow.optional_vector(source.input(BIAS))?;
        let fused = source.clone().with_op(Op::Conv(options.activation(activation))).with_output(node.outputs[0]);
        if let Err(obstacle) = flow.check(position, &[producer], &fused) {
            return flow.refuse(position, producer, obstacle);
        }
        let constants = affine.apply(flow.stream, options, filters, bias, written.place.shape()[1]).ok()??;
        let fused = [FILTERS, BIAS].into_iter().zip(constants).fold(fused, |fused, (slot, constant)| match constant {
            Some(constant) => fused.with_input(slot, flow.add_constant(&constant, true, position)),
            None => fused,
        });
        flow.replace(position, &[producer], fused);
        Some(())
    })
}

impl Affine<'_> {
    fn scales(self) -> bool {
        self.statistics.is_some() || self.weight.is_some()
    }

    /// The new filters and the new bias, for those that change. `None` if a scaled filter would leave the range of its
    /// type.
    fn apply(
        self,
        stream: &Stream,
        options: Conv,
        filters: Tensor,
        bias: Option<Tensor>,
        channels: usize,
    ) -> Result<Option<[Option<OwnedTensor>; 2]>> {
        let mut factors = OwnedTensor::zeros(stream, DType::F32, &[channels])?;
        let mut addends = OwnedTensor::zeros(stream, DType::F32, &[channels])?;
        let (factors, sums) = (factors.view_mut(), addends.view_mut());
        ml::fill(stream, factors, 1.0f32)?;
        bias.map_or(Ok(()), |bias| ml::copy(stream, bias, sums))?;
        if let Some((mean, variance, epsilon)) = self.statistics {
            ml::unary(stream, variance, factors, Unary::Scale { factor: 1.0, bias: epsilon })?;
            ml::unary(stream, factors, factors, Unary::Rsqrt)?;
            ml::sub(stream, sums, mean, sums)?;
        }
        self.weight.map_or(Ok(()), |weight| ml::mul(stream, factors, weight, factors))?;
        ml::mul(stream, sums, factors, sums)?;
        self.bias.map_or(Ok(()), |bias| ml::add(stream, sums, bias, sums))?;

        let scaled = self.scales().then(|| scaled(stream, options, filters, factors.view())).transpose()?;
        if matches!(scaled, Some(None)) {
            return Ok(None);
        }
        let has_bias = self.statistics.is_some() || bias.or(self.bias).is_some();
        Ok(Some([scaled.flatten(), has_bias.then_some(addends)]))
    }
}

/// Multiplies each filter by its factor, unless the largest weight of one would overflow or become subnormal.
fn scaled(stream: &Stream, options: Conv, filters: Tensor, factors: Tensor) -> Result<Option<OwnedTensor>> {
    // The groups get an axis of their own, after which the output's channels are the first or the second.
    let (groups, channel_axis) = (options.groups, 1 + usize::from(options.is_transposed));
    let shape = [&[groups, filters.shape()[0] / groups], &filters.shape()[1..]].concat();
    let mut along = vec![1; shape.len()];
    (along[0], along[channel_axis]) = (groups, factors.len() / groups);
    let (grouped, factors) = (filters.reshape(&shape)?, factors.reshape(&along)?);

    let (mut magnitudes, mut peaks) =
        (OwnedTensor::zeros(stream, DType::F32, &shape)?, OwnedTensor::zeros(stream, DType::F32, &along)?);
    let (magnitudes, within) =
        (magnitudes.view_mut(), Vec::from_iter((1..shape.len()).filter(|&axis| axis != channel_axis)));
    ml::mul(stream, grouped, factors, magnitudes)?;
    ml::unary(stream, magnitudes, magnitudes, Unary::Abs)?;
    ml::reduce_axes(stream, magnitudes, &mut peaks, Reduction::Max, &within)?;
    let range = match filters.dtype() {
        DType::F16 => f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32(),
        _ => f32::MIN_POSITIVE..=bf16::MAX.to_f32(),
    };
    // Filters that are only made up for compiling are taken to be in range, as real ones nearly always are.
    if !stream.is_compiling() && !peaks.to_vec::<f32>(stream)?.iter().all(|peak| *peak == 0.0 || range.contains(peak)) {
        return Ok(None);
    }
    let mut scaled = OwnedTensor::zeros(stream, filters.dtype(), filters.shape())?;
    ml::mul(stream, grouped, factors, scaled.view_mut().reshape(&shape)?).map(|()| Some(scaled))
}

/// Stores constant filters in the order in which their kernel reads them, which it would otherwise copy them to in each
/// run.
pub fn arrange(flow: &mut Flow) {
    // Convolutions that share filters share the copy.
    let mut copies = HashMap::new();
    for position in 0..flow.len() {
        let Some((filters, order)) = flow.node(position).and_then(misplaced_filters) else { continue };
        let key = (filters, order.clone());
        let copy = *copies.entry(key).or_insert_with(|| flow.arranged(filters, &order, position));
        if let Some((copy, node)) = copy.zip(flow.node(position)) {
            flow.replace(position, &[], node.clone().with_input(FILTERS, copy));
        }
    }
}

/// A convolution's filters and the best order of their axes, if they have another.
fn misplaced_filters(node: &Node) -> Option<(Place, Vec<usize>)> {
    let (Op::Conv(options), filters) = (node.op()?, node.input(FILTERS)?.place) else { return None };
    let geometry = options.geometry(node.input(0)?.place.shape(), filters.shape()).ok()?;
    let order = geometry.filter_order(node.outputs[0].place.layout.strides()[1] == 1);
    (!filters.layout.permute(&order).ok()?.is_contiguous()).then_some((filters, order))
}

impl Flow<'_> {
    /// What a node does to the input in a slot, and the activation that follows.
    fn affine_of(&self, node: &Node, slot: usize) -> Option<(Affine<'_>, Activation)> {
        if let (&Op::BatchNorm { epsilon, activation }, 0) = (node.op()?, slot) {
            let [mean, variance, weight, bias] = [1, 2, 3, 4].map(|slot| self.optional_vector(node.input(slot)));
            return Some((
                Affine { statistics: Some((mean??, variance??, epsilon)), weight: weight?, bias: bias? },
                activation,
            ));
        }
        let (function, arguments) = node.binary()?;
        let vector = Some(self.constant(arguments[1 - slot].place.along(1)?)?);
        match function {
            Binary::Mul => Some((Affine { weight: vector, ..Affine::default() }, Activation::Identity)),
            Binary::Add => Some((Affine { bias: vector, ..Affine::default() }, Activation::Identity)),
            _ => None,
        }
    }

    fn constant(&self, place: Place) -> Option<Tensor<'_>> {
        let buffer = self.constant_buffer(place.memory)?;
        Tensor::with_layout(buffer.slice(place.offset..).ok()?, place.dtype, place.layout).ok()
    }

    /// `None` if the input is there and is no constant.
    fn optional_vector(&self, input: Option<Operand>) -> Option<Option<Tensor<'_>>> {
        let Some(Operand { place, .. }) = input else { return Some(None) };
        self.constant(place.reshape(&[place.layout.len()])?).map(Some)
    }

    fn add_constant(&mut self, tensor: &OwnedTensor, is_folded: bool, position: usize) -> Operand {
        let place =
            Place { memory: self.memories.len(), offset: 0, dtype: tensor.dtype(), layout: tensor.view().layout };
        let home = Home::Constant(tensor.buffer().share());
        self.memories.push(Memory { is_folded, ..Memory::new(home, tensor.buffer().len()) });
        Operand { place, write: None, position }
    }

    /// A constant that will hold a copy whose axes lie in this order, from the outermost.
    fn arranged(&mut self, place: Place, order: &[usize], position: usize) -> Option<Operand> {
        let (source, is_folded) = (self.constant_buffer(place.memory)?, self.memories[place.memory].is_folded);
        let copy = Reordered::new(self.stream, source, place.with_layout(place.layout.permute(order)).ok()?).ok()?;
        let stored = self.add_constant(&copy.target, is_folded, position);
        let arranged = stored.at(stored.place.with_layout(stored.place.layout.permute(&inverse(order))).ok()?);
        self.copies.push(copy);
        Some(arranged)
    }
}
