//! The builder of plans and convolutions.

use super::chooser::{Algorithm, Chooser, MAX_DIRECT_LEN};
use super::plan::{Convolution, Plan};
use super::program::Program;
use super::recipe::Job;
use super::sample::{Precision, Sample};
use super::scaling::Scaling;
use super::store::{PLANNING, Request, Store};
use super::tuning::{Budget, Tuning};
use crate::{Error, Feature, Kernel, Limit, Result};
use std::{marker::PhantomData, sync::Arc};

/// The options of a [`Plan`] or a [`Convolution`]. Created by [`Planner::builder`](super::Planner::builder).
#[derive(Clone, Debug)]
#[must_use = "nothing is planned until `build` or `build_convolution`"]
pub struct PlanBuilder<'a, S> {
    store: &'a Store,
    shape: Vec<usize>,
    scaling: Scaling,
    chooser: Chooser,
    tuned_batch: Option<usize>,
    sample: PhantomData<fn() -> S>,
}

impl<'a, S: Sample> PlanBuilder<'a, S> {
    pub(super) fn new(store: &'a Store, shape: &[usize]) -> Self {
        let budget = Budget::new(store.device.caps(), S::PRECISION);
        let chooser = Chooser { algorithm: Algorithm::default(), budget, tuning: store.usual_tuning() };
        Self {
            store,
            shape: shape.to_vec(),
            scaling: Scaling::default(),
            chooser,
            tuned_batch: None,
            sample: PhantomData,
        }
    }

    /// Sets how the transforms are normalized. A convolution ignores this.
    pub fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// Selects an algorithm other than the default.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.chooser.algorithm = algorithm;
        self
    }

    /// Lets the [autotuner](crate::Stream::tune) choose the radices, the workgroup size and the amount of data that is
    /// processed at a time. It times each candidate on a batch of this many signals, in its own buffers, and caches the
    /// winner on disk. The plan still accepts a batch of any size.
    pub fn tune_for_batch(self, batch: usize) -> Self {
        Self { tuned_batch: Some(batch), ..self }
    }

    /// Builds the plan. If its pipelines are not compiled yet, this blocks while they compile.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the shape has no axes, an axis of length zero, or an axis that is too long for
    /// [`Algorithm::Direct`]. [`Error::Unsupported`] for `f64` on a device that lacks it. [`Error::Limit`] if one
    /// signal or spectrum is too large to bind. An axis whose length has a prime factor above 13 is padded, usually to
    /// between 2 and 2.7 times that length, and one padded 1-D transform must fit a binding too.
    pub fn build(&self) -> Result<Plan<S>> {
        let [forward, inverse] = self.plan([Job::Forward, Job::Inverse])?;
        Ok(Plan { forward, inverse, sample: PhantomData })
    }

    /// Builds a convolution instead of a plan.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn build_convolution(&self) -> Result<Convolution<S>> {
        let [program] = self.plan([Job::Convolve])?;
        Ok(Convolution { program, sample: PhantomData })
    }

    /// Compiles the pipelines of the plan that [`build`](Self::build) would give, and returns its kernels. Unlike
    /// `build`, it uploads no tables, and so submits nothing unless it [tunes](Self::tune_for_batch).
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        let mut kernels = Vec::new();
        let compiled = self.choose(Job::Forward).and_then(|tuning| {
            let mut requests = [Job::Forward, Job::Inverse].into_iter().map(|job| self.request(job, tuning));
            requests.try_for_each(|request| self.store.add_kernels(&request, &mut kernels))
        });
        compiled.map(|()| kernels).map_err(|error| error.in_call(PLANNING))
    }

    /// Builds a program for each job. All use the tuning that was chosen for the first job.
    fn plan<const N: usize>(&self, jobs: [Job; N]) -> Result<[Arc<Program>; N]> {
        self.choose(jobs[0]).and_then(|tuning| self.programs(jobs, tuning)).map_err(|error| error.in_call(PLANNING))
    }

    fn check(&self) -> Result<()> {
        let (shape, caps) = (&self.shape, self.store.device.caps());
        let invalid = |reason: &str| Err(Error::invalid_argument(PLANNING, format!("the shape {shape:?} {reason}")));
        let Some((&last, outer)) = shape.split_last() else { return invalid("has no axis") };
        if shape.contains(&0) {
            return invalid("has an axis of no points");
        } else if self.chooser.algorithm == Algorithm::Direct && shape.iter().any(|&len| len > MAX_DIRECT_LEN) {
            return invalid(&format!("has an axis of over {MAX_DIRECT_LEN} points, too long for the direct DFT"));
        } else if S::PRECISION == Precision::Double {
            caps.require(Feature::Float64, PLANNING)?;
        }
        // A spectrum is never smaller than its signal.
        let sides = outer.iter().copied().chain([if S::IS_REAL { last / 2 + 1 } else { last }]);
        let bytes = sides.fold(size_of::<S::Spectral>() as u64, |bytes, side| bytes.saturating_mul(side as u64));
        caps.check(Limit::StorageBufferRange, bytes, PLANNING)
    }

    /// The default tuning, followed by those of `tunings` that give a different recipe for this shape. The shape must
    /// have been checked.
    fn distinct(&self, tunings: impl IntoIterator<Item = Tuning>) -> Vec<Tuning> {
        let mut seen = Vec::new();
        let is_new = |&tuning: &Tuning| {
            let recipe = Chooser { tuning, ..self.chooser }.recipe(&self.shape, S::IS_REAL, Job::Forward);
            !seen.contains(&recipe) && {
                seen.push(recipe);
                true
            }
        };
        [self.store.usual_tuning()].into_iter().chain(tunings).filter(is_new).collect()
    }

    fn choose(&self, job: Job) -> Result<Tuning> {
        self.check()?;
        let Some(batch) = self.tuned_batch else { return Ok(self.chooser.tuning) };
        let tunings = self.distinct(Tuning::candidates_for(self.store.device.caps()));
        let (stream, mut buffers) = (self.store.device.stream(), None);
        let subject = (&self.shape, S::IS_REAL, job, self.chooser, env!("CARGO_PKG_VERSION"));
        let choice = stream.tune("lapilli::fft").shape(&[batch]).key(subject).choose(&tunings, |trial, &tuning| {
            let [program] = self.programs([job], tuning)?;
            let [input, output, response] = match &mut buffers {
                Some(buffers) => buffers,
                None => buffers.insert(program.trial_buffers(&stream, batch)?),
            };
            program.run(trial, input.view(), (job == Job::Convolve).then(|| response.view()), output.view_mut())
        })?;
        Ok(*choice.candidate)
    }

    fn programs<const N: usize>(&self, jobs: [Job; N], tuning: Tuning) -> Result<[Arc<Program>; N]> {
        self.store.programs(jobs.map(|job| self.request(job, tuning)))
    }

    fn request(&self, job: Job, tuning: Tuning) -> Request {
        let chooser = Chooser { tuning, ..self.chooser };
        Request { shape: self.shape.clone(), is_real: S::IS_REAL, job, scaling: self.scaling, chooser }
    }
}

#[cfg(feature = "unstable")]
#[doc(hidden)]
impl<S: Sample> PlanBuilder<'_, S> {
    /// The autotuner's candidates for a GPU, with the default first.
    pub fn tunings(&self) -> Result<Vec<Tuning>> {
        self.check().map(|()| self.distinct(Tuning::CANDIDATES))
    }

    /// Uses one of the [`tunings`](Self::tunings) instead of the default or the autotuner's choice.
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        (self.chooser.tuning, self.tuned_batch) = (tuning, None);
        self
    }
}
