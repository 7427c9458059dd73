//! Parses JSON in the encodings that editors save. Unlike `serde_json::Value`, an object here keeps duplicate keys.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::fmt;

#[derive(Debug)]
pub enum Value {
    Null,
    Flag(bool),
    /// In decimal, with no exponent.
    Number(String),
    Text(String),
    /// No setting takes an array, so its items are dropped.
    List,
    Object(Vec<(String, Value)>),
}

/// Reads UTF-8 or UTF-16, with or without a byte-order mark. A blank file is an empty object.
pub fn parse(bytes: &[u8]) -> Result<Value, String> {
    // `decode` obeys a byte-order mark. Without one, UTF-16 is detected from the first character, which in JSON is
    // ASCII.
    let unmarked = match bytes {
        [_, 0, ..] => UTF_16LE,
        [0, _, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = unmarked.decode(bytes);
    match &*text {
        _ if is_malformed => Err("it is neither UTF-8 nor UTF-16; save it as UTF-8".to_owned()),
        text if text.trim().is_empty() => Ok(Value::Object(Vec::new())),
        text => serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}")),
    }
}

/// Fails if two members have the same key.
pub fn check_distinct(members: &[(String, Value)]) -> Result<(), String> {
    let mut seen = std::collections::BTreeSet::new();
    members.iter().find(|(key, _)| !seen.insert(key)).map_or(Ok(()), |(key, _)| Err(format!("`{key}` is given twice")))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(text) | Self::Text(text) => f.write_str(text.trim()),
            Self::List => f.write_str("[…]"),
            Self::Object(members) => {
                let members: Vec<_> = members.iter().map(|(key, value)| format!("{key}: {value}")).collect();
                write!(f, "{{{}}}", members.join(", "))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Flag(flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Object)
    }
}
