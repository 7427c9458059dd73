//! The table of versions, and the refusal of any that is not in it.

use crate::{child, common};
use lapilli_ggml::abi::{ABIS, Abi};
use lapilli_ggml::ffi;
use libloading::Library;
use std::process::Command;
use std::{env, fs};

#[test]
fn a_version_has_a_row_only_if_it_was_checked() {
    assert!(ABIS.windows(2).all(|rows| rows[0].versions.end() < rows[1].versions.start()));
    assert_eq!(Abi::find("0.15.3").unwrap().op_counts[0], 97);
    for version in ["0.11.1", "0.14.1", "0.27.0-dev", "0.12", "0.12.0.1", "99.0.0", ""] {
        assert!(Abi::find(version).is_err(), "{version}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_unknown_version_of_ggml_is_refused_with_the_list_of_known_ones() {
    if child::is_child() {
        // SAFETY: the first library is the one built below, and the second is ours, with that entry point.
        unsafe {
            let _other = Library::new(env::var_os("OTHER_GGML").unwrap()).unwrap();
            let plugin = Library::new(common::plugin()).unwrap();
            assert!(plugin.get::<extern "C" fn() -> *mut ffi::Registry>(b"ggml_backend_init\0").unwrap()().is_null());
            std::process::exit(0);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("other.c"), folder.path().join("libggml-base.so.0"));
    fs::write(&source, r#"const char *ggml_version(void) { return "0.99.1"; }"#).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wl,-soname,libggml-base.so.0", "-o"]).args([&library, &source]);
    assert!(compiler.status().unwrap().success());

    let output = child::command().env("OTHER_GGML", library).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("does not know ggml 0.99.1; it loads in ggml 0.12.0 to"), "{log}");
}
