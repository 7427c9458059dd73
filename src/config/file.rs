//! Settings from a JSON file.

use super::json::{self, Value};
use super::{Config, KEYS, folders, unknown};
use crate::error::{Error, Result};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const VERSION: &str = "1";
const MAX_SIZE: u64 = 64 << 10;

/// Reads a file that the user named, so a missing file is an error.
pub fn read(path: &Path) -> Result<Config> {
    let invalid = |reason| Error::invalid_argument(&path.display().to_string(), reason);
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes));
    read.map_err(|error| invalid(format!("the configuration file cannot be read: {error}")))?;
    parse(&bytes, path).map_err(invalid)
}

/// Reads the file in the platform's folder, if there is one.
pub fn read_default() -> Result<Config> {
    let Some(path) = folders::config_folder().map(|folder| folder.join("config.json")) else {
        return Ok(Config::default());
    };
    match path.metadata() {
        Ok(_) => return read(&path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        // A service often runs with a home folder that it may not enter.
        Err(error) => tracing::warn!("cannot look for {}: {error}", path.display()),
    }
    Ok(Config::default())
}

fn parse(bytes: &[u8], path: &Path) -> Result<Config, String> {
    if bytes.len() as u64 > MAX_SIZE {
        return Err(format!("a configuration file may have up to {MAX_SIZE} bytes"));
    }
    let Value::Object(mut members) = json::parse(bytes)? else {
        return Err("it must hold one JSON object, such as {\"device\": 0}".to_owned());
    };
    json::check_distinct(&members)?;
    // The version comes first, since it explains any unknown key.
    if let Some((_, version)) = members.extract_if(.., |(key, _)| key == "version").next()
        && !matches!(&*version.to_string(), VERSION | "null")
    {
        return Err(format!("its version is `{version}`, and this lapilli reads version {VERSION}"));
    }

    let (mut config, source) = (Config::default(), path.display().to_string());
    for (key, value) in &members {
        let key =
            KEYS.iter().find(|known| *known == key).ok_or_else(|| unknown(key, &[KEYS, &["version"]].concat()))?;
        if !matches!(value, Value::Null) {
            config.set(key, value, &source).map_err(|reason| format!("{key}: {reason}"))?;
        }
    }
    for named in [&mut config.cache_dir, &mut config.dump_dir, &mut config.profile].into_iter().flatten() {
        *named = path.parent().unwrap_or(path).join(&named);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::{Feature, Limit, Restriction};
    use std::time::Duration;

    const SAMPLE: &str = r#"{
  "version": 1,
  "device": "Radeon™",
  "pool_limit": 1e9,
  "ring_size": "8 MiB",
  "timeout": null,
  "tuning_budget": "1.5 s",
  "cache": false,
  "cache_dir": "données",
  "limits": { "max_workgroup_count": 1000, "float16": false }
}
"#;

    fn parse_here(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
        parse(bytes.as_ref(), Path::new("folder/config.json")).map(|config| Config { origins: Vec::new(), ..config })
    }

    /// The text in each encoding and with each line ending, with and without a byte-order mark.
    fn as_people_save_it(text: &str) -> Vec<Vec<u8>> {
        let texts = ["\n", "\r\n"].map(|end| ["", "\u{feff}"].map(|mark| mark.to_owned() + &text.replace('\n', end)));
        let encode = |text: &String| {
            let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
            [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        };
        texts.iter().flatten().flat_map(encode).collect()
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let expected = Config {
            device: Some("Radeon™".into()),
            pool_limit: Some(1_000_000_000),
            ring_size: Some(8 << 20),
            tuning_budget: Some(Duration::from_millis(1500)),
            cache: Some(false),
            cache_dir: Some("folder/données".into()),
            limits: vec![Restriction::Limit(Limit::WorkgroupCount, 1000), Restriction::Without(Feature::Float16)],
            ..Config::default()
        };
        for bytes in as_people_save_it(SAMPLE) {
            assert_eq!(parse_here(&bytes).as_ref(), Ok(&expected), "{bytes:?}");
        }
        for bytes in ["", " \n", "{}"].into_iter().flat_map(as_people_save_it) {
            assert_eq!(parse_here(&bytes), Ok(Config::default()), "{bytes:?}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            (r#"{"pool_limt": 1}"#, "`pool_limt` is not known; did you mean `pool_limit`?"),
            (r#"{"ringSize": null}"#, "did you mean `ring_size`?"),
            (r#"{"colour": 1}"#, "`colour` is not one of limits, device"),
            (r#"{"cache": true, "cache": false}"#, "`cache` is given twice"),
            (r#"{"limits": {"int8": 0, "int8": 0}}"#, "limits: `int8` is given twice"),
            (r#"{"cache": "maybe"}"#, "cache: it takes true or false, not `maybe`"),
            (r#"{"timeout": 30}"#, "timeout: it takes a time in ms, s"),
            (r#"{"device": -1}"#, "device: it takes an index"),
            (r#"{"device": [0]}"#, "device: it takes an index"),
            (r#"{"cache_dir": "C:\temp"}"#, "backslash"),
            (r#"{"new_key": 1, "version": 2}"#, "its version is `2`"),
            ("{\n\"cache\": true,\n}", "line 3"),
            ("[]", "one JSON object"),
            (&" ".repeat(70_000), "up to 65536 bytes"),
            (&"{\"a\":".repeat(10_000), "not valid JSON"),
        ] {
            let message = parse_here(text).unwrap_err();
            assert!(message.contains(cause), "{cause}: {message}");
        }
        assert!(parse_here(b"{\"device\": \"caf\xe9\"}").unwrap_err().contains("save it as UTF-8"));
    }

    #[test]
    fn a_file_that_is_cut_short_is_refused() {
        for bytes in as_people_save_it(SAMPLE.trim_end()) {
            assert!((4..bytes.len()).all(|len| parse_here(&bytes[..len]).is_err()));
        }
    }
}
