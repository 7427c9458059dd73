//! The tilings of a GEMM, and which of them suit a shape and a device.

#![forbid(unsafe_code)]

use crate::ml::DType;
use crate::ml::device::{can_size_arrays, wants_compact_code};
use crate::ml::matmul::shape::{Shape, Storage};
use crate::ml::matmul::{Hardware, Precision};
use crate::{Caps, Feature, Limit, MatrixShape, NumberType, Workaround};
use std::fmt;

/// The shared memory of the variant of `gemm_registers.comp` whose arrays have fixed sizes.
const FIXED_SHARED_BYTES: u32 = 16 << 10;

/// What the kernels keep in shared memory besides their stages and codebooks: flags, peaks and a sample matrix.
const SMALL_SHARED_BYTES: u32 = 1 << 10;

/// A compensated sum takes two registers, and the sums may take half of an invocation's registers.
const REGISTERS_PER_COMPENSATED_SUM: u32 = 4;

/// Up to this K, plain `f32` sums are as accurate as cuBLAS. Past it, cuBLAS uses split-K and is more accurate.
const MAX_PLAIN_K: usize = 4096;

/// More fragments than this in a subtile of `gemm_shared.comp` would not stay in registers.
const MAX_FRAGMENTS: u32 = 16;

/// The M, N and K of NVIDIA's `mma.sync`.
pub const MMA_SHAPE: [u32; 3] = [16, 8, 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// `gemm_registers.comp`: floats in `f32` arithmetic.
    Registers,
    /// `gemm_shared.comp`: 16-bit floats on cooperative matrices.
    Shared,
    /// `gemm_runs.comp`: quantized weights without cooperative matrices.
    Runs(Staging),
    /// `gemm_direct.comp`: 16-bit or quantized weights on cooperative matrices.
    Direct(Direct),
}

/// The type in which `gemm_runs.comp` multiplies A. The integer types use dot products, with a scale per 16 values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Staging {
    Float,
    Int16,
    /// Only for [`Precision::Fast`], on a device with no cooperative matrices.
    Int8,
}

/// See `gemm/direct/layout.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Direct {
    pub quantized: bool,
    pub intake: Intake,
    pub slices: u32,
    pub parts: u32,
}

/// How `gemm_direct.comp` converts A to the type of its cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intake {
    /// A separate dispatch packs A.
    Packed,
    /// Each workgroup converts A as it loads it.
    Converted,
    /// Each workgroup splits each element of A, and of quantized weights, into a high and a low `f16`.
    HighLow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub kernel: Kernel,
    pub rows: u32,
    /// The tile's N. With a fused gate, half of these columns are the gate's.
    pub columns: u32,
    /// The tile's K, which is one step of the main loop.
    pub k_len: u32,
    /// The register tile of one invocation, or of one subgroup with cooperative matrices.
    pub subtile: [u32; 2],
    pub stages: u32,
    pub speed: Speed,
}

/// What a tiling costs on its class of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Speed {
    /// The multiply-adds of one compute unit in a nanosecond, apart from the latency.
    pub rate: u32,
    /// The latency of each step in nanoseconds, which other workgroups on the unit can hide.
    pub latency: u32,
    /// The workgroups that fit one unit at once.
    pub resident: u32,
}

/// The form in which a kernel needs one of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intended {
    /// The type to which it must first be copied, if any.
    pub packed_as: Option<DType>,
    /// Whether the kernel gets it contiguous along K.
    pub along: bool,
}

impl Tiling {
    pub fn uses_matrices(&self) -> bool {
        matches!(self.kernel, Kernel::Shared | Kernel::Direct(_))
    }

    pub fn fuses_gate(&self) -> bool {
        matches!(self.kernel, Kernel::Runs(_) | Kernel::Direct(_))
    }

    pub fn is_high_low(&self) -> bool {
        matches!(self.kernel, Kernel::Direct(Direct { intake: Intake::HighLow, .. }))
    }

