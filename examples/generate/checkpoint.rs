//! Loads weights from a folder of safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::config::Config;
use super::files;
use super::weights::{self, Format, Tensor, Weights};

/// The memory-mapped files of a model.
pub struct Checkpoint {
    shards: Vec<(PathBuf, Mmap)>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let names = if folder.join(files::WEIGHTS).exists() {
            BTreeSet::from([files::WEIGHTS.to_owned()])
        } else if folder.join(files::WEIGHTS_INDEX).exists() {
            shard_names(folder)?
        } else {
            bail!("{} has neither {} nor {}", folder.display(), files::WEIGHTS, files::WEIGHTS_INDEX);
        };
        let shards = names.into_iter().map(|name| {
            let path = folder.join(name);
            // SAFETY: the file must not change while it is mapped. A download renames only a complete file into place,
            // and the user is trusted not to rewrite a model that is running.
            let map = File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
            map.with_context(|| format!("cannot read {}", path.display())).map(|map| (path, map))
        });
        Ok(Self { shards: shards.collect::<Result<_>>()? })
    }

    /// The tensors that `config` requires. Fails if one is missing or has the wrong shape, or if any tensor is unused.
    pub fn weights(&self, config: &Config) -> Result<Weights<'_>> {
        let mut tensors = self.tensors()?;
        // Tied matrices may be stored under either name.
        if config.tied && !tensors.contains_key(weights::EMBEDDING) {
            let output = tensors.remove(weights::OUTPUT);
            tensors.extend(output.map(|output| (weights::EMBEDDING.to_owned(), output)));
        }
        // As in transformers, a stored output matrix is used even if the configuration says that it is tied.
        let config = Config { tied: config.tied && !tensors.contains_key(weights::OUTPUT), ..*config };
        let weights = Weights::collect(&config, |name, shape| {
            checked(name, &tensors.remove(name).with_context(|| format!("the weights lack {name}"))?, shape)
        })?;
        // Old checkpoints also store the RoPE frequencies, which are recomputed from the configuration.
        if let Some(name) = tensors.keys().find(|name| !name.ends_with("rotary_emb.inv_freq")) {
            bail!("the weights hold {name}, which a model of this {} does not use", files::CONFIG);
        }
        Ok(weights)
    }

    fn tensors(&self) -> Result<BTreeMap<String, TensorView<'_>>> {
        let mut tensors = BTreeMap::new();
        for (path, bytes) in &self.shards {
            let shard = SafeTensors::deserialize(bytes)
                .with_context(|| format!("{} is not a whole safetensors file", path.display()))?;
            for (name, view) in shard.tensors() {
                ensure!(tensors.insert(name.clone(), view).is_none(), "{name} is in more than one shard");
            }
        }
        Ok(tensors)
    }
}

/// The names of the files that the folder's index lists.
pub fn shard_names(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let index: Index = files::read_json(&folder.join(files::WEIGHTS_INDEX))?;
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    for name in &names {
        let is_plain = Path::new(name).file_name().is_some_and(|last| last == name.as_str());
        ensure!(is_plain, "{} lists {name}, which is not a file of its folder", files::WEIGHTS_INDEX);
    }
    Ok(names)
}

fn checked<'a>(name: &str, view: &TensorView<'a>, shape: &[usize]) -> Result<Tensor<'a>> {
    let format = match view.dtype() {
        Dtype::F32 => Format::F32,
        Dtype::F16 => Format::F16,
        Dtype::BF16 => Format::Bf16,
        other => bail!("{name} has type {other}, which is not supported, only F32, F16 and BF16"),
    };
    ensure!(view.shape() == shape, "{name} has shape {:?}, but {} calls for {shape:?}", view.shape(), files::CONFIG);
    Ok(Tensor::new(format, shape[shape.len() - 1], view.data()))
}
