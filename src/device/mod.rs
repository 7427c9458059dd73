//! An open device, and what all its handles share.

#![forbid(unsafe_code)]

mod builder;
mod findings;
mod open;
#[cfg(feature = "profile")]
mod profiler;
mod reclaim;
#[cfg(feature = "profile")]
mod trace_file;

pub use builder::DeviceBuilder;
pub use findings::{Progress, Throughput, Winner};
#[cfg(feature = "profile")]
pub use profiler::Profiler;

use crate::adapter::Adapter;
use crate::caps::{Caps, Limit};
use crate::error::Result;
use crate::memory::{Memory, MemoryStats, Staging};
use crate::process::{fork, gate, windows};
use crate::queue::{Scheduler, Threads};
use crate::shader::{Evictor, Pipeline, Program};
use crate::vulkan::{Gpu, Instance, Physical};
use findings::Findings;
use open::Settings;
use reclaim::Reclaimer;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock, RwLock};

/// An open GPU. A clone is another handle on the same device, and two handles are equal only if one was cloned from the
/// other.
///
/// Streams, buffers, kernels and tickets each keep the device open. When the last of them is dropped, lapilli waits for
/// the queued work and frees everything. If the GPU does not finish within the [timeout](DeviceBuilder::timeout), the
/// resources that it may still use are leaked instead. A process that opens or lists devices more than once keeps the
/// driver loaded.
///
/// ```
/// let device = lapilli::Device::builder().allow_software(true).build()?;
/// let buffer = device.stream().zeros::<f32>(1000)?;
/// assert_eq!(device.memory().in_use, 4096);
/// drop(buffer);
/// device.trim()?;
/// assert_eq!(device.memory().pooled, 0);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) shared: Arc<Shared>,
}

/// The state that a device's handles share. Nothing in it may hold a [`Device`], or it would never be dropped.
pub(crate) struct Shared {
    threads: Threads,
    #[cfg(feature = "profile")]
    _trace: Option<trace_file::TraceFile>,
    pub scheduler: Arc<Scheduler>,
    pub memory: Arc<Memory>,
    pub reclaimer: Arc<Reclaimer>,
    /// For each stream, its upload ring and its readback ring.
    pub rings: Vec<[Staging; 2]>,
    /// The modules loaded from static SPIR-V, keyed by the SPIR-V's address.
    pub programs: RwLock<BTreeMap<usize, Arc<Program>>>,
    pub evictor: Arc<Evictor>,
    pub copy_kernel: OnceLock<Arc<Pipeline>>,
    pub findings: Findings,
    pub spill: bool,
    #[cfg_attr(not(feature = "glsl"), allow(dead_code, reason = "nothing else is dumped"))]
    pub dump_dir: Option<std::path::PathBuf>,
    pub gpu: Arc<Gpu>,
}

impl Device {
    /// Returns a builder with which to configure and open a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::new()
    }

    /// Lists the devices that can be opened, best first: discrete GPUs, then integrated GPUs, and software devices
    /// last. Within each kind, more memory ranks higher. A GPU that two drivers offer is listed once.
    ///
    /// # Errors
    /// Returns [`Error::NoLoader`](crate::Error::NoLoader) or [`Error::NoDevice`](crate::Error::NoDevice), and never an
    /// empty list.
    pub fn adapters() -> Result<Vec<Adapter>> {
        let _pass = gate::enter()?;
        Ok(Physical::list(&Instance::new(None)?)?.into_iter().map(|physical| physical.adapter).collect())
    }

    fn new(gpu: Gpu, settings: Settings) -> Result<Self> {
        let gpu = Arc::new(gpu);
        let memory = Arc::new(Memory::new(&gpu, settings.pool_limit, settings.streams)?);
        let (scheduler, threads) = Scheduler::start(&gpu, settings.streams, settings.timeout)?;
        let ring = || Staging::new(settings.ring_size.min(gpu.caps().limit(Limit::AllocationSize)));
        let shared = Shared {
            threads,
            reclaimer: Reclaimer::new(&scheduler, &memory),
            #[cfg(feature = "profile")]
            _trace: settings.trace.map(|path| trace_file::TraceFile::start(&scheduler, &path, gpu.log)).transpose()?,
            scheduler,
            memory,
            rings: (0..settings.streams).map(|_| [ring(), ring()]).collect(),
            programs: RwLock::default(),
            evictor: Evictor::new(gpu.physical.adapter.kind),
            copy_kernel: OnceLock::new(),
            findings: Findings::new(settings.tuning_budget),
            spill: settings.spill,
            dump_dir: settings.dump_dir,
            gpu,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// The adapter that this device was opened on.
    pub fn adapter(&self) -> &Adapter {
        &self.shared.gpu.physical.adapter
    }

    /// The device's limits and features, after the device table and the settings have been applied.
    #[inline]
    pub fn caps(&self) -> &Caps {
        self.shared.gpu.caps()
    }

    /// How much memory is in use, pooled and free.
    pub fn memory(&self) -> MemoryStats {
        if fork::threads_are_gone() { MemoryStats::default() } else { self.shared.memory.stats() }
    }

    /// Returns pooled memory to the driver, after waiting for the work that still uses it. Allocations that hold a live
    /// buffer are kept, and so are the staging rings.
    pub fn trim(&self) -> Result<()> {
        self.trim_pools(true)
    }

    /// Waits until the pipelines compiled so far are in the cache on disk.
    ///
    /// Each pipeline is written in the background as soon as it is compiled, and dropping the device waits for those
    /// writes. So this call matters only just before a program exits with its device still open.
    pub fn flush_cache(&self) {
        if let Some(cache) = &self.shared.gpu.cache
            && !fork::threads_are_gone()
        {
            cache.flush();
        }
    }

    /// How many of the [requested faults](DeviceBuilder::fault) have occurred. To try a fault at every position, raise
    /// its event number from run to run until this returns 0.
    #[cfg(feature = "fault")]
    pub fn faults_injected(&self) -> usize {
        self.shared.gpu.injector.as_ref().map_or(0, |injector| injector.injected())
    }

    pub(crate) fn trim_pools(&self, host_too: bool) -> Result<()> {
        fork::check()?;
        let Shared { memory, scheduler, reclaimer, .. } = &*self.shared;
        // The first wait lets other streams finish with freed buffers. That leaves more slabs idle, and the second wait
        // lets their own stream finish with those.
        for waits in [true, true, false] {
            let Some(clock) = memory.trim(scheduler.completed(), host_too) else { break };
            reclaimer.after(clock);
            if waits {
                scheduler.wait(clock)?;
            }
        }
        Ok(())
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.shared).hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.adapter().name()).finish()
    }
}

impl Drop for Device {
    #[inline]
    fn drop(&mut self) {
        if gate::is_closed() {
            std::mem::forget(self.shared.clone());
        } else {
            windows::outlive_loader_lock(&self.shared);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.threads.shut_down() {
            self.gpu.settle();
        } else {
            tracing::error!("the device did not finish its work, so its memory is leaked");
            std::mem::forget((self.scheduler.clone(), self.memory.clone()));
        }
    }
}
