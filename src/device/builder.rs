//! The settings with which a device is opened.

use crate::adapter::Selector;
use crate::caps::{Feature, Imitation, Limit, Restriction};
use crate::config::{Config, Sources};
#[cfg(feature = "fault")]
use crate::fault::Fault;
use crate::vulkan::{MessageHandler, ValidationMessage};
use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

/// Opens a [`Device`](crate::Device).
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
/// A setting that is not made on the builder comes from the environment, then from a JSON file, and otherwise has its
/// default. The variable for `pool_limit` is `LAPILLI_POOL_LIMIT`, and so on. The file is `lapilli/config.json` in the
/// platform's folder for settings, unless `LAPILLI_CONFIG` names another. `docs/configuration.md` lists every setting.
#[derive(Clone)]
#[must_use]
pub struct DeviceBuilder {
    pub(super) config: Config,
    pub(super) sources: Sources,
    pub(super) streams: usize,
    /// The name of an entry of the device table, which `build` looks up.
    pub(super) device_entry: Option<String>,
    pub(super) validation: Option<MessageHandler>,
}

impl DeviceBuilder {
    pub(super) fn new() -> Self {
        let sources = Sources { environment: true, file: true, path: None };
        Self { config: Config::default(), sources, streams: 1, device_entry: None, validation: None }
    }

    /// Opens the adapter with this index in [`Device::adapters`](crate::Device::adapters), or the first whose name
    /// contains this text, instead of the best one. An adapter that is selected this way may be a software device.
    pub fn adapter(mut self, selector: impl Into<Selector>) -> Self {
        self.config.device = Some(selector.into());
        self
    }

    /// Whether to fall back to a software device if there is no GPU. Off by default, because a program's own CPU code
    /// is usually faster.
    pub fn allow_software(mut self, allow: bool) -> Self {
        self.config.allow_software = Some(allow);
        self
    }

    /// Selects an [entry](crate::DeviceEntry) of the device table by name, in place of the device's own. That changes
    /// the tile sizes, the subgroup size and which features are trusted. The real driver's workarounds still apply.
    /// `docs/platforms.md` lists the names, and `build` fails on any other.
    pub fn device_entry(mut self, name: impl Into<String>) -> Self {
        self.device_entry = Some(name.into());
        self
    }

    /// How many [streams](crate::Device::streams) to open, from 1 (the default) to 4. Each stream gets its own Vulkan
    /// queue if the device has enough of them. Otherwise streams share queues.
    pub fn streams(mut self, count: usize) -> Self {
        self.streams = count;
        self
    }

    /// The most bytes of unused device memory to keep for later buffers. The default is an eighth of the device's
    /// memory, and at most 2 GiB. An allocation that holds a live buffer is kept regardless.
    pub fn pool_limit(mut self, bytes: u64) -> Self {
        self.config.pool_limit = Some(bytes);
        self
    }

    /// Whether a buffer that does not fit on the device is placed in host memory, where kernels access it at the speed
    /// of the bus. Off by default.
    pub fn spill_to_host(mut self, spill: bool) -> Self {
        self.config.spill_to_host = Some(spill);
        self
    }

    /// The size in bytes of each of a stream's two staging rings, which are allocated when first needed. It must be at
    /// least 4 KiB, and the default is 64 MiB.
    pub fn ring_size(mut self, bytes: u64) -> Self {
        self.config.ring_size = Some(bytes);
        self
    }

