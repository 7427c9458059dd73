//! The checked arguments of attention, how they are split to fit the binding range, and the kernels' parameters.

#![forbid(unsafe_code)]

use super::Attention;
use crate::ml::shaders::attention::{Buffers, Constants, Push};
use crate::ml::strided::{self, format_of, moved};
use crate::ml::{DType, Tensor, TensorMut, call::Call};
use crate::{Limit, Result, View};
use std::ops::Range;

/// The head size of MLA's keys. The shaders' arrays are sized for it.
pub const MAX_HEAD_SIZE: usize = 576;

/// A larger head is *wide*: the kernels divide it differently, to avoid register spills.
pub const MAX_NARROW_SIZE: u32 = 256;

/// The formats that `vec8.glsl` decodes.
pub const QUANTIZED_CACHES: [DType; 6] =
    [DType::Q8_0, DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1, DType::Iq4Nl];

/// This limit keeps the index of a key, and that of the tile after it, within 32 bits.
pub const MAX_KEYS: usize = 1 << 30;

/// A binding of this many bytes holds a row of any operand, and the scratch memory for it.
const MIN_RANGE: u64 = 1 << 13;

const BATCH: usize = 0;
const HEADS: usize = 1;
const ROWS: usize = 2;

/// The sinks and the slopes are vectors. Every other tensor has four axes, and is broadcast to the output's batch. The
/// mask is broadcast to its heads and rows too.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub query: Tensor<'a>,
    pub keys: Tensor<'a>,
    pub values: Tensor<'a>,
    pub mask: Option<Tensor<'a>>,
    pub length: Option<View<'a, u32>>,
    pub out: TensorMut<'a>,
    sinks: Option<Tensor<'a>>,
    slopes: Option<Tensor<'a>>,
    scale: f32,
    soft_cap: Option<f32>,
    /// The keys at the end of the cache that causality masks for the first row.
    future: usize,
    /// The bytes that a view may span at any offset, within the binding range.
    pub room: usize,
}

