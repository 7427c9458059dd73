//! The settings with which a device is opened.

#![forbid(unsafe_code)]

use super::Device;
use crate::adapter::{self, Selector};
use crate::caps::{Feature, Limit, Restriction};
use crate::error::{Error, Result};
use crate::vulkan::{Gpu, Instance, MessageHandler, Physical};
use std::{env, fmt, sync::Arc, time::Duration};

const MIN_RING_SIZE: u64 = 4 << 10;

/// Opens a [`Device`].
///
/// ```
/// use lapilli::{Device, Error};
///
/// match Device::builder().build() {
///     Ok(device) => println!("running on {}", device.adapter()),
///     Err(Error::NoLoader { .. } | Error::NoDevice { .. }) => println!("running our own CPU code"),
///     Err(error) => return Err(error),
/// }
/// # Ok(())
/// ```
///
/// Two environment variables are read:
///
/// - `LAPILLI_DEVICE`: an index or a name, as for [`adapter`](Self::adapter), which overrides it.
/// - `LAPILLI_LIMITS`: a list such as `max_workgroup_count=1000,float16=0`, with the effect of
///   [`limit`](Self::limit) and [`without`](Self::without).
#[derive(Clone)]
#[must_use]
pub struct DeviceBuilder {
    selector: Option<Selector>,
    allow_software: bool,
    restrictions: Vec<Restriction>,
    validation: Option<MessageHandler>,
    settings: Settings,
}

/// What an open device keeps of its builder.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub pool_limit: Option<u64>,
    pub spill: bool,
    pub ring_size: u64,
    pub timeout: Duration,
}

impl DeviceBuilder {
    pub(super) fn new() -> Self {
        let settings =
            Settings { pool_limit: None, spill: false, ring_size: 64 << 20, timeout: Duration::from_secs(60) };
        Self { selector: None, allow_software: false, restrictions: Vec::new(), validation: None, settings }
    }

    /// Opens the adapter with this index in [`Device::adapters`], or the first whose name contains
    /// this text, rather than the best one. Either may be a software device.
    pub fn adapter(mut self, selector: impl Into<Selector>) -> Self {
        self.selector = Some(selector.into());
        self
    }

    /// Whether to take a software device where there is no GPU. Off by default, since a program's
    /// own CPU code is usually faster.
    pub fn allow_software(mut self, allow: bool) -> Self {
        self.allow_software = allow;
        self
    }

    /// The bytes of unused device memory to keep for later buffers. The default is an eighth of the
    /// device's memory, and at most 2 GiB. A chunk that holds a live buffer is kept regardless.
    pub fn pool_limit(mut self, bytes: u64) -> Self {
        self.settings.pool_limit = Some(bytes);
        self
    }

    /// Whether a buffer that does not fit on the device goes in host memory, where kernels reach it
    /// at the speed of the bus. Off by default.
    pub fn spill_to_host(mut self, spill: bool) -> Self {
        self.settings.spill = spill;
        self
    }

    /// The size of each of the two staging rings, which are allocated at first use: at least 4 KiB,
    /// and 64 MiB by default.
    pub fn ring_size(mut self, bytes: u64) -> Self {
        self.settings.ring_size = bytes;
        self
    }

    /// How long a blocking call or a future goes on waiting while the device finishes nothing,
    /// before it fails with [`Error::Timeout`]. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Tightens a limit, to test a program as it would run on a weaker device. A value that would
    /// loosen the limit has no effect.
    pub fn limit(mut self, limit: Limit, value: u64) -> Self {
        self.restrictions.push(Restriction::Limit(limit, value));
        self
    }

    /// Turns an optional feature off. Without [`Feature::UnifiedMemory`] all transfers go through the
    /// staging rings, and without [`Feature::PushDescriptors`] all bindings through descriptor pools.
    pub fn without(mut self, feature: Feature) -> Self {
        self.restrictions.push(Restriction::Without(feature));
        self
    }

    /// Runs under the Khronos validation layer, with its synchronization checks, and passes its
    /// warnings and errors to `handler`. That is called inside Vulkan calls, on any thread, and must
    /// not use the device. Opening fails if the layer is not installed.
    pub fn validation(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.validation = Some(Arc::new(handler));
        self
    }

    /// Opens the device.
    ///
    /// # Errors
    /// [`Error::NoLoader`] if Vulkan is not installed, and [`Error::NoDevice`] if it has no device
    /// that these settings allow.
    pub fn build(self) -> Result<Device> {
        let selector = match self.selector {
            None => variable("LAPILLI_DEVICE")?.map(|text| text.parse().map_or(Selector::Name(text), Selector::Index)),
            selector => selector,
        };
        let mut restrictions = Restriction::parse_list(&variable("LAPILLI_LIMITS")?.unwrap_or_default())
            .map_err(|reason| Error::invalid_argument("LAPILLI_LIMITS", reason))?;
        for restriction in self.restrictions {
            restrictions.push(restriction.checked().map_err(|reason| Error::invalid_argument("limit", reason))?);
        }
        if self.settings.ring_size < MIN_RING_SIZE {
            let reason = format!("it must be at least {MIN_RING_SIZE}, not {}", self.settings.ring_size);
            return Err(Error::invalid_argument("ring_size", reason));
        }

        let instance = Instance::new(self.validation)?;
        let mut found = Physical::list(&instance)?;
        let adapters: Vec<_> = found.iter().map(|physical| &physical.adapter).collect();
        let mut physical = found.swap_remove(adapter::choose(&adapters, selector.as_ref(), self.allow_software)?);
        restrictions.into_iter().for_each(|restriction| physical.adapter.caps.restrict(restriction));
        tracing::info!(adapter = %physical.adapter, "opening a device");
        Device::new(Gpu::open(instance, physical)?, self.settings)
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder")
            .field("adapter", &self.selector)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

/// An environment variable, trimmed. A blank one counts as unset.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(text) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(error) => Err(Error::invalid_argument(name, error.to_string())),
    }
}
