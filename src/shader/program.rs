//! A module loaded on a device, with the pipelines made from it.

#![forbid(unsafe_code)]

use super::pipeline::{Pipeline, Source};
use super::variants::{Evictor, Variants};
use super::{float_controls, float_modes, metal};
use crate::caps::{Caps, Feature, Imitation, Limit};
use crate::error::{Error, Result};
use crate::reflect::constant::{Constant, Key};
use crate::reflect::interface::{BindingKind, Interface};
use crate::reflect::outline::{MAX_CONSTANTS, Outline, PACK_ROUNDS_ID, SpecConstant};
use crate::reflect::spirv::Words;
use crate::vulkan::Gpu;
use ash::vk;
use spirv::Capability;
use std::sync::Arc;

const SMALL_IDS: usize = 128;

pub struct Program {
    pub name: String,
    words: Arc<Words>,
    outline: Outline,
    /// The position in the outline of the constant with each small id. Every typed launch looks up all its constants by
    /// id.
    positions: [Option<u8>; SMALL_IDS],
    variants: Arc<Variants>,
    gpu: Arc<Gpu>,
}

impl Program {
    /// Reflects a module and checks it against the device. The driver sees none of it yet.
    pub fn new(gpu: &Arc<Gpu>, evictor: &Arc<Evictor>, name: &str, bytes: &[u8]) -> Result<Self> {
        let invalid = |reason| Error::InvalidShader { shader: name.to_owned(), reason };
        let mut words = Words::new(bytes).map_err(invalid)?;
        if let Some(supported) = float_controls::without_unsupported(&words, gpu.physical.float_controls) {
            tracing::warn!(shader = name, "the device lacks a float control that the shader declares");
            words = Words::new(bytemuck::cast_slice(&supported)).map_err(invalid)?;
        }
        let words = Arc::new(words);
        let outline = Outline::new(&words).map_err(invalid)?;
        let newest = if gpu.physical.api_version >= vk::API_VERSION_1_3 { 6 } else { 5 };
        let (major, minor) = words.version();
        if major != 1 || minor > newest {
            return Err(invalid(format!("it is SPIR-V {major}.{minor}, and the device takes up to 1.{newest}")));
        }
        let (by_use, by_feature): (Vec<u32>, Vec<u32>) = outline
            .capabilities
            .iter()
            .partition(|&&number| float_modes::CAPABILITIES.iter().any(|&known| known as u32 == number));
        if !by_use.is_empty() {
            float_modes::check(gpu, name, &words)?;
        }
        for capability in by_feature {
            let unknown =
                || invalid(format!("it needs the SPIR-V capability {capability}, which lapilli does not enable"));
            if let Some(feature) = feature_for(capability).ok_or_else(unknown)? {
                gpu.caps().require(feature, name)?;
            }
        }
        let positions = std::array::from_fn(|id| {
            outline.constants.iter().position(|constant| constant.spec_id as usize == id).map(|position| position as u8)
        });
        Ok(Self {
            name: name.to_owned(),
            words,
            outline,
            positions,
            variants: Variants::new(evictor),
            gpu: gpu.clone(),
        })
    }

    pub fn entry_points(&self) -> impl Iterator<Item = &str> {
        self.outline.entry_points.iter().map(|entry| entry.name.as_str())
    }

    pub fn constants(&self) -> impl Iterator<Item = &str> {
        self.outline.constants.iter().flat_map(|constant| &constant.names).map(String::as_str)
    }

    /// Finds or compiles the pipeline for an entry point and constants. Finding it makes no heap allocation.
    pub fn pipeline(&self, entry: &str, constants: &[Constant]) -> Result<Arc<Pipeline>> {
        let mut key = [0; 1 + MAX_CONSTANTS];
        let key = &mut key[..=self.outline.constants.len()];
        let position = self.entry_points().position(|name| name == entry);
        key[0] = position.ok_or_else(|| self.unknown("entry point", entry, self.entry_points()))? as u32;
        self.resolve(constants, &mut key[1..])?;
        self.variants.get_or_compile(key, || self.compile(key[0] as usize, &key[1..]))
    }

    /// Gives each declared constant its value: the caller's, or else its default.
    fn resolve(&self, given: &[Constant], values: &mut [u32]) -> Result<()> {
        let declared = &self.outline.constants;
        values.iter_mut().zip(declared).for_each(|(value, constant)| *value = constant.default);
        for constant in given {
            let position = match constant.key {
                Key::Id(id) if (id as usize) < SMALL_IDS => self.positions[id as usize].map(usize::from),
                Key::Id(id) => declared.iter().position(|declared| declared.spec_id == id),
                Key::Name(name) => {
                    declared.iter().position(|declared| declared.names.iter().any(|known| known == name))
                }
            };
            let name = || match constant.key {
                Key::Name(name) => name.to_owned(),
                Key::Id(id) => format!("constant_id {id}"),
            };
            let position = position.ok_or_else(|| self.unknown("32-bit constant", &name(), self.constants()))?;
            let (wanted, got) = (declared[position].scalar, constant.scalar);
            if wanted != got {
                let reason = format!("the constant `{}` is a {}, not a {}", name(), wanted.name(), got.name());
                return Err(Error::invalid_argument(&self.name, reason));
            }
            values[position] = constant.bits;
        }
        Ok(())
    }

