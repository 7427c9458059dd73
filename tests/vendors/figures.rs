//! What each of Mesa's compilers says of a pipeline, in common units.

use lapilli::Statistic;
use std::collections::HashMap;

/// `None` where the compiler does not tell.
#[derive(Clone, Copy)]
pub struct Figures {
    /// The 32-bit registers of an invocation.
    pub registers: Option<u32>,
    /// The stores of registers to memory.
    pub spills: Option<u32>,
    /// The bytes of private memory, for spills and for arrays that could not stay in registers.
    pub scratch: Option<u32>,
    /// The subgroups that one SIMD holds at once.
    pub waves: Option<u32>,
}

impl Figures {
    pub fn new(statistics: &[Statistic]) -> Self {
        let get = |name: &str| statistics.iter().find(|found| found.name == name).map(|found| found.value as u32);
        let figures = |registers, spills, scratch, waves| Self { registers, spills, scratch, waves };
        if let Some(vgprs) = get("VGPRs") {
            // RADV counts the scratch memory of a whole wave.
            figures(Some(vgprs), get("Spilled VGPRs"), get("Scratch size"), get("Subgroups per SIMD"))
        } else if let Some(live) = get("Max live registers") {
            // ANV counts what is live before spilling, in units of eight words for a whole thread.
            let registers = get("Max dispatch width").map(|lanes| (8 * live).div_ceil(lanes));
            figures(registers, get("Spills"), get("Scratch Memory Size"), None)
        } else if let Some(halves) = get("GPRs") {
            // A core of Apple's has four SIMDs of 32 lanes.
            figures(
                Some(halves.div_ceil(2)),
                get("Spills"),
                get("Scratch"),
                get("Threads").map(|threads| threads / 128),
            )
        } else if let Some(vectors) = get("Registers used") {
            // Turnip counts vectors of four words, and stores to private memory.
            figures(Some(4 * vectors), get("STP Count"), None, get("Max Waves Per Core"))
        } else {
            // An SM of NVIDIA's has four schedulers.
            let waves = get("Max warps/SM").map(|warps| warps / 4);
            figures(get("Number of GPRs").or(get("Register Count")), get("Spills to memory"), get("SLM size"), waves)
        }
    }
}

/// Whether the listing of ACO, RADV's compiler, has a conversion to `f16` that rounds toward zero and could change a value.
///
/// `to_f16_pair_in_range` of `ieee.glsl` first rounds its values with a multiply-add by 12288, so its conversion is exact.
/// The listing is in SSA form, which shows the operands that come from that constant.
pub fn truncates_to_f16(listings: &str) -> bool {
    /// The constant reaches the conversion through at most a move, a multiplication and an addition.
    const STEPS: u32 = 3;
    fn values(text: &str) -> impl Iterator<Item = &str> {
        text.split('%').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next())
    }
    let mut steps_from_constant = HashMap::new();
    listings.lines().filter_map(|line| line.split_once(" = ")).any(|(results, operation)| {
        let has_constant = ["0x46400000", "0xc6400000"].iter().any(|bits| operation.contains(bits));
        let nearest = values(operation).filter_map(|value| steps_from_constant.get(value).copied()).min();
        if let Some(steps) = if has_constant { Some(0) } else { nearest.filter(|&steps| steps < STEPS) } {
            steps_from_constant.extend(values(results).map(|result| (result, steps + 1)));
        }
        // RDNA 4 has a scalar form too.
        ["v_cvt_pkrtz_f16_f32", "s_cvt_pk_rtz_f16_f32"].iter().any(|name| operation.starts_with(name))
            && values(operation).any(|value| !steps_from_constant.contains_key(value))
    })
}