    /// How long a blocking call or a future waits while the device completes no work, before it fails with
    /// [`Error::Timeout`](crate::Error::Timeout). The default is one minute, or ten on a software device.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = Some(timeout);
        self
    }

    /// How long the [autotuner](crate::Tuner) may search for each kernel and shape class in one run. The default is a
    /// second.
    pub fn tuning_budget(mut self, budget: Duration) -> Self {
        self.config.tuning_budget = Some(budget);
        self
    }

    /// Whether pipelines, tuning results and measured speeds are kept on disk between runs. On by default.
    pub fn cache(mut self, keep: bool) -> Self {
        self.config.cache = Some(keep);
        self
    }

    /// The cache's folder, in place of `lapilli` within the platform's cache folder. It is created when first needed.
    /// The driver runs the code that is stored there, so only trusted users should be able to write to it.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.config.cache_dir = Some(folder.into());
        self
    }

    /// The size limit of the cache, in bytes. When the cache exceeds it, the least recently used files are deleted. The
    /// default is 256 MiB.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.config.cache_size = Some(bytes);
        self
    }

    /// A folder in which to dump the source and the disassembly of all GLSL that is compiled for this device at run
    /// time.
    pub fn dump_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.config.dump_dir = Some(folder.into());
        self
    }

    /// Writes a Chrome trace of the device's whole lifetime, which Perfetto can open. An existing file is never
    /// replaced: if `trace.json` exists, the trace goes to `trace.2.json`, and so on. The file's name is printed on
    /// standard error. Without the `profile` feature, this setting only prints a warning.
    pub fn profile(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.profile = Some(path.into());
        self
    }

    /// Whether the names of kernels and scopes are passed to Vulkan as debug labels, for tools such as RenderDoc and
    /// Nsight. By default they are if such a tool or the validation layer is detected. This needs the `profile`
    /// feature.
    pub fn debug_labels(mut self, label: bool) -> Self {
        self.config.debug_labels = Some(label);
        self
    }

    /// Tightens a limit, to test a program as it would run on a weaker device. A value that would
    /// loosen the limit has no effect.
    pub fn limit(mut self, limit: Limit, value: u64) -> Self {
        self.config.limits.push(Restriction::Limit(limit, value));
        self
    }

    /// Turns an optional feature off. Without [`Feature::UnifiedMemory`], all transfers go through the staging rings.
    /// Without [`Feature::PushDescriptors`], all descriptor sets come from descriptor pools.
    pub fn without(mut self, feature: Feature) -> Self {
        self.config.limits.push(Restriction::Without(feature));
        self
    }

    /// Makes the device imitate another, for tests. It takes that device's limits, features and memory types wherever
    /// they are weaker, and that device's [entry](crate::DeviceEntry) in the device table. Transfers may be far slower.
    ///
    /// ```
    /// use lapilli::{Device, Imitation, Feature};
    ///
    /// let device = Device::builder().allow_software(true).imitate(Imitation::MoltenVk).build()?;
    /// assert!(!device.caps().has(Feature::Float64));
    /// # Ok::<(), lapilli::Error>(())
    /// ```
    pub fn imitate(mut self, imitation: Imitation) -> Self {
        self.config.limits.push(Restriction::Imitate(imitation));
        self
    }

    /// Whether to check that each submission really ran, so that work which the driver drops causes
    /// [`Error::WorkDropped`](crate::Error::WorkDropped) instead of wrong results. On by default.
    pub fn canary(mut self, check: bool) -> Self {
        self.config.canary = Some(check);
        self
    }

    /// Injects a fault at the `at`th event of its kind, counted from 1. Call this again to add more faults. The faults
    /// that are set here replace any in `LAPILLI_FAULT`.
    #[cfg(feature = "fault")]
    pub fn fault(mut self, fault: Fault, at: u64) -> Self {
        self.config.fault.get_or_insert_default().push((fault, at));
        self
    }

    /// Runs under the Khronos validation layer, with its synchronization checks, and passes the layer's warnings and
    /// errors to `handler`. The handler is called inside Vulkan calls, on any thread, and must not use the device.
    /// `build` fails if the layer is not installed.
    pub fn validation(mut self, handler: impl Fn(&ValidationMessage) + Send + Sync + 'static) -> Self {
        self.validation = Some(Arc::new(handler));
        self
    }

    /// Whether to print on standard error what the cache and the autotuner do, and which settings came from the
    /// environment or the file. The same messages always go to `tracing`.
    pub fn verbose(mut self, verbose: bool) -> Self {
        self.config.verbose = Some(verbose);
        self
    }

    /// Reads this configuration file, which must exist, in place of the default one.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.path = Some(path.into());
        self
    }

    /// Whether a configuration file is read at all. On by default.
    pub fn read_config_file(mut self, read: bool) -> Self {
        self.sources.file = read;
        self
    }

    /// Whether the `LAPILLI_` environment variables are read, `LAPILLI_CONFIG` included. On by default.
    pub fn read_environment(mut self, read: bool) -> Self {
        self.sources.environment = read;
        self
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder")
            .field("config", &self.config)
            .field("sources", &self.sources)
            .finish_non_exhaustive()
    }
}
