//! Chat templates, and text that arrives a token at a time.

use std::fs;

use serde_json::json;

use crate::assert_fails_with;
use crate::generate::chat;
use crate::generate::text::{self, TextStream};
use crate::tiny::{FIRST_BYTE, Tiny, write_json};

fn pieces(tokens: &[u32]) -> Vec<String> {
    let tokenizer = text::read_tokenizer(Tiny::plain().write().path()).unwrap();
    let mut stream = TextStream::after(&tokenizer, &[]).unwrap();
    let mut pieces: Vec<_> = tokens.iter().map(|&token| stream.push(token).unwrap()).collect();
    pieces.push(stream.flush().unwrap());
    pieces
}

fn spelled(bytes: &[u8]) -> Vec<u32> {
    bytes.iter().map(|&byte| FIRST_BYTE + u32::from(byte)).collect()
}

#[test]
fn a_character_is_held_back_until_it_is_whole() {
    assert_eq!(pieces(&spelled("é日!".as_bytes())), ["", "é", "", "", "日", "!", ""]);
}

#[test]
fn a_stray_or_unfinished_byte_spares_the_text_before_it() {
    assert_eq!(pieces(&spelled(b"\xC3\xA9\xE6")).concat(), "é\u{fffd}");
    assert_eq!(pieces(&[spelled(b"\xC3\xA9\xFF"), vec![260]].concat()).concat(), "é\u{fffd}a");
}

#[test]
fn spaces_survive_between_pieces_and_special_tokens_do_not_show() {
    let (space_a, end) = (262, 2);
    assert_eq!(pieces(&[space_a, space_a, end, space_a]), ["a", " a", "", " a", ""]);
}

#[test]
fn a_prompt_gets_one_first_token_and_is_never_truncated() {
    let folder = Tiny::plain().write();
    let config = json!({ "bos_token": "<s>", "chat_template": "{{ bos_token }} {{ messages[0].content }}" });
    write_json(folder.path(), "tokenizer_config.json", &config);
    let tokenizer = text::read_tokenizer(folder.path()).unwrap();
    for raw in [true, false] {
        assert_eq!(text::encode(&tokenizer, folder.path(), "abbbb", raw).unwrap(), [1, 262, 261, 261, 261, 261]);
    }
}

#[test]
fn a_template_is_rendered_as_python_would() {
    let folder = Tiny::plain().write();
    let template = "{% for message in messages %}\n  {% if tools is none %}\n\
        {{ message['role'].upper() }}: {{ message.content.strip() }}{{ eos_token }}\n  {% endif %}\n{% endfor %}\n\
        {% if add_generation_prompt %}>{% endif %}\n";
    let named = json!([{ "name": "tool_use", "template": "no" }, { "name": "default", "template": template }]);
    let config = json!({ "eos_token": { "content": "</s>" }, "chat_template": named });
    write_json(folder.path(), "tokenizer_config.json", &config);
    assert_eq!(chat::render(folder.path(), " <b> {{ x }} ").unwrap(), "USER: <b> {{ x }}</s>\n>");
}

#[test]
fn a_template_file_takes_the_place_of_the_configured_one() {
    let folder = Tiny::plain().write();
    write_json(folder.path(), "tokenizer_config.json", &json!({ "chat_template": "old" }));
    fs::write(folder.path().join("chat_template.jinja"), "new").unwrap();
    assert_eq!(chat::render(folder.path(), "a").unwrap(), "new");
}

#[test]
fn a_missing_or_failing_template_is_reported() {
    let folder = Tiny::plain().write();
    assert_fails_with(chat::render(folder.path(), "a"), "no chat template: use --raw");
    fs::write(folder.path().join("chat_template.jinja"), "{{ raise_exception('needs a system message') }}").unwrap();
    assert_fails_with(chat::render(folder.path(), "a"), "needs a system message");
}

#[test]
fn no_part_of_the_context_is_given_out_again() {
    let tokenizer = text::read_tokenizer(Tiny::plain().write().path()).unwrap();
    for context in ["a", "é", "a\u{fffd}"] {
        let mut stream = TextStream::after(&tokenizer, &spelled(context.as_bytes())).unwrap();
        let text: String = spelled("日".as_bytes()).into_iter().map(|token| stream.push(token).unwrap()).collect();
        assert_eq!(text + &stream.flush().unwrap(), "日", "after {context}");
    }
}
