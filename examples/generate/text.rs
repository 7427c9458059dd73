//! Tokenizes the prompt, and detokenizes the output as it is generated.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use tokenizers::{DecodeStreamError, Tokenizer, step_decode_stream};

use super::{chat, config, files};

pub fn read_tokenizer(folder: &Path) -> Result<Tokenizer> {
    let path = folder.join(files::TOKENIZER);
    let parsed = files::read_text(&path)?.parse::<Tokenizer>().map_err(Error::from_boxed);
    let mut tokenizer = parsed.with_context(|| format!("cannot parse {}", path.display()))?;
    // Settings left over from training would silently truncate or pad the prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    Ok(tokenizer)
}

/// Tokenizes `prompt`: verbatim if `raw` is set, and otherwise as a user's message in the chat template.
pub fn encode(tokenizer: &Tokenizer, folder: &Path, prompt: &str, raw: bool) -> Result<Vec<u32>> {
    // A template inserts the special tokens itself.
    let text = if raw { prompt.to_owned() } else { chat::render(folder, prompt)? };
    let encoding = tokenizer.encode(text, raw).map_err(Error::from_boxed)?;
    ensure!(!encoding.is_empty(), "the prompt is empty");
    Ok(encoding.get_ids().to_vec())
}

/// The tokens that end generation: those in the model's configuration, and the tokenizer's `eos_token`.
pub fn stop_tokens(tokenizer: &Tokenizer, folder: &Path) -> Result<Vec<u32>> {
    let end = chat::special_tokens(folder)?.get("eos_token").and_then(|token| tokenizer.token_to_id(token.as_str()?));
    Ok(config::read_stop_tokens(folder)?.into_iter().chain(end).collect())
}

/// The tokenizer's streaming decoder. Its state is kept here, so that it can start after a prompt and be flushed.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The first `shown` tokens decode to `prefix`, which has already been returned. The rest are held back.
    tokens: Vec<u32>,
    prefix: String,
    shown: usize,
}

impl<'a> TextStream<'a> {
    /// Starts decoding after the tokens of `context`, which matter because a SentencePiece token has a leading space
    /// only after other text.
    pub fn after(tokenizer: &'a Tokenizer, context: &[u32]) -> Result<Self> {
        let prefix = tokenizer.decode(context, true).map_err(Error::from_boxed)?;
        Ok(Self { tokenizer, tokens: context.to_vec(), prefix, shown: context.len() })
    }

    /// Returns the text that `token` completes. It is empty if the token ends inside a character.
    pub fn push(&mut self, token: u32) -> Result<String> {
        match step_decode_stream(self.tokenizer, vec![token], true, &mut self.tokens, &mut self.prefix, &mut self.shown)
        {
            // With byte fallback, one invalid byte also garbles the bytes before it, which have already been returned.
            Err(error) if error.is::<DecodeStreamError>() => self.flush(),
            piece => Ok(piece.map_err(Error::from_boxed)?.unwrap_or_default()),
        }
    }

    /// Returns the text that is being held back.
    pub fn flush(&mut self) -> Result<String> {
        *self = Self::after(self.tokenizer, &self.tokens[self.shown..])?;
        Ok(self.prefix.clone())
    }
}
