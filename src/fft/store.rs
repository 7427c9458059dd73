//! Makes recipes ready on a device, and keeps them and the tables that they share.

use super::chooser::{Algorithm, Chooser};
use super::launch::{Launcher, Place};
use super::program::Program;
use super::recipe::{Job, Recipe};
use super::sample::Precision;
use super::scaling::Scaling;
use super::tables::Table;
use super::tuning::{Budget, Tuning};
use crate::{Buffer, Device, Limit, Result, sync::lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

/// The operation that the planner's errors name.
pub const PLANNING: &str = "fft::plan";

/// Drivers' compilers are written for a main thread's stack, which is four times that of Rust's threads.
const COMPILER_STACK: usize = 8 << 20;

/// Nothing is ever removed from it, and no lock is held while a program or a table is made.
pub struct Store {
    pub device: Device,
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

impl Store {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), programs: Mutex::default(), tables: Mutex::default() }
    }

    pub fn usual_tuning(&self) -> Tuning {
        Tuning::usual_for(self.device.adapter().kind())
    }

    /// Finds or makes a program for each request. The shapes have been checked.
    pub fn programs<const N: usize>(&self, requests: [Request; N]) -> Result<[Arc<Program>; N]> {
        let missing = requests.iter().filter(|request| !lock(&self.programs).contains_key(request));
        let recipes = missing.map(|request| Ok((request, self.recipe(request)?))).collect::<Result<Vec<_>>>()?;
        let mut variants = Vec::new();
        for (request, recipe) in &recipes {
            for variant in Place::all_of(recipe).map(|place| place.variant(&request.chooser.budget)) {
                if !variants.contains(&variant) {
                    variants.push(variant);
                }
            }
        }
        thread::scope(|scope| {
            // All the pipelines compile side by side while the tables are made. The device keeps each, so `prepare`
            // finds it, or reports its error, or compiles it if no thread could be started.
            for variant in variants {
                let compile = move || drop(variant.kernel(&self.device));
                _ = thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, compile);
            }
            recipes.into_iter().try_for_each(|(request, recipe)| self.prepare(request, recipe))
        })?;
        let programs = lock(&self.programs);
        Ok(requests.map(|request| programs[&request].clone()))
    }

    fn recipe(&self, request: &Request) -> Result<Recipe> {
        let recipe = request.chooser.recipe(&request.shape, request.is_real, request.job);
        for step in recipe.steps.iter().filter(|step| step.passes.len() > 1 || step.padded > step.len) {
            let bytes = step.padded as u64 * request.chooser.budget.precision.complex_bytes() as u64;
            self.device.caps().check(Limit::StorageBufferRange, bytes, PLANNING)?;
        }
        Ok(recipe)
    }

    /// Makes a program, and keeps it. Every table comes before the first wait for a pipeline.
    fn prepare(&self, request: &Request, recipe: Recipe) -> Result<()> {
        let (job, budget, places) = (request.job, &request.chooser.budget, || Place::all_of(&recipe));
        let tables = places().map(|place| place.tables(|table| self.table(table, budget)));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let launcher =
            |(place, tables): (Place, _)| Ok(Launcher::new(place.variant(budget).kernel(&self.device)?, tables));
        let launchers = places().zip(tables).map(launcher).collect::<Result<_>>()?;
        let scale = request.scaling.factor(job, recipe.signal_len);
        let program = Program { job, recipe, launchers, precision: budget.precision, scale };
        lock(&self.programs).entry(request.clone()).or_insert(Arc::new(program));
        Ok(())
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
            let [program] = self.programs([Request { shape: vec![padded], is_real: false, job, scaling, chooser }])?;
            program.run(&stream, view.view(), None, view)?;
        }
        Ok(lock(&self.tables).entry(key).or_insert(buffer).share())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("device", &self.device).finish_non_exhaustive()
    }
}
