//! Turns recipes into programs, and caches the most recently used programs with the tables that they share.

use super::chooser::{Algorithm, Chooser};
use super::launch::{Launcher, PassRef, Tables};
use super::program::Program;
use super::recipe::{Job, Recipe};
use super::sample::Precision;
use super::scaling::Scaling;
use super::tables::Table;
use super::tuning::{Budget, Tuning};
use crate::kit::compiler_thread;
use crate::{Buffer, Device, Kernel, Limit, Result, cache::Lru, sync::lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, thread};

/// The operation's name in the planner's errors.
pub const PLANNING: &str = "fft::plan";

/// The most bytes of tables that a planner's cached programs may hold.
const MAX_BYTES: u64 = 256 << 20;
/// On a small device, the bound is the heap's size divided by this.
const HEAP_FRACTION: u64 = 16;
/// The most cached programs, which bounds the pipelines that they hold. A plan has two programs.
const MAX_PROGRAMS: u64 = 128;

type SharedTable = Weak<Buffer<u8>>;

/// A cache of programs and tables. No lock is held while either is being built.
pub struct Store {
    pub device: Device,
    /// Each program is weighted by the size of its tables.
    programs: Lru<Request, Arc<Program>>,
    min_weight: u64,
    /// A table lives as long as some program uses it.
    tables: Mutex<HashMap<(Table, Precision), SharedTable>>,
}

/// Everything that a program depends on.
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

    /// Finds or builds a program for each request. The shapes must have been checked.
    pub fn programs<const N: usize>(&self, requests: [Request; N]) -> Result<[Arc<Program>; N]> {
        let mut programs = requests.each_ref().map(|request| self.programs.get(request));
        let missing = requests.iter().zip(&mut programs).filter(|(_, program)| program.is_none());
        let recipes = missing.map(|(request, program)| Ok((request, self.recipe(request)?, program)));
        let recipes = recipes.collect::<Result<Vec<_>>>()?;
        let mut variants = Vec::new();
        for (request, recipe, _) in &recipes {
            for variant in PassRef::all_of(recipe).map(|pass_ref| pass_ref.variant(&request.chooser.budget)) {
                if !variants.contains(&variant) {
                    variants.push(variant);
                }
            }
        }
        thread::scope(|scope| {
            // All the pipelines compile in parallel while this thread computes the tables. The device caches each
            // pipeline, so `prepare` then finds it. If it failed or no thread could be spawned, `prepare` compiles it
            // itself and reports any error.
            for variant in variants {
                let compile = move || drop(variant.kernel(&self.device));
                _ = compiler_thread().spawn_scoped(scope, compile);
            }
            recipes.into_iter().try_for_each(|(request, recipe, program)| {
                self.prepare(request, recipe).map(|prepared| *program = Some(prepared))
            })
        })?;
        Ok(programs.map(|program| program.expect("each was found or prepared")))
    }

    /// Compiles the pipelines that building and running a program would need, and adds those that `kernels` lacks.
    pub fn add_kernels(&self, request: &Request, kernels: &mut Vec<Kernel>) -> Result<()> {
        let (recipe, budget) = (self.recipe(request)?, &request.chooser.budget);
        for pass_ref in PassRef::all_of(&recipe) {
            let kernel = Kernel::clone(&*pass_ref.variant(budget).kernel(&self.device)?);
            if !kernels.contains(&kernel) {
                kernels.push(kernel);
            }
        }
        let mut padded_steps = recipe.steps.iter().filter(|step| step.padded > step.len);
        padded_steps.try_for_each(|step| self.add_kernels(&self.chirp_request(step.padded, budget), kernels))
    }

    /// The transform that computes the spectrum of Bluestein's chirp. Its scaling by `1 / padded` normalizes the
    /// inverse transform that follows the multiplication by that spectrum.
    fn chirp_request(&self, padded: usize, budget: &Budget) -> Request {
        let chooser = Chooser { algorithm: Algorithm::Shared, budget: *budget, tuning: self.usual_tuning() };
        Request { shape: vec![padded], is_real: false, job: Job::Forward, scaling: Scaling::Forward, chooser }
    }

    fn recipe(&self, request: &Request) -> Result<Recipe> {
        let recipe = request.chooser.recipe(&request.shape, request.is_real, request.job);
        for step in recipe.steps.iter().filter(|step| step.passes.len() > 1 || step.padded > step.len) {
            let bytes = step.padded as u64 * request.chooser.budget.precision.complex_bytes() as u64;
            self.device.caps().check(Limit::StorageBufferRange, bytes, PLANNING)?;
        }
        Ok(recipe)
    }

    /// Builds a program and caches it. All its tables are computed before the first wait for a pipeline.
    fn prepare(&self, request: &Request, recipe: Recipe) -> Result<Arc<Program>> {
        let (job, budget, pass_refs) = (request.job, &request.chooser.budget, || PassRef::all_of(&recipe));
        let tables = pass_refs().map(|pass_ref| pass_ref.tables(|table| self.table(table, budget)));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let weight = tables.iter().map(Tables::bytes).sum::<u64>().max(self.min_weight);
        let launcher = |(pass_ref, tables): (PassRef, _)| {
            Ok(Launcher::new(pass_ref.variant(budget).kernel(&self.device)?, tables))
        };
        let launchers = pass_refs().zip(tables).map(launcher).collect::<Result<_>>()?;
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
            let view = buffer.view_mut();
            let [program] = self.programs([self.chirp_request(padded, budget)])?;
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