    fn unknown<'a>(&self, what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
        let known = known.collect::<Vec<_>>().join(", ");
        Error::invalid_argument(&self.name, format!("no {what} is named `{name}` (it has: {known})"))
    }

    /// The constants that are not at their defaults, in the order of their ids.
    fn summarize(&self, values: &[u32]) -> String {
        let pairs = self.outline.constants.iter().zip(values);
        let mut set: Vec<_> = pairs.filter(|&(constant, &bits)| bits != constant.default).collect();
        set.sort_by_key(|(constant, _)| constant.spec_id);
        let show =
            |(constant, &bits): (&SpecConstant, _)| format!("{}={}", constant.name(), constant.scalar.show(bits));
        set.into_iter().map(show).collect::<Vec<_>>().join(", ")
    }

    fn compile(&self, entry: usize, values: &[u32]) -> Result<Pipeline> {
        let entry = &self.outline.entry_points[entry];
        let name = if entry.name == "main" { self.name.clone() } else { format!("{}::{}", self.name, entry.name) };
        let interface = Interface::new(&self.words, &self.outline, entry, values)
            .map_err(|reason| Error::InvalidShader { shader: name.clone(), reason })?;
        check_limits(self.gpu.caps(), &interface, &name)?;
        if self.gpu.physical.imitated == Some(Imitation::MoltenVk)
            && let Some(constant) = metal::resizing_constant(&self.words, &self.outline, values)
        {
            let constant = constant.name();
            let reason = format!("`{constant}` sizes an array, so under MoltenVK it must keep its default");
            return Err(Error::invalid_argument(&name, reason));
        }
        let constants = self.outline.constants.iter().map(|constant| constant.spec_id).zip(values.iter().copied());
        let pack_rounds = self.outline.has_pack_rounds && self.gpu.caps().entry().pack_rounds;
        let source = Source {
            words: self.words.clone(),
            entry: entry.name.clone(),
            constants: constants.chain(pack_rounds.then_some((PACK_ROUNDS_ID, vk::TRUE))).collect(),
            summary: self.summarize(values),
            uses_subgroups: self.outline.capabilities.iter().any(|&capability| involves_subgroups(capability)),
            #[cfg(feature = "fft")]
            flattens: super::flatten::is_wanted(&self.outline, values),
        };
        let _span = tracing::debug_span!("compile", kernel = name).entered();
        Pipeline::new(&self.gpu, name, interface, source)
    }
}

/// Whether a capability lets a kernel observe its subgroup.
fn involves_subgroups(capability: u32) -> bool {
    use Capability::{CooperativeMatrixKHR, GroupNonUniform, GroupNonUniformQuad};
    Capability::from_u32(capability)
        .is_some_and(|known| (GroupNonUniform..=GroupNonUniformQuad).contains(&known) || known == CooperativeMatrixKHR)
}

fn check_limits(caps: &Caps, interface: &Interface, name: &str) -> Result<()> {
    let size = interface.workgroup_size;
    caps.check(
        Limit::WorkgroupInvocations,
        size.iter().fold(1, |all: u64, &side| all.saturating_mul(side.into())),
        name,
    )?;
    if size.iter().zip(&caps.workgroup_size).any(|(side, most)| !(1..=*most).contains(side)) {
        let reason = format!("the workgroup size {size:?} is not within [1, 1, 1] and {:?}", caps.workgroup_size);
        return Err(Error::invalid_argument(name, reason));
    }
    if let Some(length) = interface.bad_length {
        return Err(Error::invalid_argument(name, format!("with these constants an array has {length} elements")));
    }
    let uniforms = interface.bindings.iter().filter(|binding| binding.kind == BindingKind::Uniform).count();
    caps.check(Limit::UniformBufferCount, uniforms as u64, name)?;
    caps.check(Limit::StorageBufferCount, (interface.bindings.len() - uniforms) as u64, name)?;
    caps.check(Limit::PushConstantsSize, interface.push_size, name)?;
    caps.check(Limit::SharedMemorySize, interface.shared_memory, name)
}

/// The feature that a SPIR-V capability needs. Returns `Some(None)` if it needs none, and `None` if lapilli never
/// enables the capability.
fn feature_for(capability: u32) -> Option<Option<Feature>> {
    use Capability::*;
    Some(Some(match Capability::from_u32(capability)? {
        Matrix | Shader | GroupNonUniform | DeviceGroup | SignedZeroInfNanPreserve | RoundingModeRTE => {
            return Some(None);
        }
        Float16 => Feature::Float16,
        Float64 => Feature::Float64,
        Int64 => Feature::Int64,
        Int16 => Feature::Int16,
        Int8 => Feature::Int8,
        GroupNonUniformVote | GroupNonUniformBallot => Feature::SubgroupBallot,
        GroupNonUniformArithmetic => Feature::SubgroupArithmetic,
        GroupNonUniformShuffle | GroupNonUniformShuffleRelative => Feature::SubgroupShuffle,
        GroupNonUniformClustered => Feature::SubgroupClustered,
        GroupNonUniformQuad => Feature::SubgroupQuad,
        StorageBuffer16BitAccess => Feature::Storage16,
        StorageBuffer8BitAccess => Feature::Storage8,
        BFloat16TypeKHR => Feature::BFloat16,
        BFloat16DotProductKHR => Feature::BFloat16DotProduct,
        BFloat16CooperativeMatrixKHR => Feature::CooperativeMatrixBFloat16,
        VulkanMemoryModel | VulkanMemoryModelDeviceScope => Feature::MemoryModel,
        PhysicalStorageBufferAddresses => Feature::BufferAddresses,
        CooperativeMatrixReductionsNV
        | CooperativeMatrixConversionsNV
        | CooperativeMatrixPerElementOperationsNV
        | CooperativeMatrixTensorAddressingNV
        | CooperativeMatrixBlockLoadsNV
        | TensorAddressingNV => Feature::CooperativeMatrix2,
        DotProduct | DotProductInputAll | DotProductInput4x8Bit | DotProductInput4x8BitPacked => {
            Feature::IntegerDotProduct
        }
        CooperativeMatrixKHR => Feature::CooperativeMatrix,
        _ => return None,
    }))
}
