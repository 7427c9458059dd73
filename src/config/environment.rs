//! Settings from environment variables: `LAPILLI_` and a key in capitals.

use super::{Config, KEYS, Value, nearest};
use crate::error::{Error, Result};
use std::ffi::OsString;
use std::path::PathBuf;

const PREFIX: &str = "LAPILLI_";

/// The settings, and the file that `LAPILLI_CONFIG` names. A blank variable counts as unset.
pub fn read(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<(Config, Option<PathBuf>)> {
    let (mut config, mut file) = (Config::default(), None);
    for (name, value) in variables {
        let name = name.to_string_lossy();
        // Windows ignores the case of a variable's name.
        let name = if cfg!(windows) { name.to_uppercase().into() } else { name };
        let Some(suffix) = name.strip_prefix(PREFIX) else { continue };
        // A name that resembles none of lapilli's settings may belong to a script, or to a later release.
        let Some(key) = nearest(suffix, KEYS.iter().copied().chain(["config"])) else { continue };
        let invalid = |reason| Error::invalid_argument(&name, reason);
        if value.to_string_lossy().trim().is_empty() {
            continue;
        } else if suffix != key.to_uppercase() {
            return Err(invalid(format!("there is no such variable; did you mean {PREFIX}{}?", key.to_uppercase())));
        }
        let value =
            value.into_string().map(Value::Text).map_err(|value| invalid(format!("{value:?} is not Unicode")))?;
        match key {
            "config" => file = Some(super::values::path(&value).map_err(invalid)?),
            key => config.set(key, &value, &name).map_err(invalid)?,
        }
    }
    Ok((config, file))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_these(variables: &[(&str, &str)]) -> Result<(Config, Option<PathBuf>)> {
        read(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn every_key_has_a_variable() {
        for key in KEYS {
            let value = match *key {
                "limits" => "int8=0",
                "ring_size" => "1MiB",
                "device_entry" => "intel",
                _ => "0",
            };
            let (config, _) = read_these(&[(&format!("LAPILLI_{}", key.to_uppercase()), value)]).unwrap();
            assert_eq!(config.origins[0].key, *key);
            assert_ne!(Config { origins: Vec::new(), ..config }, Config::default());
        }
    }

    #[test]
    fn blank_and_foreign_variables_are_ignored() {
        let variables = [("LAPILLI_CACHE", " "), ("LAPILLI_CONFIG", ""), ("LAPILLI_RUN_TIMEOUT", "9"), ("CACHE", "x")];
        assert_eq!(read_these(&variables), Ok((Config::default(), None)));
    }

    #[test]
    fn a_misspelt_variable_or_a_bad_value_is_named() {
        for (name, value, cause) in [
            ("LAPILLI_CACHEDIR", "/tmp", "did you mean LAPILLI_CACHE_DIR?"),
            ("LAPILLI_DEVICES", "0", "did you mean LAPILLI_DEVICE?"),
            ("LAPILLI_POOL_LIMIT", "lots", "`lots`"),
            ("LAPILLI_RING_SIZE", "12", "at least 4096"),
            ("LAPILLI_DEVICE_ENTRY", "amd-gcn", "did you mean `amd_gcn`?"),
            ("LAPILLI_LIMITS", "heap=1", "`heap`"),
        ] {
            let message = read_these(&[(name, value)]).unwrap_err().to_string();
            assert!(message.starts_with(name) && message.contains(cause), "{message}");
        }
    }
}
