//! The crate's one error type.

use crate::names::{Feature, Limit};
use ash::vk;
use std::{any::Any, fmt::Display, time::Duration};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

const INSTALL_LOADER: &str = if cfg!(target_vendor = "apple") {
    "install MoltenVK (`brew install molten-vk vulkan-loader`) or the Vulkan SDK"
} else if cfg!(windows) {
    "install the GPU vendor's driver, which brings vulkan-1.dll"
} else {
    "install the Vulkan loader (`libvulkan1` on Debian and Ubuntu, `vulkan-loader` on Fedora)"
};

pub(crate) const INSTALL_DRIVER: &str = if cfg!(target_vendor = "apple") {
    "install MoltenVK (`brew install molten-vk`) or the Vulkan SDK"
} else if cfg!(windows) {
    "install or update the GPU vendor's driver"
} else {
    "install the GPU's Vulkan driver (`mesa-vulkan-drivers` for AMD, Intel and the CPU, or NVIDIA's own)"
};

/// The reason why a call failed. Where it applies, the fields say what was requested and what was available.
///
/// ```
/// use lapilli::{Device, Error, Limit};
///
/// let device = Device::builder().allow_software(true).limit(Limit::AllocationSize, 1 << 20).build()?;
/// let stream = device.stream();
/// let buffer = match stream.zeros::<u8>(3 << 20) {
///     Err(Error::Limit { allowed, .. }) => stream.zeros(allowed as usize)?,
///     result => result?,
/// };
/// assert_eq!(buffer.len(), 1 << 20);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The Vulkan loader library is not installed.
    #[error("no Vulkan loader ({reason}): {INSTALL_LOADER}")]
    #[non_exhaustive]
    NoLoader {
        /// The operating system's error message.
        reason: String,
    },

    /// Vulkan is installed, but no device is usable.
    #[error("no usable Vulkan device: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// What was found, and what to do about it.
        reason: String,
    },

    /// An argument or a setting is invalid. The call had no effect.
    #[error("{operation}: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The name of the call, kernel or setting.
        operation: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A SPIR-V module is malformed, or uses something that lapilli cannot bind.
    #[error("shader `{shader}`: {reason}")]
    #[non_exhaustive]
    InvalidShader {
        /// The module's name.
        shader: String,
        /// What is wrong with it.
        reason: String,
    },

    /// GLSL did not compile.
    #[error("{log}")]
    #[non_exhaustive]
    Compile {
        /// The name of the source or the included file that has the first error.
        file: String,
        /// The line of the first error, counted from 1, if it has one.
        line: Option<u32>,
        /// The compiler's full output. Each message starts with its file and line.
        log: String,
    },

    /// A request exceeds one of the device's limits. Split the job into smaller ones.
    ///
    /// A binding starts at an aligned offset slightly before its view. So if a view is too long to bind, split it by
    /// [`Caps::max_view_bytes`](crate::Caps::max_view_bytes) and not by `allowed`.
    #[error("{operation} needs {asked}{}, but the device's {limit} is {allowed}", unit(*.limit))]
    #[non_exhaustive]
    Limit {
        /// The call or kernel that made the request.
        operation: String,
        /// The limit that was exceeded.
        limit: Limit,
        /// The amount requested.
        asked: u64,
        /// The limit's value.
        allowed: u64,
    },

    /// A request needs an optional feature that the device lacks.
    #[error("{operation} needs the feature {feature}, which the device lacks")]
    #[non_exhaustive]
    Unsupported {
        /// The call or kernel that made the request.
        operation: String,
        /// The missing feature.
        feature: Feature,
    },

    /// A request is valid, but lapilli has no kernel for it. A framework can run it elsewhere.
    #[error("{operation}: {reason}")]
    #[non_exhaustive]
    Unimplemented {
        /// The operation.
        operation: String,
        /// The type, size or setting that no kernel supports.
        reason: String,
    },

    /// Memory ran out, even after lapilli released all its pooled memory. Free some buffers and retry.
    #[error("out of {} memory{}", if *.on_device { "device" } else { "host" }, shortfall(*.asked, *.free))]
    #[non_exhaustive]
    OutOfMemory {
        /// True for device memory, and false for host memory.
        on_device: bool,
        /// The bytes requested. It is `None` if the driver ran out during an internal allocation.
        asked: Option<u64>,
        /// The free bytes, if they are known.
        free: Option<u64>,
    },

    /// A wait timed out. The work continues, and can be waited for again.
    #[error("the device did not finish within {waited:?}{}", part(", and is at ", .work))]
    #[non_exhaustive]
    Timeout {
        /// The timeout that elapsed.
        waited: Duration,
        /// The oldest unfinished work, if the timeout was the [device's](crate::DeviceBuilder::timeout).
        work: Option<String>,
    },

    /// The device was lost, along with the contents of its buffers. Every later call that queues work or waits fails.
    /// Open a new device, or fall back to the CPU.
    #[error("the device was lost{}{}", part(" at ", .work), part(": ", .details))]
    #[non_exhaustive]
    DeviceLost {
        /// The oldest work that was not known to have completed.
        work: Option<String>,
        /// The driver's report through `VK_EXT_device_fault`, or lapilli's reason for abandoning the device.
        details: Option<String>,
    },

    /// The driver reported the completion of work that it did not run, as some drivers do after a GPU reset. No buffer
    /// can be trusted, so from then on the device fails as if it were lost.
    #[error("the driver dropped {work} and reported success")]
    #[non_exhaustive]
    WorkDropped {
        /// The submission, with its first and last commands.
        work: String,
    },

    /// This process was forked from one that had used Vulkan, so it can neither use a device nor open one.
    #[error("Vulkan cannot be used in a forked child: spawn the process instead, or fork before the first use")]
    #[non_exhaustive]
    Forked {},

    /// A Vulkan call failed for a reason that no other variant covers.
    #[error("{operation} failed: {reason}")]
    #[non_exhaustive]
    Vulkan {
        /// The name of the call.
        operation: String,
        /// The result that it returned.
        reason: String,
    },

    /// An operating-system call failed, such as starting a thread or writing a file.
    #[error("{operation} failed: {reason}")]
    #[non_exhaustive]
    System {
        /// What lapilli was doing.
        operation: String,
        /// The operating system's error message.
        reason: String,
    },
}

