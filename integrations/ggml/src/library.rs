//! The functions that we call in the ggml that loaded us.
//!
//! They are looked up rather than linked, so the plug-in builds with no ggml at hand, and never brings in a second one.

use crate::ffi;
use libloading::Library;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;

pub struct Ggml {
    pub buffer_init: ffi::BufferInit,
    pub cpu_buffer_from_pointer: ffi::CpuBufferFromPointer,
    pub cpu_buffer_type: ffi::CpuBufferType,
    log: ffi::Log,
    _library: Library,
}

static GGML: OnceLock<Ggml> = OnceLock::new();

/// Finds ggml in this process. Fails unless it is the version that [`ffi`] describes.
pub fn connect() -> Result<(), String> {
    let missing = |error| format!("ggml's base library is not loaded as a shared library: {error}");
    let library = find().map_err(missing)?;
    // SAFETY: `ggml_version` has this type in every release that has it, and returns a static string. The other types
    // hold for the version that it is checked to be.
    let ggml = unsafe {
        let version = library.get::<ffi::Version>(b"ggml_version\0");
        let version = version.map_or("of an unknown version".into(), |get| CStr::from_ptr(get()).to_string_lossy());
        if version != ffi::VERSION {
            return Err(format!(
                "this plug-in needs ggml {} (llama.cpp b9222), and this one is {version}",
                ffi::VERSION
            ));
        }
        Ggml {
            buffer_init: *library.get(b"ggml_backend_buffer_init\0").map_err(missing)?,
            cpu_buffer_from_pointer: *library.get(b"ggml_backend_cpu_buffer_from_ptr\0").map_err(missing)?,
            cpu_buffer_type: *library.get(b"ggml_backend_cpu_buffer_type\0").map_err(missing)?,
            log: *library.get(b"ggml_log_internal\0").map_err(missing)?,
            _library: library,
        }
    };
    _ = GGML.set(ggml);
    Ok(())
}

pub fn ggml() -> &'static Ggml {
    GGML.get().expect("ggml gets no table of ours before `connect`")
}

/// Writes a line to ggml's log.
pub fn log(level: i32, message: &str) {
    let (Some(ggml), Ok(message)) = (GGML.get(), CString::new(message.replace('\0', " "))) else { return };
    // SAFETY: the format takes one string.
    unsafe { (ggml.log)(level, c"lapilli: %s\n".as_ptr(), message.as_ptr()) };
}

/// By name first, since bindings for other languages load ggml where a search of the whole process does not look.
#[cfg(unix)]
fn find() -> Result<Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_NOW};
    let name = if cfg!(target_vendor = "apple") { "libggml-base.0.dylib" } else { "libggml-base.so.0" };
    // SAFETY: with this flag nothing is loaded, so no initializer runs.
    Ok(unsafe { Library::open(Some(name), RTLD_NOW | libc::RTLD_NOLOAD) }.unwrap_or_else(|_| Library::this()).into())
}

#[cfg(windows)]
fn find() -> Result<Library, libloading::Error> {
    libloading::os::windows::Library::open_already_loaded("ggml-base.dll").map(Library::from)
}
