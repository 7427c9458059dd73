//! A compiled kernel and its layouts.

use crate::caps::{Feature, Workaround};
use crate::error::{During, Error, Result};
use crate::process::gate;
use crate::reflect::interface::{BindingKind, Interface};
use crate::reflect::outline::FOLDED_ID;
use crate::reflect::spirv::Words;
use crate::sync::lock;
use crate::vulkan::{CacheData, Compiled, Gpu};
use ash::vk;
use std::borrow::Cow;
use std::ffi::CString;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

/// SPIR-V, with the entry point and constants that specialize it. Whoever loaded it guarantees that it is valid.
#[derive(Clone)]
pub struct Source {
    pub words: Arc<Words>,
    pub entry: String,
    /// Pairs of a `constant_id` and its value.
    pub constants: Vec<(u32, u32)>,
    /// The constants that are not at their defaults, as `NAME=value, …`.
    pub summary: String,
    /// Whether the module declares a capability through which it could observe the subgroup size.
    pub uses_subgroups: bool,
    /// Whether the constants ask for the kernel to be [flattened](super::flatten).
    #[cfg(feature = "fft")]
    pub flattens: bool,
}

impl Source {
    /// Its key in the pipeline cache, which is the same whichever features the crate is built with.
    fn identity(&self) -> impl Hash {
        (&self.words, &self.entry, &self.constants)
    }

    /// The SPIR-V that the driver receives: flattened if that was requested and succeeds, and otherwise the original.
    fn code(&self) -> Cow<'_, [u32]> {
        #[cfg(feature = "fft")]
        if self.flattens {
            match super::flatten::flatten(&self.words, &self.constants) {
                Ok(flat) => return flat.into(),
                Err(reason) => tracing::debug!(reason, "a kernel could not be flattened"),
            }
        }
        self.words.as_slice().into()
    }
}

/// A frame holds an `Arc` of each pipeline that it uses, so none is destroyed while in flight.
pub struct Pipeline {
    pub name: String,
    pub interface: Interface,
    raw: OnceLock<vk::Pipeline>,
    /// The pipeline cache data from which `raw` will be [loaded](Self::load). It is `None` once `raw` exists.
    unloaded: Mutex<Option<CacheData>>,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
    /// How long the pipeline took to compile, or to load from a cache.
    pub compile_time: Duration,
    pub source: Source,
    for_folded_grids: OnceLock<Arc<Pipeline>>,
    pub(super) gpu: Arc<Gpu>,
}

impl BindingKind {
    pub(crate) fn descriptor_type(self) -> vk::DescriptorType {
        match self {
            Self::Uniform => vk::DescriptorType::UNIFORM_BUFFER,
            Self::Read | Self::Write => vk::DescriptorType::STORAGE_BUFFER,
        }
    }
}

impl Pipeline {
    /// `interface` must be reflected from `source`, and must be within the device's limits.
    pub(super) fn new(gpu: &Arc<Gpu>, name: String, interface: Interface, source: Source) -> Result<Self> {
        let _pass = gate::enter()?;
        // Null handles may be destroyed, so `drop` cleans up after a failure at any step.
        let (raw, unloaded, layout, set_layout, compile_time, for_folded_grids) = Default::default();
        let gpu = gpu.clone();
        let mut this =
            Self { name, interface, raw, unloaded, layout, set_layout, compile_time, source, for_folded_grids, gpu };
        this.create_layouts()?;
        let start = Instant::now();
        let create = |cache| this.create(vk::PipelineCreateFlags::empty(), cache);
        match this.gpu.compile_pipeline(&this.name, this.source.identity(), create)? {
            Compiled::Ready(raw) => this.publish(raw),
            Compiled::Cached(data) => this.unloaded = Mutex::new(Some(data)),
        }
        this.compile_time = start.elapsed();
        Ok(this)
    }

    /// Makes the pipeline ready to bind. It must be called before a dispatch is queued, with no queue locked.
    #[inline]
    pub fn load(&self) -> Result<()> {
        if self.raw.get().is_some() { Ok(()) } else { self.load_from_cache() }
    }

    /// The handle of a pipeline that has been [loaded](Self::load).
    #[inline]
    pub fn raw(&self) -> vk::Pipeline {
        *self.raw.get().expect("a pipeline is loaded before its dispatch is queued")
    }

    #[cold]
    fn load_from_cache(&self) -> Result<()> {
        let _pass = gate::enter()?;
        let mut unloaded = lock(&self.unloaded);
        if let Some(data) = &*unloaded {
            self.publish(self.gpu.load_pipeline(data, |cache| self.create(vk::PipelineCreateFlags::empty(), cache))?);
            *unloaded = None;
        }
        Ok(())
    }

    fn publish(&self, raw: vk::Pipeline) {
        // SAFETY: nobody else has the handle yet.
        unsafe { self.gpu.set_name(raw, &self.name) };
        self.raw.get_or_init(|| raw);
    }

