//! Checks the float atomics and float controls of a module, for which a capability alone does not say what the device needs.
//!
//! A device offers each atomic by width and by storage class, and each execution mode by width.

#![forbid(unsafe_code)]

use crate::caps::Feature;
use crate::error::{Error, Result};
use crate::reflect::spirv::{Instruction, Words, op, storage};
use crate::vulkan::Gpu;
use std::collections::{HashMap, HashSet};

/// `DenormPreserve`, `DenormFlushToZero` and `RoundingModeRTZ`, and those of atomic minima, maxima and sums of floats.
pub const CAPABILITIES: [u32; 9] = [4464, 4465, 4468, 5612, 5613, 5616, 6033, 6034, 6095];

const MODE_DENORM_PRESERVE: u32 = 4459;
const MODE_DENORM_FLUSH_TO_ZERO: u32 = 4460;
const MODE_ROUNDING_RTZ: u32 = 4463;
const ATOMIC_F_MIN: u16 = 5614;
const ATOMIC_F_MAX: u16 = 5615;
const ATOMIC_F_ADD: u16 = 6035;

/// Fails if the module uses one that the device lacks.
pub fn check(gpu: &Gpu, name: &str, words: &Words) -> Result<()> {
    let invalid = |reason| Error::InvalidShader { shader: name.to_owned(), reason };
    let controls = gpu.physical.float_controls;
    let (mut widths, mut shared_types, mut shared_pointers) = (HashMap::new(), HashSet::new(), HashSet::new());
    for Instruction { op, operands } in words.instructions() {
        match (op, operands) {
            (op::EXECUTION_MODE, &[_, mode, width]) => {
                let (mode, offered) = match mode {
                    MODE_DENORM_PRESERVE => ("DenormPreserve", controls.preserves_denormals),
                    MODE_DENORM_FLUSH_TO_ZERO => ("DenormFlushToZero", controls.flushes_denormals),
                    MODE_ROUNDING_RTZ => ("RoundingModeRTZ", controls.rounds_to_zero),
                    _ => continue,
                };
                if ![16, 32, 64].into_iter().zip(offered).any(|known| known == (width, true)) {
                    return Err(invalid(format!("it declares {mode} for {width}-bit floats, which the device lacks")));
                }
            }
            (op::TYPE_FLOAT, &[id, width]) => _ = widths.insert(id, width),
            (op::TYPE_POINTER, &[id, storage::WORKGROUP, _]) => _ = shared_types.insert(id),
            (op::VARIABLE | op::ACCESS_CHAIN | op::FUNCTION_PARAMETER | op::COPY_OBJECT, &[kind, id, ..])
                if shared_types.contains(&kind) =>
            {
                shared_pointers.insert(id);
            }
            (ATOMIC_F_ADD | ATOMIC_F_MIN | ATOMIC_F_MAX, &[kind, _, pointer, ..]) => {
                let feature = match (op == ATOMIC_F_ADD, widths.get(&kind), shared_pointers.contains(&pointer)) {
                    (true, Some(16), false) => Feature::Float16AtomicAdd,
                    (true, Some(32), false) => Feature::Float32AtomicAdd,
                    (true, Some(64), false) => Feature::Float64AtomicAdd,
                    (true, Some(32), true) => Feature::SharedFloat32AtomicAdd,
                    (false, Some(32), false) => Feature::Float32AtomicMinMax,
                    (false, Some(32), true) => Feature::SharedFloat32AtomicMinMax,
                    _ => {
                        return Err(invalid(
                            "lapilli enables only additions in buffers for atomics on f16 and f64".into(),
                        ));
                    }
                };
                gpu.caps().require(feature, name)?;
            }
            _ => {}
        }
    }
    Ok(())
}
