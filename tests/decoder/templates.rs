//! What transformers gives a chat template beyond plain Jinja.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::generate::chat;
use crate::tiny::write_json;

fn render(template: &str, config: Value, map: Value) -> String {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    write_json(folder.path(), "tokenizer_config.json", &config);
    write_json(folder.path(), "special_tokens_map.json", &map);
    chat::render(folder.path(), "hi").unwrap()
}

#[test]
fn a_template_gets_the_present_time() {
    let template = "{% if strftime_now is defined %}{{ strftime_now('%s') }}{% else %}0{% endif %}";
    let seconds = render(template, json!({}), json!({})).parse().unwrap();
    let age = (SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).elapsed().unwrap();
    assert!(age < Duration::from_secs(3600), "{age:?}");

    let date = render("{{ strftime_now('%d %b %Y') }}", json!({}), json!({}));
    assert_eq!(date.split(' ').map(str::len).collect::<Vec<_>>(), [2, 3, 4], "{date}");
}

#[test]
fn a_generation_block_renders_its_body() {
    for (template, expected) in [
        ("a {% generation %}\n{{ messages[0].content }}{% endgeneration %}\n generation", "a hi generation"),
        ("a {%- generation -%} b {%-endgeneration-%} c", "abc"),
        ("{% set x = 1 %}{%generation%}{% set x = 2 %}{{ x }}{%endgeneration%}{{ x }}", "21"),
    ] {
        assert_eq!(render(template, json!({}), json!({})), expected);
    }
}

#[test]
fn any_special_token_may_be_in_either_file() {
    for name in ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map(|kind| format!("{kind}_token")) {
        let template = format!("{{{{ {name} }}}}");
        for token in [json!("<x>"), json!({ "content": "<x>", "lstrip": false })] {
            assert_eq!(render(&template, json!({ &name: token }), json!({})), "<x>");
            assert_eq!(render(&template, json!({ &name: null }), json!({ &name: token })), "<x>");
        }
    }
    let map = json!({ "additional_special_tokens": ["<a>", { "content": "<b>" }] });
    assert_eq!(render("{{ additional_special_tokens | join }}", json!({}), map), "<a><b>");
}

#[test]
fn the_map_of_special_tokens_overrides_only_an_old_configuration() {
    let chosen = |config| render("{{ bos_token }}", config, json!({ "bos_token": "map" }));
    assert_eq!(chosen(json!({ "bos_token": "config" })), "map");
    assert_eq!(chosen(json!({ "bos_token": "config", "added_tokens_decoder": {} })), "config");
}
