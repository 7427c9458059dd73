//! The settings with which a device is opened.

#![forbid(unsafe_code)]

use super::Device;
use crate::adapter::{self, Selector};
use crate::cache::Folder;
use crate::caps::{Feature, Limit, Restriction};
use crate::clock::MAX_STREAMS;
use crate::config::{self, Config, Origin, Sources};
use crate::error::{Error, Result};
use crate::gate;
use crate::imitation::Imitation;
use crate::log::{self, Log};
use crate::vulkan::{Gpu, Instance, MessageHandler, Physical, ValidationMessage};
use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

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
/// A setting that the builder leaves alone comes from the environment, or else from a JSON file, or
/// else is at its default. The variable for `pool_limit` is `LAPILLI_POOL_LIMIT`, and so on; the file is
/// `lapilli/config.json` in the platform's folder for settings, or what `LAPILLI_CONFIG` names.
/// `docs/configuration.md` lists them all.
#[derive(Clone)]
#[must_use]
pub struct DeviceBuilder {
    config: Config,
    sources: Sources,
    streams: usize,
    validation: Option<MessageHandler>,
}

/// What an open device keeps of its builder.
#[derive(Clone, Debug)]
pub struct Settings {
    pub pool_limit: Option<u64>,
    pub spill: bool,
    pub streams: usize,
    pub ring_size: u64,
    pub timeout: Duration,
    pub tuning_budget: Duration,
    pub dump_dir: Option<PathBuf>,
    #[cfg(feature = "profile")]
    pub trace: Option<PathBuf>,
}

impl DeviceBuilder {
    pub(super) fn new() -> Self {
        let sources = Sources { environment: true, file: true, path: None };
        Self { config: Config::default(), sources, streams: 1, validation: None }
    }

    /// Opens the adapter with this index in [`Device::adapters`], or the first whose name contains
    /// this text, rather than the best one. Either may be a software device.
    pub fn adapter(mut self, selector: impl Into<Selector>) -> Self {
        self.config.device = Some(selector.into());
        self
    }

    /// Whether to take a software device where there is no GPU. Off by default, since a program's
    /// own CPU code is usually faster.
    pub fn allow_software(mut self, allow: bool) -> Self {
        self.config.allow_software = Some(allow);
        self
    }

    /// How many [streams](Device::streams) to open: from 1, the default, to 4. Each gets a hardware
    /// queue of its own while the device has one to spare, and they share those that it has otherwise.
    pub fn streams(mut self, count: usize) -> Self {
        self.streams = count;
        self
    }

    /// The bytes of unused device memory to keep for later buffers. The default is an eighth of the
    /// device's memory, and at most 2 GiB. A chunk that holds a live buffer is kept regardless.
    pub fn pool_limit(mut self, bytes: u64) -> Self {
        self.config.pool_limit = Some(bytes);
        self
    }

    /// Whether a buffer that does not fit on the device goes in host memory, where kernels reach it
    /// at the speed of the bus. Off by default.
    pub fn spill_to_host(mut self, spill: bool) -> Self {
        self.config.spill_to_host = Some(spill);
        self
    }

    /// The size of each of a stream's two staging rings, which are allocated when first needed: at least
    /// 4 KiB, and 64 MiB by default.
    pub fn ring_size(mut self, bytes: u64) -> Self {
        self.config.ring_size = Some(bytes);
        self
    }

