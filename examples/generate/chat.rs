//! Wraps a prompt in the model's own chat template.

use std::path::Path;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Deserialize;

use super::files;

#[derive(Default, Deserialize)]
struct TokenizerConfig {
    chat_template: Option<Templates>,
    bos_token: Option<Token>,
    eos_token: Option<Token>,
    pad_token: Option<Token>,
    unk_token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Detailed { content: String },
}

impl Templates {
    fn into_default(self) -> Option<String> {
        match self {
            Self::One(template) => Some(template),
            Self::Named(all) => all.into_iter().find(|one| one.name == "default").map(|one| one.template),
        }
    }
}

/// The text of a conversation in which the user has said `message`, up to where the answer begins.
pub fn render(folder: &Path, message: &str) -> Result<String> {
    let config: TokenizerConfig = files::read_json_or_default(&folder.join(files::TOKENIZER_CONFIG))?;
    let path = folder.join(files::CHAT_TEMPLATE);
    let template = if path.exists() {
        files::read_text(&path)?
    } else {
        config.chat_template.and_then(Templates::into_default).context("the model has no chat template: use --raw")?
    };

    // Templates are written for Python's Jinja, as transformers sets it up.
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |reason: String| -> Result<(), Error> {
        Err(Error::new(ErrorKind::InvalidOperation, reason))
    });

    let text = |token| match token {
        Some(Token::Plain(content) | Token::Detailed { content }) => Value::from(content),
        None => Value::UNDEFINED,
    };
    let variables = context! {
        messages => vec![context! { role => "user", content => message }],
        add_generation_prompt => true,
        tools => (),
        documents => (),
        bos_token => text(config.bos_token),
        eos_token => text(config.eos_token),
        pad_token => text(config.pad_token),
        unk_token => text(config.unk_token),
    };
    jinja.render_str(&template.replace("\r\n", "\n"), variables).context("the chat template failed (--raw skips it)")
}
