//! Runs a test on a device that may fail, and checks what it leaves behind.

use crate::common;
use lapilli::{Device, DeviceBuilder, Result};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Far longer than anything here takes, and shorter than the timeout of a watched device.
pub const HANG: Duration = Duration::from_secs(120);

/// Fails if `body` hangs, if the validation layer says anything, or if the device is not destroyed after it.
pub fn watched<T: Send + 'static>(
    configure: impl FnOnce(DeviceBuilder) -> DeviceBuilder,
    body: impl FnOnce(&Device) -> T + Send + 'static,
) -> Result<T> {
    let messages = Arc::new(Mutex::new(Vec::new()));
    let mut builder = common::builder().allow_software(true).timeout(10 * HANG);
    // The handler lives as long as the instance. The layer itself reports a leak of any other object.
    let (alive, gone) = mpsc::channel::<()>();
    let (ended, messages_of_layer) = (alive.clone(), messages.clone());
    if common::validates() {
        builder = builder.validation(move |message| {
            let _ = &alive;
            messages_of_layer.lock().unwrap().push(message.to_string());
        });
    } else {
        drop(alive);
    }
    let builder = configure(builder);
    let thread = std::thread::spawn(move || {
        let _ended = ended;
        builder.build().map(|device| body(&device))
    });
    let outcome = gone.recv_timeout(HANG);
    assert!(
        outcome == Err(RecvTimeoutError::Disconnected),
        "{}",
        if thread.is_finished() { "a leak" } else { "a hang" }
    );
    let messages = messages.lock().unwrap().join("\n\n");
    assert!(messages.is_empty(), "the validation layer said:\n{messages}");
    thread.join().unwrap()
}

/// A round trip through a kernel.
pub fn round_trip(device: &Device) -> Result<()> {
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(100)?;
    let view = buffer.view_mut();
    crate::fixtures::affine(&stream, view.view(), 7, None, view)?;
    assert_eq!(stream.to_vec(&buffer)?, [7; 100]);
    Ok(())
}