    /// How long a blocking call or a future goes on waiting while the device finishes nothing,
    /// before it fails with [`Error::Timeout`]. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = Some(timeout);
        self
    }

    /// How long the [autotuner](crate::Tuner) may search for each kernel and shape class in one run. The default is a second.
    pub fn tuning_budget(mut self, budget: Duration) -> Self {
        self.config.tuning_budget = Some(budget);
        self
    }

    /// Whether pipelines, tuning results and measured speeds are kept on disk between runs. On by default.
    pub fn cache(mut self, keep: bool) -> Self {
        self.config.cache = Some(keep);
        self
    }

    /// The folder for the cache, in place of `lapilli` in the platform's. It is made when first needed.
    /// The driver runs the code that is stored there, so only trusted users should be able to write to it.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.config.cache_dir = Some(folder.into());
        self
    }

    /// The bytes that the cache may take, past which the least recently used of it goes. The default is 256 MiB.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.config.cache_size = Some(bytes);
        self
    }

    /// A folder that gets the source and the disassembly of all GLSL that is compiled for this device at run time.
    pub fn dump_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.config.dump_dir = Some(folder.into());
        self
    }

    /// Writes a Chrome trace of the device's whole life, which Perfetto opens. A file that exists is never
    /// replaced: after `trace.json` comes `trace.2.json`, and the name is printed on standard error. Without
    /// the `profile` feature this only warns.
    pub fn profile(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.profile = Some(path.into());
        self
    }

    /// Whether the names of kernels and scopes go to Vulkan, for tools such as RenderDoc and Nsight. By default
    /// they do if a tool or the validation layer announces itself. It needs the `profile` feature.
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

    /// Turns an optional feature off. Without [`Feature::UnifiedMemory`] all transfers go through the
    /// staging rings, and without [`Feature::PushDescriptors`] all bindings through descriptor pools.
    pub fn without(mut self, feature: Feature) -> Self {
        self.config.limits.push(Restriction::Without(feature));
        self
    }

    /// Takes on the limits, features and memory types of another device, wherever those are the weaker.
    /// It is for tests: transfers may be far slower.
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

    /// Whether each submission ends by setting an event, so that work which the driver drops gives
    /// [`Error::WorkDropped`] rather than wrong numbers. On by default.
    pub fn canary(mut self, check: bool) -> Self {
        self.config.canary = Some(check);
        self
    }

    /// Makes the device fail at an event of the fault's kind, counted from 1. Several faults may be asked
    /// for, and they replace those in `LAPILLI_FAULT`.
    #[cfg(feature = "fault")]
    pub fn fault(mut self, fault: crate::Fault, at: u64) -> Self {
        self.config.fault.get_or_insert_default().push((fault, at));
        self
    }

    /// Runs under the Khronos validation layer, with its synchronization checks, and passes its
    /// warnings and errors to `handler`. That is called inside Vulkan calls, on any thread, and must
    /// not use the device. Opening fails if the layer is not installed.
    pub fn validation(mut self, handler: impl Fn(&ValidationMessage) + Send + Sync + 'static) -> Self {
        self.validation = Some(Arc::new(handler));
        self
    }

    /// Whether to print on standard error what the cache and the autotuner do, and which settings came
    /// from outside the program. All that goes to `tracing` either way.
    pub fn verbose(mut self, verbose: bool) -> Self {
        self.config.verbose = Some(verbose);
        self
    }

    /// Reads this file of settings, which must exist, in place of the usual one.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.sources.path = Some(path.into());
        self
    }

    /// Whether any file of settings is read. On by default.
    pub fn read_config_file(mut self, read: bool) -> Self {
        self.sources.file = read;
        self
    }

    /// Whether the `LAPILLI_` environment variables are read, `LAPILLI_CONFIG` included. On by default.
    pub fn read_environment(mut self, read: bool) -> Self {
        self.sources.environment = read;
        self
    }

    /// Opens the device.
    ///
    /// # Errors
    /// [`Error::NoLoader`] if Vulkan is not installed, and [`Error::NoDevice`] if it has no device
    /// that these settings allow. [`Error::InvalidArgument`] names a bad setting, with its variable or file.
    pub fn build(self) -> Result<Device> {
        let (validation, streams) = (self.validation.clone(), self.streams);
        self.build_with(|config, folder, log| {
            let printer = || {
                Arc::new(|message: &ValidationMessage| log::to_stderr(format_args!("validation: {message}")))
                    as MessageHandler
            };
            let instance = Instance::new(validation.or_else(|| config.validation?.then(printer)))?;
            let physical = choose(&instance, config)?;
            log.info(format_args!("opening {}", physical.adapter));
            Gpu::open(instance, physical, streams, folder, log)
        })
    }

    /// Gathers the settings, and starts a device on what `open` makes of them.
    pub(crate) fn build_with(self, open: impl FnOnce(&Config, Option<Folder>, Log) -> Result<Gpu>) -> Result<Device> {
        crate::fork::watch()?;
        let _pass = gate::enter()?;
        self.check()?;
        let config = self.config.complete(&self.sources)?;
        let log = Log { verbose: config.verbose.unwrap_or(false) };
        for Origin { key, value, source } in &config.origins {
            log.info(format_args!("{key} is {value}, from {source}"));
        }
        let settings = Settings {
            pool_limit: config.pool_limit,
            spill: config.spill_to_host.unwrap_or(false),
            streams: self.streams,
            ring_size: config.ring_size.unwrap_or(64 << 20),
            timeout: config.timeout.unwrap_or(Duration::from_secs(60)),
            tuning_budget: config.tuning_budget.unwrap_or(Duration::from_secs(1)),
            dump_dir: config.dump_dir.clone(),
            #[cfg(feature = "profile")]
            trace: config.profile.clone(),
        };
        let mut gpu = open(&config, cache_folder(&config, log), log)?;
        if cfg!(feature = "profile") {
            gpu.choose_debug_labels(config.debug_labels);
        } else if config.profile.is_some() || config.debug_labels == Some(true) {
            let warning = "there will be no trace or debug labels: lapilli was built without its `profile` feature";
            Log { verbose: true }.warn(format_args!("{warning}"));
        }
        gpu.has_canaries &= config.canary.unwrap_or(true);
        match config.fault.as_deref().unwrap_or_default() {
            [] => {}
            #[cfg(feature = "fault")]
            plan if !gpu.instance.is_borrowed() => gpu.inject(plan),
            _ => {
                let warning = "no fault will come: that takes lapilli's `fault` feature, and a device that it opened";
                Log { verbose: true }.warn(format_args!("{warning}"));
            }
        }
        Device::new(gpu, settings)
    }

    /// The other sources check their values as they parse them.
    fn check(&self) -> Result<()> {
        let invalid = |setting| move |reason| Error::invalid_argument(setting, reason);
        self.config.ring_size.map(config::checked_ring_size).transpose().map_err(invalid("ring_size"))?;
        if !(1..=MAX_STREAMS).contains(&self.streams) {
            return Err(Error::invalid_argument(
                "streams",
                format!("there can be 1 to {MAX_STREAMS}, not {}", self.streams),
            ));
        }
        if self.config.fault.iter().flatten().any(|&(_, at)| at == 0) {
            return Err(Error::invalid_argument("fault", "events are counted from 1"));
        }
        if self.config.cache_dir.as_ref().is_some_and(|folder| folder.as_os_str().is_empty()) {
            return Err(Error::invalid_argument("cache_dir", "the path is empty"));
        }
        self.config.limits.iter().try_for_each(|limit| limit.checked().map(drop)).map_err(invalid("limit"))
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

/// The device to open, with its limits lowered.
fn choose(instance: &Instance, config: &Config) -> Result<Physical> {
    let mut found = Physical::list(instance)?;
    let adapters: Vec<_> = found.iter().map(|physical| &physical.adapter).collect();
    let chosen = adapter::choose(&adapters, config.device.as_ref(), config.allow_software.unwrap_or(false));
    let position =
        chosen.map_err(|error| match (error, config.origins.iter().find(|origin| origin.key == "device")) {
            (Error::NoDevice { reason }, Some(origin)) => {
                Error::NoDevice { reason: format!("{reason}; the choice comes from {}", origin.source) }
            }
            (error, _) => error,
        })?;
    let mut physical = found.swap_remove(position);
    config.limits.iter().for_each(|&restriction| physical.restrict(restriction));
    Ok(physical)
}

/// This does not touch the disk.
fn cache_folder(config: &Config, log: Log) -> Option<Folder> {
    if config.cache == Some(false) {
        return None;
    }
    // The program may change its working folder later.
    let path = config.cache_dir.clone().or_else(config::cache_folder).and_then(|path| std::path::absolute(path).ok());
    match &path {
        Some(path) => log.info(format_args!("the cache is in {}", path.display())),
        None => log.warn(format_args!("there is no folder for the cache; set LAPILLI_CACHE_DIR")),
    }
    Some(Folder::new(path?, config.cache_size.unwrap_or(256 << 20), log))
}
