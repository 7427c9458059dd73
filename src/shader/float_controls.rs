//! The float controls that a module may declare, and their removal on a device that lacks them.
//!
//! SPIR-V cannot make an execution mode optional, and Vulkan 1.2 requires none of these. The built-in kernels declare
//! them in `ieee.glsl`, and must still load everywhere.

#![forbid(unsafe_code)]

use crate::reflect::spirv::{HEADER_WORDS, Instruction, Op, Words};
use crate::vulkan::FloatControls;
use spirv::{Capability, ExecutionMode};

const SIGNED_ZERO_INF_NAN_PRESERVE: u32 = Capability::SignedZeroInfNanPreserve as u32;
const ROUNDING_MODE_RTE: u32 = Capability::RoundingModeRTE as u32;
const MODE_SIGNED_ZERO_INF_NAN_PRESERVE: u32 = ExecutionMode::SignedZeroInfNanPreserve as u32;
const MODE_ROUNDING_RTE: u32 = ExecutionMode::RoundingModeRTE as u32;

/// The module without the modes and capabilities that the device lacks, or `None` if it declares none of those.
pub fn without_unsupported(words: &Words, device: FloatControls) -> Option<Vec<u32>> {
    let covers = |widths: [bool; 3], width| [16, 32, 64].into_iter().zip(widths).any(|known| known == (width, true));
    let is_supported = |Instruction { op, operands }: &Instruction| match (*op, *operands) {
        (Op::Capability, [SIGNED_ZERO_INF_NAN_PRESERVE]) => device.preserves_specials.contains(&true),
        (Op::Capability, [ROUNDING_MODE_RTE]) => device.rounds_to_even.contains(&true),
        (Op::ExecutionMode, [_, MODE_SIGNED_ZERO_INF_NAN_PRESERVE, width]) => covers(device.preserves_specials, *width),
        (Op::ExecutionMode, [_, MODE_ROUNDING_RTE, width]) => covers(device.rounds_to_even, *width),
        _ => true,
    };
    if words.declarations().all(|instruction| is_supported(&instruction)) {
        return None;
    }
    let kept = words.encoded_instructions().filter(|encoded| is_supported(&Instruction::decode(encoded)));
    Some(words.as_slice()[..HEADER_WORDS].iter().chain(kept.flatten()).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_device_lacks_is_removed() {
        let header = [spirv::MAGIC_NUMBER, 0x0001_0500, 0, 9, 0];
        let capability = |number| vec![2 << 16 | Op::Capability as u32, number];
        let mode = |mode, width| vec![4 << 16 | Op::ExecutionMode as u32, 1, mode, width];
        let parts = [
            header.to_vec(),
            capability(SIGNED_ZERO_INF_NAN_PRESERVE),
            capability(ROUNDING_MODE_RTE),
            mode(MODE_SIGNED_ZERO_INF_NAN_PRESERVE, 32),
            mode(MODE_SIGNED_ZERO_INF_NAN_PRESERVE, 64),
            mode(MODE_ROUNDING_RTE, 16),
        ];
        let words = Words::new(bytemuck::cast_slice(&parts.concat())).unwrap();

        let all = FloatControls { preserves_specials: [true; 3], rounds_to_even: [true; 3], ..Default::default() };
        assert_eq!(without_unsupported(&words, all), None);
        let some = FloatControls { preserves_specials: [false, true, false], ..Default::default() };
        assert_eq!(without_unsupported(&words, some), Some([&parts[0][..], &parts[1], &parts[3]].concat()));
    }
}
