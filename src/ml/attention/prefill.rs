//! The prefill kernels, for many rows: the host side of the shaders that include `prefill.glsl`.

use super::operands::{MAX_NARROW_SIZE, Operands, strides};
use crate::ml::shaders::{self, attention};
use crate::ml::{
    DType, Tensor,
    call::Call,
    device::{has_short_loops, wants_compact_code},
    lane_group::PORTABLE_WORKGROUP,
};
use crate::{
    Buffer, Caps, Device, DeviceClass, Feature, Limit, MatrixShape, NumberType, Result, TypedLaunch, Workaround,
};

/// The registers that an invocation needs beside its query, scores and sums.
const OTHER_REGISTERS: u32 = 48;

/// The same margin for Mesa's compilers, which spill with less. `scripts/vendors` checks it.
const OTHER_REGISTERS_IN_MESA: u32 = 96;

/// The most accumulators in a workgroup of the plain kernel, unless it has only `MIN_PLAIN_ROWS` rows.
const MAX_PLAIN_SUMS: u32 = 64 * 128;
const MIN_PLAIN_ROWS: u32 = 16;

/// The shared memory of `vec8.glsl`.
const CODEBOOK_BYTES: u64 = 64;

/// One workgroup loops over the whole cache. These limits keep it short, and under lavapipe's limit on iterations.
const MAX_KEYS: usize = 1 << 20;
const MAX_SOFTWARE_KEYS: usize = 1 << 13;

/// The longest dispatch, in the units of `Launch::cost`.
const MAX_COST: u64 = 1 << 33;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// On cooperative matrices.
    Subgroup,
    Plain,
}

#[derive(Clone, Copy, Debug)]
pub struct Prefill {
    pub path: Path,
    /// The subgroups in a workgroup, on the cooperative path.
    pub subgroups: u32,
    /// The rows and the keys of a block.
    pub rows: u32,
    pub columns: u32,
    /// The subgroups that have the same rows, and split the columns of a head.
    pub slices: u32,
    /// Smaller heads are faster on a later plan.
    pub least_size: u32,
}

impl Prefill {
    pub fn suits(&self, device: &Device, operands: &Operands) -> bool {
        let most = if has_short_loops(device.caps()) { MAX_SOFTWARE_KEYS } else { MAX_KEYS };
        let most = most / operands.largest_size().div_ceil(MAX_NARROW_SIZE) as usize;
        let binds = operands.capacity() <= most.min(operands.keys_that_bind());
        binds
            && match self.path {
                Path::Subgroup => self.shape(device.caps(), operands).is_some(),
                Path::Plain => self.rows == MIN_PLAIN_ROWS || self.rows * operands.sizes()[1] <= MAX_PLAIN_SUMS,
            }
    }

    /// lavapipe takes minutes to compile cooperative prefill at a realistic head size, and runs it no faster.
    pub fn is_worthwhile(&self, device: &Device, operands: &Operands) -> bool {
        (self.path == Path::Plain || !wants_compact_code(device.caps()))
            && self.avoids_spills(device.caps(), operands)
            && operands.sizes()[0] >= self.least_size
    }

    /// On NVIDIA's driver only a wide head is sliced. Elsewhere, so is any head that the registers would not hold.
    fn avoids_spills(&self, caps: &Caps, operands: &Operands) -> bool {
        let spare = (caps.entry().registers - OTHER_REGISTERS_IN_MESA) * self.workgroup(caps);
        match self.path {
            Path::Plain => self.rows == MIN_PLAIN_ROWS || self.rows * operands.sizes()[1] <= spare,
            Path::Subgroup if caps.entry().class == DeviceClass::Nvidia => operands.is_wide() == self.is_sliced(),
            Path::Subgroup => self.held_words(operands) <= spare && (self.is_sliced() || !operands.is_wide()),
        }
    }

    fn is_sliced(&self) -> bool {
        self.slices > 1
    }

