//! Makes recipes ready on a device, and keeps them and the tables that they share.

use super::builder::{PlanBuilder, Scaling};
use super::launch::{Launcher, Place};
use super::plan::Plan;
use super::program::Program;
use super::recipe::{Algorithm, Chooser, Job};
use super::sample::{Precision, Sample};
use super::tables::Table;
use super::tuning::{Budget, Tuning};
use crate::{Buffer, Device, Limit, Result};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

/// The operation that the planner's errors name.
pub const PLANNING: &str = "fft::plan";

/// Drivers' compilers are written for a main thread's stack, which is four times that of Rust's threads.
const COMPILER_STACK: usize = 8 << 20;

/// Makes plans for one device.
///
/// The first plan of a shape compiles pipelines, which the device keeps, and computes tables, which the planner keeps
/// until it is dropped. So keep one planner for plans that repeat. Threads may share it, and plans outlive it.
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
pub struct Planner {
    pub(super) device: Device,
    programs: Mutex<HashMap<Request, Arc<Program>>>,
    tables: Mutex<HashMap<(Table, Precision), Buffer<u8>>>,
}

/// All that a program depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub shape: Vec<usize>,
    pub is_real: bool,
    pub job: Job,
    pub scaling: Scaling,
    pub chooser: Chooser,
}

impl Planner {
    /// A planner with no tables yet. It uploads them on the device's first stream.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), programs: Mutex::default(), tables: Mutex::default() }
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
        PlanBuilder::new(self, shape)
    }

    pub(super) fn usual_tuning(&self) -> Tuning {
        Tuning::usual_for(self.device.adapter().kind())
    }

    /// The shape has been checked. No lock is held while a program or a table is made.
    pub(super) fn program(&self, request: Request) -> Result<Arc<Program>> {
        if let Some(known) = lock(&self.programs).get(&request) {
            return Ok(known.clone());
        }
        let program = Arc::new(self.prepare(&request)?);
        Ok(lock(&self.programs).entry(request).or_insert(program).clone())
    }

    fn prepare(&self, &Request { ref shape, is_real, job, scaling, ref chooser }: &Request) -> Result<Program> {
        let (recipe, budget) = (chooser.recipe(shape, is_real, job), &chooser.budget);
        let (precision, scale) = (budget.precision, scaling.factor(job, recipe.signal_len));
        for step in recipe.steps.iter().filter(|step| step.passes.len() > 1 || step.padded > step.len) {
            let bytes = step.padded as u64 * precision.complex_bytes() as u64;
            self.device.caps().check(Limit::StorageBufferRange, bytes, PLANNING)?;
        }
        let launchers = thread::scope(|scope| {
            // The pipelines compile side by side while the tables are made. The device keeps each, so the second
            // request below finds it, or reports its error, or compiles it if no thread could be started.
            for place in Place::all_of(&recipe.steps) {
                let compile = move || drop(place.kernel(&self.device, budget));
                _ = thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, compile);
            }
            let tables = Place::all_of(&recipe.steps).map(|place| place.tables(|table| self.table(table, budget)));
            let tables = tables.collect::<Result<Vec<_>>>()?;
            let launcher = |(place, tables): (Place, _)| Ok(Launcher::new(place.kernel(&self.device, budget)?, tables));
            Place::all_of(&recipe.steps).zip(tables).map(launcher).collect::<Result<_>>()
        })?;
        Ok(Program { job, recipe, launchers, precision, scale })
    }

    fn table(&self, table: Table, budget: &Budget) -> Result<Buffer<u8>> {
        let key = (table, budget.precision);
        if let Some(known) = lock(&self.tables).get(&key) {
            return Ok(known.share());
        }
        let stream = self.device.stream();
        let mut buffer = stream.upload(&key.0.contents(budget.precision))?;
        if let Table::ChirpSpectrum { padded, .. } = key.0 {
            let chooser = Chooser { algorithm: Algorithm::Shared, budget: *budget, tuning: self.usual_tuning() };
            // The scale is that of the inverse transform which follows the product with this table.
            let (job, scaling) = (Job::Forward, Scaling::Forward);
            let view = buffer.view_mut();
            let program = self.program(Request { shape: vec![padded], is_real: false, job, scaling, chooser })?;
            program.run(&stream, view.view(), None, view)?;
        }
        Ok(lock(&self.tables).entry(key).or_insert(buffer).share())
    }
}

/// A cache is whole after a panic, since nothing but a lookup or an insertion runs under its lock.
fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner").field("device", &self.device).finish_non_exhaustive()
    }
}
