//! Downloads a model into the Hugging Face cache, which other programs share.
//!
//! `hf-hub` only locates the cache and the user's token. This file makes the requests itself, because that crate's
//! blocking client ignores the system's certificates, has no timeouts, and does not record which files a model lacks,
//! which working offline requires.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::{Cache, Repo};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::checkpoint::shard_names;
use super::config::Config;
use super::files;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a server may stay silent. `HF_HUB_DOWNLOAD_TIMEOUT` overrides it.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Hub {
    agent: Agent,
    endpoint: String,
    cache: Cache,
    token: Option<String>,
    offline: bool,
}

impl Hub {
    pub fn new(endpoint: &str, cache: Cache) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(seconds.map_or(READ_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        Self { agent: config.build().into(), endpoint, cache, token: None, offline: false }
    }

    /// Reads `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE` and `HF_TOKEN`.
    pub fn from_env() -> Self {
        let home = Cache::from_env();
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        Self {
            token: variable("HF_TOKEN").or_else(|| home.token()),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            ..Self::new(&endpoint, variable("HF_HUB_CACHE").map_or(home, |path| Cache::new(path.into())))
        }
    }

    /// Returns the folder of `model`, which is either a local folder or an `owner/name` on the hub. It makes no request
    /// if the model is already in the cache.
    pub fn locate(&self, model: &str) -> Result<PathBuf> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(path.to_owned());
        }
        ensure!(!path.exists(), "{model} is a file: name the folder that holds {}", files::CONFIG);
        ensure!(is_hub_name(model), "{model} is neither a folder nor an owner/name on the hub");
        self.fetch(model).with_context(|| format!("cannot fetch {model} from {}", self.endpoint))
    }

    fn fetch(&self, model: &str) -> Result<PathBuf> {
        let root = self.cache.path().join(Repo::model(model.to_owned()).folder_name());
        let snapshot = Snapshot { hub: self, model, commit: self.commit(model, &root)?, root };
        let folder = snapshot.folder();

        // Reject an unsupported model before its weights are downloaded.
        snapshot.require(files::CONFIG)?;
        Config::read(&folder)?;
        snapshot.require(files::TOKENIZER)?;
        if folder.join(files::WEIGHTS_INDEX).exists() || !snapshot.get(files::WEIGHTS)? {
            ensure!(snapshot.get(files::WEIGHTS_INDEX)?, "it has no weights in the safetensors format");
            shard_names(&folder)?.iter().try_for_each(|shard| snapshot.require(shard))?;
        }
        for optional in [files::GENERATION_CONFIG, files::TOKENIZER_CONFIG, files::SPECIAL_TOKENS, files::CHAT_TEMPLATE]
        {
            // Another program may have cached the model without these optional files, so a failed request is only a
            // warning.
            if let Err(error) = snapshot.get(optional) {
                eprintln!("warning: {error:#}");
            }
        }
        Ok(folder)
    }

    /// The commit that is in the cache, or else the newest on the hub.
    fn commit(&self, model: &str, root: &Path) -> Result<String> {
        let is_hash = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let cached = fs::read_to_string(root.join("refs/main")).unwrap_or_default();
        if is_hash(&cached.trim()) {
            return Ok(cached.trim().to_owned());
        }
        let response = self.request(Method::HEAD, model, "main", files::CONFIG)?.context("there is no such model")?;
        let header = response.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
        let commit = header.filter(is_hash).context("the server named no commit")?;
        let saved = self.cache.model(model.to_owned()).create_ref(commit);
        saved.with_context(|| format!("cannot write to {}", root.display()))?;
        Ok(commit.to_owned())
    }

    /// Returns `None` if the file does not exist.
    fn request(&self, method: Method, model: &str, revision: &str, file: &str) -> Result<Option<Response<Body>>> {
        ensure!(!self.offline, "it is not in the cache, and HF_HUB_OFFLINE is set");
        let url = format!("{}/{model}/resolve/{revision}/{file}", self.endpoint);
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        match self.agent.run(request.body(())?) {
            Ok(response) => Ok(Some(response)),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(ureq::Error::StatusCode(status @ (401 | 403))) => {
                Err(anyhow!("access was refused ({status}): check the name, and set HF_TOKEN if the model is gated"))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The cached files of one commit of a model.
struct Snapshot<'a> {
    hub: &'a Hub,
    model: &'a str,
    commit: String,
    root: PathBuf,
}

impl Snapshot<'_> {
    fn folder(&self) -> PathBuf {
        self.root.join("snapshots").join(&self.commit)
    }

    fn require(&self, file: &str) -> Result<()> {
        ensure!(self.get(file)?, "it has no {file}");
        Ok(())
    }

    /// Downloads `file` into the folder if necessary, and returns whether the model has it.
    fn get(&self, file: &str) -> Result<bool> {
        let path = self.folder().join(file);
        let absence = self.root.join(".no_exist").join(&self.commit).join(file);
        if !path.exists() && !absence.exists() {
            self.download(file, &path, &absence).with_context(|| format!("cannot download {file}"))?;
        }
        Ok(path.exists())
    }

    fn download(&self, file: &str, path: &Path, absence: &Path) -> Result<()> {
        let lock = create(&self.root.join("download.lock"))?;
        lock.lock()?;
        if path.exists() {
            // Another process downloaded the file while this one waited for the lock.
            return Ok(());
        }
        let Some(response) = self.hub.request(Method::GET, self.model, &self.commit, file)? else {
            return create(absence).map(drop);
        };
        let body = response.into_body();
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}")?;
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.progress_chars("=> ")).with_message(file.to_owned());
        if bar.is_hidden() {
            eprintln!("downloading {file}");
        }
        // The file is renamed into place only when it is complete.
        let partial = self.root.join("download.incomplete");
        let mut output = create(&partial)?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut output)?;
        output.sync_all()?;
        fs::create_dir_all(self.folder())?;
        Ok(fs::rename(partial, path)?)
    }
}

fn create(path: &Path) -> Result<File> {
    let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
    file.with_context(|| format!("cannot write {}", path.display()))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_hub_name(model: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name))
}
