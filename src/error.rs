//! The crate's one error type.

use crate::caps::{Feature, Limit};
use ash::vk;
use std::time::Duration;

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
    #[error("{what} needs {asked}, but the device's {limit} is {allowed}")]
    #[non_exhaustive]
    Limit {
        /// What made the request.
        what: String,
        /// The limit that it passes.
        limit: Limit,
        /// The amount asked for.
        asked: u64,
        /// The limit's value.
        allowed: u64,
    },

    /// A request needs an optional feature that the device lacks.
    #[error("{what} needs the feature {feature}, which the device lacks")]
    #[non_exhaustive]
    Unsupported {
        /// What made the request.
        what: String,
        /// The missing feature.
        feature: Feature,
    },

    /// Memory ran out, even after lapilli gave back all that it had pooled. Free some and retry.
    #[error("out of {} memory: {asked} bytes asked for, {free} free", if *.on_device { "device" } else { "host" })]
    #[non_exhaustive]
    OutOfMemory {
        /// Whether it is the device's memory, rather than the host's.
        on_device: bool,
        /// The bytes asked for, or 0 where the driver ran out within a call of its own.
        asked: u64,
        /// The bytes free, or 0 where that is not known.
        free: u64,
    },

    /// A wait gave up. The work goes on, and may be waited for again.
    #[error("the device did not finish within {waited:?}")]
    #[non_exhaustive]
    Timeout {
        /// The time allowed.
        waited: Duration,
    },

    /// The device is gone, with the contents of its buffers. Every later call on it fails.
    #[error("the device was lost")]
    #[non_exhaustive]
    DeviceLost {},

    /// A call to the driver or the system failed in another way.
    #[error("{call} failed: {reason}")]
    #[non_exhaustive]
    Vulkan {
        /// The call.
        call: &'static str,
        /// What it returned.
        reason: String,
    },
}

impl Error {
    /// An [`Error::InvalidArgument`], for kernel libraries that check their own arguments.
    #[cold]
    pub fn invalid_argument(operation: &str, reason: impl Into<String>) -> Self {
        Self::InvalidArgument { operation: operation.to_owned(), reason: reason.into() }
    }
}

/// Turns a Vulkan result into ours.
pub(crate) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for Result<T, vk::Result> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|code| match code {
            vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost {},
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => Error::OutOfMemory { on_device: true, asked: 0, free: 0 },
            vk::Result::ERROR_OUT_OF_HOST_MEMORY => Error::OutOfMemory { on_device: false, asked: 0, free: 0 },
            code => Error::Vulkan { call, reason: format!("{code:?}") },
        })
    }
}
