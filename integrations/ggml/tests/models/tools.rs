//! Runs llama.cpp's own tools on a model's file.
//!
//! Most of them log from a thread that they do not wait for at exit, so the end of a log may be missing. Results are
//! therefore read from files, and errors from `llama-bench`, which has no such thread.

use crate::common;
use crate::model::{CONTEXT, Model, VOCABULARY, WIDTH};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::TempDir;

pub const DEVICE: &str = "lapilli0";

/// Long enough for the scheduler to upload the weights of a layer that is on the host.
const PROMPT: &str = "pack my box with five dozen jugs!";
/// The prompt's, in a vocabulary of bytes.
pub const TOKENS: usize = PROMPT.len() + 1;

/// A tool that has not ended by then hangs.
const PATIENCE: Duration = Duration::from_secs(600);

/// A model in a folder of its own, where the tools also write.
pub struct ModelFile {
    folder: TempDir,
    is_encoder: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The most tokens in one graph.
    pub batch: usize,
    pub flash_attention: bool,
}

pub struct Outcome {
    pub status: ExitStatus,
    /// Standard output and standard error.
    pub log: String,
}

/// The logits, or an encoder's embedding, of each token.
pub type Rows = Vec<Vec<f32>>;

impl ModelFile {
    pub fn new(model: &Model) -> Self {
        let file = Self { folder: TempDir::new().unwrap(), is_encoder: model.is_encoder() };
        fs::write(file.path(), model.gguf.to_bytes()).unwrap();
        file
    }

    /// The model with its matrices in another of `llama-quantize`'s types.
    pub fn converted(&self, kind: &str) -> Self {
        let file = Self { folder: TempDir::new().unwrap(), is_encoder: self.is_encoder };
        self.finish(
            tool("llama-quantize").arg("--allow-requantize").args([self.path(), file.path()]).args([kind, "1"]),
        )
        .assert_success();
        file
    }

    /// Without flash attention, whose sums ggml's CPU back end keeps in `f16`.
    pub fn on_cpu(&self) -> Rows {
        self.evaluate(Run { batch: TOKENS, flash_attention: false }, |command| command.args(["--device", "none"])).0
    }

    /// Also returns the log, in which the scheduler says where it put each node.
    pub fn on_device(&self, run: Run) -> (Rows, String) {
        self.evaluate(run, |command| offload(command).env("GGML_SCHED_DEBUG", "2").arg("--no-log-prefix"))
    }

    /// Also returns the log. `place` says where the model runs.
    pub fn evaluate(&self, run: Run, place: impl FnOnce(&mut Command) -> &mut Command) -> (Rows, String) {
        let outcome = self.finish(place(&mut self.evaluation(run)));
        outcome.assert_success();
        (self.take_rows(), outcome.log)
    }

    /// The text of 8 more tokens, each the most likely one.
    pub fn complete(&self, options: &[&str]) -> Vec<u8> {
        let mut command = tool("llama-completion");
        command.args(["-m", "model.gguf", "-p", PROMPT, "-t", "1", "--fit", "off", "-c", &CONTEXT.to_string()]);
        command.args(["-n", "8", "--temp", "0", "--ignore-eos", "--no-warmup", "--no-display-prompt", "-no-cnv"]);
        let output = common::use_plugin(&mut command).args(options).current_dir(&self.folder).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}\n{log}", output.status);
        common::assert_no_validation_message(&log);
        output.stdout
    }

    /// A prompt of 16 tokens, and then the generation of 16.
    pub fn bench(&self, variables: &[(&str, &str)]) -> Outcome {
        let mut command = tool("llama-bench");
        command.args(["-m", "model.gguf", "-t", "1", "-p", "16", "-n", "16", "-r", "1", "-fa", "1", "--no-warmup"]);
        self.finish(offload(&mut command).envs(variables.iter().copied()))
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("model.gguf")
    }

    fn evaluation(&self, run: Run) -> Command {
        let mut command = tool(if self.is_encoder { "llama-debug" } else { "llama-results" });
        if self.is_encoder {
            command.args(["--embedding", "--pooling", "none", "--embd-normalize", "-1", "--no-warmup"]);
            command.args(["--save-logits", "--logits-output-dir", "."]);
        } else {
            command.args(["--output", "results.gguf"]);
        }
        command.args(["-m", "model.gguf", "-p", PROMPT, "-t", "1", "--fit", "off", "-c", &CONTEXT.to_string()]);
        command.args(["-ub", &run.batch.to_string(), "-fa", if run.flash_attention { "on" } else { "off" }]);
        command
    }

    /// Removes the file, so that one run's results cannot pass for the next one's.
    fn take_rows(&self) -> Rows {
        let name = if self.is_encoder { "llamacpp-model-embeddings.bin" } else { "results.gguf" };
        let path = self.folder.path().join(name);
        let bytes = fs::read(&path).unwrap();
        fs::remove_file(path).unwrap();
        let values: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let rows = if self.is_encoder {
            values.chunks(WIDTH as usize)
        } else {
            // The logits are the file's last tensor, and need no padding.
            values[values.len() - TOKENS * VOCABULARY as usize..].chunks(VOCABULARY as usize)
        };
        rows.map(<[f32]>::to_vec).collect()
    }

    fn finish(&self, command: &mut Command) -> Outcome {
        finish(command, &self.folder)
    }
}

/// Runs a tool to its end, in a folder that also gets its log.
pub fn finish(command: &mut Command, folder: &TempDir) -> Outcome {
    let path = folder.path().join("log");
    let log = File::create(&path).unwrap();
    command.current_dir(folder).stdout(log.try_clone().unwrap()).stderr(log);
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    let status = child.wait().unwrap();
    let log = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    common::assert_no_validation_message(&log);
    Outcome { status, log }
}

impl Outcome {
    #[track_caller]
    pub fn assert_success(&self) {
        assert!(self.status.success(), "{}\n{}", self.status, self.brief_log());
    }

    /// An exit with an error code, which a crash or a hang is not.
    #[track_caller]
    pub fn assert_error(&self, cause: &str) {
        assert_eq!(self.status.code(), Some(1), "{}\n{}", self.status, self.brief_log());
        assert!(self.log.contains(cause), "`{cause}` is not in the log:\n{}", self.brief_log());
    }

    fn brief_log(&self) -> String {
        self.log.lines().filter(|line| !line.starts_with("node #")).collect::<Vec<_>>().join("\n")
    }
}

pub fn tool(name: &str) -> Command {
    let folder = common::prefix().canonicalize().unwrap().join("bin");
    let mut command = Command::new(folder.join(format!("{name}{}", env::consts::EXE_SUFFIX)));
    command.env("GGML_DISABLE_VULKAN", "1").env_remove("GGML_BACKEND_PATH");
    command
}

pub fn offload(command: &mut Command) -> &mut Command {
    common::use_plugin(command).args(["--device", DEVICE, "-ngl", "99", "--verbose"])
}
