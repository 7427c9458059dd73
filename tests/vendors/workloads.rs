//! Real jobs at their real sizes, which are only compiled. One layer stands for all the layers of a model.

use lapilli::fft::{Complex, Planner, Sample};
use lapilli::image::{self, Adjustments, Edit, Format, Haze, ImageBuffer, Local, Mask, Noise, Shape, Warp};
use lapilli::ml::DType::{self, F16, F32, Q4K, Q6K, Q8_0, U32};
use lapilli::ml::{
    self, Activation, Attention, Conv, Matmul, MatmulPlan, Op, OwnedTensor, Pool2d, Program, ProgramBuilder, Reduction,
    Rope, Routing, Sampling, Value,
};
use lapilli::{Device, Kernel, Result, Stream};

/// It compiles a job, and returns its kernels.
pub type Work = Box<dyn Fn(&Stream) -> Result<Vec<Kernel>>>;

pub fn all(device: &Device) -> Vec<(String, Work)> {
    let mut all: Vec<(String, Work)> = Vec::new();
    for (name, decoder, batches) in DECODERS {
        let case = |&tokens: &usize| (format!("{name}/{tokens}"), program(move |p| decoder.layer(p, tokens)));
        all.extend(batches.iter().map(case));
    }
    for (suffix, dtype) in [("f16", F16), ("f32", F32)] {
        all.push((format!("cnn/{suffix}"), program(move |p| cnn(p, dtype))));
        all.push((format!("encoder/{suffix}"), program(move |p| encoder(p, dtype))));
    }
    // One of each other family of formats: plain blocks, split bits, a table of levels, a large codebook, and 4-bit floats.
    for format in [DType::Q4_0, DType::Q5K, DType::Iq4Xs, DType::Iq2S, DType::Mxfp4] {
        let linear = |tokens| program(move |p| p.dense(p.input(F32, &[tokens, 4096])?, format, 4096));
        all.extend([1, 64].map(|tokens| (format!("format/{format:?}/{tokens}").to_lowercase(), linear(tokens))));
    }
    for (size, tokens) in [64, 128, 256].into_iter().flat_map(|size| [(size, 1), (size, 512)]) {
        all.push((format!("head{size}/{tokens}"), program(move |p| grouped_attention(p, size, tokens))));
    }
    all.push(("fft/4096".into(), Box::new(|stream| fft::<Complex<f32>>(stream, &[4096]))));
    all.push(("fft/1009".into(), Box::new(|stream| fft::<Complex<f32>>(stream, &[1009]))));
    all.push(("fft/1080x1920".into(), Box::new(|stream| fft::<f32>(stream, &[1080, 1920]))));
    all.push(("photo".into(), Box::new(|stream: &Stream| stream.compile(photo))));
    // The planner may choose any of the class's tilings for some shape. Stream-K needs the most registers.
    for plan in MatmulPlan::all(device) {
        if let Some(tiling) = plan.to_string().strip_suffix("/stream") {
            all.push((
                format!("tiling/{tiling}"),
                Box::new(move |stream: &Stream| stream.compile(|stream| forced(stream, plan))),
            ));
        }
    }
    all
}

/// A program's builder, with the stream on which its weights are made up.
struct Model<'a> {
    builder: ProgramBuilder,
    stream: &'a Stream,
}

impl std::ops::Deref for Model<'_> {
    type Target = ProgramBuilder;

    fn deref(&self) -> &ProgramBuilder {
        &self.builder
    }
}

impl Model<'_> {
    fn weight(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.constant(&OwnedTensor::zeros(self.stream, dtype, shape)?)
    }

    fn width(&self, x: Value) -> Result<usize> {
        Ok(self.type_of(x)?.shape().last().copied().unwrap_or(1))
    }

    fn dense(&self, x: Value, dtype: DType, outputs: usize) -> Result<Value> {
        self.linear(x, self.weight(dtype, &[outputs, self.width(x)?])?)
    }

    fn rms_norm(&self, x: Value) -> Result<Value> {
        self.apply(Op::RmsNorm { epsilon: 1e-5 }, [x, self.weight(F32, &[self.width(x)?])?])
    }
}

fn program(nodes: impl Fn(&Model) -> Result<Value> + 'static) -> Work {
    Box::new(move |stream| {
        stream.compile(|stream| {
            let model = Model { builder: Program::builder(stream.device()), stream };
            let output = nodes(&model)?;
            model.builder.compile(stream, &[output]).map(drop)
        })
    })
}

#[derive(Clone, Copy)]
struct Decoder {
    width: usize,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    hidden: usize,
    /// The number of experts, and how many of them each token chooses.
    experts: Option<[usize; 2]>,
    /// The format of most weights, and that of the down projection and the logits.
    formats: [DType; 2],
    /// Whether attention gets a mask, as it does from llama.cpp.
    has_mask: bool,
}

