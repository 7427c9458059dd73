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

/// Why a call failed. The fields say what was asked for and what was available.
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
    /// The Vulkan library is not on this machine.
    #[error("no Vulkan loader ({reason}): {INSTALL_LOADER}")]
    #[non_exhaustive]
    NoLoader {
        /// What the system said.
        reason: String,
    },

    /// Vulkan is installed, but offers no device that may be used.
    #[error("no usable Vulkan device: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// What was found, and what to do about it.
        reason: String,
    },

    /// An argument or a setting is wrong. The call did nothing.
    #[error("{operation}: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The call, kernel or setting.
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
        /// Where the first error is: the name of the source, or of a file that it includes.
        file: String,
        /// That error's line, counted from 1, if it has one.
        line: Option<u32>,
        /// All that the compiler said. Each message starts with its file and line.
        log: String,
    },

    /// A request is past one of the device's limits. Split the job.
    ///
    /// A binding starts a little before its view, so split a view that is too long for one by
    /// [`Caps::max_view_bytes`](crate::Caps::max_view_bytes), not by `allowed`.
    #[error("{operation} needs {asked}{}, but the device's {limit} is {allowed}", unit(*.limit))]
    #[non_exhaustive]
    Limit {
        /// The call or kernel that made the request.
        operation: String,
        /// The limit that it passes.
        limit: Limit,
        /// The amount asked for.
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
        /// The type, size or setting that no kernel takes.
        reason: String,
    },

    /// Memory ran out, even after lapilli gave back all that it had pooled. Free some and retry.
    #[error("out of {} memory{}", if *.on_device { "device" } else { "host" }, shortfall(*.asked, *.free))]
    #[non_exhaustive]
    OutOfMemory {
        /// Whether it is the device's memory, rather than the host's.
        on_device: bool,
        /// The bytes asked for, unless the driver ran out within a call of its own.
        asked: Option<u64>,
        /// The bytes free, where that is known.
        free: Option<u64>,
    },

    /// A wait gave up. The work goes on, and may be waited for again.
    #[error("the device did not finish within {waited:?}{}", part(", and is at ", .work))]
    #[non_exhaustive]
    Timeout {
        /// The time allowed.
        waited: Duration,
        /// The oldest unfinished work, if it was the device's [timeout](crate::DeviceBuilder::timeout) that ran out.
        work: Option<String>,
    },

    /// The device is gone, with the contents of its buffers. Every later call that queues work or waits
    /// fails. Open a new one, or do without.
    #[error("the device was lost{}{}", part(" at ", .work), part(": ", .details))]
    #[non_exhaustive]
    DeviceLost {
        /// The oldest work that was not known to have ended.
        work: Option<String>,
        /// What the driver tells through `VK_EXT_device_fault`, or why lapilli gave the device up.
        details: Option<String>,
    },

    /// The driver reported the end of work that it did not run, as some do after they reset the GPU.
    /// No buffer can be trusted, so the device fails from then on, as if it were lost.
    #[error("the driver dropped {work} and reported success")]
    #[non_exhaustive]
    WorkDropped {
        /// The submission, with its first and last commands.
        work: String,
    },

    /// This process is a fork of one that had used Vulkan, and so can use no device, old or new.
    #[error("Vulkan cannot be used in a forked child: spawn the process instead, or fork before the first use")]
    #[non_exhaustive]
    Forked {},

    /// A call to the driver failed in another way.
    #[error("{operation} failed: {reason}")]
    #[non_exhaustive]
    Vulkan {
        /// The call.
        operation: String,
        /// What it returned.
        reason: String,
    },

    /// The operating system refused something, such as a thread or a file.
    #[error("{operation} failed: {reason}")]
    #[non_exhaustive]
    System {
        /// What lapilli was doing.
        operation: String,
        /// What the system said.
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

    /// Names `call` as the operation that failed, in place of whichever kernel or runtime call it used.
    ///
    /// A kernel library applies this to the result of each public function, so that its users read the name of the call
    /// that they made. Errors that concern the whole device, such as [`Error::OutOfMemory`], are returned unchanged.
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
            // These are no fault of the caller's, and a report of one needs the inner name too.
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

    /// Whether the device is of no more use, so that the program must open another or do without.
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

    /// A loss that the driver did not report itself.
    #[cold]
    pub(crate) fn lost(details: &str) -> Self {
        Self::DeviceLost { work: None, details: Some(details.to_owned()) }
    }

    /// The loss of a device to a bug of ours. `panic` is the payload that `catch_unwind` gave.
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

/// Turns a Vulkan result into ours.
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
