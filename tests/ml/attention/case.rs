//! One call of attention on random tensors, and its check.

use super::reference;
use crate::blocks::{dequantize, random_blocks};
use crate::harness::{Guarded, is_software, poison};
use fastrand::Rng;
use lapilli::ml::{self, Attention, AttentionPlan, DType, Tensor, TensorMut, bf16, f16};
use lapilli::{Feature, Result, Stream};

#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The batch, the query heads and the rows.
    pub extent: [usize; 3],
    /// The batch, the heads and the capacity.
    pub cache: [usize; 3],
    pub sizes: [usize; 2],
    /// Those of the query, the cache and the output.
    pub dtypes: [DType; 3],
    pub values: Values,
    /// Given on the device, with poison after it.
    pub length: Option<usize>,
    pub is_causal: bool,
    /// Its type, and its batch, heads and rows.
    pub mask: Option<(DType, [usize; 3])>,
    pub soft_cap: Option<f32>,
    pub scale: Option<f32>,
    /// The type of the sinks.
    pub sinks: Option<DType>,
    /// The slope of each head that ALiBi's maximum bias of 8 gives, as a power of 1/2.
    pub alibi: Option<&'static [f64]>,
    /// Whether heads lie within rows, as in ggml.
    pub is_interleaved: bool,
    /// The elements before each tensor, and after each row.
    pub gap: usize,
    pub is_in_place: bool,
    pub plan: Option<AttentionPlan>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// A tensor of the keys' type.
    Alike,
    Of(DType),
    /// The first columns of the keys.
    InKeys,
}

/// A tensor on the host and on the device, with poison in its gaps.
struct Operand {
    dtype: DType,
    shape: [usize; 4],
    strides: [usize; 4],
    numbers: Vec<f64>,
    device: Guarded<u16>,
}

fn halves(dtype: DType) -> usize {
    dtype.block_bytes() / 2
}

fn decode(dtype: DType, bits: &[u16]) -> Vec<f64> {
    if dtype.is_quantized() {
        return dequantize(dtype, bytemuck::cast_slice(bits)).into_iter().map(f64::from).collect();
    }
    let number = |bits: &[u16]| match dtype {
        DType::F16 => f16::from_bits(bits[0]).into(),
        DType::Bf16 => bf16::from_bits(bits[0]).into(),
        _ => f64::from(bytemuck::cast::<_, f32>([bits[0], bits[1]])),
    };
    bits.chunks(halves(dtype)).map(number).collect()
}

fn places([batch, heads, rows]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..batch * heads * rows).map(move |at| [at / rows / heads, at / rows % heads, at % rows])
}

impl Operand {
    /// `element` is given a place and a column, and leaves poison with `None`. For a quantized type it is asked once
    /// for each block, and its value seeds a random one.
    fn new(
        (stream, case): (&Stream, &Case),
        dtype: DType,
        (outer @ [batch, heads, rows], size): ([usize; 3], usize),
        mut element: impl FnMut([usize; 3], usize) -> Option<f32>,
    ) -> Self {
        let (block, row) = (dtype.block_len(), size + case.gap * dtype.block_len());
        let [head_stride, row_stride] = if case.is_interleaved { [row, heads * row] } else { [rows * row, row] };
        let strides = [heads * rows * row, head_stride, row_stride, 1];
        let mut bits = poison::<u16>(batch * strides[0] / block * halves(dtype));
        for place in places(outer) {
            for (column, value) in (0..size).step_by(block).filter_map(|column| Some((column, element(place, column)?)))
            {
                let at = (0..3).map(|axis| place[axis] * strides[axis]).sum::<usize>() + column;
                match dtype {
                    DType::F16 => bits[at] = f16::from_f32(value).to_bits(),
                    DType::Bf16 => bits[at] = bf16::from_f32(value).to_bits(),
                    DType::F32 => bits[2 * at..][..2].copy_from_slice(&bytemuck::cast::<_, [u16; 2]>(value)),
                    _ => {
                        let bytes = random_blocks(&mut Rng::with_seed(value.to_bits().into()), dtype, block);
                        let target = &mut bits[at / block * halves(dtype)..][..halves(dtype)];
                        bytemuck::cast_slice_mut(target).copy_from_slice(&bytes);
                    }
                }
            }
        }
        let (numbers, device) = (decode(dtype, &bits), Guarded::new(stream, &bits, case.gap * halves(dtype)));
        Self { dtype, shape: [batch, heads, rows, size], strides, numbers, device }
    }

