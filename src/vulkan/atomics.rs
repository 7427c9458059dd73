//! The extensions for atomic operations on floats. Only users' kernels use them.

use crate::caps::{Caps, Feature};
use ash::{ext, vk};
use std::ffi::CStr;

/// The feature structures of these extensions, holding either what a device offers or what to enable on it.
#[derive(Default)]
pub struct AtomicFeatures {
    first: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    second: vk::PhysicalDeviceShaderAtomicFloat2FeaturesEXT<'static>,
}

impl AtomicFeatures {
    /// The features to enable for `caps`. Each atomic add also enables the atomic loads, stores and exchanges of its
    /// type.
    pub fn of(caps: &Caps) -> Self {
        let has = |feature| caps.has(feature);
        Self {
            first: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT::default()
                .shader_buffer_float32_atomics(has(Feature::Float32AtomicAdd))
                .shader_buffer_float32_atomic_add(has(Feature::Float32AtomicAdd))
                .shader_shared_float32_atomics(has(Feature::SharedFloat32AtomicAdd))
                .shader_shared_float32_atomic_add(has(Feature::SharedFloat32AtomicAdd))
                .shader_buffer_float64_atomics(has(Feature::Float64AtomicAdd))
                .shader_buffer_float64_atomic_add(has(Feature::Float64AtomicAdd)),
            second: vk::PhysicalDeviceShaderAtomicFloat2FeaturesEXT::default()
                .shader_buffer_float16_atomics(has(Feature::Float16AtomicAdd))
                .shader_buffer_float16_atomic_add(has(Feature::Float16AtomicAdd))
                .shader_buffer_float32_atomic_min_max(has(Feature::Float32AtomicMinMax))
                .shader_shared_float32_atomic_min_max(has(Feature::SharedFloat32AtomicMinMax)),
        }
    }

    pub fn query(instance: &ash::Instance, raw: vk::PhysicalDevice, offers: impl Fn(&CStr) -> bool) -> Self {
        let mut own = Self::default();
        let mut features = vk::PhysicalDeviceFeatures2::default();
        if offers(ext::shader_atomic_float::NAME) {
            features = features.push_next(&mut own.first);
        }
        if offers(ext::shader_atomic_float2::NAME) {
            features = features.push_next(&mut own.second);
        }
        // SAFETY: `raw` came from this instance, and the chain holds only structures that it knows.
        unsafe { instance.get_physical_device_features2(raw, &mut features) };
        own
    }

    /// False for a feature of some other extension.
    pub fn has(&self, feature: Feature) -> bool {
        let Self { first, second } = self;
        let flags = match feature {
            Feature::Float32AtomicAdd => [first.shader_buffer_float32_atomics, first.shader_buffer_float32_atomic_add],
            Feature::SharedFloat32AtomicAdd => {
                [first.shader_shared_float32_atomics, first.shader_shared_float32_atomic_add]
            }
            Feature::Float64AtomicAdd => [first.shader_buffer_float64_atomics, first.shader_buffer_float64_atomic_add],
            Feature::Float16AtomicAdd => {
                [second.shader_buffer_float16_atomics, second.shader_buffer_float16_atomic_add]
            }
            Feature::Float32AtomicMinMax => [second.shader_buffer_float32_atomic_min_max; 2],
            Feature::SharedFloat32AtomicMinMax => [second.shader_shared_float32_atomic_min_max; 2],
            _ => return false,
        };
        flags == [vk::TRUE; 2]
    }

    /// The extensions, each with whether these features need it. The second requires the first.
    pub fn extensions(&self) -> [(&'static CStr, bool); 2] {
        use Feature::{Float16AtomicAdd, Float32AtomicMinMax, SharedFloat32AtomicMinMax};
        let second =
            [Float16AtomicAdd, Float32AtomicMinMax, SharedFloat32AtomicMinMax].map(|feature| self.has(feature));
        let any = Feature::ALL.iter().any(|&feature| self.has(feature));
        [(ext::shader_atomic_float::NAME, any), (ext::shader_atomic_float2::NAME, second.contains(&true))]
    }

    /// Chains the structures into `info`. `self` must come from [`of`](Self::of), because queried structures still hold
    /// the `p_next` pointers of the query's chain.
    pub fn enable<'a>(&'a mut self, mut info: vk::DeviceCreateInfo<'a>) -> vk::DeviceCreateInfo<'a> {
        let [(_, first), (_, second)] = self.extensions();
        if first {
            info = info.push_next(&mut self.first);
        }
        if second {
            info = info.push_next(&mut self.second);
        }
        info
    }
}
