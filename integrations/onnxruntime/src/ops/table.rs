//! The table of operators for docs/onnxruntime.md.

use super::FAMILIES;
use super::row::{Row, Types};

const HEADER: &str = "| Family | Operator | Versions | First input | Limits |\n| --- | --- | --- | --- | --- |\n";

fn line(family: &str, row: &Row) -> String {
    let (first, last) = (row.versions.start(), row.versions.end());
    let versions = match row.domain {
        "" if first == last => first.to_string(),
        "" => format!("{first} to {last}"),
        domain => format!("`{domain}`"),
    };
    let types = if row.inputs[0].types == Types::All { "Any".to_owned() } else { format!("{:?}", row.inputs[0].types) };
    format!(
        "| {family} | `{}`{} | {versions} | {types} | {} |",
        row.name,
        if row.folds { " †" } else { "" },
        row.limits
    )
}

/// The operators that the provider takes, as a table in Markdown.
pub fn operator_table() -> String {
    let lines = FAMILIES.into_iter().flat_map(|(family, rows)| {
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|row| row.name);
        rows.into_iter().enumerate().map(move |(index, row)| line(if index == 0 { family } else { "" }, row) + "\n")
    });
    HEADER.to_owned() + &lines.collect::<String>()
}
