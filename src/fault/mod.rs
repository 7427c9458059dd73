//! Faults on request. They are injected between lapilli and the driver, so all the code that handles
//! them is the code that would handle the real thing.

#[cfg(feature = "fault")]
mod injector;
#[cfg(feature = "fault")]
mod table;

#[cfg(feature = "fault")]
pub use {
    injector::Injector,
    table::{get_fault_info, interpose},
};

use std::fmt;

/// A way for a device to fail, for a program to test its fallbacks with. Each comes at the Nth event of
/// its kind, counted from 1 as the device opens. `LAPILLI_FAULT` takes the name in brackets, as in `device_lost@3`,
/// and a fault displays as that name.
///
/// ```
/// use lapilli::{Device, Error, Fault};
///
/// let stream = Device::builder().allow_software(true).fault(Fault::DeviceLost, 1).build()?.stream();
/// let result = stream.zeros::<f32>(100).and_then(|buffer| stream.to_vec(&buffer));
/// assert!(matches!(result, Err(Error::DeviceLost { .. })));
/// assert_eq!(Fault::DeviceLost.to_string(), "device_lost");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The device is lost at a submission (`device_lost`).
    DeviceLost,
    /// The device is lost at a submission, and waits hide that until another one is made (`hidden_loss`).
    HiddenLoss,
    /// The device's memory is full at an allocation from the driver, and from then on only what is freed
    /// can be allocated (`out_of_device_memory`). Opening a device makes the first allocation.
    OutOfDeviceMemory,
    /// Likewise for memory that the host can map, which on unified memory is all of it (`out_of_host_memory`).
    OutOfHostMemory,
    /// The driver fails to compile one pipeline (`failed_pipeline`).
    FailedPipeline,
    /// A submission never ends, and nor does any later one (`stalled_queue`).
    StalledQueue,
    /// The driver reports the end of a submission that it did not run (`dropped_work`).
    DroppedWork,
    /// One call on the Vulkan device, of any kind that can fail, runs out of host memory (`failed_call`).
    FailedCall,
}

impl Fault {
    pub(crate) const NAMES: [(&str, Self); 8] = [
        ("device_lost", Self::DeviceLost),
        ("hidden_loss", Self::HiddenLoss),
        ("out_of_device_memory", Self::OutOfDeviceMemory),
        ("out_of_host_memory", Self::OutOfHostMemory),
        ("failed_pipeline", Self::FailedPipeline),
        ("stalled_queue", Self::StalledQueue),
        ("dropped_work", Self::DroppedWork),
        ("failed_call", Self::FailedCall),
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(_, fault)| fault == self).map_or("", |(name, _)| name))
    }
}
