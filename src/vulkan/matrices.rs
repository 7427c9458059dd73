//! The extensions for matmul: cooperative matrices, bfloat16 and integer dot products.

use super::Instance;
use crate::caps::{Caps, Feature, MatrixShape, NumberType};
use ash::{khr, vk};
use std::ffi::{CStr, c_void};

const BFLOAT16: &CStr = c"VK_KHR_shader_bfloat16";
const COOPERATIVE_MATRIX_2: &CStr = c"VK_NV_cooperative_matrix2";

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, whose flags are for the type, its dot product and its matrices.
type BFloat16Features = Flags<1_000_141_000, 3>;
/// `VkPhysicalDeviceCooperativeMatrix2FeaturesNV`. lapilli enables all its flags or none.
type Matrix2Features = Flags<1_000_593_000, 7>;
const COMPONENT_TYPE_BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// A Vulkan feature structure that is newer than ash 0.38.
#[repr(C)]
struct Flags<const TYPE: i32, const LEN: usize> {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    flags: [vk::Bool32; LEN],
}

impl<const TYPE: i32, const LEN: usize> Flags<TYPE, LEN> {
    fn new(flags: [bool; LEN]) -> Self {
        Self { s_type: vk::StructureType::from_raw(TYPE), p_next: std::ptr::null_mut(), flags: flags.map(Into::into) }
    }
}

// SAFETY: each of the two above has the layout of its Vulkan structure, which may extend both of these.
unsafe impl<const TYPE: i32, const LEN: usize> vk::ExtendsPhysicalDeviceFeatures2 for Flags<TYPE, LEN> {}
// SAFETY: as above.
unsafe impl<const TYPE: i32, const LEN: usize> vk::ExtendsDeviceCreateInfo for Flags<TYPE, LEN> {}

/// The feature structures of these extensions, holding either what a device offers or what to enable on it.
pub struct MatrixFeatures {
    dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    bfloat16: BFloat16Features,
    matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    matrix2: Matrix2Features,
}

impl Default for MatrixFeatures {
    fn default() -> Self {
        Self::new(|_| false)
    }
}

impl MatrixFeatures {
    fn new(has: impl Fn(Feature) -> bool) -> Self {
        Self {
            dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures::default()
                .shader_integer_dot_product(has(Feature::IntegerDotProduct)),
            bfloat16: Flags::new(
                [Feature::BFloat16, Feature::BFloat16DotProduct, Feature::CooperativeMatrixBFloat16].map(&has),
            ),
            matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default()
                .cooperative_matrix(has(Feature::CooperativeMatrix)),
            matrix2: Flags::new([has(Feature::CooperativeMatrix2); _]),
        }
    }

    pub fn of(caps: &Caps) -> Self {
        Self::new(|feature| caps.has(feature))
    }

    pub fn query(
        instance: &ash::Instance,
        raw: vk::PhysicalDevice,
        has_1_3: bool,
        offers: impl Fn(&CStr) -> bool,
    ) -> Self {
        let mut own = Self::default();
        let mut features = vk::PhysicalDeviceFeatures2::default();
        if has_1_3 || offers(khr::shader_integer_dot_product::NAME) {
            features = features.push_next(&mut own.dot_product);
        }
        if offers(BFLOAT16) {
            features = features.push_next(&mut own.bfloat16);
        }
        if offers(khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut own.matrix);
        }
        if offers(COOPERATIVE_MATRIX_2) {
            features = features.push_next(&mut own.matrix2);
        }
        // SAFETY: `raw` came from this instance, and the chain holds only structures that it knows.
        unsafe { instance.get_physical_device_features2(raw, &mut features) };
        own
    }

    /// False for a feature of some other extension.
    pub fn has(&self, feature: Feature) -> bool {
        let flags = match feature {
            Feature::IntegerDotProduct => &[self.dot_product.shader_integer_dot_product][..],
            Feature::BFloat16 => &[self.bfloat16.flags[0]],
            Feature::BFloat16DotProduct => &[self.bfloat16.flags[1]],
            Feature::CooperativeMatrixBFloat16 => &[self.bfloat16.flags[2]],
            Feature::CooperativeMatrix => &[self.matrix.cooperative_matrix],
            Feature::CooperativeMatrix2 => &self.matrix2.flags,
            _ => return false,
        };
        flags.iter().all(|&flag| flag == vk::TRUE)
    }

    /// The extensions, each with whether these features need it.
    pub fn extensions(&self, has_1_3: bool) -> [(&'static CStr, bool); 4] {
        [
            (khr::shader_integer_dot_product::NAME, self.has(Feature::IntegerDotProduct) && !has_1_3),
            (BFLOAT16, self.has(Feature::BFloat16)),
            (khr::cooperative_matrix::NAME, self.has(Feature::CooperativeMatrix)),
            (COOPERATIVE_MATRIX_2, self.has(Feature::CooperativeMatrix2)),
        ]
    }

    /// Chains the structures into `info`. `self` must come from [`of`](Self::of), because queried structures still hold
    /// the `p_next` pointers of the query's chain.
    pub fn enable<'a>(&'a mut self, mut info: vk::DeviceCreateInfo<'a>) -> vk::DeviceCreateInfo<'a> {
        let [dot_product, bfloat16, matrix, matrix2] = self.extensions(false).map(|(_, wanted)| wanted);
        let structures: [(&mut dyn vk::ExtendsDeviceCreateInfo, _); _] = [
            (&mut self.dot_product, dot_product),
            (&mut self.bfloat16, bfloat16),
            (&mut self.matrix, matrix),
            (&mut self.matrix2, matrix2),
        ];
        for (structure, _) in structures.into_iter().filter(|&(_, wanted)| wanted) {
            info = info.push_next(structure);
        }
        info
    }
}

/// The cooperative-matrix shapes of subgroup scope whose number types lapilli knows.
///
/// # Safety
/// `raw` came from this instance, and has `VK_KHR_cooperative_matrix`.
pub unsafe fn shapes(instance: &Instance, raw: vk::PhysicalDevice) -> Vec<MatrixShape> {
    let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
    // SAFETY: by the caller's promise.
    let listed = unsafe { extension.get_physical_device_cooperative_matrix_properties(raw) }.unwrap_or_default();
    listed.iter().filter(|shape| shape.scope == vk::ScopeKHR::SUBGROUP).filter_map(shape).collect()
}

fn shape(shape: &vk::CooperativeMatrixPropertiesKHR) -> Option<MatrixShape> {
    Some(MatrixShape {
        m: shape.m_size,
        n: shape.n_size,
        k: shape.k_size,
        a: number_type(shape.a_type)?,
        b: number_type(shape.b_type)?,
        c: number_type(shape.c_type)?,
        result: number_type(shape.result_type)?,
        saturating: shape.saturating_accumulation == vk::TRUE,
    })
}

fn number_type(component: vk::ComponentTypeKHR) -> Option<NumberType> {
    use vk::ComponentTypeKHR as Component;
    Some(match component {
        Component::FLOAT16 => NumberType::F16,
        COMPONENT_TYPE_BFLOAT16 => NumberType::Bf16,
        Component::FLOAT32 => NumberType::F32,
        Component::FLOAT64 => NumberType::F64,
        Component::SINT8 => NumberType::I8,
        Component::SINT16 => NumberType::I16,
        Component::SINT32 => NumberType::I32,
        Component::SINT64 => NumberType::I64,
        Component::UINT8 => NumberType::U8,
        Component::UINT16 => NumberType::U16,
        Component::UINT32 => NumberType::U32,
        Component::UINT64 => NumberType::U64,
        _ => return None,
    })
}
