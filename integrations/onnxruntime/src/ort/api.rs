//! The functions of ONNX Runtime that the plug-in calls, under their C names.
//!
//! They lie in two tables of pointers, `OrtApi` and `OrtEpApi`, which only ever grow at the end. So each is declared by
//! its position.

#![allow(non_snake_case, clippy::too_many_arguments)]

use super::tables::{ApiBase, Factory, FusionOptions};
use std::ffi::{CString, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

/// The version of the tables, which is the minor version of the first ONNX Runtime that has all of them.
pub const VERSION: u32 = 24;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(EpDevice, Graph, HardwareDevice, KernelContext, KeyValuePairs, Logger, MemoryDevice, MemoryInfo, Node, OpAttr);
opaque!(SessionOptions, StatusObject, SupportInfo, TensorInfo, TypeInfo, Value, ValueInfo);

/// Null for success.
pub type Status = *mut StatusObject;
pub const OK: Status = ptr::null_mut();

/// `OrtErrorCode`.
pub mod code {
    pub const INVALID_ARGUMENT: i32 = 2;
    pub const NOT_IMPLEMENTED: i32 = 9;
    pub const EP_FAIL: i32 = 11;
}

/// `OrtHardwareDeviceType`, and also `OrtMemoryInfoDeviceType`.
pub mod device_type {
    pub const CPU: i32 = 0;
    pub const GPU: i32 = 1;
}

/// A character of a path.
#[cfg(windows)]
pub type PathChar = u16;
#[cfg(not(windows))]
pub type PathChar = u8;

static API: AtomicPtr<*const c_void> = AtomicPtr::new(ptr::null_mut());
static EP_API: AtomicPtr<*const c_void> = AtomicPtr::new(ptr::null_mut());

/// Finds the tables, which every other function here needs. An ONNX Runtime that is too old gets a status that says so.
pub fn connect(base: &ApiBase) -> Result<(), Status> {
    // SAFETY: `GetApi` takes any version, and gives null for one that it lacks. Version 1 has `CreateStatus`.
    unsafe {
        let table = (base.get_api)(VERSION);
        API.store(if table.is_null() { (base.get_api)(1) } else { table }.cast_mut(), Ordering::Release);
        if table.is_null() {
            return Err(status(code::EP_FAIL, &format!("lapilli needs ONNX Runtime 1.{VERSION} or later")));
        }
        EP_API.store(GetEpApi().cast_mut(), Ordering::Release);
    }
    Ok(())
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

pub fn status(code: i32, message: &str) -> Status {
    // SAFETY: the message is a C string, which is copied.
    unsafe { CreateStatus(code, c_string(message).as_ptr()) }
}

macro_rules! functions {
    ($table:ident: $($position:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            type Function = unsafe extern "system" fn($($type),*) $(-> $result)?;
            // SAFETY: `connect` found a table of `VERSION`, which has this signature here. The caller keeps the
            // function's contract.
            unsafe { mem::transmute::<*const c_void, Function>(*$table.load(Ordering::Acquire).add($position))($($argument),*) }
        }
    )*};
}

functions! { API:
    0 CreateStatus(code: i32, message: *const c_char) -> Status;
    2 GetErrorMessage(status: Status) -> *const c_char;
    55 CastTypeInfoToTensorInfo(info: *const TypeInfo, out: *mut *const TensorInfo) -> Status;
    56 GetOnnxTypeFromTypeInfo(info: *const TypeInfo, out: *mut i32) -> Status;
    60 GetTensorElementType(info: *const TensorInfo, out: *mut i32) -> Status;
    61 GetDimensionsCount(info: *const TensorInfo, out: *mut usize) -> Status;
    62 GetDimensions(info: *const TensorInfo, out: *mut i64, count: usize) -> Status;
    90 KernelContext_GetInput(context: *const KernelContext, index: usize, out: *mut *const Value) -> Status;
    91 KernelContext_GetOutput(
        context: *mut KernelContext, index: usize, shape: *const i64, rank: usize, out: *mut *mut Value
    ) -> Status;
    93 ReleaseStatus(status: Status);
    94 ReleaseMemoryInfo(info: *mut MemoryInfo);
    96 ReleaseValue(value: *mut Value);
    247 Logger_LogMessage(
        logger: *const Logger, level: i32, text: *const c_char, file: *const PathChar, line: i32, function: *const c_char
    ) -> Status;
    272 ReadOpAttr(attribute: *const OpAttr, kind: i32, data: *mut c_void, capacity: usize, bytes: *mut usize) -> Status;
    289 GetValueInfoName(info: *const ValueInfo, out: *mut *const c_char) -> Status;
    290 GetValueInfoTypeInfo(info: *const ValueInfo, out: *mut *const TypeInfo) -> Status;
    295 CreateKeyValuePairs(out: *mut *mut KeyValuePairs);
    296 AddKeyValuePair(pairs: *mut KeyValuePairs, key: *const c_char, value: *const c_char);
    297 GetKeyValue(pairs: *const KeyValuePairs, key: *const c_char) -> *const c_char;
    298 GetKeyValuePairs(
        pairs: *const KeyValuePairs, keys: *mut *const *const c_char, values: *mut *const *const c_char, count: *mut usize
    );
    300 ReleaseKeyValuePairs(pairs: *mut KeyValuePairs);
    307 HardwareDevice_Type(device: *const HardwareDevice) -> i32;
    308 HardwareDevice_VendorId(device: *const HardwareDevice) -> u32;
    310 HardwareDevice_DeviceId(device: *const HardwareDevice) -> u32;
    317 GetEpApi() -> *const *const c_void;
    318 GetTensorSizeInBytes(value: *const Value, out: *mut usize) -> Status;
    320 CreateMemoryInfo_V2(
        name: *const c_char, device_type: i32, vendor: u32, device: i32, memory_type: i32, alignment: usize,
        allocator_type: i32, out: *mut *mut MemoryInfo
    ) -> Status;
    326 ValueInfo_GetInitializerValue(info: *const ValueInfo, out: *mut *const Value) -> Status;
    329 ValueInfo_IsOptionalGraphInput(info: *const ValueInfo, out: *mut bool) -> Status;
    331 ValueInfo_IsConstantInitializer(info: *const ValueInfo, out: *mut bool) -> Status;
    344 Graph_GetNumNodes(graph: *const Graph, out: *mut usize) -> Status;
    345 Graph_GetNodes(graph: *const Graph, out: *mut *const Node, count: usize) -> Status;
    346 Graph_GetParentNode(graph: *const Graph, out: *mut *const Node) -> Status;
    349 Node_GetName(node: *const Node, out: *mut *const c_char) -> Status;
    350 Node_GetOperatorType(node: *const Node, out: *mut *const c_char) -> Status;
    351 Node_GetDomain(node: *const Node, out: *mut *const c_char) -> Status;
    352 Node_GetSinceVersion(node: *const Node, out: *mut i32) -> Status;
    353 Node_GetNumInputs(node: *const Node, out: *mut usize) -> Status;
    354 Node_GetInputs(node: *const Node, out: *mut *const ValueInfo, count: usize) -> Status;
    355 Node_GetNumOutputs(node: *const Node, out: *mut usize) -> Status;
    356 Node_GetOutputs(node: *const Node, out: *mut *const ValueInfo, count: usize) -> Status;
    357 Node_GetNumImplicitInputs(node: *const Node, out: *mut usize) -> Status;
    358 Node_GetImplicitInputs(node: *const Node, out: *mut *const ValueInfo, count: usize) -> Status;
    359 Node_GetNumAttributes(node: *const Node, out: *mut usize) -> Status;
    360 Node_GetAttributes(node: *const Node, out: *mut *const OpAttr, count: usize) -> Status;
    362 OpAttr_GetTensorAttributeAsOrtValue(attribute: *const OpAttr, out: *mut *mut Value) -> Status;
    363 OpAttr_GetType(attribute: *const OpAttr, out: *mut i32) -> Status;
    364 OpAttr_GetName(attribute: *const OpAttr, out: *mut *const c_char) -> Status;
    368 Node_GetEpName(node: *const Node, out: *mut *const c_char) -> Status;
    378 GetTensorData(value: *const Value, out: *mut *const c_void) -> Status;
    379 GetSessionOptionsConfigEntries(options: *const SessionOptions, out: *mut *mut KeyValuePairs) -> Status;
    390 TensorTypeAndShape_HasShape(info: *const TensorInfo) -> bool;
    414 GetTensorElementTypeAndShapeDataReference(
        value: *const Value, element: *mut i32, shape: *mut *const i64, rank: *mut usize
    ) -> Status;
}

functions! { EP_API:
    0 CreateEpDevice(
        factory: *mut Factory, device: *const HardwareDevice, metadata: *const KeyValuePairs, options: *const KeyValuePairs,
        out: *mut *mut EpDevice
    ) -> Status;
    2 EpGraphSupportInfo_AddNodesToFuse(
        info: *mut SupportInfo, nodes: *const *const Node, count: usize, options: *const FusionOptions
    ) -> Status;
    5 EpDevice_AddAllocatorInfo(device: *mut EpDevice, info: *const MemoryInfo) -> Status;
    6 MemoryInfo_GetMemoryDevice(info: *const MemoryInfo) -> *const MemoryDevice;
    7 Value_GetMemoryDevice(value: *const Value) -> *const MemoryDevice;
    9 MemoryDevice_GetDeviceType(device: *const MemoryDevice) -> i32;
    11 MemoryDevice_GetVendorId(device: *const MemoryDevice) -> u32;
    12 MemoryDevice_GetDeviceId(device: *const MemoryDevice) -> u32;
    16 CreateHardwareDevice(
        device_type: i32, vendor: u32, device: u32, vendor_name: *const c_char, metadata: *const KeyValuePairs,
        out: *mut *mut HardwareDevice
    ) -> Status;
    17 ReleaseHardwareDevice(device: *mut HardwareDevice);
}