const LLAMA_8B: Decoder = Decoder {
    width: 4096,
    heads: 32,
    kv_heads: 8,
    head_size: 128,
    hidden: 14_336,
    experts: None,
    formats: [Q4K, Q6K],
    has_mask: true,
};
const LLAMA_1B: Decoder = Decoder { width: 2048, head_size: 64, hidden: 8192, has_mask: false, ..LLAMA_8B };
const QWEN3_30B_A3B: Decoder = Decoder { width: 2048, kv_heads: 4, hidden: 768, experts: Some([128, 8]), ..LLAMA_8B };

/// Each with the numbers of tokens in a batch.
const DECODERS: [(&str, Decoder, &[usize]); 4] = [
    ("llama-8b.q4_k_m", LLAMA_8B, &[1, 4, 32, 512]),
    ("llama-1b.q8_0", Decoder { formats: [Q8_0; 2], ..LLAMA_1B }, &[1, 8, 512]),
    ("llama-1b.f16", Decoder { formats: [F16; 2], ..LLAMA_1B }, &[1, 16, 512]),
    ("qwen3-30b-a3b.q4_k_m", QWEN3_30B_A3B, &[1, 16, 512]),
];

const CONTEXT: usize = 4096;
const VOCABULARY: usize = 128_256;

impl Decoder {
    /// From the tokens, through one layer, to the next token.
    fn layer(self, p: &Model, tokens: usize) -> Result<Value> {
        let embeddings = p.weight(self.formats[0], &[VOCABULARY, self.width])?;
        let x = p.cast(p.apply(Op::Gather, [embeddings, p.input(U32, &[tokens])?])?, F32)?;
        let x = p.add(x, self.attention(p, p.rms_norm(x)?, tokens)?)?;
        let x = p.add(x, self.mlp(p, p.rms_norm(x)?)?)?;
        let logits = p.dense(p.rms_norm(p.slice(x, 0, tokens - 1..)?)?, self.formats[1], VOCABULARY)?;
        p.apply(Op::Sample(Sampling::new(0.8).top_k(40)), [logits, p.input(U32, &[1])?])
    }

    fn attention(self, p: &Model, x: Value, tokens: usize) -> Result<Value> {
        let (size, positions) = (self.head_size, p.input(U32, &[tokens])?);
        let project = |heads| p.reshape(p.dense(x, self.formats[0], heads * size)?, &[tokens, heads, size]);
        let rotated = |heads| p.apply(Op::Rope(Rope::builder(size)), [project(heads)?, positions]);
        let cached = |rows| {
            let cache = p.variable(&mut OwnedTensor::zeros(p.stream, F16, &[CONTEXT, self.kv_heads * size])?)?;
            p.apply_into(Op::Scatter, [cache, p.reshape(rows, &[tokens, self.kv_heads * size])?, positions], cache)?;
            p.transpose(p.reshape(cache, &[CONTEXT, self.kv_heads, size])?, 0, 1)
        };
        let query = p.transpose(rotated(self.heads)?, 0, 1)?;
        let (keys, values) = (cached(rotated(self.kv_heads)?)?, cached(project(self.kv_heads)?)?);
        let mask = self.has_mask.then(|| p.input(F16, &[tokens, CONTEXT])).transpose()?;
        let op = Op::Attention(Attention::new().causal(!self.has_mask));
        let mixed = p.transpose(p.apply(op, [Some(query), Some(keys), Some(values), mask])?, 0, 1)?;
        p.dense(p.reshape(mixed, &[tokens, self.heads * size])?, self.formats[0], self.width)
    }

    fn mlp(self, p: &Model, x: Value) -> Result<Value> {
        let [format, down_format] = self.formats;
        let gated = |gate, up| p.mul(p.unary(gate, Activation::Silu)?, up);
        let Some([experts, chosen]) = self.experts else {
            let hidden = gated(p.dense(x, format, self.hidden)?, p.dense(x, format, self.hidden)?)?;
            return p.dense(hidden, down_format, self.width);
        };
        let routes = p.apply_many(Op::Route { chosen, routing: Routing::softmax() }, [p.dense(x, F32, experts)?])?;
        let routed = |x, format, outputs, weights| {
            let stack = p.weight(format, &[experts, outputs, p.width(x)?])?;
            p.apply(Op::Matmul(Matmul::linear()), [Some(x), Some(stack), None, None, Some(routes[0]), weights])
        };
        let hidden = gated(routed(x, format, self.hidden, None)?, routed(x, format, self.hidden, None)?)?;
        routed(hidden, down_format, self.width, Some(routes[1]))
    }
}

/// Attention alone, with four query heads for each head of the cache. Gemma's heads have 256 elements.
fn grouped_attention(p: &Model, size: usize, tokens: usize) -> Result<Value> {
    let cache = || p.input(F16, &[8, CONTEXT, size]);
    p.apply(Op::Attention(Attention::new().causal(true)), [p.input(F32, &[32, tokens, size])?, cache()?, cache()?])
}