    /// The rows of one subgroup.
    fn own_rows(&self) -> u32 {
        self.rows * self.slices / self.subgroups
    }

    fn workgroup(&self, caps: &Caps) -> u32 {
        if self.path == Path::Plain { PORTABLE_WORKGROUP } else { self.subgroups * caps.subgroup_size() }
    }

    /// The words of a workgroup's query, scores and sums.
    fn held_words(&self, operands: &Operands) -> u32 {
        let [head_size, width] = operands.sizes();
        self.rows * (head_size / 2 + self.slices * self.columns + width)
    }

    fn fits_registers(&self, caps: &Caps, operands: &Operands) -> bool {
        self.held_words(operands) <= (caps.entry().registers - OTHER_REGISTERS) * self.workgroup(caps)
    }

    /// The largest of the device's shapes with which `attention_subgroup.comp` can run.
    fn shape(&self, caps: &Caps, operands: &Operands) -> Option<MatrixShape> {
        let staged = |cache: Tensor| if cache.dtype().is_quantized() { DType::F16 } else { cache.dtype() };
        let operand = match (staged(operands.keys), staged(operands.values), self.path) {
            (DType::F16, DType::F16, Path::Subgroup) => NumberType::F16,
            (DType::Bf16, DType::Bf16, Path::Subgroup) => NumberType::Bf16,
            _ => return None,
        };
        let runs = caps.has(Feature::FullSubgroups)
            && caps.has(Feature::SubgroupBallot)
            && self.workgroup(caps) <= caps.max_workgroup_size()[0];
        let fits = |shape: &&MatrixShape| {
            let own_rows = self.own_rows();
            [shape.a, shape.b, shape.c, shape.result] == [operand, operand, NumberType::F32, NumberType::F32]
                && own_rows.is_multiple_of(shape.m)
                && [shape.n, shape.k].iter().all(|&side| side >= 8 && self.columns.is_multiple_of(side))
                && (own_rows == shape.m || self.fits_registers(caps, operands))
                && self.shared_bytes(shape, operands) <= caps.limit(Limit::SharedMemorySize)
        };
        caps.matrix_shapes()
            .iter()
            .filter(|_| runs)
            .filter(fits)
            .max_by_key(|shape| shape.m * shape.n * shape.k)
            .copied()
    }

    /// The bytes of the shared arrays of `attention_subgroup.comp`.
    fn shared_bytes(&self, &MatrixShape { m, n, k, .. }: &MatrixShape, operands: &Operands) -> u64 {
        let [head_size, width] = operands.sizes();
        let [key, value] =
            [(head_size, k), (width, n)].map(|(size, tile)| (size.next_multiple_of(self.slices * tile) / 8) | 1);
        let stage = if self.is_sliced() {
            let partials = self.slices * self.rows * ((self.columns / 4) | 1);
            (self.rows * key.max(value)).max(self.columns * key.max(value) + partials)
        } else {
            (self.rows * key).max(self.columns * (key + value))
        };
        let exchange = self.subgroups * m * ((n.max(k) / 4) | 1);
        16 * u64::from(stage + exchange + m * n / 4 + self.rows / 4 + 1) + CODEBOOK_BYTES
    }

    pub fn run(&self, call: Call, operands: &Operands) -> Result<()> {
        let max_flops = call.device().caps().entry().max_dispatch_flops(self.path == Path::Subgroup);
        let is_too_large = |part: &Operands| {
            let kinds: usize = part.mask.map_or(0, |mask| self.mask_grid(&mask).iter().product());
            self.cost(part) > MAX_COST
                || part.effort(part.capacity()) > max_flops
                || kinds * size_of::<u32>() > part.room
        };
        operands.each_part(operands.capacity(), &is_too_large, &|part| self.run_part(call, part))
    }

    fn cost(&self, part: &Operands) -> u64 {
        let flops_per_byte = if self.path == Path::Plain { 4 } else { 64 };
        part.effort(part.capacity()) / flops_per_byte
    }

