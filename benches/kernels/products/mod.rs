//! Matrix products and convolutions.

mod cases;

use crate::kernel::{Bench, Outcome, report_flops, report_time};
use cases::{Case, Recipe};
use lapilli::Stream;
use lapilli::ml::DType::{F16, F32, Q4K, Q8_0};
use lapilli::ml::MatmulPlan;
use std::{num::NonZero, sync::Mutex, thread};

/// The calls in a graph that a sweep times.
const CALLS: u32 = 4;

fn recipes(is_quick: bool) -> Vec<Recipe> {
    if is_quick {
        let linear = Recipe::Linear { weight: Q4K, sides: [32, 64, 256] };
        return vec![Recipe::Square(F16, 128), Recipe::Square(F32, 128), linear, Recipe::Conv([1, 64, 10])];
    }
    // The layers of three language models, on a prompt of 512 tokens.
    let layers = [
        (F16, 576, 576),
        (F16, 1536, 576),
        (F16, 4096, 4096),
        (Q8_0, 2048, 2048),
        (Q8_0, 8192, 2048),
        (Q4K, 4096, 4096),
        (Q4K, 14_336, 4096),
        (Q4K, 4096, 14_336),
    ];
    let layers = layers.map(|(weight, columns, depth)| Recipe::Linear { weight, sides: [512, columns, depth] });
    [&[Recipe::Square(F16, 4096), Recipe::Square(F32, 4096), Recipe::Conv([32, 256, 56])], &layers[..]].concat()
}

/// Each layer would take a sweep a dozen pipelines, so two stand for the rest.
fn is_swept(recipe: Recipe) -> bool {
    let Recipe::Linear { weight, sides: [_, columns, depth] } = recipe else { return true };
    matches!((weight, columns, depth), (F16, 1536, _) | (Q4K, ..=4096, ..=4096))
}

pub fn run(bench: &Bench) -> Outcome {
    let wanted = recipes(bench.is_quick).into_iter().filter(|recipe| bench.wants(&recipe.name()));
    let wanted = wanted.filter(|recipe| !bench.is_sweep || is_swept(*recipe));
    let cases = wanted.map(|recipe| Case::new(&bench.stream, recipe)).collect::<Outcome<Vec<_>>>()?;
    let plans = |case: &Case| if bench.is_sweep { case.plans(&bench.stream) } else { vec![MatmulPlan::default()] };
    let runs: Vec<_> = cases.iter().flat_map(|case| plans(case).into_iter().map(move |plan| (case, plan))).collect();
    compile(&bench.stream, &runs);

    for (case, plan) in runs {
        // A software device's rate would round to zero.
        let (name, flops) = (case.recipe.name(), case.recipe.flops());
        let report =
            |name: &str, time| if bench.is_quick { report_time(name, time) } else { report_flops(name, flops, time) };
        if !bench.is_sweep {
            case.poison(&bench.stream)?;
            let time = bench.time(|stream| case.run(stream, plan))?;
            case.check(&bench.stream)?;
            report(&name, time);
            continue;
        }
        match time_in_graph(&bench.stream, case, plan) {
            Ok(time) => report(&format!("{name}/{plan}"), time),
            Err(error) => eprintln!("{name}/{plan} failed: {error}"),
        }
    }
    Ok(())
}

/// Has the driver compile the pipelines on every core. A failure shows again when its plan is timed.
fn compile(stream: &Stream, runs: &[(&Case, MatmulPlan)]) {
    let waiting = Mutex::new(runs.iter());
    let next = || waiting.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(&(case, plan)) = next() {
                    _ = stream.record(|recording| case.run(recording, plan));
                }
            });
        }
    });
}

/// The microseconds of a call, by the GPU's clock, which needs far fewer calls than the host's.
fn time_in_graph(stream: &Stream, case: &Case, plan: MatmulPlan) -> Outcome<f64> {
    let graph = stream.record(|recording| (0..CALLS).try_for_each(|_| case.run(recording, plan)))?;
    case.poison(stream)?;
    stream.replay(&graph)?;
    case.check(stream)?;
    let least = stream.measure(&graph, 2)?.into_iter().min().unwrap_or_default();
    Ok(1e6 * least.as_secs_f64() / f64::from(CALLS))
}
