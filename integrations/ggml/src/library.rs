//! The ggml that loaded us: its layouts, its numbering of the operations, and the functions that we call in it.
//!
//! They are looked up rather than linked, so the plug-in builds with no ggml at hand, and never brings in a second one.

use crate::abi::{ABIS, Abi};
use crate::ffi;
use crate::names::{Numbering, glu_op, op, unary_op};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

/// Declares a struct of functions, each of which is ggml's of that name with the prefix `ggml_`.
macro_rules! functions {
    ($(#[$doc:meta])* $struct:ident { $($name:ident: fn $arguments:tt $(-> $result:ty)?,)* }) => {
        $(#[$doc])*
        pub struct $struct {
            $(pub $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
            _library: Library,
        }

        impl $struct {
            /// # Safety
            /// The library is of a version in [`ABIS`].
            unsafe fn new(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the check of a version's headers covers these types.
                unsafe {
                    $(let $name = *library.get(concat!("ggml_", stringify!($name), "\0").as_bytes())?;)*
                    Ok(Self { $($name,)* _library: library })
                }
            }
        }
    };
}

functions! {
    /// From the library `ggml-base`.
    Base {
        log_internal: fn(i32, *const c_char, ...),
        nbytes: fn(*const ffi::Tensor) -> usize,
        op_desc: fn(*const ffi::Tensor) -> *const c_char,
        op_name: fn(i32) -> *const c_char,
        unary_op_name: fn(i32) -> *const c_char,
        glu_op_name: fn(i32) -> *const c_char,
        backend_buffer_init: fn(*mut ffi::BufferType, ffi::BufferTable, *mut c_void, usize) -> *mut ffi::Buffer,
        backend_buffer_free: fn(*mut ffi::Buffer),
        backend_buft_alloc_buffer: fn(*mut ffi::BufferType, usize) -> *mut ffi::Buffer,
        backend_buft_is_meta: fn(*mut ffi::BufferType) -> bool,
        backend_buft_is_host: fn(*mut ffi::BufferType) -> bool,
        backend_cpu_buffer_from_ptr: fn(*mut c_void, usize) -> *mut ffi::Buffer,
        backend_cpu_buffer_type: fn() -> *mut ffi::BufferType,
        backend_supports_op: fn(*mut ffi::Backend, *const ffi::Tensor) -> bool,
        backend_graph_compute: fn(*mut ffi::Backend, *mut ffi::Graph) -> i32,
        backend_free: fn(*mut ffi::Backend),
    }
}

functions! {
    /// From the library `ggml`, which keeps the list of back ends.
    Backends {
        backend_init_by_type: fn(c_int, *const c_char) -> *mut ffi::Backend,
    }
}

pub struct Ggml {
    pub abi: &'static Abi,
    pub base: Base,
    /// `None` in a program that has only the base library.
    pub backends: Option<Backends>,
    pub ops: Numbering<op::Op>,
    pub unary_ops: Numbering<unary_op::UnaryOp>,
    pub glu_ops: Numbering<glu_op::GluOp>,
}

static GGML: OnceLock<Ggml> = OnceLock::new();

/// Finds ggml in this process. Fails unless its version is in [`ABIS`].
pub fn connect() -> Result<(), String> {
    let missing = |error| format!("ggml's base library is not loaded as a shared library: {error}");
    // One major version past the table, so that it is refused by its number rather than not found.
    let majors = 0..=ABIS.iter().map(|abi| abi.versions.end().0 + 1).max().unwrap_or_default();
    let library = find("ggml-base", majors).map_err(missing)?;
    // SAFETY: `ggml_version` has this type in every release that has it, and returns a static string.
    let version =
        unsafe { text(library.get::<unsafe extern "C" fn() -> *const c_char>(b"ggml_version\0").map_err(missing)?()) };
    let abi = Abi::find(&version)?;
    let [ops, unary_ops, glu_ops] = abi.op_counts;
    // SAFETY: the version is in the table, and each of its enums has that many members, whose names are static.
    let ggml = unsafe {
        let base = Base::new(library).map_err(missing)?;
        let names = |name: unsafe extern "C" fn(i32) -> _, count| (0..count).map(move |number| text(name(number)));
        Ggml {
            abi,
            backends: find("ggml", [abi.versions.start().0]).and_then(|library| Backends::new(library)).ok(),
            ops: Numbering::new(op::NAMES, names(base.op_name, ops)),
            unary_ops: Numbering::new(unary_op::NAMES, names(base.unary_op_name, unary_ops)),
            glu_ops: Numbering::new(glu_op::NAMES, names(base.glu_op_name, glu_ops)),
            base,
        }
    };
    if !ggml.has_its_versions_buffers() {
        return Err(format!("this ggml calls itself {version}, but its buffers are not laid out as in that release"));
    }
    _ = GGML.set(ggml);
    Ok(())
}

impl Ggml {
    /// # Safety
    /// The buffer is alive.
    pub unsafe fn buffer_fields(&self, buffer: *mut ffi::Buffer) -> *mut ffi::BufferFields {
        // SAFETY: the fields follow a table of that many pointers.
        unsafe { buffer.cast::<ffi::Entry>().add(self.abi.buffer_entries).cast() }
    }

    /// # Safety
    /// The buffer type is alive.
    pub unsafe fn buffer_type_fields(&self, kind: *mut ffi::BufferType) -> *mut ffi::BufferTypeFields {
        // SAFETY: the fields follow a table of that many pointers.
        unsafe { kind.cast::<ffi::Entry>().add(self.abi.buffer_type.len()).cast() }
    }

    /// A build from between two releases has the number of the first, and may have the longer table of the second.
    /// ggml itself catches a change of the buffer type's table, by the API version.
    fn has_its_versions_buffers(&self) -> bool {
        let mut memory = ffi::Aligned::ZERO;
        let (start, size) = (ptr::from_mut(&mut memory).cast(), size_of::<ffi::Aligned>());
        // SAFETY: the memory is aligned and outlives the buffer, which ggml makes or aborts. Tables only grow, so the
        // fields that are read lie within the buffer.
        unsafe {
            let buffer = (self.base.backend_cpu_buffer_from_ptr)(start, size);
            let fields = self.buffer_fields(buffer).read();
            (self.base.backend_buffer_free)(buffer);
            (fields.context, fields.size) == (start, size)
        }
    }
}

pub fn ggml() -> &'static Ggml {
    GGML.get().expect("ggml gets no table of ours before `connect`")
}

/// # Safety
/// The pointer is to a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// Writes a line to ggml's log.
pub fn log(level: i32, message: &str) {
    let (Some(ggml), Ok(message)) = (GGML.get(), CString::new(message.replace('\0', " "))) else { return };
    // SAFETY: the format takes one string.
    unsafe { (ggml.base.log_internal)(level, c"lapilli: %s\n".as_ptr(), message.as_ptr()) };
}

/// By name first, since bindings for other languages load ggml where a search of the whole process does not look.
#[cfg(unix)]
fn find(name: &str, majors: impl IntoIterator<Item = u32>) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_NOW};
    let open = |major| {
        let is_apple = cfg!(target_vendor = "apple");
        let file = if is_apple { format!("lib{name}.{major}.dylib") } else { format!("lib{name}.so.{major}") };
        // SAFETY: with this flag nothing is loaded, so no initializer runs.
        unsafe { Library::open(Some(file), RTLD_NOW | libc::RTLD_NOLOAD) }.ok()
    };
    Ok(majors.into_iter().find_map(open).unwrap_or_else(Library::this).into())
}

#[cfg(windows)]
fn find(name: &str, _majors: impl IntoIterator<Item = u32>) -> Result<Library, libloading::Error> {
    libloading::os::windows::Library::open_already_loaded(format!("{name}.dll")).map(Library::from)
}
