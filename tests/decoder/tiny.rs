//! Writes tiny random models as transformers would save them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use lapilli::ml::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The vocabulary is three special tokens, the 256 bytes, these, and then words that fill it up.
const PIECES: [&str; 4] = ["▁", "a", "b", "▁a"];
pub const FIRST_BYTE: u32 = 3;
const VOCABULARY: usize = 701;

pub struct Tiny {
    config: Value,
    /// The shape and type of each tensor.
    pub tensors: BTreeMap<String, (Vec<usize>, Dtype)>,
    pub shards: usize,
}

impl Tiny {
    /// A model of awkward sizes, whose configuration has `changes` laid over it.
    pub fn new(changes: Value) -> Self {
        let mut config = json!({
            "model_type": "llama", "num_hidden_layers": 2, "hidden_size": 60, "intermediate_size": 77,
            "num_attention_heads": 6, "vocab_size": VOCABULARY, "max_position_embeddings": 64, "rms_norm_eps": 1e-5,
        });
        merge(&mut config, changes);
        let tensors = shapes(&config).into_iter().map(|(name, shape)| (name, (shape, Dtype::F32))).collect();
        Self { config, tensors, shards: 1 }
    }

    pub fn plain() -> Self {
        Self::new(json!({}))
    }

    /// Changes the configuration, and leaves the tensors as they are.
    pub fn claiming(mut self, changes: Value) -> Self {
        merge(&mut self.config, changes);
        self
    }

    /// Stores the tensors whose names contain `part` as `dtype`.
    pub fn storing(mut self, part: &str, dtype: Dtype) -> Self {
        self.tensors.iter_mut().filter(|(name, _)| name.contains(part)).for_each(|(_, tensor)| tensor.1 = dtype);
        self
    }

    pub fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        write_json(folder.path(), "config.json", &self.config);
        write_json(folder.path(), "tokenizer.json", &tokenizer());

        let mut rng = fastrand::Rng::with_seed(7);
        let data: Vec<_> = self.tensors.values().map(|(shape, dtype)| random_bytes(&mut rng, shape, *dtype)).collect();
        let mut files = BTreeMap::<_, Vec<_>>::new();
        let mut weight_map = BTreeMap::new();
        for (i, (name, (shape, dtype))) in self.tensors.iter().enumerate() {
            let file = match self.shards {
                1 => "model.safetensors".to_owned(),
                shards => format!("model-{:05}-of-{shards:05}.safetensors", i % shards + 1),
            };
            weight_map.insert(name, file.clone());
            files.entry(file).or_default().push((name, TensorView::new(*dtype, shape.clone(), &data[i]).unwrap()));
        }
        for (file, tensors) in files {
            fs::write(folder.path().join(file), safetensors::serialize(tensors, None).unwrap()).unwrap();
        }
        if self.shards > 1 {
            write_json(folder.path(), "model.safetensors.index.json", &json!({ "weight_map": weight_map }));
        }
        folder
    }
}

pub fn write_json(folder: &Path, name: &str, value: &Value) {
    fs::write(folder.join(name), value.to_string()).unwrap();
}

fn merge(config: &mut Value, changes: Value) {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
}

fn shapes(config: &Value) -> Vec<(String, Vec<usize>)> {
    let number = |key: &str| config[key].as_u64().map(|value| value as usize);
    let [layers, width, mlp, heads, vocabulary] =
        ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"]
            .map(|key| number(key).unwrap());
    let head_dim = number("head_dim").unwrap_or(width / heads);
    let (query, key) = (heads * head_dim, number("num_key_value_heads").unwrap_or(heads) * head_dim);
    let (attention_bias, mlp_bias) = (config["attention_bias"] == true, config["mlp_bias"] == true);
    let qkv_bias = attention_bias || config["model_type"] == "qwen2";

    let mut shapes = vec![
        ("model.embed_tokens.weight".to_owned(), vec![vocabulary, width]),
        ("model.norm.weight".to_owned(), vec![width]),
    ];
    if config["tie_word_embeddings"] != true {
        shapes.push(("lm_head.weight".to_owned(), vec![vocabulary, width]));
    }
    for layer in 0..layers {
        for norm in ["input_layernorm", "post_attention_layernorm"] {
            shapes.push((format!("model.layers.{layer}.{norm}.weight"), vec![width]));
        }
        for (name, rows, columns, biased) in [
            ("self_attn.q_proj", query, width, qkv_bias),
            ("self_attn.k_proj", key, width, qkv_bias),
            ("self_attn.v_proj", key, width, qkv_bias),
            ("self_attn.o_proj", width, query, attention_bias),
            ("mlp.gate_proj", mlp, width, mlp_bias),
            ("mlp.up_proj", mlp, width, mlp_bias),
            ("mlp.down_proj", width, mlp, mlp_bias),
        ] {
            shapes.push((format!("model.layers.{layer}.{name}.weight"), vec![rows, columns]));
            shapes.extend(biased.then(|| (format!("model.layers.{layer}.{name}.bias"), vec![rows])));
        }
    }
    shapes
}

/// Values large enough that attention is far from uniform, so that a wrong position or head shows in the logits.
fn random_bytes(rng: &mut fastrand::Rng, shape: &[usize], dtype: Dtype) -> Vec<u8> {
    let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
    let values = (0..shape.iter().product()).map(|_: usize| mean + 0.6 * (rng.f32() - 0.5));
    match dtype {
        Dtype::F32 => values.flat_map(f32::to_le_bytes).collect(),
        Dtype::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Dtype::BF16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        other => vec![0; values.len() * other.bitsize() / 8],
    }
}

/// A tokenizer of Llama 2's kind: it adds a first token, marks spaces, and spells what it does not know in bytes.
fn tokenizer() -> Value {
    let special = ["<unk>", "<s>", "</s>"];
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let words = (0u32..).map(|number| format!("▁{number}"));
    let pieces = special.map(String::from).into_iter().chain(bytes).chain(PIECES.map(String::from));
    let vocabulary: BTreeMap<String, u32> = pieces.chain(words).take(VOCABULARY).zip(0..).collect();
    let added = special.map(|content| {
        json!({
            "id": vocabulary[content], "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    json!({
        "added_tokens": added,
        "truncation": { "max_length": 4, "stride": 0, "strategy": "LongestFirst" },
        "pre_tokenizer": { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false },
        "model": { "type": "BPE", "byte_fallback": true, "vocab": vocabulary, "merges": ["▁ a"] },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{ "SpecialToken": { "id": "<s>", "type_id": 0 } }, { "Sequence": { "id": "A", "type_id": 0 } }],
            "pair": [{ "Sequence": { "id": "A", "type_id": 0 } }, { "Sequence": { "id": "B", "type_id": 0 } }],
            "special_tokens": { "<s>": { "id": "<s>", "ids": [1], "tokens": ["<s>"] } },
        },
        "decoder": { "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ] },
    })
}