    fn subtile_count(&self) -> u32 {
        let slices = if let Kernel::Direct(direct) = self.kernel { direct.slices } else { 1 };
        self.rows / self.subtile[0] * (self.columns / self.subtile[1]) * slices
    }

    pub fn invocations(&self, caps: &Caps) -> u32 {
        self.subtile_count() * if self.uses_matrices() { caps.subgroup_size() } else { 1 }
    }

    /// The operand type of its cooperative matrices, or *fragments*.
    pub fn operand_type(&self, shape: &Shape) -> Option<DType> {
        match self.kernel {
            Kernel::Registers | Kernel::Runs(_) => None,
            Kernel::Direct(Direct { quantized: true, .. }) => shape.narrow_type().map(|_| DType::F16),
            Kernel::Shared | Kernel::Direct(_) => shape.narrow_type(),
        }
    }

    /// Whether it fills its fragments from registers. NVIDIA's driver lists the instruction's shape only for `f16`.
    pub fn has_mma_layout(&self, shape: &Shape, hardware: Hardware) -> bool {
        let has_layout = hardware.class.has_mma_layout && hardware.caps.subgroup_size() == 32;
        has_layout && matches!(self.kernel, Kernel::Direct(_)) && self.operand_type(shape) == Some(DType::F16)
    }

    /// The largest of the device's cooperative-matrix shapes that suits the operands and kernel, and has `f32` sums.
    pub fn fragment(&self, shape: &Shape, hardware: Hardware) -> Option<MatrixShape> {
        let operand = if self.operand_type(shape)? == DType::Bf16 { NumberType::Bf16 } else { NumberType::F16 };
        let most_rows = if self.kernel == Kernel::Shared { 32 } else { 16 };
        let suits = |&MatrixShape { m, n, k, a, b, c, result, .. }: &MatrixShape| {
            [a, b, c, result] == [operand, operand, NumberType::F32, NumberType::F32]
                && [m, n, k].iter().all(|side| [8, 16, 32].contains(side))
                && m <= most_rows
                && (!self.has_mma_layout(shape, hardware) || [m, n, k] == MMA_SHAPE)
        };
        hardware.caps.matrix_shapes().iter().copied().filter(suits).max_by_key(|shape| shape.m * shape.n * shape.k)
    }

    /// The form in which the kernel needs A and B.
    pub fn intended(&self, shape: &Shape) -> [Intended; 2] {
        let narrow = self.operand_type(shape);
        // `only` is the one type that the kernel reads in place, or `None` for any float type.
        let floats = |storage: Storage, only: Option<DType>, vector_len: usize, must_be_along: bool| {
            let has_type = only.map_or(storage.dtype.is_float(), |only| storage.dtype == only);
            let is_ready = has_type && storage.vector_len >= vector_len && (storage.along || !must_be_along);
            Intended {
                packed_as: (!is_ready).then(|| only.unwrap_or(DType::F32)),
                along: storage.along || must_be_along,
            }
        };
        let as_it_lies = Intended { packed_as: None, along: true };
        match self.kernel {
            Kernel::Registers => [floats(shape.a, None, 4, shape.experts.is_some()), floats(shape.b, None, 4, false)],
            Kernel::Shared => [shape.a, shape.b].map(|storage| floats(storage, narrow, 8, false)),
            Kernel::Runs(_) => [floats(shape.a, None, 4, true), as_it_lies],
            Kernel::Direct(Direct { intake, .. }) => {
                let converts = intake != Intake::Packed && narrow == Some(DType::F16);
                [floats(shape.a, narrow.filter(|_| !converts), 8, true), as_it_lies]
            }
        }
    }

    /// Whether an invocation has the registers to keep each sum twice, as compensated summation does.
    fn can_compensate(&self, caps: &Caps) -> bool {
        match self.kernel {
            Kernel::Direct(_) => self.is_high_low(),
            _ => {
                self.rows * self.columns
                    <= caps.entry().registers / REGISTERS_PER_COMPENSATED_SUM * self.invocations(caps)
            }
        }
    }

