//! ONNX Runtime unloads a plug-in that is unregistered, but lapilli's threads may outlive a device. So the library
//! stays loaded. macOS never unloads one that has thread-local storage, and on Windows `CreateEpFactories` pins it.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
