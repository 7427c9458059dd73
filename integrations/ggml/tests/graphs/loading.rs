//! That the plug-in's declarations are this ggml's, and that it refuses any other.

use crate::{child, common, ggml};
use lapilli_ggml::ffi::{self, glu_op, kind, op, unary_op};
use libloading::Library;
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::{env, fs};

#[test]
fn every_constant_has_the_name_that_ggml_gives_it() {
    let enums = [
        (kind::NAMES, ggml::type_name as fn(i32) -> *const c_char),
        (op::NAMES, ggml::op_name),
        (unary_op::NAMES, ggml::unary_op_name),
        (glu_op::NAMES, ggml::glu_op_name),
    ];
    for (names, name_of) in enums {
        for &(value, name) in names {
            // SAFETY: ggml's names are static strings.
            assert_eq!(unsafe { CStr::from_ptr(name_of(value)) }.to_str().unwrap().to_uppercase(), name);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn another_version_of_ggml_is_refused_with_both_versions() {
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
    fs::write(&source, r#"const char *ggml_version(void) { return "0.13.1"; }"#).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wl,-soname,libggml-base.so.0", "-o"]).args([&library, &source]);
    assert!(compiler.status().unwrap().success());

    let output = child::command().env("OTHER_GGML", library).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("needs ggml 0.12.0") && log.contains("is 0.13.1"), "{log}");
}
