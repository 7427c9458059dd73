//! Shader modules, and the kernels specialized from them.

use crate::device::Device;
use crate::error::Result;
use crate::process::fork;
use crate::shader::{Binding, Constant, Pipeline, Program, Statistic};
use crate::sync::unpoisoned;
use std::{fmt, sync::Arc, time::Duration};

/// SPIR-V that is embedded in the program. [`Device::module`] loads it once for each device.
///
/// ```
/// use lapilli::Spirv;
///
/// # const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/test/increment.spv"));
/// // SAFETY: `BYTES` is a GLSL compiler's output, from `include_bytes!`.
/// static INCREMENT: Spirv = unsafe { Spirv::new("increment", BYTES) };
///
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// let kernel = || device.module(&INCREMENT)?.kernel("main", &[]);
/// assert_eq!(kernel()?, kernel()?);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub struct Spirv {
    name: &'static str,
    bytes: &'static [u8],
}

impl Spirv {
    /// Wraps embedded SPIR-V. The name appears in errors and profiles.
    ///
    /// # Safety
    /// As for [`Module::new`].
    pub const unsafe fn new(name: &'static str, bytes: &'static [u8]) -> Self {
        Self { name, bytes }
    }
}

impl fmt::Debug for Spirv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Spirv").field(&self.name).finish()
    }
}

impl Device {
    /// Returns the module for embedded SPIR-V, and caches it in the device. After the first call this is a lookup with
    /// no allocation, so a library can call it before every launch.
    ///
    /// # Errors
    /// As for [`Module::new`].
    pub fn module(&self, spirv: &'static Spirv) -> Result<Module> {
        fork::check()?;
        let (programs, key) = (&self.shared.programs, std::ptr::from_ref(spirv).addr());
        let known = unpoisoned(programs.read()).get(&key).cloned();
        let program = match known {
            Some(program) => program,
            None => {
                let program = self.load(spirv.name, spirv.bytes)?;
                unpoisoned(programs.write()).entry(key).or_insert(program).clone()
            }
        };
        Ok(Module { program, device: self.clone() })
    }

    fn load(&self, name: &str, spirv: &[u8]) -> Result<Arc<Program>> {
        Program::new(&self.shared.gpu, &self.shared.evictor, name, spirv).map(Arc::new)
    }
}

/// A SPIR-V module on a device, with one or more compute entry points.
///
/// ```
/// use lapilli::{Constant, Module};
///
/// # let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/affine.spv"));
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// // SAFETY: `spirv` is a GLSL compiler's output.
/// let module = unsafe { Module::new(&device, "affine", spirv)? };
/// assert!(module.entry_points().eq(["main"]) && module.constants().any(|name| name == "MULTIPLIER"));
/// let times = |factor: u32| module.kernel("main", &[Constant::new("MULTIPLIER", factor)]);
/// assert_ne!(times(2)?, times(3)?);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    program: Arc<Program>,
    device: Device,
}

impl Module {
    /// Loads SPIR-V. The name appears in errors and profiles.
    ///
    /// All its buffers must be in descriptor set 0, with binding numbers below 32. A module may have at most 64 MiB and
    /// 64 specialization constants.
    ///
    /// # Errors
    /// [`Error::InvalidShader`](crate::Error::InvalidShader) if the bytes are truncated or are not SPIR-V, and
    /// [`Error::Unsupported`](crate::Error::Unsupported) if the module needs a feature that the device lacks.
    ///
    /// # Safety
    /// lapilli checks a module's structure but not its code, and drivers check neither. So a well-formed module must
    /// also be valid for Vulkan, as a compiler's output is, and must stay valid with every specialization constant that
    /// you set.
    pub unsafe fn new(device: &Device, name: &str, spirv: &[u8]) -> Result<Self> {
        Ok(Self { program: device.load(name, spirv)?, device: device.clone() })
    }

