//! Parses the value of each setting. Every parser also accepts a string, which is all that an environment variable can
//! hold.

use super::json::{self, Value};
use crate::adapter::Selector;
use crate::caps::{Feature, Imitation, Limit, Restriction};
use crate::fault::Fault;
use std::path::PathBuf;
use std::time::Duration;

const SIZE_UNITS: [(&[&str], u64); 9] = [
    (&["", "b"], 1),
    (&["k", "kib"], 1 << 10),
    (&["m", "mib"], 1 << 20),
    (&["g", "gib"], 1 << 30),
    (&["t", "tib"], 1 << 40),
    (&["kb"], 1_000),
    (&["mb"], 1_000_000),
    (&["gb"], 1_000_000_000),
    (&["tb"], 1_000_000_000_000),
];

/// In nanoseconds. A number with no unit is rejected, because some users would mean seconds and others milliseconds.
const TIME_UNITS: [(&[&str], u64); 4] =
    [(&["ms"], 1_000_000), (&["s"], 1_000_000_000), (&["min"], 60_000_000_000), (&["h"], 3_600_000_000_000)];

fn expected(what: &str, value: &Value) -> String {
    format!("it takes {what}, not `{value}`")
}

pub fn flag(value: &Value) -> Result<bool, String> {
    match &*value.to_string().to_lowercase() {
        "true" | "1" | "on" | "yes" => Ok(true),
        "false" | "0" | "off" | "no" => Ok(false),
        _ => Err(expected("true or false", value)),
    }
}

pub fn size(value: &Value) -> Result<u64, String> {
    quantity(value, &SIZE_UNITS).ok_or_else(|| expected("a size, such as 4096 or \"64 MiB\"", value))
}

pub fn duration(value: &Value) -> Result<Duration, String> {
    let nanoseconds = if value.to_string() == "0" { Some(0) } else { quantity(value, &TIME_UNITS) };
    nanoseconds.map(Duration::from_nanos).ok_or_else(|| expected("a time in ms, s, min or h, such as \"2 s\"", value))
}

/// Parses a decimal number with a unit, and rounds the result down. A number of bytes may not have a fraction.
fn quantity(value: &Value, units: &[(&[&str], u64)]) -> Option<u64> {
    let text = value.to_string().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let &(_, unit) = units.iter().find(|(names, _)| names.contains(&&text[number.len()..]))?;
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    if !fraction.bytes().all(|digit| digit.is_ascii_digit()) || unit == 1 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(unit.into())? / 10u128.checked_pow(fraction.len().try_into().ok()?)?).try_into().ok()
}

pub fn selector(value: &Value) -> Result<Selector, String> {
    match (value.to_string().parse(), value) {
        (Ok(index), _) => Ok(Selector::Index(index)),
        (_, Value::Text(name)) if !name.trim().is_empty() => Ok(name.trim().into()),
        _ => Err(expected("an index, or a part of a name", value)),
    }
}

/// Parses a path. A leading `~` means the home folder, because no shell expands it in a file or in a service's
/// environment.
pub fn path(value: &Value) -> Result<PathBuf, String> {
    let path = match value {
        // In JSON, the `\t` of "C:\temp" is a tab.
        Value::Text(text) if text.trim().contains(char::is_control) => {
            return Err(format!("{text:?} has a control character; in JSON, a backslash is written twice"));
        }
        Value::Text(text) if !text.trim().is_empty() => PathBuf::from(text.trim()),
        _ => return Err(expected("a path", value)),
    };
    match path.strip_prefix("~") {
        Ok(rest) => Ok(std::env::home_dir().ok_or("there is no home folder for `~`")?.join(rest)),
        Err(_) => Ok(path),
    }
}

/// An object, or a list of the form `name=value,…`.
pub fn limits(value: &Value) -> Result<Vec<Restriction>, String> {
    let member = |item: &str| match item.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), Value::Text(value.to_owned()))),
        None => Err(format!("`{}` is not of the form name=value", item.trim())),
    };
    let listed;
    let members = match value {
        Value::Object(members) => members,
        Value::Text(list) => {
            listed = list.split(',').filter(|item| !item.trim().is_empty()).map(member).collect::<Result<_, _>>()?;
            &listed
        }
        _ => return Err(expected("an object, such as {\"float16\": false}", value)),
    };
    json::check_distinct(members)?;
    members.iter().map(|(name, value)| restriction(name, value)).collect()
}

