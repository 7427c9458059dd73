//! How the invocations of a workgroup share rows: the host's side of `lane_group.glsl`.

use super::{Tensor, call::Call, device::has_short_loops, strided::LAST};
use crate::{Caps, Feature, Result};

pub use crate::kit::PORTABLE_WORKGROUP;

/// With this many invocations, a large GPU has enough loads in flight.
pub const BUSY_INVOCATIONS: usize = 1 << 17;

/// The fewest rows that must be adjacent in memory for a load across the rows to be wide enough.
const MIN_ROWS_ABREAST: usize = 16;

/// The size of the shared arrays in `lane_group_reduce.glsl` and `lane_group_exchange.glsl`, with and without subgroup
/// operations.
const MAX_SUBGROUPS: u32 = 32;
const MAX_PLAIN_WORKGROUP: u32 = 256;

/// The most tiles in a row on lavapipe, which silently ends an invocation's loops after 65,535 iterations in total.
/// Layer norm loops over a row's tiles four times, and its reductions take some more iterations.
const MAX_SOFTWARE_TILES: usize = 16_000;

/// A *lane group* is the `lanes` consecutive invocations that share a row. It may be narrower or wider than a subgroup,
/// and a workgroup holds one or more.
///
/// A lane group processes its row one tile at a time. Each *lane*, or invocation, loads `steps` packets of the tile
/// before it uses the first. A *packet* is one vec4, or two where a kernel loads 16 bytes of a 16-bit type at once.
#[derive(Clone, Copy, Debug)]
pub struct LaneGroup {
    /// The subgroup size, or 1 if subgroup operations are not used.
    pub subgroup: u32,
    pub workgroup: u32,
    pub lanes: u32,
    pub steps: u32,
}

impl LaneGroup {
    /// A lane group for rows of `packets` packets. It has enough invocations that each loads at most `steps` packets,
    /// but no more than `max_lanes` invocations.
    ///
    /// All sizes are powers of two, so that rows of many different lengths share a few pipelines.
    pub fn new(caps: &Caps, packets: usize, steps: u32, max_lanes: u32) -> Self {
        let fit = |count: usize, max: u32| (count.min(max as usize) as u32).next_power_of_two();
        let lanes = fit(packets.div_ceil(steps as usize), max_lanes.min(max_workgroup(caps)));
        let steps = fit(packets.div_ceil(lanes as usize), steps);
        Self { subgroup: subgroup(caps), workgroup: lanes.max(PORTABLE_WORKGROUP), lanes, steps }
    }

    /// The number of lane groups in a workgroup.
    pub fn count(self) -> u32 {
        self.workgroup / self.lanes
    }

    /// The number of tiles in a row, or an error if that number exceeds the device's limit on loop iterations.
    pub fn tiles(self, call: Call, packets: usize) -> Result<usize> {
        let tiles = packets.div_ceil((self.lanes * self.steps) as usize);
        call.ensure(
            tiles <= MAX_SOFTWARE_TILES || !has_short_loops(call.device().caps()),
            format_args!("a row takes {tiles} loop iterations, and a software device allows {MAX_SOFTWARE_TILES}"),
        )?;
        Ok(tiles)
    }
}

/// Compiles a shader that includes `lane_group.glsl`, with a lane group's constants and those of the shader itself.
macro_rules! lane_group_kernel {
    ($call:expr, $lane_group:expr, $shader:ident { $($name:ident $(: $value:expr)?),* }) => {{
        use $crate::ml::shaders::$shader::{Constants, Kernel, Reduce};
        let LaneGroup { subgroup, workgroup: workgroup_size_x, lanes, steps } = $lane_group;
        #[allow(clippy::needless_update, reason = "only some shaders use every constant that they include")]
        let constants = Constants { workgroup_size_x, subgroup, lanes, steps, $($name $(: $value)?,)* ..Constants::DEFAULT };
        Kernel::new($call.device(), if subgroup > 1 { Reduce::Subgroup } else { Reduce::Shared }, constants)
    }};
}
pub(super) use lane_group_kernel;

/// Whether many rows are interleaved in memory, so that consecutive rows are closer together than consecutive elements
/// of a row. Loads are then coalesced if neighbouring invocations take neighbouring rows.
pub fn has_rows_abreast(x: &Tensor) -> bool {
    let (dims, steps) = (x.layout.dims(), x.layout.steps());
    (1..steps[LAST]).contains(&steps[LAST - 1]) && dims[LAST - 1] >= MIN_ROWS_ABREAST
}

/// The subgroup size, or 1 if subgroup operations are not to be used. They are used only with full subgroups of a known
/// size.
pub fn subgroup(caps: &Caps) -> u32 {
    let needed = [Feature::SubgroupArithmetic, Feature::SubgroupShuffle, Feature::FullSubgroups];
    let usable = needed.into_iter().all(|feature| caps.has(feature));
    if usable && (4..=PORTABLE_WORKGROUP).contains(&caps.subgroup_size()) { caps.subgroup_size() } else { 1 }
}

/// The largest workgroup that both the device and `lane_group_reduce.glsl` allow: a power of two.
pub fn max_workgroup(caps: &Caps) -> u32 {
    let ours = match subgroup(caps) {
        1 => MAX_PLAIN_WORKGROUP,
        size => size * MAX_SUBGROUPS,
    };
    widest_workgroup(caps).min(ours)
}

/// The largest power of two that the device allows as a workgroup's size along x, but at least 128. On a device with a
/// lower limit, compiling the kernel then fails with an error that names the limit.
pub fn widest_workgroup(caps: &Caps) -> u32 {
    1 << caps.max_workgroup_size()[0].max(PORTABLE_WORKGROUP).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_group_is_no_wider_than_the_device_allows_along_x() {
        let caps = Caps::new(|_| 1024, |_| true, [65_535; 3], [256, 256, 64], 32);
        assert_eq!(LaneGroup::new(&caps, 1 << 20, 4, u32::MAX).workgroup, 256);
    }
}
