//! A step with its memory and its number of tokens left out.

use crate::ml::program::fuse::FEW_TOKENS;
use crate::ml::program::launch::launch;
use crate::ml::program::node::{Kernel, Node, Operand, Projection, slot};
use crate::ml::{DType, Op, OwnedTensor, RopeBuilder, TensorType};
use crate::{Result, Stream};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The slots of the inputs that have a row for each token: of [`Op::Matmul`], and of [`Kernel::Projection`].
const MATMUL_ROWS: &[usize] = &[0, MATMUL_RESIDUAL, MATMUL_EXPERTS, 5];
const PROJECTION_ROWS: &[usize] = &[slot::X, slot::EXPERTS, slot::UPDATE, slot::POSITIONS, slot::INDICES];
const MATMUL_BIAS: usize = 2;
const MATMUL_RESIDUAL: usize = 3;
const MATMUL_EXPERTS: usize = 4;

/// The slots of [`Op::Attention`]'s inputs.
const QUERY: usize = 0;
const MASK: usize = 3;

/// The lengths of the cache that attention is compiled for. Its plan depends on their order of magnitude.
const CACHE_LENS: [usize; 4] = [1 << 8, 1 << 10, 1 << 12, 1 << 14];

/// Up to this many tokens may each be a sequence of their own, as when a server decodes.
const MAX_SEQUENCES: usize = 64;

/// A linear layer or attention, with the types of contiguous tensors.
#[derive(Clone)]
pub struct Outline {
    kernel: Kernel,
    rope: Option<RopeBuilder<'static>>,
    inputs: Vec<Option<TensorType>>,
    output: TensorType,
    /// Fusion gives a few tokens other steps than many, so a step for many is of no use below this.
    pub min_tokens: usize,
}

impl Outline {
    /// What the steps that have one outline share, or `None` for a step that is neither a linear layer nor attention.
    pub fn key(step: &Node) -> Option<u64> {
        let (mut hasher, first) = (DefaultHasher::new(), step.input(0)?.place);
        let second = step.input(1)?.place.layout.dims();
        if let Some(Op::Attention(_)) = step.op() {
            // The numbers of query heads and of key heads.
            [first.layout.dims()[1], second[1]].hash(&mut hasher);
        } else if token_slots(&step.kernel).is_some() && (second[..2] == [1, 1] || experts(step).is_some()) {
            // A framework's warm-up may choose every expert, and its real steps only a few.
            let chosen = experts(step).map(|indices| indices.place.width());
            (step.op().is_some(), second, chosen, min_tokens(step)?).hash(&mut hasher);
        } else {
            return None;
        }
        for operand in step.inputs.iter().copied().chain([Some(step.outputs[0])]) {
            hasher.write_u8(operand.map_or(u8::MAX, |operand| operand.place.dtype.id() as u8));
        }
        (first.width(), step.outputs[0].place.width()).hash(&mut hasher);
        Some(hasher.finish())
    }

    /// For a step that has a [key](Self::key). `None` if contiguous tensors would need other pipelines than its own do.
    pub fn of(step: &Node) -> Option<Self> {
        let mut step = step.clone();
        let mut least = 1;
        if let Some(slots) = token_slots(&step.kernel) {
            least = min_tokens(&step)?;
            // With experts, the first axis counts the tokens already.
            if step.op().is_some() && experts(&step).is_none() {
                step.inputs[slot::WEIGHT] = Some(step.input(slot::WEIGHT)?.with_rank(2)?);
                for &slot in slots {
                    let Some(input) = step.input(slot) else { continue };
                    step.inputs[slot] = Some(input.as_rows()?);
                }
                step.outputs[0] = step.outputs[0].as_rows()?;
            }
        }
        let type_of = |operand: Operand| operand.place.tensor_type();
        step.operands().all(|operand| operand.place.layout.has_dense_rows()).then(|| Self {
            rope: step.rope().map(|(settings, _)| settings),
            inputs: step.inputs.iter().map(|input| input.map(type_of)).collect(),
            output: type_of(step.outputs[0]),
            kernel: Kernel::clone(&step.kernel),
            min_tokens: least,
        })
    }

