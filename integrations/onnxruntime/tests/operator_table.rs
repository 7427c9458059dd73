//! docs/onnxruntime.md ends with a table that comes from the code. The plug-in's other tests are in Python.

use std::{env, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnxruntime.md");

#[test]
fn the_docs_list_every_operator() {
    let table = onnxruntime_ep_lapilli::operator_table();
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (prose, listed) =
        page.split_at(page.find(table.lines().next().unwrap()).expect("the page has the table's header"));
    if env::var_os("LAPILLI_WRITE_DOCS").is_some() {
        fs::write(PAGE, format!("{prose}{table}")).unwrap();
    } else {
        assert!(listed == table, "the table is out of date: run `scripts/onnx --docs`");
    }
}