impl<'a> Operands<'a> {
    pub fn new(call: Call, inputs: [Tensor<'a>; 3], out: TensorMut<'a>, options: &Attention<'a>) -> Result<Self> {
        let [query, keys, values] = inputs;
        let &Attention { soft_cap, is_causal, mask, length, sinks, .. } = options;
        let named = [("query", query), ("keys", keys), ("values", values), ("out", out.view())];
        let optional =
            [("mask", mask), ("sinks", sinks)].into_iter().filter_map(|(name, tensor)| Some((name, tensor?)));
        for (name, tensor) in named.into_iter().chain(optional) {
            match (name, tensor.dtype()) {
                ("keys" | "values", dtype) => call.ensure(
                    dtype.is_float() || QUANTIZED_CACHES.contains(&dtype),
                    format_args!("`{name}` is {dtype:?}, and must be F32, F16, Bf16 or one of {QUANTIZED_CACHES:?}"),
                )?,
                _ => call.ensure_float(name, &tensor)?,
            }
            call.ensure(tensor.layout.has_dense_rows(), format_args!("the last axis of `{name}` must have stride 1"))?;
            if name != "out" && (name != "query" || query != out.view()) {
                call.ensure_disjoint(name, &tensor, &out)?;
            }
        }
        if let Some(length) = length {
            call.ensure_one_index("length", &length)?;
            call.ensure_disjoint("length", &length, &out)?;
        }

        let ([batch, heads, rows, size], [cache_batch, kv_heads, capacity, _]) =
            (query.layout.dims(), keys.layout.dims());
        let value_size = values.layout.dims()[3];
        let cache_batch = if cache_batch == 1 { 1 } else { batch };
        let shapes = [
            ("keys", keys, [cache_batch, kv_heads, capacity, size]),
            ("values", values, [cache_batch, kv_heads, capacity, value_size]),
            ("out", out.view(), [batch, heads, rows, value_size]),
        ];
        for (name, tensor, shape) in shapes {
            let own = tensor.shape();
            call.ensure(tensor.layout.dims() == shape, format_args!("`{name}` has the shape {own:?}, not {shape:?}"))?;
        }
        for (name, size) in [("keys", size), ("values", value_size)] {
            let allowed = (1..=MAX_HEAD_SIZE).contains(&size);
            call.ensure(
                allowed,
                format_args!("the head size of `{name}` is {size}, and must be from 1 to {MAX_HEAD_SIZE}"),
            )?;
        }
        let grouped = heads.is_multiple_of(kv_heads);
        call.ensure(grouped, format_args!("{heads} query heads cannot share {kv_heads} key-value heads equally"))?;
        call.ensure(capacity <= MAX_KEYS, format_args!("there are {capacity} keys, and may be {MAX_KEYS}"))?;
        let columns = mask.map_or(capacity, |mask| mask.layout.dims()[3]);
        call.ensure(columns == capacity, format_args!("`mask` has {columns} columns for {capacity} keys"))?;
        let mask = mask.map(|mask| call.broadcast("mask", mask, &[batch, heads, rows, capacity])).transpose()?;
        if let Some(sinks) = sinks {
            let is_row = sinks.len() == heads && sinks.layout.dims()[3] == heads;
            call.ensure(is_row, format_args!("`sinks` has the shape {:?}, not [{heads}]", sinks.shape()))?;
        }
        let scale = options.checked_scale(size, mask.is_some()).map_err(|reason| call.invalid(reason))?;

        let caps = call.device().caps();
        caps.check(Limit::StorageBufferRange, MIN_RANGE, "ml::attention")?;
        let room = caps.max_view_bytes();
        Ok(Self {
            query: query.reshape(&query.layout.dims())?,
            keys: keys.broadcast_to(&[batch, kv_heads, capacity, size])?,
            values: values.broadcast_to(&[batch, kv_heads, capacity, value_size])?,
            mask: mask.filter(|mask| !mask.is_empty()),
            length: length.map(|length| length.bytes().cast()).transpose()?,
            out: out.reshape(&out.view().layout.dims())?,
            sinks: sinks.map(|sinks| sinks.reshape(&[heads])).transpose()?,
            slopes: None,
            scale,
            soft_cap,
            future: if is_causal { rows.saturating_sub(1) } else { 0 },
            room: room as usize,
        })
    }

    /// Adds ALiBi's slopes: one `F32` for each query head.
    pub fn with_slopes(self, slopes: Option<Tensor<'a>>) -> Self {
        Self { slopes, ..self }
    }

    /// The batch, the query heads and the rows.
    pub fn extent(&self) -> [usize; 3] {
        [BATCH, HEADS, ROWS].map(|axis| self.query.layout.dims()[axis])
    }

    pub fn kv_heads(&self) -> usize {
        self.keys.layout.dims()[HEADS]
    }

    pub fn heads_per_key(&self) -> usize {
        self.query.layout.dims()[HEADS] / self.kv_heads()
    }

    /// The keys that the cache has room for.
    pub fn capacity(&self) -> usize {
        self.keys.layout.dims()[ROWS]
    }

    /// The head size of the keys, and that of the values.
    pub fn sizes(&self) -> [u32; 2] {
        [self.keys, self.values].map(|tensor| tensor.layout.dims()[3] as u32)
    }

    pub fn largest_size(&self) -> u32 {
        let [key_size, value_size] = self.sizes();
        key_size.max(value_size)
    }

    pub fn is_wide(&self) -> bool {
        self.largest_size() > MAX_NARROW_SIZE
    }

    /// Whether the values are the first columns of the keys.
    pub fn has_values_in_keys(&self) -> bool {
        let [key_size, value_size] = self.sizes();
        value_size <= key_size && self.keys.slice(3, ..value_size as usize).is_ok_and(|start| start == self.values)
    }

    pub fn is_capped(&self) -> bool {
        self.soft_cap.is_some()
    }

    /// The tensors whose last axis is a head size.
    pub fn tensors(&self) -> [Tensor<'a>; 4] {
        [self.query, self.keys, self.values, self.out.view()]
    }

    /// The most keys for which one head of the cache and one row of the mask fit the binding range.
    pub fn keys_that_bind(&self) -> usize {
        let of = |tensor: Tensor, axis: usize| {
            let elements = self.room / tensor.dtype().block_bytes() * tensor.dtype().block_len();
            let inner = if axis == ROWS { tensor.layout.dims()[3] } else { 1 };
            (elements - inner).checked_div(tensor.layout.steps()[axis]).map_or(usize::MAX, |more| more + 1)
        };
        of(self.keys, ROWS).min(of(self.values, ROWS)).min(self.mask.map_or(usize::MAX, |mask| of(mask, 3)))
    }

    /// The FLOPs for `keys` keys if none were masked, with the head sizes padded as in the kernels.
    pub fn effort(&self, keys: usize) -> u64 {
        let columns: u32 = self.sizes().map(|size| size.next_multiple_of(32)).iter().sum();
        self.extent().iter().fold(2 * u64::from(columns) * keys as u64, |all, &len| all.saturating_mul(len as u64))
    }

    /// The bytes moved and the FLOPs, unless they depend on a length that only the device knows.
    pub fn work(&self) -> Option<(u64, u64)> {
        let ([batch, heads, rows], capacity) = (self.extent().map(|len| len as f64), self.capacity() as f64);
        let masked = if self.future > 0 { self.future as f64 - (rows - 1.0) / 2.0 } else { 0.0 };
        let columns = f64::from(self.sizes().iter().sum::<u32>());
        let flops = 2.0 * batch * heads * rows * (capacity - masked).max(0.0) * columns;
        let bytes = moved(self.tensors().into_iter().chain(self.mask));
        self.length.is_none().then_some((bytes, flops as u64))
    }

    /// The same operands with only a range of the cache.
    pub fn with_keys(&self, range: Range<usize>) -> Result<Self> {
        if range.len() == self.capacity() {
            return Ok(*self);
        }
        Ok(Self {
            keys: self.keys.slice(ROWS, range.clone())?,
            values: self.values.slice(ROWS, range.clone())?,
            mask: self.mask.map(|mask| mask.slice(3, range)).transpose()?,
            ..*self
        })
    }

    /// Splits the batch, the heads and the rows, and runs each part. A part is halved until it fits the binding range
    /// with `keys` keys, and then until it is not too large or is a single row. `keys` is at most
    /// [`keys_that_bind`](Self::keys_that_bind).
    pub fn each_part(
        &self,
        keys: usize,
        is_too_large: &impl Fn(&Self) -> bool,
        run: &impl Fn(&Self) -> Result<()>,
    ) -> Result<()> {
        let outermost = || self.extent().iter().position(|&len| len > 1).filter(|_| is_too_large(self));
        let Some(axis) = self.with_keys(0..keys)?.axis_that_must_shrink().or_else(outermost) else {
            return run(self);
        };
        // Query heads are split at the boundaries of KV heads, until only one KV head is left.
        let unit = if axis == HEADS && self.kv_heads() > 1 { self.heads_per_key() } else { 1 };
        let len = self.extent()[axis];
        let middle = (len / unit).next_power_of_two() / 2 * unit;
        [0..middle, middle..len]
            .into_iter()
            .try_for_each(|range| self.part(axis, range)?.each_part(keys, is_too_large, run))
    }

    /// The axis with the largest span in a tensor that exceeds the binding range.
    fn axis_that_must_shrink(&self) -> Option<usize> {
        if self.sinks.iter().chain(&self.slopes).any(|vector| vector.bytes().len() > self.room) {
            return Some(HEADS);
        }
        let cache = [self.keys, self.values].map(|tensor| (tensor, HEADS));
        let others = [self.query, self.out.view()].into_iter().chain(self.mask).map(|tensor| (tensor, ROWS));
        let (tensor, last) = others.chain(cache).find(|(tensor, _)| tensor.bytes().len() > self.room)?;
        (0..=last).max_by_key(|&axis| (tensor.layout.dims()[axis] - 1) * tensor.layout.steps()[axis])
    }

    fn part(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let cache = |tensor: Tensor<'a>| match axis {
            BATCH => tensor.slice(axis, range.clone()),
            HEADS => tensor.slice(axis, range.start / self.heads_per_key()..range.end.div_ceil(self.heads_per_key())),
            _ => Ok(tensor),
        };
        let of_heads = |vector: Tensor<'a>| if axis == HEADS { vector.slice(0, range.clone()) } else { Ok(vector) };
        Ok(Self {
            query: self.query.slice(axis, range.clone())?,
            keys: cache(self.keys)?,
            values: cache(self.values)?,
            mask: self.mask.map(|mask| mask.slice(axis, range.clone())).transpose()?,
            out: self.out.slice(axis, range.clone())?,
            sinks: self.sinks.map(of_heads).transpose()?,
            slopes: self.slopes.map(of_heads).transpose()?,
            future: if axis == ROWS { self.future.saturating_sub(range.start) } else { self.future },
            ..*self
        })
    }