    /// An axis of length 1 is broadcast.
    fn start(&self, place: [usize; 3]) -> usize {
        (0..3).map(|axis| place[axis] % self.shape[axis] * self.strides[axis]).sum()
    }

    fn row(&self, place: [usize; 3]) -> &[f64] {
        &self.numbers[self.start(place)..][..self.shape[3]]
    }

    fn tensor(&self) -> Tensor<'_> {
        Tensor::strided(self.device.view().cast().unwrap(), self.dtype, &self.shape, &self.strides).unwrap()
    }

    fn tensor_mut(&mut self) -> TensorMut<'_> {
        TensorMut::strided(self.device.view_mut().cast().unwrap(), self.dtype, &self.shape, &self.strides).unwrap()
    }
}

/// Rows of a mask that have masked, clear and mixed blocks of any size up to 128, and some rows that are fully masked.
fn bias(rng: &mut Rng, [batch, head, row]: [usize; 3], key: usize) -> f32 {
    match (key / 128 + row / 128 + head + batch) % 3 {
        _ if row == 130 || row + head == 2 => f32::NEG_INFINITY,
        0 if rng.u32(..4) > 0 => 4.0 * rng.f32() - 2.0,
        2 => 0.0,
        _ => f32::NEG_INFINITY,
    }
}

impl Case {
    /// f32 over an f16 cache, with every key seen.
    pub fn new(extent: [usize; 3], kv_heads: usize, capacity: usize, size: usize) -> Self {
        Self {
            extent,
            cache: [extent[0], kv_heads, capacity],
            sizes: [size; 2],
            dtypes: [DType::F32, DType::F16, DType::F32],
            values: Values::Alike,
            length: None,
            is_causal: false,
            mask: None,
            soft_cap: None,
            scale: None,
            sinks: None,
            alibi: None,
            is_interleaved: false,
            gap: 0,
            is_in_place: false,
            plan: None,
        }
    }

    #[track_caller]
    pub fn check(self, stream: &Stream) {
        self.try_check(stream).unwrap_or_else(|error| panic!("{self:?}: {error}"));
    }

