//! The recurrent layers. A recurrence's node holds its output, and after that the snapshots of its state.

use super::{Lowering, ROW};
use lapilli::Result;
use lapilli::ml::{Activation, DType, DeltaNet, Op, Value};

impl Lowering<'_> {
    pub fn short_conv(self) -> Result<()> {
        self.p.apply_into(
            Op::ShortConv(Activation::Identity),
            [self.last_axes(0, 3)?, self.last_axes(1, 2)?],
            self.result(3)?,
        )
    }

    pub fn selective_scan(self) -> Result<()> {
        // Before ggml 0.20 there is no parameter, and one snapshot.
        let snapshots = self.reader.count(0)?.min(self.reader.source(1)?.shape()[1]).max(1);
        let (x, dt, a, b, c) =
            (self.source(1)?, self.last_axes(2, 3)?, self.last_axes(3, 2)?, self.source(4)?, self.source(5)?);
        let inputs = [x, dt, a, b, c, self.source(0)?, self.last_axes(6, 1)?];
        let results = self.p.apply_many(Op::SelectiveScan { snapshots }, inputs)?;
        self.pack(results[0], results[1], 0)
    }

    pub fn gated_delta_net(self) -> Result<()> {
        let (Self { p, reader, .. }, [sequences, tokens, heads, size]) = (self, self.reader.source(2)?.shape());
        let (mut slots, mut state, shape) = (reader.count(0)?, self.source(5)?, [sequences, heads, size, size]);
        // Before ggml 0.15 there is no parameter. The state has the slots, and starts in the first; the newest goes in
        // the last.
        let is_old = slots == 0;
        if is_old {
            (slots, state) = (reader.source(5)?.shape()[2], p.reshape(p.slice(state, 2, ..1)?, &shape)?);
        }
        let snapshots = slots.min(tokens).max(1);
        let delta_net = DeltaNet::new().tiled_heads(true).oldest_first(is_old);
        // It gives the output and the snapshots. The queries and the keys may be shared by the sequences.
        let advance = |[query, key, value, gate, beta]: [Value; 5], state, lengths| {
            let of_each = |x| p.broadcast_to(x, &[&[sequences], &p.type_of(x)?.shape()[1..]].concat());
            let beta = p.reshape(p.slice(beta, ROW, ..1)?, &p.type_of(beta)?.shape()[..ROW])?;
            let inputs =
                [of_each(query)?, of_each(key)?, value, gate, beta, state].map(Some).into_iter().chain([None, lengths]);
            p.apply_many(Op::GatedDeltaNet { snapshots, delta_net }, inputs).map(|results| (results[0], results[1]))
        };

        // For speculative decoding, the state may lag behind. The tokens that were accepted since are then replayed
        // first.
        let mut kept = None;
        if reader.optional(6).is_some() {
            let (keys, gates, pending) = (self.source(6)?, self.source(8)?, reader.count(1)?);
            let inputs = [keys, keys, self.source(7)?, p.slice(gates, 1, ..pending)?, p.slice(gates, 1, pending..)?];
            let (_, replayed) = advance(inputs, state, Some(p.reshape(self.source(9)?, &[sequences])?))?;
            (state, kept) = (p.reshape(replayed, &shape)?, (reader.int(2) != 0).then_some(replayed));
        }
        let (out, states) = advance(
            [self.source(0)?, self.source(1)?, self.source(2)?, self.source(3)?, self.source(4)?],
            state,
            None,
        )?;
        self.pack(out, kept.unwrap_or(states), if is_old { slots.saturating_sub(snapshots) } else { 0 })
    }

    /// Writes a recurrence's results to the node, with `skipped` unused slots before the snapshots.
    fn pack(self, out: Value, snapshots: Value, skipped: usize) -> Result<()> {
        let p = self.p;
        let all = p.strided(self.out, 0, DType::F32, &[self.node.shape().iter().product()], &[1])?;
        let mut start = 0;
        for (part, skipped) in [(out, 0), (snapshots, skipped)] {
            let own = p.type_of(part)?;
            let (count, len) = (own.shape()[0], own.shape()[1..].iter().product::<usize>());
            let range = start + skipped * len..start + (skipped + count) * len;
            start = range.end;
            p.assign(p.reshape(p.slice(all, 0, range)?, own.shape())?, part)?;
        }
        Ok(())
    }
}
