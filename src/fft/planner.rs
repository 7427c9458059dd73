//! Where plans come from.

use super::{builder::PlanBuilder, plan::Plan, sample::Sample, store::Store};
use crate::{Device, Result};

/// Makes plans for one device.
///
/// The first plan of a shape compiles pipelines and computes tables. The planner keeps its most recently used plans: up
/// to 64, with up to 256 MiB of tables or a sixteenth of the device's memory, and always the last two. So keep one
/// planner for plans that repeat. Threads may share it, and a plan stays valid for as long as it is held.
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
    /// A planner with no tables yet. It uploads them on the device's first stream.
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

    /// Starts a plan or a convolution for signals of this shape.
    pub fn builder<S: Sample>(&self, shape: &[usize]) -> PlanBuilder<'_, S> {
        PlanBuilder::new(&self.store, shape)
    }
}