    /// Whether its sums are compensated. If the operands may be rounded, that rounding error would hide the gain.
    pub fn compensates(&self, shape: &Shape, hardware: Hardware) -> bool {
        let is_wanted = shape.precision == Precision::Exact || shape.is_decoding || shape.narrow_type().is_none();
        (is_wanted || wants_compact_code(hardware.caps)) && self.can_compensate(hardware.caps)
    }

    /// Whether a bit mask can track a convolution's padding, as `Gather::Shifted` needs, with these `taps` per axis.
    pub fn finds_borders(&self, caps: &Caps, taps: [usize; 2]) -> bool {
        let rounds = (self.rows * self.k_len / 8).div_ceil(self.invocations(caps));
        self.kernel == Kernel::Shared && taps.iter().all(|&taps| taps <= (u32::BITS / rounds) as usize)
    }

    /// Whether it computes this shape, as accurately as asked, on this device.
    pub fn suits(&self, shape: &Shape, hardware: Hardware) -> bool {
        self.takes_operands(shape) && self.is_accurate(shape, hardware) && self.fits(shape, hardware)
    }

    fn takes_operands(&self, shape: &Shape) -> bool {
        let b = shape.b;
        match self.kernel {
            // Packing B would read every expert, and for a few rows it would take far more memory than the work needs.
            Kernel::Registers => {
                !b.is_dense
                    || shape.a.dtype.is_quantized()
                    || shape.experts.is_none() && !shape.is_decoding
                    || self.intended(shape)[1].packed_as.is_none()
            }
            // A transposed A is loaded in contiguous ranges of `rows` elements, so `rows` must be a power of two.
            Kernel::Shared => shape.experts.is_none() && (shape.a.along || self.rows.is_power_of_two()),
            Kernel::Runs(_) => b.dtype.is_quantized(),
            Kernel::Direct(Direct { quantized: true, .. }) => b.dtype.is_quantized(),
            Kernel::Direct(_) => {
                !shape.is_convolution && b.along && b.vector_len == 8 && Some(b.dtype) == shape.narrow_type()
            }
        }
    }

    fn is_accurate(&self, shape: &Shape, hardware: Hardware) -> bool {
        let (is_exact, can_compensate) = (shape.precision == Precision::Exact, self.can_compensate(hardware.caps));
        if self.is_high_low() {
            return !is_exact && self.operand_type(shape) == Some(DType::F16);
        } else if self.kernel == Kernel::Runs(Staging::Int8) {
            let has_matrices = hardware.caps.has(Feature::CooperativeMatrix);
            return shape.precision == Precision::Fast && !shape.is_decoding && !has_matrices;
        } else if is_exact || shape.is_decoding {
            let rounds =
                self.uses_matrices() && shape.is_decoding || self.kernel == Kernel::Runs(Staging::Int16) && is_exact;
            return can_compensate && !rounds;
        }
        // The largest tilings cannot compensate. Unrounded operands use them only if the output is large enough to need
        // them, and K is short.
        let size = shape.size;
        let tiles =
            size.batches * size.rows.div_ceil(self.rows as usize) * size.columns.div_ceil(self.columns as usize);
        let is_large = size.rows.min(size.columns) >= self.rows as usize && 2 * tiles >= hardware.units;
        shape.narrow_type().is_some() || can_compensate || is_large && size.k_len <= MAX_PLAIN_K
    }