    /// The push constants for a part whose keys start at `first_key` of a cache of `capacity`.
    pub fn push(&self, first_key: usize, capacity: usize, splits: usize) -> Push {
        Push {
            query_strides: strides(&self.query),
            heads_per_key: self.heads_per_key() as u32,
            key_strides: strides(&self.keys),
            rows: self.extent()[ROWS] as u32,
            value_strides: strides(&self.values),
            future: self.future.try_into().unwrap_or(u32::MAX),
            mask_strides: self.mask.as_ref().map_or([0; 3], strides),
            capacity: capacity as u32,
            out_strides: strides(&self.out.view()),
            first_key: first_key as u32,
            bound_keys: self.capacity() as u32,
            splits: splits as u32,
            scale: self.scale / self.soft_cap.unwrap_or(1.0),
            cap: self.soft_cap.unwrap_or(0.0),
        }
    }

    /// The constants of `operands.glsl`, with a kernel's own left at their defaults.
    pub fn constants(&self) -> Constants {
        let [key_size, value_size] = self.sizes();
        Constants {
            aligned: self.tensors().iter().all(|tensor| tensor.dtype().is_quantized() || tensor.is_in_packets()),
            format: self.keys.dtype().id(),
            value_format: self.values.dtype().id(),
            query_format: self.query.dtype().id(),
            out_format: self.out.dtype().id(),
            mask_format: format_of(self.mask),
            key_size,
            value_size,
            capped: self.is_capped(),
            sink_format: format_of(self.sinks),
            has_slopes: self.slopes.is_some(),
            ..Constants::DEFAULT
        }
    }

    /// The bindings, with the kernel-specific ones left as `None`.
    pub fn buffers(&self) -> Buffers<'a> {
        Buffers {
            query: self.query.bytes(),
            keys: self.keys.bytes(),
            values: self.values.bytes(),
            mask: self.mask.map(|mask| mask.bytes()),
            length: self.length,
            out: self.out.bytes(),
            sinks: self.sinks.map(|sinks| sinks.bytes()),
            slopes: self.slopes.map(|slopes| slopes.bytes()),
            slots: None,
            counters: None,
            kinds: None,
        }
    }
}

/// The strides of the three outer axes of a tensor that fits a binding. They count blocks if it is quantized.
pub fn strides(tensor: &Tensor) -> [u32; 3] {
    let [batch, heads, rows, _] = strided::strides(tensor);
    [batch, heads, rows]
}
