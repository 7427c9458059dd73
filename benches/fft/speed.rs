//! The cases that are compared with cuFFT.

use crate::case::{Arrays, Case};
use crate::kernel::{Bench, Outcome, report, report_time};
use lapilli::fft::Planner;
use std::{thread, time::Instant};

/// The same lengths as in `cuda_kernels.py`: powers of two, other products of small primes, and primes.
const LENGTHS: [usize; 25] = [
    16,
    64,
    128,
    256,
    512,
    1024,
    2048,
    4096,
    8192,
    1 << 14,
    1 << 16,
    1 << 18,
    1 << 20,
    1 << 22, //
    60,
    360,
    1000,
    6561,
    44_100,
    1_000_000, //
    127,
    1009,
    4099,
    65_537,
    1_000_003,
];

fn target_cases(bench: &Bench) -> Vec<Case> {
    let (signals, side, batch): (&[_], _, _) = match bench.is_quick {
        true => (&[(256, 64), (67, 64), (1 << 14, 2)], 256, 64),
        false => (&[(256, 32_768), (1000, 8192), (4096, 2048), (4099, 2048), (1 << 16, 128), (1 << 20, 8)], 4096, 2048),
    };
    let image = Case { name: format!("fft2_{side}x{side}"), shape: vec![side; 2], ..Case::signals(side, 1) };
    let convolution = Case { name: "fft_convolve".to_owned(), convolves: true, ..Case::signals(side, batch) };
    let cases = signals.iter().map(|&(len, batch)| Case::signals(len, batch)).chain([image, convolution]);
    cases.filter(|case| bench.wants(&case.name)).collect()
}

/// Times each case and its planning. The first plan's time includes compilation only if no on-disk cache has its
/// pipelines.
pub fn targets(bench: &Bench, arrays: &mut Arrays) -> Outcome {
    let planner = Planner::new(bench.stream.device());
    for case in target_cases(bench) {
        let plan = |which: &str| {
            let start = Instant::now();
            let work = case.plan(&case.builder(&planner));
            report(&format!("{}_{which}_plan", case.name), 1e3 * start.elapsed().as_secs_f64(), "ms");
            work
        };
        let (work, expected) = (plan("first").and_then(|_| plan("cached"))?, case.expected(arrays));
        report_time(&case.name, arrays.measure(bench, &case, &work, &expected)?);
    }
    Ok(())
}

/// Times each length, with a batch of 2^23 points in total.
pub fn by_length(bench: &Bench, arrays: &mut Arrays) -> Outcome {
    let (planner, points) = (Planner::new(bench.stream.device()), if bench.is_quick { 128 } else { 1 << 23 });
    let case = |len| Case { name: format!("fft_length_{len}"), ..Case::signals(len, points / len) };
    let cases: Vec<_> =
        LENGTHS.into_iter().map(case).filter(|case| case.batch > 0 && bench.wants(&case.name)).collect();
    let prepared = on_threads(&cases, |case| (case.plan(&case.builder(&planner)), case.expected(arrays)));
    let briefly = Bench { stream: bench.stream.clone(), is_sweep: true, ..*bench };
    for (case, (work, expected)) in cases.iter().zip(prepared) {
        report_time(&case.name, arrays.measure(&briefly, case, &work?, &expected)?);
    }
    Ok(())
}

/// Prints the time, the tuning and the passes of each of the autotuner's candidates. The first is the default.
pub fn sweep(bench: &Bench, arrays: &mut Arrays) -> Outcome {
    let (planner, cases) = (Planner::new(bench.stream.device()), target_cases(bench));
    let prepared = on_threads(&cases, |case| {
        let (builder, expected) = (case.builder(&planner), case.expected(arrays));
        let plan =
            |tunings: Vec<_>| on_threads(&tunings, |&tuning| (tuning, case.plan(&builder.clone().tuning(tuning))));
        builder.tunings().map(|tunings| (plan(tunings), expected))
    });
    let mut failures = 0;
    for (case, prepared) in cases.iter().zip(prepared) {
        let (candidates, expected) = prepared?;
        for (tuning, work) in candidates {
            let time = |work| Outcome::Ok((arrays.measure(bench, case, &work, &expected)?, work));
            match work.map_err(Into::into).and_then(time) {
                Ok((time, work)) => println!("{} {time:.3} us  {tuning:?}  {work}", case.name),
                Err(error) => {
                    println!("{} failed  {tuning:?}  {error}", case.name);
                    failures += 1;
                }
            }
        }
    }
    if failures == 0 { Ok(()) } else { Err(format!("{failures} candidates failed").into()) }
}

fn on_threads<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
