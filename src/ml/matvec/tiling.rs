//! How a product is shared among invocations.

use super::MAX_VECTORS;
use crate::ml::team::{Team, subgroup, widest_workgroup};
use crate::ml::{DType, call::Call, device::is_software};
use crate::{Caps, Device, Feature, Limit, Result};

/// The runs of lanes whose sums `finish.glsl` has room for, and the bytes that they take.
const MAX_SUMMED_RUNS: u32 = 128;
const SUMS_BYTES: u64 = 128 * 24;

/// A lane that adds more terms than this to a sum compensates it: see `compensated.glsl`.
const MAX_PLAIN_TERMS: usize = 64;

/// A staged pair of runs with integer dot products takes this much of the shared memory, of which no more than the
/// second figure is used. Without them, `stage.glsl` has room for the third number of pairs.
const STAGED_PAIR_BYTES: u64 = 2 * (32 + 8 + 4);
const MAX_SHARED_BYTES: u64 = 48 << 10;
const STAGED_FLOAT_PAIRS: u32 = 64;

/// What a tiling depends on: the sizes of the largest dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    pub batches: usize,
    pub vectors: usize,
    pub rows: usize,
    pub width: usize,
    pub gated: bool,
    pub norm: bool,
    /// Whether all floats can be loaded as packets.
    pub aligned: bool,
    pub matrix_in_packets: bool,
}

/// The wishes for a product's kernel, which are then fitted to the device and the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    workgroup: u32,
    /// The invocations that share some rows, and the number of those rows.
    lanes: u32,
    rows: u32,
    /// For floats: the most packets of a row that a lane loads at once.
    steps: u32,
    /// For quantized weights: the invocations for each compute unit that stride through the rows, if they are limited.
    resident: Option<u32>,
    /// For quantized weights: whether blocks of 32 are loaded as packets.
    wide: bool,
}

impl Tiling {
    const PLAIN: Self = Self { workgroup: 128, lanes: 128, rows: 2, steps: 4, resident: None, wide: false };

    /// Those that may be the fastest on a GPU.
    #[cfg(feature = "unstable")]
    pub fn candidates(dtype: DType) -> Vec<Self> {
        let tiling = |(workgroup, lanes, rows, resident)| Self { workgroup, lanes, rows, resident, ..Self::PLAIN };
        let mut all = if dtype.is_quantized() {
            [(256, 16, 4, Some(512)), (256, 32, 4, Some(512)), (512, 64, 4, Some(512)), (256, 64, 2, None)]
        } else {
            [(128, 32, 4, None), (128, 64, 2, None), (128, 128, 2, None), (256, 256, 2, None)]
        }
        .map(tiling)
        .to_vec();
        if dtype.block_len() == 32 {
            all.extend(all.clone().into_iter().map(|tiling| Self { wide: true, ..tiling }));
        }
        all
    }
}

/// A tiling that is valid for a device and a problem: the kernel's constants.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub workgroup: u32,
    /// 1 where neither subgroup operations nor integer dot products are used.
    pub subgroup: u32,
    pub lanes: u32,
    pub rows: u32,
    pub vectors: u32,
    pub steps: u32,
    pub chunk: u32,
    pub restage: bool,
    pub wide: bool,
    /// Whether floats take one tile, or each workgroup one group of quantized rows.
    pub once: bool,
    pub compensated: bool,
    max_workgroups: usize,
}

impl Problem {
    /// The default for each kind of product.
    fn tiling(&self, device: &Device) -> Tiling {
        let (loads, plain) = (self.loads(), Tiling::PLAIN);
        let rows = self.rows * self.batches * if self.gated { 2 } else { 1 };

        // On a CPU a reduction costs more than a short row, so lanes take whole rows where those fill a workgroup. For
        // 3072 × 576 in f16, lavapipe on two cores takes 0.7 ms this way and 5.0 ms the other.
        if is_software(device) && rows >= 512 && loads <= 1024 {
            return Tiling { lanes: 1, rows: 4, steps: 1, ..plain };
        }
        // Each vector takes registers and a reduction, so several get narrow teams and few loads at once.
        let widest = if self.vectors > 1 && rows >= 4096 { 32 } else { 128 };
        if !self.dtype.is_quantized() {
            // A product that is resident all at once only waits, and least with a lane for each packet. On an H100 in
            // f16, 576 × 576 with a norm takes 4.0 µs with 128 lanes and 5.3 with 32, and 576 × 1536 takes 4.3 µs with
            // 256 and 5.0 with 64.
            let lanes = at_most(loads, 256);
            if self.vectors == 1 && rows / 2 <= 2048 * compute_units(device) / lanes as usize {
                return Tiling { workgroup: lanes.max(plain.workgroup), lanes, ..plain };
            }
            // Rows share their loads of the vectors and the norm, once there are enough to fill the device.
            let shares = (self.norm || self.vectors > 1) && rows >= 2048;
            let steps = if self.vectors > 1 { 2 } else { 4 - u32::from(self.norm) };
            let lanes = at_most(loads.div_ceil(steps as usize), widest);
            return Tiling { lanes, rows: if shares { 4 } else { 2 }, steps, ..plain };
        }

        // Reductions cost instructions, so teams are the narrowest that fill the device with four rows each, or else the
        // widest that leave few lanes idle. On an H100 at 14336 × 4096, Q4_K gives 1,989, 1,917 and 1,760 GB/s with 16,
        // 32 and 64 lanes.
        let narrowest = if self.dtype == DType::Q4K && self.vectors == 1 { 16 } else { 32 };
        let is_busy = |&lanes: &u32| lanes as usize <= loads && 6 * loads.next_multiple_of(lanes as usize) <= 7 * loads;
        let fills = |&lanes: &u32| rows / 4 >= 384 * compute_units(device) / lanes as usize;
        let mut teams = [16, 32, 64].into_iter().filter(|lanes| (narrowest..=widest).contains(lanes)).filter(is_busy);
        let lanes = teams.clone().find(fills).or_else(|| teams.next_back()).unwrap_or(at_most(loads, 32));
        // Each workgroup stages the whole vector. On an H200, Q4_K at 4096 × 14336 takes 19.5 µs with 256 invocations
        // and 13.7 with 512.
        let workgroup = if loads >= 256 && self.vectors == 1 { 512 } else { 256 };
        let wide = self.dtype == DType::Q8_0;
        Tiling { workgroup, lanes, rows: if fills(&lanes) { 4 } else { 2 }, resident: Some(512), wide, ..plain }
    }