    /// The forms that the step takes for a number of tokens.
    pub fn steps(&self, tokens: usize) -> impl Iterator<Item = Self> {
        let Some(slots) = token_slots(&self.kernel) else {
            let sequences = (2..=MAX_SEQUENCES).contains(&tokens).then_some([tokens, 1]);
            let batches = [[1, tokens]].into_iter().chain(sequences);
            let sizes = batches.flat_map(|batch| CACHE_LENS.map(|keys| (batch, keys)));
            return Vec::from_iter(sizes.filter_map(|(batch, keys)| self.attention(batch, keys))).into_iter();
        };
        // Given many tokens, a projection runs its norms, RoPE and the write to a cache by their own kernels. Programs
        // use those too.
        let has_steps = matches!(self.kernel, Kernel::Projection(_));
        let whole = (!has_steps || tokens <= FEW_TOKENS || tokens.is_power_of_two()).then(|| self.clone());
        let bare = (has_steps && tokens > FEW_TOKENS).then(|| self.bare()).flatten();
        let steps = whole.into_iter().chain(bare).filter_map(|step| step.with_tokens(slots, tokens));
        Vec::from_iter(steps.map(|step| if tokens == 1 { step.with_residual_as_bias() } else { step })).into_iter()
    }

    /// A projection as fusion leaves it for many tokens: with at most a bias, experts and a gate.
    fn bare(&self) -> Option<Self> {
        let Kernel::Projection(settings) = self.kernel else { return None };
        let dtype = if self.writes_cache() { DType::F32 } else { self.output.dtype() };
        Some(Self {
            kernel: Kernel::Projection(Projection { rope: None, ..settings }),
            rope: None,
            inputs: self.inputs.iter().copied().take(slot::NORM).collect(),
            output: TensorType::new(dtype, self.output.shape()).ok()?,
            min_tokens: self.min_tokens,
        })
    }

    /// The residual of a single token is one row, which fusion makes the matmul's bias if it has none.
    fn with_residual_as_bias(mut self) -> Self {
        if let (Kernel::Op(_), [_, _, None, Some(_)]) = (&self.kernel, &self.inputs[..]) {
            self.inputs.swap(MATMUL_BIAS, MATMUL_RESIDUAL);
        }
        self
    }

    fn writes_cache(&self) -> bool {
        self.inputs.get(slot::INDICES).is_some_and(Option::is_some)
    }

    fn with_tokens(mut self, slots: &[usize], tokens: usize) -> Option<Self> {
        let output = (!self.writes_cache()).then_some(&mut self.output);
        let inputs = self.inputs.iter_mut().enumerate().filter(|(slot, _)| slots.contains(slot));
        for rows in inputs.flat_map(|(_, input)| input).chain(output) {
            *rows = TensorType::new(rows.dtype(), &[&[tokens], rows.shape().get(1..)?].concat()).ok()?;
        }
        Some(self)
    }

    fn attention(&self, [batch, rows]: [usize; 2], keys: usize) -> Option<Self> {
        let resized = |of: TensorType, len, width: Option<usize>| {
            let [_, heads, _, own_width] = of.layout().dims();
            TensorType::new(of.dtype(), &[batch, heads, len, width.unwrap_or(own_width)]).ok()
        };
        let mut step = self.clone();
        for (slot, input) in step.inputs.iter_mut().enumerate().take(MASK + 1) {
            let Some(input) = input else { continue };
            *input = match slot {
                QUERY => resized(*input, rows, None),
                MASK => resized(*input, rows, Some(keys)),
                _ => resized(*input, keys, None),
            }?;
        }
        Some(Self { output: resized(self.output, rows, None)?, ..step })
    }

    /// Compiles the step's pipelines. Its tensors are made up, and take no memory.
    pub fn compile(&self, stream: &Stream) -> Result<()> {
        let record = |stream: &Stream| {
            // SAFETY: the recording never runs.
            let make = |of: TensorType| unsafe { OwnedTensor::uninit(stream, of.dtype(), of.shape()) };
            let inputs = self.inputs.iter().map(|input| input.map(make).transpose()).collect::<Result<Vec<_>>>()?;
            let views: Vec<_> = inputs.iter().map(|input| input.as_ref().map(OwnedTensor::view)).collect();
            let rope = self.rope.map(|settings| settings.build(stream)).transpose()?;
            launch(stream, &self.kernel, rope.as_ref(), &views, &[make(self.output)?.view_mut()])
        };
        stream.compile(record).map(drop)
    }
}

/// `None` unless the kernel is a linear layer.
fn token_slots(kernel: &Kernel) -> Option<&'static [usize]> {
    match kernel {
        Kernel::Op(Op::Matmul(options)) if options.transpose_b && !options.strategy.tune => Some(MATMUL_ROWS),
        Kernel::Projection(_) => Some(PROJECTION_ROWS),
        _ => None,
    }
}

/// The indices of a linear layer's experts.
fn experts(step: &Node) -> Option<Operand> {
    step.input(if step.op().is_some() { MATMUL_EXPERTS } else { slot::EXPERTS })
}

/// See [`Outline::min_tokens`].
fn min_tokens(step: &Node) -> Option<usize> {
    let rows = experts(step).or(step.input(slot::X))?.place;
    Some(if rows.layout.len() <= FEW_TOKENS * rows.width() { 1 } else { FEW_TOKENS + 1 })
}
