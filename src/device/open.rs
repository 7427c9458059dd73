//! Opens a device with a builder's settings.

use super::{Device, DeviceBuilder};
use crate::DeviceKind;
use crate::adapter;
use crate::cache::Folder;
use crate::clock::MAX_STREAMS;
use crate::config::{self, Config, Origin};
use crate::error::{Error, Result};
use crate::log::{self, Log};
use crate::process::{fork, gate};
use crate::vulkan::{Gpu, Instance, MessageHandler, Physical, ValidationMessage};
use std::{path::PathBuf, sync::Arc, time::Duration};

/// The builder's settings that an open device still needs.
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

/// A software driver compiles a kernel during its first dispatch, which can take minutes on a busy CPU.
fn default_timeout(kind: DeviceKind) -> Duration {
    Duration::from_mins(if kind == DeviceKind::Software { 10 } else { 1 })
}

impl DeviceBuilder {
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
            log.info(format_args!("opening {} as `{}`", physical.adapter, physical.adapter.caps.entry().name));
            Gpu::open(instance, physical, streams, folder, log)
        })
    }

    /// Gathers the settings, calls `open` with them, and starts the queues and the pools on the result.
    pub(crate) fn build_with(
        mut self,
        open: impl FnOnce(&Config, Option<Folder>, Log) -> Result<Gpu>,
    ) -> Result<Device> {
        fork::watch()?;
        let _pass = gate::enter()?;
        self.check()?;
        let row = self.device_entry.as_deref().map(config::row_named).transpose();
        self.config.device_entry = row.map_err(|reason| Error::invalid_argument("device_entry", reason))?;
        let config = self.config.complete(&self.sources)?;
        let log = Log { verbose: config.verbose.unwrap_or(false) };
        for Origin { key, value, source } in &config.origins {
            log.info(format_args!("{key} is {value}, from {source}"));
        }
        let mut gpu = open(&config, cache_folder(&config, log), log)?.with_checked_subgroups()?;
        let settings = Settings {
            pool_limit: config.pool_limit,
            spill: config.spill_to_host.unwrap_or(false),
            streams: self.streams,
            ring_size: config.ring_size.unwrap_or(64 << 20),
            timeout: config.timeout.unwrap_or(default_timeout(gpu.physical.adapter.kind())),
            tuning_budget: config.tuning_budget.unwrap_or(Duration::from_secs(1)),
            dump_dir: config.dump_dir.clone(),
            #[cfg(feature = "profile")]
            trace: config.profile.clone(),
        };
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

    /// Validates the builder's own values. Those of the environment and the file are validated as they are parsed.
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

/// Chooses the physical device to open, and applies the settings' entry and restrictions to it.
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
    physical.configure(instance, config.device_entry, &config.limits);
    Ok(physical)
}

/// The cache's folder, if the cache is on. This does not touch the disk.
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