    /// The packets in a row, or its pairs of runs.
    fn loads(&self) -> usize {
        self.width.div_ceil(if self.dtype.is_quantized() { 32 } else { 16 / self.dtype.block_bytes() })
    }

    /// Fits a tiling, or the default, to the device.
    pub fn setup(&self, call: Call, tiling: Option<Tiling>) -> Result<Setup> {
        let (device, loads, is_quantized) = (call.device(), self.loads(), self.dtype.is_quantized());
        let (caps, tiling) = (device.caps(), tiling.unwrap_or_else(|| self.tiling(device)));
        let has_integer_path = caps.has(Feature::IntegerDotProduct) && caps.has(Feature::SubgroupBallot);
        let subgroup = if is_quantized && !has_integer_path { 1 } else { subgroup(caps) };
        let workgroup = tiling.workgroup.min(widest_workgroup(caps)).min(MAX_SUMMED_RUNS * subgroup);

        let vectors = at_most(self.vectors, MAX_VECTORS as u32);
        let room = if is_quantized { staged_pairs(caps, subgroup) / vectors } else { u32::MAX };
        let widest = workgroup.min(1 << room.ilog2());
        // A lane finishes each couple of rows of each vector.
        let rows = if 2 * vectors <= widest { tiling.rows } else { 2 };
        let lanes = tiling.lanes.clamp(rows / 2 * vectors, widest);

        // Tiles are made even. A packet that is put together from elements takes eight loads itself.
        let most_steps = if is_quantized || !self.aligned { 1 } else { tiling.steps };
        let tiles = loads.div_ceil((lanes * most_steps) as usize).max(1);
        let steps = loads.div_ceil(tiles * lanes as usize).max(1) as u32;

        let restage = is_quantized && tiles > (room / lanes) as usize;
        let chunk = lanes * tiles.next_power_of_two().min((room / lanes) as usize) as u32;
        let resident = tiling.resident.filter(|_| is_quantized && !restage);
        let each_unit = resident.map(|resident| resident.div_ceil(workgroup) as usize);
        let max_workgroups = each_unit.map_or(usize::MAX, |each| each * compute_units(device));
        let wide = tiling.wide && self.dtype.block_len() == 32 && self.matrix_in_packets;
        let once = tiles == 1;
        // Each load gives two terms at most.
        let compensated = 2 * tiles * steps as usize > MAX_PLAIN_TERMS;
        let setup = Setup {
            workgroup,
            subgroup,
            lanes,
            rows,
            vectors,
            steps,
            chunk,
            restage,
            wide,
            once,
            compensated,
            max_workgroups,
        };

        let [grid, ..] = setup.grid(self.batches, self.vectors, self.rows, self.gated);
        let passes = setup.row_groups(self.rows, self.gated).div_ceil(grid as usize);
        Team { subgroup, workgroup, lanes, steps }.tiles(call, passes * loads)?;
        Ok(if is_quantized { Setup { once: passes == 1, ..setup } } else { setup })
    }
}

impl Setup {
    /// Groups of rows, groups of vectors, and batches.
    pub fn grid(&self, batches: usize, vectors: usize, rows: usize, gated: bool) -> [u32; 3] {
        let vector_groups = vectors.div_ceil(self.vectors as usize);
        let across = self.row_groups(rows, gated).min(self.max_workgroups.div_ceil(batches * vector_groups));
        [across, vector_groups, batches].map(|side| side as u32)
    }

    fn row_groups(&self, rows: usize, gated: bool) -> usize {
        let couples = if gated { rows } else { rows.div_ceil(2) };
        couples.div_ceil((self.workgroup / self.lanes * self.rows / 2) as usize)
    }
}

/// The pairs of runs that a workgroup can stage: at least one for each lane that finishes eight vectors.
fn staged_pairs(caps: &Caps, subgroup: u32) -> u32 {
    let free = caps.limit(Limit::SharedMemorySize).min(MAX_SHARED_BYTES).saturating_sub(SUMS_BYTES);
    if subgroup > 1 { ((free / STAGED_PAIR_BYTES) as u32).max(STAGED_FLOAT_PAIRS) } else { STAGED_FLOAT_PAIRS }
}

/// For a GPU that does not tell, it errs on the high side: workgroups to spare cost less than idle units.
fn compute_units(device: &Device) -> usize {
    let guess = if is_software(device) { 2 } else { 64 };
    device.caps().compute_units().map_or(guess, |units| (units as usize).max(1))
}

/// The power of two that holds `count`, up to `most`.
fn at_most(count: usize, most: u32) -> u32 {
    (count.min(most as usize) as u32).next_power_of_two()
}