    /// The same kernel with `LAPILLI_FOLDED` set. It is compiled on first use.
    #[cold]
    pub fn for_folded_grids(&self) -> Result<&Arc<Self>> {
        if let Some(folded) = self.for_folded_grids.get() {
            return Ok(folded);
        }
        let mut source = self.source.clone();
        source.constants.push((FOLDED_ID, vk::TRUE));
        let folded = Self::new(&self.gpu, self.name.clone(), self.interface.clone(), source)?;
        Ok(self.for_folded_grids.get_or_init(|| Arc::new(folded)))
    }

    /// Creates another `VkPipeline` with this one's source and layout. The caller must destroy it.
    pub(super) fn create(&self, flags: vk::PipelineCreateFlags, cache: vk::PipelineCache) -> Result<vk::Pipeline> {
        let (gpu, code) = (&self.gpu, self.source.code());
        let info = vk::ShaderModuleCreateInfo::default().code(&code);
        // SAFETY: the code is valid, and the device has the capabilities that it declares.
        let module = unsafe { gpu.raw.create_shader_module(&info, None) }.during("vkCreateShaderModule")?;
        let compiled = self.create_from(module, flags, cache);
        // SAFETY: a pipeline does not refer to its module.
        unsafe { gpu.raw.destroy_shader_module(module, None) };
        compiled
    }

    /// The invocations in one workgroup.
    pub fn invocations(&self) -> u32 {
        self.interface.workgroup_size.iter().product()
    }

    fn create_layouts(&mut self) -> Result<()> {
        let stage = vk::ShaderStageFlags::COMPUTE;
        let bindings: Vec<_> = (self.interface.bindings.iter())
            .map(|binding| {
                vk::DescriptorSetLayoutBinding::default()
                    .binding(binding.number)
                    .descriptor_type(binding.kind.descriptor_type())
                    .descriptor_count(1)
                    .stage_flags(stage)
            })
            .collect();
        let mut info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        if self.gpu.push_descriptors.is_some() {
            info = info.flags(vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR);
        }
        // SAFETY: the numbers are distinct, and the counts are within the device's limits.
        self.set_layout =
            unsafe { self.gpu.raw.create_descriptor_set_layout(&info, None) }.during("vkCreateDescriptorSetLayout")?;

        let sets = [self.set_layout];
        let push = vk::PushConstantRange::default().stage_flags(stage).size(self.interface.push_size as u32);
        let push = (push.size > 0).then_some(push);
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(push.as_slice());
        // SAFETY: the range is a multiple of 4 within the device's limit.
        self.layout = unsafe { self.gpu.raw.create_pipeline_layout(&info, None) }.during("vkCreatePipelineLayout")?;
        Ok(())
    }

    fn create_from(
        &self,
        module: vk::ShaderModule,
        flags: vk::PipelineCreateFlags,
        cache: vk::PipelineCache,
    ) -> Result<vk::Pipeline> {
        let (entries, values): (Vec<_>, Vec<u32>) = (0..)
            .zip(&self.source.constants)
            .map(|(i, &(constant_id, value))| {
                (vk::SpecializationMapEntry { constant_id, offset: 4 * i, size: 4 }, value)
            })
            .unzip();
        let constants = vk::SpecializationInfo::default().map_entries(&entries).data(bytemuck::cast_slice(&values));
        let entry = CString::new(&*self.source.entry)
            .map_err(|error| Error::invalid_argument(&self.name, error.to_string()))?;
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(&entry)
            .specialization_info(&constants);

        let size = self.gpu.caps().subgroup_size();
        let mut required =
            vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default().required_subgroup_size(size);
        let is_free = !self.source.uses_subgroups && self.gpu.caps().entry().needs(Workaround::FreeSubgroupSize);
        if !is_free
            && self.gpu.caps().has(Feature::FullSubgroups)
            && self.interface.workgroup_size[0].is_multiple_of(size)
        {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if self.gpu.caps().max_pinned_subgroups.is_some() {
                stage = stage.push_next(&mut required);
            }
        }

        let mut info = vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(self.layout);
        let mut unchecked = vk::PipelineRobustnessCreateInfoEXT::default()
            .storage_buffers(vk::PipelineRobustnessBufferBehaviorEXT::DISABLED);
        if self.gpu.drops_bounds_checks {
            info = info.push_next(&mut unchecked);
        }
        // SAFETY: the entry point, the layout and the constants' sizes come from reflecting this module.
        let made = unsafe { self.gpu.raw.create_compute_pipelines(cache, &[info], None) };
        match made.map(|pipelines| pipelines[0]).map_err(|(_, code)| code).during("vkCreateComputePipelines") {
            Err(Error::Vulkan { operation, reason }) => {
                Err(Error::Vulkan { operation, reason: format!("{reason}, for the kernel `{}`", self.name) })
            }
            made => made,
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let Ok(_pass) = gate::enter() else { return };
        // SAFETY: no frame holds this pipeline any more, and each handle is ours or null.
        unsafe {
            self.gpu.raw.destroy_pipeline(self.raw.take().unwrap_or_default(), None);
            self.gpu.raw.destroy_pipeline_layout(self.layout, None);
            self.gpu.raw.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
