//! Checks a module's float atomics and float controls. For these, a SPIR-V capability alone does not determine which
//! device feature is needed.
//!
//! A device offers each atomic by width and by storage class, and each execution mode by width.

#![forbid(unsafe_code)]

use crate::caps::Feature;
use crate::error::{Error, Result};
use crate::reflect::spirv::{Instruction, Op, StorageClass, Words};
use crate::vulkan::Gpu;
use spirv::{Capability, ExecutionMode};
use std::collections::{HashMap, HashSet};

/// The capabilities that `check` validates.
pub const CAPABILITIES: [Capability; 9] = {
    use Capability::*;
    [
        DenormPreserve,
        DenormFlushToZero,
        RoundingModeRTZ,
        AtomicFloat16AddEXT,
        AtomicFloat32AddEXT,
        AtomicFloat64AddEXT,
        AtomicFloat16MinMaxEXT,
        AtomicFloat32MinMaxEXT,
        AtomicFloat64MinMaxEXT,
    ]
};

/// Fails if the module uses a float atomic or an execution mode that the device lacks.
pub fn check(gpu: &Gpu, name: &str, words: &Words) -> Result<()> {
    let invalid = |reason| Error::InvalidShader { shader: name.to_owned(), reason };
    let controls = gpu.physical.float_controls;
    let (mut widths, mut shared_types, mut shared_pointers) = (HashMap::new(), HashSet::new(), HashSet::new());
    for Instruction { op, operands } in words.instructions() {
        match (op, operands) {
            (Op::ExecutionMode, &[_, mode, width]) => {
                let (mode, offered) = match ExecutionMode::from_u32(mode) {
                    Some(ExecutionMode::DenormPreserve) => ("DenormPreserve", controls.preserves_denormals),
                    Some(ExecutionMode::DenormFlushToZero) => ("DenormFlushToZero", controls.flushes_denormals),
                    Some(ExecutionMode::RoundingModeRTZ) => ("RoundingModeRTZ", controls.rounds_to_zero),
                    _ => continue,
                };
                if ![16, 32, 64].into_iter().zip(offered).any(|known| known == (width, true)) {
                    return Err(invalid(format!("it declares {mode} for {width}-bit floats, which the device lacks")));
                }
            }
            (Op::TypeFloat, &[id, width]) => _ = widths.insert(id, width),
            (Op::TypePointer, &[id, class, _]) if class == StorageClass::Workgroup as u32 => {
                _ = shared_types.insert(id)
            }
            (Op::Variable | Op::AccessChain | Op::FunctionParameter | Op::CopyObject, &[kind, id, ..])
                if shared_types.contains(&kind) =>
            {
                shared_pointers.insert(id);
            }
            (Op::AtomicFAddEXT | Op::AtomicFMinEXT | Op::AtomicFMaxEXT, &[kind, _, pointer, ..]) => {
                let feature = match (op == Op::AtomicFAddEXT, widths.get(&kind), shared_pointers.contains(&pointer)) {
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
