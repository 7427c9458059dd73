//! The structures that the plug-in fills for ONNX Runtime, as of [`VERSION`](super::api::VERSION).
//!
//! Each object of ours starts with one of them, so a pointer to the table is a pointer to the object.

use super::api::{
    EpDevice, Graph, HardwareDevice, KernelContext, KeyValuePairs, Logger, MemoryDevice, MemoryInfo, Node,
    SessionOptions, Status, SupportInfo, Value,
};
use std::ffi::{c_char, c_void};

/// An optional callback that is left null.
pub type Unset = Option<unsafe extern "system" fn()>;

/// `OrtApiBase`, which ONNX Runtime fills.
#[repr(C)]
pub struct ApiBase {
    pub get_api: unsafe extern "system" fn(u32) -> *const *const c_void,
}

/// `OrtEpFactory`.
#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub get_name: unsafe extern "system" fn(*const Self) -> *const c_char,
    pub get_vendor: unsafe extern "system" fn(*const Self) -> *const c_char,
    pub get_supported_devices: unsafe extern "system" fn(
        *mut Self,
        *const *const HardwareDevice,
        usize,
        *mut *mut EpDevice,
        usize,
        *mut usize,
    ) -> Status,
    pub create_provider: unsafe extern "system" fn(
        *mut Self,
        *const *const HardwareDevice,
        *const *const KeyValuePairs,
        usize,
        *const SessionOptions,
        *const Logger,
        *mut *mut Provider,
    ) -> Status,
    pub release_provider: unsafe extern "system" fn(*mut Self, *mut Provider),
    pub get_vendor_id: unsafe extern "system" fn(*const Self) -> u32,
    pub get_version: unsafe extern "system" fn(*const Self) -> *const c_char,
    pub validate_compiled_model: Unset,
    pub create_allocator:
        unsafe extern "system" fn(*mut Self, *const MemoryInfo, *const KeyValuePairs, *mut *mut Allocator) -> Status,
    pub release_allocator: unsafe extern "system" fn(*mut Self, *mut Allocator),
    pub create_transfer: unsafe extern "system" fn(*mut Self, *mut *mut Transfer) -> Status,
    pub is_stream_aware: unsafe extern "system" fn(*const Self) -> bool,
    pub create_stream:
        unsafe extern "system" fn(*mut Self, *const MemoryDevice, *const KeyValuePairs, *mut *mut c_void) -> Status,
    /// For details of incompatibility, external resources and custom operators.
    pub rest: [Unset; 4],
}

/// `OrtEp`.
#[repr(C)]
pub struct Provider {
    pub version: u32,
    pub get_name: unsafe extern "system" fn(*const Self) -> *const c_char,
    pub get_capability: unsafe extern "system" fn(*mut Self, *const Graph, *mut SupportInfo) -> Status,
    pub compile: unsafe extern "system" fn(
        *mut Self,
        *const *const Graph,
        *const *const Node,
        usize,
        *mut *mut Compute,
        *mut *mut Node,
    ) -> Status,
    pub release_computes: unsafe extern "system" fn(*mut Self, *mut *mut Compute, usize),
    /// From `GetPreferredDataLayout` to `IsConcurrentRunSupported`. The defaults are NCHW, and concurrent runs.
    pub rest: [Unset; 10],
}

/// `OrtNodeFusionOptions`.
#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// `OrtNodeComputeInfo`.
#[repr(C)]
pub struct Compute {
    pub version: u32,
    pub create_state: unsafe extern "system" fn(*mut Self, *mut c_void, *mut *mut c_void) -> Status,
    pub compute: unsafe extern "system" fn(*mut Self, *mut c_void, *mut KernelContext) -> Status,
    pub release_state: unsafe extern "system" fn(*mut Self, *mut c_void),
}

/// `OrtAllocator`.
#[repr(C)]
pub struct Allocator {
    pub version: u32,
    pub allocate: unsafe extern "system" fn(*mut Self, usize) -> *mut c_void,
    pub free: unsafe extern "system" fn(*mut Self, *mut c_void),
    pub info: unsafe extern "system" fn(*const Self) -> *const MemoryInfo,
    pub reserve: unsafe extern "system" fn(*mut Self, usize) -> *mut c_void,
    /// `GetStats` and `AllocOnStream`.
    pub rest: [Unset; 2],
}

/// `OrtDataTransferImpl`.
#[repr(C)]
pub struct Transfer {
    pub version: u32,
    pub release: unsafe extern "system" fn(*mut Self),
    pub can_copy: unsafe extern "system" fn(*const Self, *const MemoryDevice, *const MemoryDevice) -> bool,
    pub copy:
        unsafe extern "system" fn(*mut Self, *const *const Value, *const *mut Value, *mut *mut c_void, usize) -> Status,
}
