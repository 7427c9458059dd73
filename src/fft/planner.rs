//! The planner, which creates and caches plans.

use super::{builder::PlanBuilder, plan::Plan, sample::Sample, store::Store};
use crate::{Device, Result};

/// Creates plans for one device.
///
/// The first plan for a shape compiles pipelines and computes twiddle tables, so reuse one planner for shapes that
/// repeat. It caches its most recently used plans: at most 64, with tables of at most 256 MiB or a sixteenth of the
/// device's memory, whichever is less. The most recent plan is always kept. Threads may share a planner, and a plan
/// stays valid after it is evicted.
///
/// ```
/// use lapilli::{Device, fft::{Complex, Planner, Scaling}};
///
/// let planner = Planner::new(&Device::builder().allow_software(true).build()?);
/// let complex = planner.plan::<Complex<f32>>(&[8])?;
/// let real = planner.builder::<f32>(&[4, 8]).scaling(Scaling::Ortho).build()?;
/// assert_eq!((complex.signal_len(), complex.spectrum_len()), (8, 8));
/// assert_eq!((real.signal_len(), real.spectrum_len()), (4 * 8, 4 * 5));
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
pub struct Planner {
    store: Store,
}

impl Planner {
    /// A planner with an empty cache. It uploads its tables on the device's first stream.
    pub fn new(device: &Device) -> Self {
        Self { store: Store::new(device) }
    }

    /// A plan for signals of this shape, with the defaults of [`PlanBuilder`].
    ///
    /// # Errors
    /// As for [`PlanBuilder::build`].
    pub fn plan<S: Sample>(&self, shape: &[usize]) -> Result<Plan<S>> {
        self.builder(shape).build()
    }

    /// Starts building a plan or a convolution for signals of this shape.
    pub fn builder<S: Sample>(&self, shape: &[usize]) -> PlanBuilder<'_, S> {
        PlanBuilder::new(&self.store, shape)
    }
}
