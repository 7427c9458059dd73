//! How the invocations of a workgroup share rows: the host's side of `team.glsl`.

use super::call::Call;
use crate::{Caps, Constant, DeviceKind, Feature, Kernel, Limit, Result, Spirv};

/// Every Vulkan device allows a workgroup of this size.
pub const PORTABLE_WORKGROUP: u32 = 128;

/// The size of the shared array in `team.glsl`, with and without subgroup operations.
const MAX_SUBGROUPS: u32 = 32;
const MAX_PLAIN_WORKGROUP: u32 = 256;

/// lavapipe silently ends an invocation's loops after 65,535 iterations in all. A kernel passes over a row twice at
/// most, and has some short loops besides.
const MAX_SOFTWARE_TILES: usize = 1 << 14;

/// The two builds of a kernel that includes `team.glsl`.
pub struct Variants {
    pub subgroup: &'static Spirv,
    pub shared: &'static Spirv,
}

/// A workgroup is cut into teams of `lanes` invocations. A team takes a row one tile at a time, and each lane loads
/// `steps` packets of the tile before it uses the first.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    /// 1 where subgroup operations are not used.
    pub subgroup: u32,
    pub workgroup: u32,
    pub lanes: u32,
    pub steps: u32,
}

impl Team {
    /// A team for rows of `packets` packets. It grows until a lane has `steps` of them or it has `max_lanes` lanes.
    ///
    /// All sizes are powers of two, so that rows of ever new lengths need few pipelines.
    pub fn new(caps: &Caps, packets: usize, steps: u32, max_lanes: u32) -> Self {
        let fit = |count: usize, max: u32| (count.min(max as usize) as u32).next_power_of_two();
        let lanes = fit(packets.div_ceil(steps as usize), max_lanes.min(max_workgroup(caps)));
        let steps = fit(packets.div_ceil(lanes as usize), steps);
        Self { subgroup: subgroup(caps), workgroup: lanes.max(PORTABLE_WORKGROUP), lanes, steps }
    }

    /// The number of teams in a workgroup.
    pub fn count(self) -> u32 {
        self.workgroup / self.lanes
    }

    /// The number of tiles in a row, or an error if the device would not loop over them all.
    pub fn tiles(self, call: Call, packets: usize) -> Result<usize> {
        let tiles = packets.div_ceil((self.lanes * self.steps) as usize);
        call.ensure(
            tiles <= MAX_SOFTWARE_TILES || call.device().adapter().kind() != DeviceKind::Software,
            format_args!("a row takes {tiles} loop iterations, and a software device allows {MAX_SOFTWARE_TILES}"),
        )?;
        Ok(tiles)
    }

    /// The kernel for this team, with the constants that are the kernel's own.
    pub fn kernel(self, call: Call, variants: &Variants, own: &[Constant]) -> Result<Kernel> {
        let team = [
            Constant::new("workgroup_size_x", self.workgroup),
            Constant::new("SUBGROUP", self.subgroup),
            Constant::new("LANES", self.lanes),
            Constant::new("STEPS", self.steps),
        ];
        let mut constants = [team[0]; 8];
        constants.iter_mut().zip(team.iter().chain(own)).for_each(|(slot, constant)| *slot = *constant);
        let shader = if self.subgroup > 1 { variants.subgroup } else { variants.shared };
        call.kernel(shader, &constants[..team.len() + own.len()])
    }
}

/// Subgroup operations are used only where their size is certain: some drivers report one size and run another.
fn subgroup(caps: &Caps) -> u32 {
    let needed = [Feature::SubgroupArithmetic, Feature::SubgroupShuffle, Feature::FullSubgroups];
    let usable = needed.into_iter().all(|feature| caps.has(feature));
    if usable && (4..=PORTABLE_WORKGROUP).contains(&caps.subgroup_size()) { caps.subgroup_size() } else { 1 }
}

/// The largest workgroup that both the device and `team.glsl` allow: a power of two.
pub fn max_workgroup(caps: &Caps) -> u32 {
    let ours = match subgroup(caps) {
        1 => MAX_PLAIN_WORKGROUP,
        size => size * MAX_SUBGROUPS,
    };
    1 << caps.limit(Limit::WorkgroupInvocations).clamp(PORTABLE_WORKGROUP.into(), ours.into()).ilog2()
}
