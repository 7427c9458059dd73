//! Fault injection. Faults are injected between lapilli and the driver, so they exercise the same code as real failures
//! do.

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

/// A failure to inject, with which a program can test its fallbacks. A fault occurs at the Nth event of its kind,
/// counted from 1 from the opening of the device. The name in parentheses is how the fault displays, and what
/// `LAPILLI_FAULT` takes, as in `device_lost@3`.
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
    /// The device is lost at a submission, but waits do not report it until the next submission (`hidden_loss`).
    HiddenLoss,
    /// Device memory runs out at an allocation from the driver. From then on, only as much as is freed can be allocated
    /// (`out_of_device_memory`). Opening a device makes the first allocation.
    OutOfDeviceMemory,
    /// The same for host-visible memory, which on a unified-memory device is all memory (`out_of_host_memory`).
    OutOfHostMemory,
    /// The driver fails to compile one pipeline (`failed_pipeline`).
    FailedPipeline,
    /// A submission and all later ones never complete (`stalled_queue`).
    StalledQueue,
    /// The driver reports the completion of a submission that it did not run (`dropped_work`).
    DroppedWork,
    /// One fallible Vulkan device call, of any kind, fails with an out-of-host-memory error (`failed_call`).
    FailedCall,
    /// One dispatch does nothing, and no error is reported, so its results are wrong (`skipped_dispatch`). Dispatches
    /// are counted as they are encoded, so a graph skips the same one at every replay.
    SkippedDispatch,
}

impl Fault {
    pub(crate) const NAMES: [(&str, Self); 9] = [
        ("device_lost", Self::DeviceLost),
        ("hidden_loss", Self::HiddenLoss),
        ("out_of_device_memory", Self::OutOfDeviceMemory),
        ("out_of_host_memory", Self::OutOfHostMemory),
        ("failed_pipeline", Self::FailedPipeline),
        ("stalled_queue", Self::StalledQueue),
        ("dropped_work", Self::DroppedWork),
        ("failed_call", Self::FailedCall),
        ("skipped_dispatch", Self::SkippedDispatch),
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(_, fault)| fault == self).map_or("", |(name, _)| name))
    }
}
