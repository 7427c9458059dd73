//! Devices for tests: each runs under the validation layer, and any message fails its test.

#![allow(dead_code, reason = "each test executable uses a part of this")]

pub mod child;
pub mod outcomes;

use lapilli::{Device, DeviceBuilder, Error, Result};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

/// Declare it before the buffers and streams of a test, so that it is dropped last and also sees what
/// the layer says when the device closes.
pub struct TestDevice {
    device: Option<Device>,
    messages: Arc<Mutex<Vec<String>>>,
}

/// A builder that leaves the user's settings file and cache alone.
pub fn builder() -> DeviceBuilder {
    Device::builder().read_config_file(false).cache(false)
}

/// The number in an environment variable, if that is set.
pub fn setting(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|error| panic!("{variable}: {error}")))
}

/// The step from one place that a sweep of faults tries to the next. Each place opens a device, which takes some
/// drivers a third of a second, so `LAPILLI_TEST_STRIDE` can raise it.
pub fn stride() -> usize {
    setting("LAPILLI_TEST_STRIDE").unwrap_or(1) as usize
}

/// Whether tests run under the validation layer.
pub fn validates() -> bool {
    std::env::var_os("LAPILLI_TEST_VALIDATION").is_none_or(|value| value != "0")
}

pub fn device() -> TestDevice {
    device_with(|builder| builder)
}

pub fn device_with(configure: impl FnOnce(DeviceBuilder) -> DeviceBuilder) -> TestDevice {
    let messages = Arc::new(Mutex::new(Vec::new()));
    let mut builder = builder().allow_software(true);
    if validates() {
        let messages = messages.clone();
        builder = builder.validation(move |message| messages.lock().unwrap().push(message.to_string()));
    }
    let device = configure(builder).build().unwrap_or_else(|error| panic!("{error}"));
    TestDevice { device: Some(device), messages }
}

impl Deref for TestDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device.as_ref().unwrap()
    }
}

impl Drop for TestDevice {
    fn drop(&mut self) {
        let finished = self.device.take().unwrap().stream().finish();
        let messages = self.messages.lock().unwrap().join("\n\n");
        if std::thread::panicking() {
            eprintln!("{messages}");
        } else {
            assert!(messages.is_empty(), "the validation layer said:\n{messages}");
            finished.unwrap();
        }
    }
}

#[track_caller]
pub fn assert_invalid<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::InvalidArgument { .. }) && error.to_string().contains(cause), "{error:?}");
}
