//! Hyper-connections, as in DeepSeek-V4: each token has several residual streams, `[1, tokens, streams, width]`.

use super::{Lowering, ROW};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, Op, Reduction, Value};

const STREAMS: usize = 2;

/// Each iteration adds four steps to a program. Models have 20.
const MAX_ITERATIONS: usize = 256;

impl Lowering<'_> {
    fn sum_along(self, x: Value, axis: usize) -> Result<Value> {
        self.p.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![axis] }, [x])
    }

    /// A source with one row for each token, as one column for each token.
    fn columns(self, index: usize) -> Result<Value> {
        self.p.permute(self.source(index)?, &[0, 2, ROW, 1])
    }

    /// A layer's input is a weighted sum of the streams.
    pub fn merge_streams(self) -> Result<()> {
        let Self { p, reader, out, .. } = self;
        let (weights, scale) = if reader.int(1) == 0 {
            reader.allow(0, |scale| scale as u32 == 1f32.to_bits());
            (self.columns(1)?, 1.0)
        } else {
            (p.unary(self.source(1)?, Activation::Sigmoid)?, reader.float(0))
        };
        let terms = p.mul(p.mul(self.source(0)?, weights)?, p.scalar(scale))?;
        p.assign(p.transpose(out, 1, STREAMS)?, self.sum_along(terms, STREAMS)?)
    }

    /// Each stream gets its share of a layer's output, and a mixture of the old streams.
    pub fn update_streams(self) -> Result<()> {
        let (p, mut streams) = (self.p, self.source(1)?);
        let shares = p.mul(p.transpose(self.source(0)?, 1, STREAMS)?, self.columns(2)?)?;
        if self.reader.optional(3).is_some() {
            streams = p.matmul(p.transpose(self.source(3)?, STREAMS, ROW)?, streams)?;
        }
        p.apply_into(Op::Binary(Binary::Add), [streams, shares], self.out)
    }

    /// The matrices of those mixtures, which Sinkhorn's iteration makes doubly stochastic.
    pub fn mixing_matrices(self) -> Result<()> {
        let (Self { p, reader, .. }, [_, tokens, streams, _]) = (self, self.node.shape());
        let (epsilon, iterations @ 1..=MAX_ITERATIONS) = (p.scalar(reader.float(0)), reader.count(1)?) else {
            return reader.unknown(1);
        };
        // Before a matrix's logits come those of the two other nodes' weights.
        let matrix =
            |index, count| p.reshape(p.slice(self.source(index)?, ROW, 2 * streams..)?, &[1, count, streams, streams]);
        let logits = p.add(p.mul(matrix(0, tokens)?, p.slice(self.source(1)?, ROW, 2..3)?)?, matrix(2, 1)?)?;
        let start = p.add(p.apply(Op::Softmax { scale: 1.0 }, [logits])?, epsilon)?;
        let mut axes = [STREAMS, ROW].into_iter().cycle().take(2 * iterations - 1);
        p.assign(self.out, axes.try_fold(start, |x, axis| p.div(x, p.add(self.sum_along(x, axis)?, epsilon)?))?)
    }
}