    /// The names of the compute entry points.
    pub fn entry_points(&self) -> impl Iterator<Item = &str> {
        self.program.entry_points()
    }

    /// The names of the specialization constants.
    pub fn constants(&self) -> impl Iterator<Item = &str> {
        self.program.constants()
    }

    /// Specializes an entry point. Constants that are not listed keep their default values.
    ///
    /// The first call with each set of values compiles a pipeline on this thread, and later calls find it with no heap
    /// allocation. A pipeline is idle if no [`Kernel`], graph or queued work holds it. A device keeps about the 1,024
    /// most recently used idle pipelines, or 512 if it is a software device. An evicted pipeline is compiled again when
    /// it is next needed.
    ///
    /// # Errors
    /// Fails for an unknown name or a value of the wrong type. Returns [`Error::Limit`](crate::Error::Limit) if the
    /// workgroup size, the shared memory, the bindings or the push constants exceed the device's limits.
    pub fn kernel(&self, entry_point: &str, constants: &[Constant]) -> Result<Kernel> {
        fork::check()?;
        Ok(Kernel { pipeline: self.program.pipeline(entry_point, constants)?, device: self.device.clone() })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.program.name).finish()
    }
}

/// A compiled entry point, ready for [`Stream::launch`](crate::Stream::launch). Two kernels are equal if they are the
/// same pipeline. A kernel displays as its name, followed by the constants that differ from their defaults.
///
/// ```
/// use lapilli::{BindingKind, Constant, Module};
///
/// # let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/test/affine.spv"));
/// # let device = lapilli::Device::builder().allow_software(true).build()?;
/// // SAFETY: `spirv` is a GLSL compiler's output.
/// let module = unsafe { Module::new(&device, "affine", spirv)? };
/// let kernel = module.kernel("main", &[Constant::new("workgroup_size_x", 64u32)])?;
/// assert_eq!((kernel.workgroup_size(), kernel.push_size()), ([64, 1, 1], 8));
/// assert_eq!(kernel.bindings()[2].kind, BindingKind::Write);
/// assert!(kernel.to_string().starts_with("affine("));
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) device: Device,
}

impl Kernel {
    /// The module's name, followed by `::` and the entry point's name unless that is `main`.
    pub fn name(&self) -> &str {
        &self.pipeline.name
    }

    /// The kernel's buffer bindings, in the order of their binding numbers.
    pub fn bindings(&self) -> &[Binding] {
        &self.pipeline.interface.bindings
    }

    /// The size in bytes of the push constants that a launch must supply. It excludes the block's `LapilliLaunch`.
    pub fn push_size(&self) -> usize {
        self.pipeline.interface.caller_push_size()
    }

    /// The number of invocations along each dimension of a workgroup.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.pipeline.interface.workgroup_size
    }

    /// The bytes of shared memory that a workgroup declares. The driver may add padding.
    pub fn shared_memory_size(&self) -> u64 {
        self.pipeline.interface.shared_memory
    }

    /// How long the driver took to compile the pipeline, or to load it from a cache.
    pub fn compile_time(&self) -> Duration {
        self.pipeline.compile_time
    }

    /// The driver's statistics for the kernel's machine code, such as registers and spills. Each call compiles the
    /// kernel again with statistics enabled, so that normal compilations do not pay for collecting them.
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) without
    /// [`Feature::KernelStatistics`](crate::Feature::KernelStatistics).
    pub fn statistics(&self) -> Result<Vec<Statistic>> {
        fork::check()?;
        self.pipeline.inspect(false).map(|(statistics, _)| statistics)
    }

    /// The statistics, and the driver's listings of its intermediate and machine code, from one compilation.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn statistics_and_listings(&self) -> Result<(Vec<Statistic>, String)> {
        fork::check()?;
        self.pipeline.inspect(true)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipeline, &other.pipeline)
    }
}

impl Eq for Kernel {}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), self.pipeline.source.summary)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
