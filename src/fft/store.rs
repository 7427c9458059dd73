//! Makes recipes ready on a device, and keeps the most recently used, with the tables that they share.

use super::chooser::{Algorithm, Chooser};
use super::launch::{Launcher, Place, Tables};
use super::program::Program;
use super::recipe::{Job, Recipe};
use super::sample::Precision;
use super::scaling::Scaling;
use super::tables::Table;
use super::tuning::{Budget, Tuning};
use crate::{Buffer, Device, Limit, Result, cache::Lru, sync::lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, thread};

/// The operation that the planner's errors name.
pub const PLANNING: &str = "fft::plan";

/// Drivers' compilers are written for a main thread's stack, which is four times that of Rust's threads.
const COMPILER_STACK: usize = 8 << 20;

/// The most device memory that a planner keeps in the tables of plans that nobody holds.
const MAX_BYTES: u64 = 256 << 20;
/// On a small device, the bound is this fraction of the heap instead.
const HEAP_FRACTION: u64 = 16;
/// A program counts as at least this fraction of the bound, since it also holds pipelines. A plan has two programs.
const MAX_PROGRAMS: u64 = 128;

type SharedTable = Weak<Buffer<u8>>;

/// No lock is held while a program or a table is made.
pub struct Store {
    pub device: Device,
    /// Each is weighed by the bytes in its tables.
    programs: Lru<Request, Arc<Program>>,
    min_weight: u64,
    /// A table lives for as long as a program uses it.
    tables: Mutex<HashMap<(Table, Precision), SharedTable>>,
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
        let capacity = MAX_BYTES.min(device.caps().limit(Limit::HeapSize) / HEAP_FRACTION);
        let min_weight = capacity.div_ceil(MAX_PROGRAMS);
        Self { device: device.clone(), programs: Lru::new(capacity), min_weight, tables: Mutex::default() }
    }

    pub fn usual_tuning(&self) -> Tuning {
        Tuning::usual_for(self.device.caps())
    }

    /// Finds or makes a program for each request. The shapes have been checked.
    pub fn programs<const N: usize>(&self, requests: [Request; N]) -> Result<[Arc<Program>; N]> {
        let mut programs = requests.each_ref().map(|request| self.programs.get(request));
        let missing = requests.iter().zip(&mut programs).filter(|(_, program)| program.is_none());
        let recipes = missing.map(|(request, program)| Ok((request, self.recipe(request)?, program)));
        let recipes = recipes.collect::<Result<Vec<_>>>()?;
        let mut variants = Vec::new();
        for (request, recipe, _) in &recipes {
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
            recipes.into_iter().try_for_each(|(request, recipe, program)| {
                self.prepare(request, recipe).map(|prepared| *program = Some(prepared))
            })
        })?;
        Ok(programs.map(|program| program.expect("each was found or prepared")))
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
    fn prepare(&self, request: &Request, recipe: Recipe) -> Result<Arc<Program>> {
        let (job, budget, places) = (request.job, &request.chooser.budget, || Place::all_of(&recipe));
        let tables = places().map(|place| place.tables(|table| self.table(table, budget)));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let weight = tables.iter().map(Tables::bytes).sum::<u64>().max(self.min_weight);
        let launcher =
            |(place, tables): (Place, _)| Ok(Launcher::new(place.variant(budget).kernel(&self.device)?, tables));
        let launchers = places().zip(tables).map(launcher).collect::<Result<_>>()?;
        let scale = request.scaling.factor(job, recipe.signal_len);
        let program = Program { job, recipe, launchers, precision: budget.precision, scale };
        Ok(self.programs.get_or_insert(request.clone(), Arc::new(program), weight))
    }

    fn table(&self, table: Table, budget: &Budget) -> Result<Arc<Buffer<u8>>> {
        let key = (table, budget.precision);
        if let Some(known) = lock(&self.tables).get(&key).and_then(Weak::upgrade) {
            return Ok(known);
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
        let (buffer, mut tables) = (Arc::new(buffer), lock(&self.tables));
        tables.retain(|_, table| table.strong_count() > 0);
        tables.insert(key, Arc::downgrade(&buffer));
        Ok(buffer)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("device", &self.device).finish_non_exhaustive()
    }
}
