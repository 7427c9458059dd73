//! Matmuls and convolutions. Each is timed in a graph of calls that depend on one another.

mod case;
mod recipe;

use crate::data::{CASES_AT_ONCE, in_parallel};
use crate::kernel::{Bench, Outcome, report_flops, report_time};
use case::Case;
use lapilli::Stream;
use lapilli::ml::MatmulPlan;
use recipe::Recipe;

/// The fewest calls in a graph, so that its own start and end count for little.
const CALLS: usize = 32;
const SWEPT_CALLS: usize = 8;

/// A sweep leaves out the plans whose estimates are over this many times the least.
const SWEPT_SLACK: f32 = 2.0;

pub fn run(bench: &Bench) -> Outcome {
    let recipes = if bench.is_quick { recipe::quick() } else { recipe::all() };
    let recipes: Vec<_> = recipes.into_iter().filter(|recipe| bench.wants(&recipe.name)).collect();
    recipes.chunks(CASES_AT_ONCE).try_for_each(|recipes| run_together(bench, recipes))
}

fn run_together(bench: &Bench, recipes: &[Recipe]) -> Outcome {
    let calls = if bench.is_quick {
        2
    } else if bench.is_sweep {
        SWEPT_CALLS
    } else {
        CALLS
    };
    let stream = &bench.stream;
    let cases = in_parallel(recipes, |recipe: &Recipe| Case::new(stream, recipe.clone(), calls));
    let cases = cases.into_iter().collect::<Outcome<Vec<_>>>()?;

    let mut runs = Vec::new();
    for case in &cases {
        let plans =
            if bench.is_sweep { case.plans(stream, SWEPT_SLACK)?.into_iter().map(Some).collect() } else { vec![None] };
        runs.extend(plans.into_iter().map(|plan| (case, plan)));
    }
    // A failure shows again when its plan is timed. Holding the kernels keeps their pipelines.
    let _kernels = in_parallel(&runs, |&(case, plan)| stream.compile(|stream| case.queue(stream, 0, plan)));

    // The GPU has slowed its clock while the host compiled.
    if let Some(&(case, _)) = runs.first().filter(|_| bench.is_sweep) {
        let graph = case.record(stream, None)?;
        bench.time(|stream| stream.replay(&graph).map(drop))?;
    }
    for (case, plan) in runs {
        let name = &case.recipe.name;
        if let Some(plan) = plan {
            match time_on_device(bench, case, plan) {
                Ok(time) => report_time(&format!("{name}/{plan}"), time),
                Err(error) => eprintln!("{name}/{plan} failed: {error}"),
            }
            continue;
        }
        let graph = case.record(&bench.stream, None)?;
        case.poison(&bench.stream)?;
        let time = bench.time(|stream| stream.replay(&graph).map(drop))? / case.calls as f64;
        case.check(&bench.stream)?;
        // A software device's rate would round to zero.
        if case.recipe.is_rate && !bench.is_quick {
            report_flops(name, case.recipe.flops(), time)
        } else {
            report_time(name, time)
        }
    }
    Ok(())
}

/// The microseconds of a call, by the GPU's clock, which needs far fewer calls than the host's.
fn time_on_device(bench: &Bench, case: &Case, plan: MatmulPlan) -> Outcome<f64> {
    let stream: &Stream = &bench.stream;
    let graph = case.record(stream, Some(plan))?;
    case.poison(stream)?;
    bench.wake(|stream| stream.replay(&graph).map(drop))?;
    case.check(stream)?;
    let least = stream.measure(&graph, 2)?.into_iter().min().unwrap_or_default();
    Ok(1e6 * least.as_secs_f64() / case.calls as f64)
}
