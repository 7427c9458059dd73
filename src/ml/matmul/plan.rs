//! Chooses a kernel and its tiling by estimated time.

#![forbid(unsafe_code)]

use super::class::Hardware;
use super::shape::Shape;
use super::{gemm, gemv};
use std::fmt;

/// How a matmul or a convolution runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Plan {
    /// A kernel that reads B once for every few rows.
    Gemv(gemv::Tiling),
    /// A GEMV on cooperative matrices.
    MatrixGemv,
    /// A tiled kernel.
    Gemm(gemm::Plan),
}

impl Plan {
    /// The plan with the lowest estimate, or `None` if the device's limits allow no plan.
    pub(super) fn choose(shape: &Shape, hardware: Hardware) -> Option<Self> {
        let gemv = gemv::suits(shape).then(|| Self::Gemv(gemv::Tiling::choose(shape, hardware)));
        // Decoding makes hundreds of single-row calls for each token, and no GEMM is faster for them.
        if gemv.is_some() && shape.size.rows == 1 && shape.experts.is_none() {
            return gemv;
        }
        let on_matrices = gemv::matrices::suits(shape, hardware).then_some(Self::MatrixGemv);
        // The Q, K and V projections of a few tokens run concurrently. A GEMM for one of them would need a separate
        // norm first, and the estimates ignore that its barrier would delay the other two as well.
        let stays_fused = on_matrices.is_some() && shape.has_norm && shape.size.rows <= gemv::MAX_VECTORS;
        let gemms =
            (!stays_fused).then(|| gemm::Plan::promising(shape, hardware)).into_iter().flatten().map(Self::Gemm);
        let plans = gemv.into_iter().chain(on_matrices).chain(gemms);
        let timed = plans.map(|plan| (plan, plan.estimate(shape, hardware)));
        timed.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(plan, _)| plan)
    }

    /// Every plan that suits, each with its estimate. The first is the one that [`choose`](Self::choose) gives.
    pub(in crate::ml) fn ranked(shape: &Shape, hardware: Hardware) -> Vec<(Self, f32)> {
        let chosen = Self::choose(shape, hardware);
        let gemv = gemv::Tiling::alternatives(shape.b.dtype).filter(|_| gemv::suits(shape)).map(Self::Gemv);
        let on_matrices = gemv::matrices::suits(shape, hardware).then_some(Self::MatrixGemv);
        let others = gemv.chain(on_matrices).chain(gemm::Plan::promising(shape, hardware).map(Self::Gemm));
        let plans = chosen.into_iter().chain(others.filter(|&plan| Some(plan) != chosen));
        let mut timed: Vec<_> = plans.map(|plan| (plan, plan.estimate(shape, hardware))).collect();
        if let [_, rest @ ..] = &mut timed[..] {
            rest.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        }
        timed
    }

    pub(super) fn suits(&self, shape: &Shape, hardware: Hardware) -> bool {
        match self {
            Self::Gemv(_) => gemv::suits(shape),
            Self::MatrixGemv => gemv::matrices::suits(shape, hardware),
            Self::Gemm(plan) => plan.tiling.suits(shape, hardware),
        }
    }

    /// In nanoseconds.
    fn estimate(&self, shape: &Shape, hardware: Hardware) -> f32 {
        match self {
            &Self::Gemv(tiling) => gemv::estimate(shape, tiling, hardware),
            Self::MatrixGemv => gemv::matrices::estimate(shape, hardware),
            Self::Gemm(plan) => plan.estimate(shape, hardware),
        }
    }

    /// The plans of a device's class, whether or not they suit any operands: a few GEMV tilings, and each GEMM tiling
    /// with each kind of schedule.
    #[cfg(feature = "unstable")]
    pub fn all(device: &crate::Device) -> Vec<Self> {
        let gemv = [crate::ml::DType::F16, crate::ml::DType::Q8_0].into_iter().flat_map(gemv::Tiling::alternatives);
        let hardware = Hardware::of(device);
        let on_matrices = hardware.class.has_mma_layout.then_some(Self::MatrixGemv);
        gemv.map(Self::Gemv).chain(on_matrices).chain(gemm::Plan::all(hardware).map(Self::Gemm)).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gemv(tiling) => tiling.fmt(f),
            Self::MatrixGemv => f.write_str("vectors_on_matrices"),
            Self::Gemm(plan) => plan.fmt(f),
        }
    }
}
