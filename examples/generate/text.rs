//! From text to tokens, and from tokens back to text as they arrive.

use std::mem;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use tokenizers::Tokenizer;

use super::{chat, files};

pub fn read_tokenizer(folder: &Path) -> Result<Tokenizer> {
    let path = folder.join(files::TOKENIZER);
    let parsed = files::read_text(&path)?.parse::<Tokenizer>().map_err(Error::from_boxed);
    let mut tokenizer = parsed.with_context(|| format!("cannot parse {}", path.display()))?;
    // Settings left over from training would silently cut or pad the prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    Ok(tokenizer)
}

/// The tokens of `prompt`: as it stands if `raw`, and otherwise as a user's message in a chat.
pub fn encode(tokenizer: &Tokenizer, folder: &Path, prompt: &str, raw: bool) -> Result<Vec<u32>> {
    // A template writes the special tokens itself.
    let text = if raw { prompt.to_owned() } else { chat::render(folder, prompt)? };
    let encoding = tokenizer.encode(text, raw).map_err(Error::from_boxed)?;
    ensure!(!encoding.is_empty(), "the prompt is empty");
    Ok(encoding.get_ids().to_vec())
}

/// Decodes tokens one by one. A token may end inside a character, so its text may have to wait for the next.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece given out, since a token can read differently at the start of a text.
    previous: Vec<u32>,
    pending: Vec<u32>,
}

impl<'a> TextStream<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, previous: Vec::new(), pending: Vec::new() }
    }

    /// The text that `token` completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.pending.push(token);
        let piece = self.pending_text()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.previous = mem::take(&mut self.pending);
        Ok(piece)
    }

    /// The text still held back.
    pub fn finish(self) -> Result<String> {
        self.pending_text()
    }

    fn pending_text(&self) -> Result<String> {
        let decode = |tokens: &[u32]| self.tokenizer.decode(tokens, true).map_err(Error::from_boxed);
        let both = decode(&[self.previous.as_slice(), &self.pending].concat())?;
        match both.strip_prefix(&decode(&self.previous)?) {
            Some(piece) => Ok(piece.to_owned()),
            // With byte fallback, one stray byte garbles the run of bytes before it too.
            None => decode(&self.pending),
        }
    }
}
