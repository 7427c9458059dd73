//! The choices that go into a plan.

use super::chooser::{Algorithm, Chooser, MAX_DIRECT_LEN};
use super::plan::{Convolution, Plan};
use super::program::Program;
use super::recipe::Job;
use super::sample::{Precision, Sample};
use super::scaling::Scaling;
use super::store::{PLANNING, Request, Store};
use super::tuning::{Budget, Tuning};
use crate::{Error, Feature, Limit, Result};
use std::{marker::PhantomData, sync::Arc};

/// The options of a [`Plan`] or a [`Convolution`]. From [`Planner::builder`](super::Planner::builder).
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

    /// How the transforms are scaled. A convolution has no such choice.
    pub fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// Chooses the algorithm by name.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.chooser.algorithm = algorithm;
        self
    }

    /// Has the [autotuner](crate::Stream::tune) choose the radices, the workgroups and the chunks, by timing each
    /// choice on this many signals, in buffers of its own. The winner is kept on disk. The plan still takes any batch.
    pub fn tune_for_batch(self, batch: usize) -> Self {
        Self { tuned_batch: Some(batch), ..self }
    }

    /// Makes the plan. The first of its kind compiles pipelines, and blocks meanwhile.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a shape with no sides or a side of zero, [`Error::Unsupported`] for `f64` on a
    /// device without it, and [`Error::Limit`] if one signal or spectrum is too large to bind. A side with a prime
    /// factor above 13 is padded to 2 to 2.7 times its length, and one such line must bind too.
    pub fn build(&self) -> Result<Plan<S>> {
        let [forward, inverse] = self.plan([Job::Forward, Job::Inverse])?;
        Ok(Plan { forward, inverse, sample: PhantomData })
    }

    /// Makes a convolution instead.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn build_convolution(&self) -> Result<Convolution<S>> {
        let [program] = self.plan([Job::Convolve])?;
        Ok(Convolution { program, sample: PhantomData })
    }

    /// A program for each job, with the tuning that suits the first.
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

    /// The default, and those of `tunings` that give different plans for this shape. The shape has been checked.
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
                None => buffers.insert(program.stand_ins(&stream, batch)?),
            };
            program.run(trial, input.view(), (job == Job::Convolve).then(|| response.view()), output.view_mut())
        })?;
        Ok(*choice.candidate)
    }

    fn programs<const N: usize>(&self, jobs: [Job; N], tuning: Tuning) -> Result<[Arc<Program>; N]> {
        let (scaling, chooser) = (self.scaling, Chooser { tuning, ..self.chooser });
        let request = |job| Request { shape: self.shape.clone(), is_real: S::IS_REAL, job, scaling, chooser };
        self.store.programs(jobs.map(request))
    }
}

#[cfg(feature = "unstable")]
#[doc(hidden)]
impl<S: Sample> PlanBuilder<'_, S> {
    /// The autotuner's candidates on a GPU, with the default first.
    pub fn tunings(&self) -> Result<Vec<Tuning>> {
        self.check().map(|()| self.distinct(Tuning::CANDIDATES))
    }

    /// Takes one of the [`tunings`](Self::tunings), in place of the default or of the autotuner's choice.
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        (self.chooser.tuning, self.tuned_batch) = (tuning, None);
        self
    }
}