    fn run_part(&self, call: Call, part: &Operands) -> Result<()> {
        let (device, [batch, heads, rows]) = (call.device(), part.extent());
        let grid = [heads, rows.div_ceil(self.rows as usize), batch].map(|side| side as u32);
        let workgroup_size_x = self.workgroup(device.caps());
        let constants =
            attention::Constants { workgroup_size_x, rows: self.rows, columns: self.columns, ..part.constants() };
        let kinds = part.mask.map(|mask| self.find_kinds(call, mask)).transpose()?;
        let buffers = attention::Buffers { kinds: kinds.as_ref().map(Buffer::view), ..part.buffers() };
        let push = part.push(0, part.capacity(), 1);
        let dispatch = |launch: TypedLaunch<'_, 9, attention::Push>| {
            let launch = part.work().map_or(launch, |(bytes, flops)| launch.work(bytes, flops));
            // SAFETY: the plan suits the operands, and the kernel stays within the shapes in its push constants,
            // whatever the length is. It reads the mask and its kinds, one for each block, only if they are bound.
            unsafe { launch.cost(self.cost(part)).dispatch(grid) }
        };
        let Some(MatrixShape { m, n, k, a, .. }) = self.shape(device.caps(), part) else {
            return dispatch(shaders::attention_plain::Kernel::new(device, constants)?.launch(
                call.stream,
                buffers,
                push,
            ));
        };
        use shaders::attention_subgroup::{Exchange, Kernel, OperandType};
        let operand_type = if a == NumberType::Bf16 { OperandType::Bf16 } else { OperandType::F16 };
        let has_conversions = device.caps().has(Feature::CooperativeMatrix2) && n == k;
        let exchange = if has_conversions { Exchange::Registers } else { Exchange::Shared };
        let constants = attention::Constants {
            m,
            n,
            k,
            subgroup: device.caps().subgroup_size(),
            down: self.own_rows() / m,
            lockstep: device.caps().entry().needs(Workaround::UniformSubgroupBarriers),
            slices: self.slices,
            values_in_keys: self.is_sliced() && part.has_values_in_keys(),
            ..constants
        };
        dispatch(Kernel::new(device, operand_type, exchange, constants)?.launch(call.stream, buffers, push))
    }

    /// The number of a mask's blocks along its keys, rows, heads and batch. A broadcast head or batch axis counts as 1.
    fn mask_grid(&self, mask: &Tensor) -> [usize; 4] {
        let (dims, steps) = (mask.layout.dims(), mask.layout.steps());
        let [heads, batch] = [1, 0].map(|axis| if steps[axis] == 0 { 1 } else { dims[axis] });
        [dims[3].div_ceil(self.columns as usize), dims[2].div_ceil(self.rows as usize), heads, batch]
    }

    /// Classifies each block of a mask as fully masked, all zeros or mixed.
    fn find_kinds(&self, call: Call, mask: Tensor) -> Result<Buffer<u32>> {
        use shaders::attention_mask::{Buffers, Constants, Kernel, Push};
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            aligned: mask.is_in_packets(),
            format: mask.dtype().id(),
            rows: self.rows,
            columns: self.columns,
            ..Constants::DEFAULT
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let [across, down, heads, batch] = self.mask_grid(&mask).map(|side| side as u32);
        // SAFETY: the kernel below writes all of it.
        let mut kinds = unsafe { call.stream.uninit(self.mask_grid(&mask).iter().product())? };
        let [.., rows, keys] = mask.layout.dims().map(|len| len as u32);
        let push = Push { strides: strides(&mask), heads, rows, keys };
        let launch = kernel.launch(call.stream, Buffers { mask: mask.bytes(), kinds: kinds.view_mut() }, push);
        // SAFETY: a workgroup reads the part of its block that lies within the mask, and writes that block's kind.
        unsafe { launch.dispatch([across, down, heads * batch])? };
        Ok(kinds)
    }
}