fn restriction(name: &str, value: &Value) -> Result<Restriction, String> {
    if let Some(&limit) = Limit::ALL.iter().find(|limit| limit.name() == name) {
        Restriction::Limit(limit, size(value).map_err(|reason| format!("{name}: {reason}"))?).checked()
    } else if let Some(&feature) = Feature::ALL.iter().find(|feature| feature.name() == name) {
        let off = (flag(value) == Ok(false)).then_some(Restriction::Without(feature));
        off.ok_or_else(|| format!("{name}: {}", expected("only 0 or false", value)))
    } else if name == "imitate" {
        let (given, all) = (value.to_string(), Imitation::ALL.iter().copied());
        let names: Vec<_> = all.clone().map(Imitation::name).collect();
        let found = all.clone().find(|imitation| imitation.name() == given).map(Restriction::Imitate);
        found.ok_or_else(|| format!("{name}: {}", super::unknown(&given, &names)))
    } else {
        let names =
            Limit::ALL.iter().map(|limit| limit.name()).chain(Feature::ALL.iter().map(|feature| feature.name()));
        Err(super::unknown(name, &names.chain(["imitate"]).collect::<Vec<_>>()))
    }
}

/// A list of the form `name@N,…`, or false for none.
pub fn faults(value: &Value) -> Result<Vec<(Fault, u64)>, String> {
    let fault = |item: &str| {
        let parts = item.split_once('@').and_then(|(name, at)| Some((name.trim(), at.trim().parse().ok()?)));
        let Some((name, at @ 1..)) = parts else {
            return Err(format!("`{}` is not of the form name@N, with N from 1", item.trim()));
        };
        let known = Fault::NAMES.iter().find(|(known, _)| *known == name);
        known.map(|&(_, fault)| (fault, at)).ok_or_else(|| super::unknown(name, &Fault::NAMES.map(|(name, _)| name)))
    };
    let list = if flag(value) == Ok(false) { String::new() } else { value.to_string() };
    list.split(',').filter(|item| !item.trim().is_empty()).map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Value {
        Value::Text(text.to_owned())
    }

    #[test]
    fn sizes_and_times_take_units_and_fractions() {
        for (given, bytes) in [("0", 0), (" 64 MiB ", 64 << 20), ("1.5g", 3 << 29), ("2MB", 2_000_000), (".5K", 512)] {
            assert_eq!(size(&text(given)), Ok(bytes), "{given}");
        }
        assert_eq!(size(&text("18446744073709551615")), Ok(u64::MAX));
        for (given, milliseconds) in [("0", 0), ("250ms", 250), ("0.1 s", 100), ("2 min", 120_000)] {
            assert_eq!(duration(&text(given)), Ok(Duration::from_millis(milliseconds)), "{given}");
        }
    }

    #[test]
    fn a_doubtful_or_overflowing_quantity_is_refused() {
        for given in ["", "MiB", "-1", "1,5 GiB", "1.024", "1.2.3M", "1 MiBs", "1e3", "16777216 TiB", "inf", "1 İ"] {
            assert!(size(&text(given)).unwrap_err().contains(&format!("`{given}`")), "{given}");
        }
        for given in ["5", "-1 s", "1 m", "99999999999 h"] {
            assert!(duration(&text(given)).is_err(), "{given}");
        }
    }

    #[test]
    fn a_list_of_limits_may_have_spaces_and_a_trailing_comma() {
        let expected = [Restriction::Limit(Limit::HeapSize, 1 << 20), Restriction::Without(Feature::Int8)];
        assert_eq!(limits(&text(" heap_size = 1 MiB, int8=0,")).unwrap(), expected);
    }

    #[test]
    fn a_list_of_faults_is_read_and_a_bad_one_is_named() {
        let expected = [(Fault::DeviceLost, 3), (Fault::FailedPipeline, 1)];
        assert_eq!(faults(&text("device_lost@3, failed_pipeline @ 1,")).unwrap(), expected);
        for (list, cause) in [("device_lost", "name@N"), ("device_lost@0", "from 1"), ("devicelost@1", "did you mean")]
        {
            assert!(faults(&text(list)).unwrap_err().contains(cause), "{list}");
        }
    }

    #[test]
    fn a_bad_limit_is_named() {
        for (list, cause) in [
            ("heap=1", "`heap` is not one of"),
            ("heap_size", "name=value"),
            ("heap_size=big", "`big`"),
            ("heap_size=1", "at least 65536"),
            ("imitate=small-bar", "did you mean `small_bar`?"),
            ("imitate=phone", "not one of floor, moltenvk, small_bar"),
            ("int8=1", "only 0"),
            ("int8=0,int8=0", "`int8` is given twice"),
            ("min_offset_alignment=48", "power of two"),
        ] {
            let message = limits(&text(list)).unwrap_err();
            assert!(message.contains(cause), "{list}: {message}");
        }
    }
}
