//! Shader modules, and the kernels specialized from them.

use crate::device::Device;
use crate::error::Result;
use crate::process::fork;
use crate::shader::{Binding, Constant, Pipeline, Program, Statistic};
use crate::sync::unpoisoned;
use std::{fmt, sync::Arc};

/// SPIR-V that is built into the program. [`Device::module`] loads it once for each device.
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
    /// Names some SPIR-V. The name appears in errors and profiles.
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
    /// The module for some built-in SPIR-V, which the device keeps. After the first
    /// call this is a lookup that allocates nothing, so a library can make it at every use.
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
    /// Its buffers must be in descriptor set 0, with binding numbers below 32. It may have up to
    /// 64 MiB, and 64 specialization constants.
    ///
    /// # Errors
    /// [`Error::InvalidShader`](crate::Error::InvalidShader) if the bytes are cut short or are not SPIR-V, and
    /// [`Error::Unsupported`](crate::Error::Unsupported) if the module needs a feature that the device lacks.
    ///
    /// # Safety
    /// lapilli checks a module's structure, not its code, and drivers check neither. A module that
    /// passes must be valid for Vulkan, as a compiler's output is, with any constants that are set on it.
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

    /// An entry point with some constants set, and the others at their defaults.
    ///
    /// The first call for each set of values compiles a pipeline, on this thread. Later ones find it
    /// with no heap allocation. Of the pipelines that no [`Kernel`], graph or queued work holds, a device keeps about the
    /// 1,024 most recently used, or 512 if it is a software device. An older one is compiled again when it is next needed.
    ///
    /// # Errors
    /// An unknown name or a value of the wrong type, or [`Error::Limit`](crate::Error::Limit) if the
    /// workgroup, the shared memory, the bindings or the push constants are too large for the device.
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

/// A compiled entry point, ready for [`Stream::launch`](crate::Stream::launch). Two kernels are equal
/// if they are the same pipeline.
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
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) device: Device,
}

impl Kernel {
    /// The module's name, with the entry point's after `::` unless that is `main`.
    pub fn name(&self) -> &str {
        &self.pipeline.name
    }

    /// The buffers that it takes, in the order of their binding numbers.
    pub fn bindings(&self) -> &[Binding] {
        &self.pipeline.interface.bindings
    }

    /// The bytes of push constants that a launch must give: the block less its `LapilliLaunch`.
    pub fn push_size(&self) -> usize {
        self.pipeline.interface.caller_push_size()
    }

    /// The invocations in each dimension of a workgroup.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.pipeline.interface.workgroup_size
    }

    /// The driver's figures for its machine code, such as registers and spills. Each call compiles the
    /// kernel again, so that no other kernel pays for their capture.
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) without
    /// [`Feature::KernelStatistics`](crate::Feature::KernelStatistics).
    pub fn statistics(&self) -> Result<Vec<Statistic>> {
        fork::check()?;
        self.pipeline.statistics()
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipeline, &other.pipeline)
    }
}

impl Eq for Kernel {}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