    /// Panics if the output is wrong.
    #[track_caller]
    pub fn try_check(self, stream: &Stream) -> Result<()> {
        let Self { extent, cache, sizes: [size, value_size], dtypes: [query_type, cache_type, out_type], .. } = self;
        let (on, length, mut rng) = ((stream, &self), self.length.unwrap_or(cache[2]), Rng::with_seed(1));
        let mut query = Operand::new(on, query_type, (extent, size), |_, _| Some(8.0 * rng.f32() - 4.0));
        // The keys grow along the cache, so that the top score keeps rising.
        let mut cached = |dtype, size, growth: f32| {
            let bound = |key| 1.0 + growth * key as f32 / length as f32;
            let element = |[.., key]: [usize; 3], _| (key < length).then(|| (2.0 * rng.f32() - 1.0) * bound(key));
            Operand::new(on, dtype, (cache, size), element)
        };
        let is_in_keys = self.values == Values::InKeys;
        let keys = cached(cache_type, size, if is_in_keys { 0.0 } else { 3.0 });
        let own_values = (!is_in_keys).then(|| cached(self.value_type(), value_size, 0.0));
        let values = own_values.as_ref().unwrap_or(&keys);
        let value_tensor = values.tensor().slice(3, ..value_size)?;
        let mask = self.mask.map(|(dtype, outer)| {
            Operand::new(on, dtype, (outer, cache[2]), |place, key| (key < length).then(|| bias(&mut rng, place, key)))
        });
        let sinks = self.sinks.map(|dtype| {
            let logits = [6.0, 11.5, -3.0, f32::NEG_INFINITY, 1e4, 8.25, 0.0];
            Operand::new(on, dtype, ([1; 3], extent[1]), |_, head| Some(logits[head % logits.len()]))
        });
        let mut out = Operand::new(on, out_type, (extent, value_size), |_, _| None);
        let on_device = Guarded::new(stream, &[length as u32], self.gap);

        let mut options = Attention::new().causal(self.is_causal);
        options = self.length.map_or(options, |_| options.length(on_device.view()));
        options = mask.as_ref().map_or(options, |mask| options.mask(mask.tensor()));
        options = self.soft_cap.map_or(options, |cap| options.soft_cap(cap));
        options = self.scale.map_or(options, |scale| options.scale(scale));
        options = sinks.as_ref().map_or(options, |sinks| options.sinks(sinks.tensor()));
        options = self.alibi.map_or(options, |_| options.alibi(8.0));
        options = self.plan.map_or(options, |plan| options.plan(plan));
        let written = if self.is_in_place {
            let both = query.tensor_mut();
            ml::attention(stream, both, keys.tensor(), value_tensor, both, options)?;
            &query
        } else {
            ml::attention(stream, query.tensor(), keys.tensor(), value_tensor, out.tensor_mut(), options)?;
            &out
        };

        let mut actual = decode(out_type, &written.device.read());
        let scale = self.scale.map_or((size as f64).sqrt().recip(), f64::from);
        let tolerance = self.tolerance(stream);
        for place @ [batch, head, row] in places(extent) {
            let seen = if self.is_causal { length.saturating_sub(extent[2] - 1 - row) } else { length };
            let key = |key| {
                let at = [batch, head / (extent[1] / cache[1]), key];
                let product: f64 = query.row(place).iter().zip(keys.row(at)).map(|(a, b)| a * b).sum();
                let bias = mask.as_ref().map_or(0.0, |mask| mask.row(place)[key]);
                let slope = self.alibi.map_or(1.0, |powers| 0.5f64.powf(powers[head]));
                (scale * product, slope * bias, values.row(at))
            };
            // A sink is a key whose score is all bias, and whose values are zero.
            let sink = sinks.as_ref().map(|sinks| (0.0, sinks.row([0; 3])[head], &[][..]));
            let keys = (0..seen).map(key).chain(sink).map(|(product, bias, row)| (product, bias, row.iter().copied()));
            let expected = reference::row(keys, self.soft_cap.map(f64::from), value_size);
            for (column, (actual, expected)) in actual[written.start(place)..].iter_mut().zip(expected).enumerate() {
                let is_close = if expected == 0.0 { *actual == 0.0 } else { (*actual - expected).abs() <= tolerance };
                assert!(is_close, "{self:?}: column {column} of {place:?} is {actual}, and should be {expected}");
                *actual = f64::NAN;
            }
        }
        assert!(actual.iter().all(|gap| gap.is_nan()), "{self:?}: a gap between rows was written");
        Ok(())
    }

    fn value_type(&self) -> DType {
        if let Values::Of(dtype) = self.values { dtype } else { self.dtypes[1] }
    }

    /// Values reach 1, and scores about 20.
    fn tolerance(&self, stream: &Stream) -> f64 {
        let rounding = |dtype| match dtype {
            DType::F16 => 2f64.powi(-11),
            DType::Bf16 => 2f64.powi(-8),
            _ => 0.0,
        };
        let ([query, cache, out], caps) = (self.dtypes, stream.device().caps());
        let is_cooperative = match self.plan.map(|plan| plan.to_string()) {
            Some(plan) => !plan.starts_with("decode") && !plan.starts_with("plain"),
            None => self.extent[2] > 16 && caps.has(Feature::CooperativeMatrix) && !is_software(stream),
        };
        // A rounded weight moves the mean by its own error, and a rounded query by that of the scores.
        let factors = if cache.is_quantized() || self.value_type().is_quantized() {
            6.0 * rounding(DType::F16)
        } else {
            rounding(cache) * if query == cache { 1.0 } else { 5.0 }
        };
        1e-5 + rounding(out) + if is_cooperative { factors } else { 0.0 }
    }
}