/// ResNet-50's stem and first bottleneck on eight images, and then a strided and a depthwise convolution.
fn cnn(p: &Model, dtype: DType) -> Result<Value> {
    let conv = |x, outputs, side: usize, options: Conv<'static>, groups| {
        let filters = p.weight(dtype, &[outputs, p.type_of(x)?.shape()[1] / groups, side, side])?;
        let options = options.padding(&[[side / 2; 2]; 2]).groups(groups);
        p.apply(Op::Conv(options), [x, filters, p.weight(dtype, &[outputs])?])
    };
    let (plain, strided, relu) = (Conv::new(), Conv::new().stride(&[2, 2]), |x| p.unary(x, Activation::Relu));
    let stem = relu(conv(p.input(dtype, &[8, 3, 224, 224])?, 64, 7, strided, 1)?)?;
    let x = p.apply(Op::Pool2d(Pool2d::max([3, 3]).stride([2, 2]).padding([1, 1])), [stem])?;
    let inner = relu(conv(relu(conv(x, 64, 1, plain, 1)?)?, 64, 3, plain, 1)?)?;
    let x = relu(p.add(conv(inner, 256, 1, plain, 1)?, conv(x, 256, 1, plain, 1)?)?)?;
    let x = relu(conv(relu(conv(x, 256, 3, strided, 1)?)?, 256, 3, plain, 256)?)?;
    let pooled = p.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![2, 3] }, [x])?;
    p.apply(Op::Softmax { scale: 1.0 }, [p.dense(p.reshape(pooled, &[8, 256])?, dtype, 1000)?])
}

/// A layer of BERT-base, on eight sequences of 384 tokens.
fn encoder(p: &Model, dtype: DType) -> Result<Value> {
    let [batch, tokens, heads, size, width] = [8, 384, 12, 64, 768];
    let vector = |len| p.weight(dtype, &[len]);
    let linear = |x, outputs| p.add(p.dense(x, dtype, outputs)?, vector(outputs)?);
    let norm = |x| p.apply(Op::LayerNorm { epsilon: 1e-12 }, [x, vector(width)?, vector(width)?]);
    let x = p.input(dtype, &[batch, tokens, width])?;
    let project = || p.transpose(p.reshape(linear(x, width)?, &[batch, tokens, heads, size])?, 1, 2);
    let mixed = p.apply(Op::Attention(Attention::new()), [project()?, project()?, project()?])?;
    let x = norm(p.add(x, linear(p.reshape(p.transpose(mixed, 1, 2)?, &[batch, tokens, width])?, width)?)?)?;
    norm(p.add(x, linear(p.unary(linear(x, 4 * width)?, Activation::Gelu)?, width)?)?)
}

fn fft<S: Sample>(stream: &Stream, shape: &[usize]) -> Result<Vec<Kernel>> {
    Planner::new(stream.device()).builder::<S>(shape).kernels()
}

/// Every stage of the pipeline, on 24 megapixels.
fn photo(stream: &Stream) -> Result<()> {
    let (size, mut edit) = ([6000, 4000], Edit::default());
    edit.warp = Some(Warp::crop([3000.0, 2000.0], size, 0.03));
    (edit.haze, edit.noise) = (Some(Haze::new(0.4)), Some(Noise::new(0.6, 0.8)));
    let mask = Mask::new(Shape::luminance(0.7, 1.0, 0.2)).feather(32).refine(32);
    edit.locals.push(Local::new(mask, Adjustments::default()));
    let image = || ImageBuffer::zeros(stream, size, Format::RGBA_SRGB8);
    image::Pipeline::new(stream, &image()?, &mut image()?, &edit).map(drop)
}

/// A linear layer on one plan, with the first of these operands that it suits. Unrounded floats come first, since a
/// tiling that can compensate its sums then keeps them twice.
fn forced(stream: &Stream, plan: MatmulPlan) -> Result<()> {
    let operands = [(2048, F32, F32), (2048, F16, F16), (2048, F32, Q4K), (8, F32, F16), (8, F32, Q4K)];
    let fast = (operands[2], Matmul::linear().precision(ml::Precision::Fast));
    for ((rows, a, b), options) in operands.map(|operands| (operands, Matmul::linear())).into_iter().chain([fast]) {
        let tensor = |dtype, rows| OwnedTensor::zeros(stream, dtype, &[rows, 4096]);
        let (a, b, mut out) = (tensor(a, rows)?, tensor(b, 4096)?, tensor(F32, rows)?);
        let suitable = options.plans(stream, a.view(), b.view(), out.view_mut())?;
        let tiling = |plan: MatmulPlan| plan.to_string().split('/').next().map(str::to_owned);
        if suitable.iter().any(|&(other, _)| tiling(other) == tiling(plan)) {
            return ml::matmul(stream, &a, &b, &mut out, options.plan(Some(plan)));
        }
    }
    Ok(())
}
