//! The special tokens and the chat template, which a model stores beside its tokenizer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use regex::Regex;
use serde_json::Value as Json;

use super::files;

/// The text of each special token, keyed by a name such as `eos_token`. `additional_special_tokens` is a list.
pub fn special_tokens(folder: &Path) -> Result<BTreeMap<String, Value>> {
    let read = |name| files::read_json_or_default::<BTreeMap<String, Json>>(&folder.join(name));
    let mut sources = [read(files::TOKENIZER_CONFIG)?, read(files::SPECIAL_TOKENS)?];
    // The later source wins. As in transformers, the token map overrides the tokenizer's configuration only if that has
    // the older layout.
    if sources[0].contains_key("added_tokens_decoder") {
        sources.reverse();
    }
    let text = |token: &Json| token.as_str().or(token["content"].as_str()).map(Value::from);
    let tokens = sources.into_iter().flatten().filter_map(|(name, value)| match value {
        Json::Array(list) if name.ends_with("_tokens") => Some((name, list.iter().filter_map(text).collect())),
        _ => text(&value).filter(|_| name.ends_with("_token")).map(|token| (name, token)),
    });
    Ok(tokens.collect())
}

/// Renders a conversation with one user message, up to the point where the model's answer begins.
pub fn render(folder: &Path, message: &str) -> Result<String> {
    // Templates are written for Python's Jinja, with the settings that transformers uses.
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |reason: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, reason))
    });
    jinja.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        write!(text, "{}", chrono::Local::now().format(format)).map(|()| text).map_err(Error::from)
    });
    special_tokens(folder)?.into_iter().for_each(|(name, token)| jinja.add_global(name, token));

    // A `generation` block only marks text for training. It renders its body in a new scope, exactly as an empty `with`
    // does.
    let template = read_template(folder)?.replace("\r\n", "\n");
    let template = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")?.replace_all(&template, "${1}with${2}");
    let messages = vec![context! { role => "user", content => message }];
    let variables = context! { messages, add_generation_prompt => true, tools => (), documents => () };
    jinja.render_str(&template, variables).context("the chat template failed (--raw skips it)")
}

fn read_template(folder: &Path) -> Result<String> {
    if folder.join(files::CHAT_TEMPLATE).exists() {
        return files::read_text(&folder.join(files::CHAT_TEMPLATE));
    }
    let config: Json = files::read_json_or_default(&folder.join(files::TOKENIZER_CONFIG))?;
    let template = match &config["chat_template"] {
        Json::Array(named) => named.iter().find(|one| one["name"] == "default").map(|one| &one["template"]),
        only => Some(only),
    };
    Ok(template.and_then(Json::as_str).context("the model has no chat template: use --raw")?.to_owned())
}
