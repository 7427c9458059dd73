//! The shape rules of matmul, attention, RoPE and the router.

use super::{Rule, broadcasts, ensure, ensure_implemented, ensure_only_settings, invalid};
use crate::Result;
use crate::ml::attention::{MAX_HEAD_SIZE, MAX_KEYS, QUANTIZED_CACHES};
use crate::ml::ids::ResidualUse;
use crate::ml::layout::{KERNEL_RANK, MAX_RANK};
use crate::ml::shaders::MAX_EXPERTS;
use crate::ml::{Attention, DType, Matmul, RopeBuilder, TensorType};

impl Rule<'_> {
    pub fn matmul(self, options: Matmul) -> Result<TensorType> {
        ensure_only_settings(
            options.bias.or(options.residual).or(options.experts).or(options.expert_weights).is_some(),
        )?;
        let (a, b) = (self.at(0), self.at(1));
        self.ensure_input(1, |b| b.shape().len() >= 2, format_args!("be a matrix"))?;
        let is_along_k = options.transpose_b || !b.dtype().is_quantized();
        ensure_implemented(is_along_k, format_args!("a quantized `b` needs `Matmul::linear`"))?;
        let [k, columns] = if options.transpose_b { [b.dims::<2>()[1], b.dims::<2>()[0]] } else { b.dims() };
        ensure(a.dims() == [k], format_args!("the inner sizes of {a} and {b} differ"))?;
        self.ensure_binds(DType::F32, k)?;

        let mut shape = if self.get(4).is_some() { self.routed_rows(options)? } else { self.batched_rows()? };
        self.ensure_input(5, |_| self.get(4).is_some(), format_args!("come with `experts`"))?;
        self.ensure_len(2, columns.saturating_mul(self.get(4).map_or(1, |_| b.dims::<3>()[0])))?;
        shape.push(columns);
        self.ensure_broadcasts(3, &shape)?;
        let keeps_type = a.dtype().is_float() && (b.dtype() == a.dtype() || b.dtype().is_quantized());
        TensorType::new(if keeps_type { a.dtype() } else { DType::F32 }, &shape)
    }

    /// The shape of a matmul's result without its last axis.
    fn batched_rows(self) -> Result<Vec<usize>> {
        let (a, b) = (self.at(0), self.at(1));
        let rank = if b.shape().len() == 2 { a.shape().len().max(1) } else { a.shape().len().max(b.shape().len()) };
        let (mut shape, others) = (a.dims::<MAX_RANK>(), b.dims::<MAX_RANK>());
        for (len, other) in shape[..MAX_RANK - 2].iter_mut().zip(others) {
            let (few, many) = (other.min(*len), other.max(*len));
            *len = match few {
                _ if few == many => few,
                _ if many == 1 => few,
                // With up to four axes, several consecutive batches may share one matrix.
                1.. if few == 1 || rank <= KERNEL_RANK && many.is_multiple_of(few) => many,
                _ => return invalid(format!("the batches of {a} and {b} do not fit together")),
            };
        }
        Ok(shape[MAX_RANK - rank..MAX_RANK - 1].to_vec())
    }

    /// As [`batched_rows`](Self::batched_rows), with experts.
    fn routed_rows(self, options: Matmul) -> Result<Vec<usize>> {
        self.ensure_four_axes()?;
        let ([outer, inner, tokens, chosen], [stacks, experts, ..]) = (self.at(4).dims(), self.at(1).dims::<4>());
        self.ensure_input(4, |_| [outer, inner] == [1, 1], format_args!("be [tokens, chosen]"))?;
        self.ensure_input(1, |_| stacks == 1 && experts > 0, format_args!("be a stack of experts"))?;
        ensure_implemented(
            chosen <= MAX_EXPERTS as usize,
            format_args!("a token chooses {chosen} experts, and may {MAX_EXPERTS}"),
        )?;
        let has_rows = |a: TensorType| match a.dims() {
            [1, own, rows, _] => own == tokens && [1, chosen].contains(&rows) || [own, rows] == [1, tokens],
            _ => false,
        };
        self.ensure_input(
            0,
            has_rows,
            format_args!("have a row for each of {tokens} tokens, or for each of its choices"),
        )?;
        self.ensure_broadcasts(5, &[tokens, chosen])?;
        if self.get(5).is_none() {
            return Ok(vec![tokens, chosen]);
        }
        let is_last = options.residual_use == ResidualUse::AddAfterActivation;
        ensure(is_last, format_args!("with `expert_weights`, the residual must come after the activation"))
            .map(|()| vec![tokens])
    }

    pub fn attention(self, options: Attention) -> Result<TensorType> {
        ensure_only_settings(options.mask.or(options.length).or(options.sinks).is_some())?;
        self.ensure_four_axes()?;
        let (query, keys, values) = (self.at(0), self.at(1), self.at(2));
        let ([batch, heads, rows, size], [cache_batch, kv_heads, capacity, key_size]) = (query.dims(), keys.dims());
        let [cache @ .., value_size] = values.dims::<4>();
        let fits = key_size == size && [1, batch].contains(&cache_batch) && heads.is_multiple_of(kv_heads);
        self.ensure_input(1, |_| fits, format_args!("fit a query of {query}"))?;
        self.ensure_input(2, |_| cache == [cache_batch, kv_heads, capacity], format_args!("fit keys of {keys}"))?;
        let covers =
            |mask: TensorType| mask.dims() == [capacity] && broadcasts(mask.shape(), &[batch, heads, rows, capacity]);
        self.ensure_input(3, covers, format_args!("have {capacity} columns, and broadcast to the rows of {query}"))?;
        self.ensure_len(4, 1)?;
        self.ensure_input(5, |sinks| sinks.len() == heads && sinks.dims() == [heads], format_args!("be [{heads}]"))?;
        for (slot, size) in [(1, size), (2, value_size)] {
            let dtype = self.at(slot).dtype();
            let has_kernel =
                (dtype.is_float() || QUANTIZED_CACHES.contains(&dtype)) && (1..=MAX_HEAD_SIZE).contains(&size);
            ensure_implemented(
                has_kernel && capacity <= MAX_KEYS,
                format_args!(
                    "{}: no kernel takes that type, heads past {MAX_HEAD_SIZE} or so many keys",
                    self.describe(slot)
                ),
            )?;
        }
        options.checked_scale(size, self.get(3).is_some()).or_else(invalid)?;
        TensorType::new(query.dtype(), &[batch, heads, rows, value_size][KERNEL_RANK - query.shape().len().max(1)..])
    }

    pub fn rope(self, settings: RopeBuilder) -> Result<TensorType> {
        ensure_only_settings(settings.has_factors())?;
        self.ensure_four_axes()?;
        let (x, pairs) = (self.at(0), settings.checked_pairs().or_else(invalid)?);
        let (size, rows) = (settings.head_size(), settings.position_rows());
        self.ensure_input(0, |x| x.dims() == [size], format_args!("have heads of {size} elements"))?;
        let tokens = &x.shape()[..x.shape().len().saturating_sub(2)];
        if rows == 1 {
            self.ensure_broadcasts(1, tokens)?;
        } else {
            let fits = |all: TensorType| {
                all.shape().split_first().is_some_and(|(&len, row)| len == rows && broadcasts(row, tokens))
            };
            self.ensure_input(1, fits, format_args!("be {rows} rows that broadcast to {tokens:?}"))?;
        }
        self.ensure_input(
            2,
            |factors| factors.dtype() == DType::F32 && factors.len() == pairs,
            format_args!("be F32[{pairs}]"),
        )?;
        Ok(x)
    }

    pub fn route(self, chosen: usize) -> Result<Vec<TensorType>> {
        let logits = self.at(0);
        let [tokens, experts] = logits.dims();
        self.ensure_input(
            0,
            |_| logits.shape().len() <= 2 && chosen <= experts,
            format_args!("be [tokens, {chosen} or more]"),
        )?;
        ensure_implemented(
            experts <= MAX_EXPERTS as usize,
            format_args!("there are {experts} experts, and may be {MAX_EXPERTS}"),
        )?;
        self.ensure_len(1, experts)?;
        [DType::U32, DType::F32].into_iter().map(|dtype| TensorType::new(dtype, &[tokens, chosen])).collect()
    }
}
