//! The cases, as plain data.

use crate::blocks::{QUANTIZED, name};
use lapilli::ml::DType::{self, Bf16, F16, F32, Q4K, Q6K, Q8_0};
use lapilli::ml::Precision;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Whether A and B are stored transposed. A linear layer's B is.
    Plain { transposed: [bool; 2] },
    /// A linear layer of which each row takes `chosen` matrices out of `batches`.
    Experts { chosen: usize },
    /// A 3×3 convolution with channels last, over square images of this side. N is the channels, and K nine times that.
    Convolution { side: usize },
}

#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    pub kind: Kind,
    /// Of A, B and the output.
    pub dtypes: [DType; 3],
    pub bias: Option<DType>,
    pub precision: Precision,
    pub batches: usize,
    /// M, N and K.
    pub sides: [usize; 3],
    /// Whether successive calls take different matrices, so that none is in the cache.
    pub is_cold: bool,
    /// Whether its figure is a rate, rather than a time.
    pub is_rate: bool,
}

const LINEAR: Kind = Kind::Plain { transposed: [false, true] };

impl Recipe {
    fn new(name: String, kind: Kind, dtypes: [DType; 3], sides: [usize; 3]) -> Self {
        Self {
            name,
            kind,
            dtypes,
            bias: None,
            precision: Precision::Mixed,
            batches: 1,
            sides,
            is_cold: false,
            is_rate: false,
        }
    }

    fn square(dtype: DType, side: usize) -> Self {
        let (name, kind) = (format!("matmul_{}_{side}", name(dtype)), Kind::Plain { transposed: [false; 2] });
        Self { is_rate: true, ..Self::new(name, kind, [dtype; 3], [side; 3]) }
    }

    fn prompt(weights: DType, sides @ [m, n, k]: [usize; 3]) -> Self {
        Self {
            is_rate: true,
            ..Self::new(format!("linear_{}_{m}x{n}x{k}", name(weights)), LINEAR, [F32, weights, F32], sides)
        }
    }

    fn convolution(name: &str, [images, channels, side]: [usize; 3]) -> Self {
        let sides = [images * side * side, channels, 9 * channels];
        Self { is_rate: true, ..Self::new(name.to_owned(), Kind::Convolution { side }, [F16; 3], sides) }
    }

    fn cold(name: String, weights: DType, sides: [usize; 3]) -> Self {
        Self { is_cold: true, ..Self::new(name, LINEAR, [F32, weights, F32], sides) }
    }

    fn experts(name: String, [experts, chosen]: [usize; 2], sides: [usize; 3]) -> Self {
        Self { kind: Kind::Experts { chosen }, batches: experts, ..Self::cold(name, Q4K, sides) }
    }

    /// A line of `shapes.txt`.
    fn parse(line: &str) -> Option<Self> {
        let &[group, dtype, layout, sides] = &line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let &[batches, m, n, k] = &sides.split('x').map(|side| side.parse().ok()).collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let kind = Kind::Plain { transposed: [layout.starts_with('t'), layout.ends_with('t')] };
        let dtypes = [[F16, Bf16, F32].into_iter().find(|&known| name(known) == dtype)?; 3];
        Some(Self { batches, ..Self::new(format!("shape_{group}_{dtype}_{layout}_{sides}"), kind, dtypes, [m, n, k]) })
    }

    pub fn flops(&self) -> f64 {
        let repeats = if let Kind::Experts { chosen } = self.kind { chosen } else { self.batches };
        2.0 * (repeats * self.sides.iter().product::<usize>()) as f64
    }
}

/// One small case of each kind.
pub fn quick() -> Vec<Recipe> {
    vec![
        Recipe::square(F16, 128),
        Recipe::square(F32, 128),
        Recipe::prompt(Q4K, [32, 64, 256]),
        Recipe::convolution("conv3x3_1x64x10", [1, 64, 10]),
        Recipe::experts("experts_q4_k_tokens16".to_owned(), [8, 2], [16, 64, 256]),
    ]
}