    fn fits(&self, shape: &Shape, hardware: Hardware) -> bool {
        let caps = hardware.caps;
        let shared_bytes = match self.kernel {
            Kernel::Registers => Some(self.stages * (4 * (self.rows + self.columns) * self.k_len + 128) + 16)
                .filter(|&bytes| can_size_arrays(caps) || bytes <= FIXED_SHARED_BYTES),
            // The float variant has arrays of a fixed size, which fit every device.
            Kernel::Runs(Staging::Float) => Some(0),
            Kernel::Runs(staging) => {
                let run_bytes = if staging == Staging::Int8 { 24 } else { 40 };
                let bytes =
                    (run_bytes * self.rows + 24 * self.columns) * self.k_len / 16 + shape.b.dtype.codebook_bytes() + 16;
                let is_native =
                    caps.has(Feature::IntegerDotProduct) && !caps.entry().needs(Workaround::SlowDotProducts);
                Some(bytes).filter(|_| is_native && can_size_arrays(caps))
            }
            Kernel::Shared | Kernel::Direct(_) => self.matrix_kernel_bytes(shape, hardware),
        };
        shared_bytes.is_some_and(|bytes| u64::from(bytes) <= caps.limit(Limit::SharedMemorySize))
            && self.invocations(caps) <= caps.max_workgroup_size()[0]
    }

    /// The shared memory of a kernel on cooperative matrices, or `None` if it cannot run on the device.
    fn matrix_kernel_bytes(&self, shape: &Shape, hardware: Hardware) -> Option<u32> {
        let (caps, [rows, columns]) = (hardware.caps, self.subtile);
        let features = [Feature::Float16, Feature::Storage16, Feature::FullSubgroups, Feature::SubgroupBallot];
        let MatrixShape { m, n, k, .. } =
            self.fragment(shape, hardware).filter(|_| features.iter().all(|&feature| caps.has(feature)))?;
        let lanes = caps.subgroup_size();
        let Kernel::Direct(Direct { quantized, slices, parts, .. }) = self.kernel else {
            // Of the two orientations of an operand, the one with more rows has more padding.
            let step = 2 * (self.rows + self.columns) * self.k_len
                + 16 * (self.rows.max(self.k_len) + self.columns.max(self.k_len));
            let strips = self.subtile_count() * m * (columns + 4) * 4;
            let divides = [rows % m, columns % n, self.k_len % k, m * columns / 4 % lanes] == [0; 4];
            return (divides && rows / m * (columns / n) <= MAX_FRAGMENTS)
                .then_some(strips.max(self.stages * step) + 16);
        };
        // Four lanes share a line of B, and a gate takes half of a subtile.
        let outputs = columns >> u32::from(shape.gated);
        let divides = columns % n == 0 && outputs % (lanes / 4).max(4) == 0 && slices * lanes % (outputs / 4) == 0;
        let padding = u32::from(!self.has_mma_layout(shape, hardware));
        let stage = self.rows.max(16) * (2 * self.k_len / parts + 16 * padding);
        let in_loop = self.stages * stage + padding * self.subtile_count() * columns * 80;
        let strips = self.subtile_count() * 16 * (columns + 4) * 4;
        let codebook = if quantized { shape.b.dtype.codebook_bytes() } else { 0 };
        divides.then_some(in_loop.max(strips) + codebook + SMALL_SHARED_BYTES)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, k_len, subtile: [subtile_rows, subtile_columns], stages, .. } = self;
        match self.kernel {
            Kernel::Registers => f.write_str("registers")?,
            Kernel::Shared => f.write_str("shared")?,
            Kernel::Runs(Staging::Float) => f.write_str("runs_float")?,
            Kernel::Runs(Staging::Int16) => f.write_str("runs_integer")?,
            Kernel::Runs(Staging::Int8) => f.write_str("runs_int8")?,
            Kernel::Direct(Direct { quantized, intake, slices, parts }) => {
                let weights = if quantized { "quantized" } else { "float" };
                write!(f, "direct_{weights}_{}_slices{slices}_parts{parts}", format!("{intake:?}").to_lowercase())?;
            }
        }
        write!(f, "_{rows}x{columns}x{k_len}_subtile{subtile_rows}x{subtile_columns}_stages{stages}")
    }
}