impl Error {
    /// An [`Error::InvalidArgument`], for kernel libraries that check their own arguments.
    #[cold]
    pub fn invalid_argument(operation: &str, reason: impl Into<String>) -> Self {
        Self::InvalidArgument { operation: operation.to_owned(), reason: reason.into() }
    }

    /// An [`Error::Unimplemented`], for kernel libraries.
    #[cold]
    pub fn unimplemented(operation: &str, reason: impl Into<String>) -> Self {
        Self::Unimplemented { operation: operation.to_owned(), reason: reason.into() }
    }

    /// Attributes the error to `call`, instead of the kernel or runtime call that raised it.
    ///
    /// A kernel library applies this to the result of each public function, so that errors name the function that its
    /// user called. Errors that concern the whole device, such as [`Error::OutOfMemory`], are returned unchanged.
    ///
    /// ```
    /// use lapilli::{Buffer, Result, Stream};
    ///
    /// fn assign(stream: &Stream, from: &Buffer<f32>, to: &mut Buffer<f32>) -> Result<()> {
    ///     stream.copy(from, to).map_err(|error| error.in_call("tensors::assign"))
    /// }
    ///
    /// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
    /// let error = assign(&stream, &stream.zeros(2)?, &mut stream.zeros(3)?).unwrap_err();
    /// assert!(error.to_string().starts_with("tensors::assign: "));
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    #[cold]
    #[must_use]
    pub fn in_call(mut self, call: &str) -> Self {
        match &mut self {
            Self::InvalidArgument { operation, .. }
            | Self::Limit { operation, .. }
            | Self::Unsupported { operation, .. }
            | Self::Unimplemented { operation, .. } => call.clone_into(operation),
            // The caller did not cause these, and a bug report needs the inner name too.
            Self::InvalidShader { shader: name, reason }
            | Self::Vulkan { operation: name, reason }
            | Self::System { operation: name, reason }
                if name != call =>
            {
                *reason = format!("{name}: {reason}");
                call.clone_into(name);
            }
            _ => {}
        }
        self
    }

    /// Whether the device is permanently unusable, so that the program must open another or work without one.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::DeviceLost { .. } | Self::WorkDropped { .. } | Self::Forked { .. })
    }

    #[cold]
    pub(crate) fn vulkan(operation: &str, reason: impl Display) -> Self {
        Self::Vulkan { operation: operation.to_owned(), reason: reason.to_string() }
    }

    #[cold]
    pub(crate) fn system(operation: &str, reason: impl Display) -> Self {
        Self::System { operation: operation.to_owned(), reason: reason.to_string() }
    }

    /// A [`Self::DeviceLost`] that lapilli raises, as opposed to the driver.
    #[cold]
    pub(crate) fn lost(details: &str) -> Self {
        Self::DeviceLost { work: None, details: Some(details.to_owned()) }
    }

    /// A [`Self::DeviceLost`] for a panic inside lapilli. `panic` is the payload from `catch_unwind`.
    #[cold]
    pub(crate) fn panicked(place: &str, panic: &(dyn Any + Send)) -> Self {
        let message =
            panic.downcast_ref::<String>().cloned().or_else(|| panic.downcast_ref::<&str>().map(|&text| text.into()));
        Self::lost(&format!("lapilli panicked in {place}{}", part(": ", &message)))
    }
}

fn unit(limit: Limit) -> &'static str {
    use Limit::*;
    match limit {
        WorkgroupCount | WorkgroupInvocations | StorageBufferCount | UniformBufferCount | AllocationCount => "",
        StorageBufferRange | UniformBufferRange | OffsetAlignment | SharedMemorySize | PushConstantsSize => " bytes",
        AllocationSize | HeapSize => " bytes",
    }
}

fn shortfall(asked: Option<u64>, free: Option<u64>) -> String {
    match (asked, free) {
        (Some(asked), Some(free)) => format!(": {asked} bytes asked for, {free} free"),
        (Some(asked), None) => format!(": {asked} bytes asked for"),
        (None, _) => " within the driver".to_owned(),
    }
}

fn part(before: &str, text: &Option<String>) -> String {
    text.as_ref().map_or_else(String::new, |text| format!("{before}{text}"))
}

/// Converts a Vulkan result into a [`Result`] that names the failed call.
pub(crate) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for Result<T, vk::Result> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|code| match code {
            vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost { work: None, details: None },
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => Error::OutOfMemory { on_device: true, asked: None, free: None },
            vk::Result::ERROR_OUT_OF_HOST_MEMORY => Error::OutOfMemory { on_device: false, asked: None, free: None },
            code => Error::vulkan(call, format_args!("{code:?}")),
        })
    }
}