pub fn all() -> Vec<Recipe> {
    let mut all =
        vec![Recipe::square(F16, 4096), Recipe::square(F32, 4096), Recipe::convolution("conv3x3", [32, 256, 56])];
    // The layers of three language models, on a prompt of 512 tokens.
    let layers = [
        (F16, 576, 576),
        (F16, 1536, 576),
        (F16, 4096, 4096),
        (Q8_0, 2048, 2048),
        (Q8_0, 8192, 2048),
        (Q4K, 4096, 4096),
        (Q4K, 14_336, 4096),
        (Q4K, 4096, 14_336),
    ];
    all.extend(layers.map(|(weights, n, k)| Recipe::prompt(weights, [512, n, k])));

    // The batches of a server, on the layers of Llama 3 8B.
    let batch =
        |weights, rows| Recipe::cold(format!("matmul_{}_rows{rows}", name(weights)), weights, [rows, 14_336, 4096]);
    all.extend([1, 2, 4, 8, 16, 32, 64, 128].map(|rows| batch(Q4K, rows)));
    let others = QUANTIZED.into_iter().filter(|&weights| weights != Q4K);
    all.extend(others.flat_map(|weights| [8, 64].map(|rows| batch(weights, rows))));
    let batch_of = |weights, sides @ [m, n, k]: [usize; 3]| {
        Recipe::cold(format!("batch_{}_{m}x{n}x{k}", name(weights)), weights, sides)
    };
    for [n, k] in [[1024, 4096], [4096, 4096], [4096, 14_336]] {
        all.extend([1, 2, 4, 8, 16, 64].map(|m| batch_of(Q4K, [m, n, k])));
        all.extend([1, 4].map(|m| batch_of(Q6K, [m, n, k])));
    }
    // Those of Llama 3.2 1B.
    for [n, k] in [[512, 2048], [2048, 2048], [16_384, 2048], [2048, 8192]] {
        all.extend([1, 4].map(|m| batch_of(Q8_0, [m, n, k])));
    }
    all.extend([2, 8, 32].map(|rows| batch(F16, rows)));
    let renamed = |suffix: &str, recipe: Recipe| Recipe { name: format!("{}_{suffix}", recipe.name), ..recipe };
    all.push(renamed("f16_input", Recipe { dtypes: [F16, Q4K, F32], ..batch(Q4K, 1) }));
    all.push(renamed("f16_bias", Recipe { bias: Some(F16), ..batch(Q4K, 1) }));
    // As llama.cpp runs them.
    let fast = |recipe| renamed("fast", Recipe { precision: Precision::Fast, ..recipe });
    all.push(fast(batch(Q4K, 8)));
    all.extend(
        [(Q8_0, [512, 2048, 2048]), (Q8_0, [512, 8192, 2048]), (Q4K, [64, 14_336, 4096])]
            .map(|(weights, sides)| fast(Recipe::prompt(weights, sides))),
    );

    // The experts of Qwen3 30B-A3B, each beside a dense layer with as many multiplications.
    for tokens in [1, 16, 512] {
        all.push(Recipe::experts(format!("experts_q4_k_tokens{tokens}"), [128, 8], [tokens, 768, 2048]));
        all.push(Recipe::cold(format!("experts_dense_tokens{tokens}"), Q4K, [tokens, 8 * 768, 2048]));
    }

    for weights in [F16, Bf16] {
        let recipe = Recipe::experts(format!("experts_{}_tokens512", name(weights)), [128, 8], [512, 768, 2048]);
        all.push(Recipe { dtypes: [F32, weights, F32], ..recipe });
    }

    for sides @ [m, n, k] in [[1, 4096, 4096], [64, 4096, 4096], [4096, 3072, 768]] {
        all.push(Recipe::new(format!("matmul_f16_{m}x{n}x{k}"), LINEAR, [F16; 3], sides));
    }
    let transposed = Kind::Plain { transposed: [true, false] };
    all.push(Recipe::new("matmul_f16_tn_768x3072x4096".to_owned(), transposed, [F16; 3], [768, 3072, 4096]));
    all.extend(
        include_str!("../../peers/shapes.txt").lines().filter(|line| !line.starts_with('#')).filter_map(Recipe::parse),
    );
    all
}
