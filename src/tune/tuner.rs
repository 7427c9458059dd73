//! The autotuner.

#![forbid(unsafe_code)]

use super::search::Search;
use crate::cache::{Kind, stable_hash};
use crate::caps::Workaround;
use crate::device::{Progress, Winner};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::process::fork;
use crate::stream::Stream;
use std::fmt::Debug;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// A candidate that could still win is run repeatedly for about this long, up to `MAX_RUNS` times.
const SAMPLING_TIME: Duration = Duration::from_millis(10);
const MAX_RUNS: u128 = 16;
/// The most time that cold caches and a low clock are assumed to add to a first run on a GPU.
const COLD_START: Duration = Duration::from_millis(100);

/// An autotuner, which finds the fastest of several ways to do one job. Created by [`Stream::tune`].
///
/// ```
/// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
/// use lapilli::{Buffer, Result, Stream};
///
/// fn copy_in_pieces(stream: &Stream, piece: usize, from: &Buffer<u32>, to: &mut Buffer<u32>) -> Result<()> {
///     (0..from.len()).step_by(piece).try_for_each(|start| {
///         let range = start..from.len().min(start + piece);
///         stream.copy(from.slice(range.clone())?, to.slice_mut(range)?)
///     })
/// }
///
/// let (from, mut to) = (stream.upload(&[7; 5000])?, stream.zeros(5000)?);
/// let choice = stream
///     .tune("copy_in_pieces")
///     .shape(&[from.len()])
///     .choose(&[64, 1024, 8192], |trial, &piece| copy_in_pieces(trial, piece, &from, &mut to))?;
/// assert_eq!(stream.to_vec(&to)?, [0; 5000]);
/// copy_in_pieces(&stream, *choice.candidate, &from, &mut to)?;
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is timed until `choose`"]
pub struct Tuner<'a> {
    stream: &'a Stream,
    kernel: &'a str,
    /// A hash of the shape classes and keys so far.
    class: u64,
    budget: Duration,
}

/// The outcome of [`Tuner::choose`].
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice<'a, C> {
    /// The fastest candidate among those that have been tried.
    pub candidate: &'a C,
    /// The candidate's index in the list.
    pub index: usize,
    /// Whether every candidate has been tried. It is false if the budget ran out, or if a candidate failed for lack of
    /// memory or with a driver error. The search then resumes after the device is next opened.
    pub is_final: bool,
}

// Derived impls would require `C` to be `Clone` and `Copy` too.
impl<C> Clone for Choice<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Choice<'_, C> {}

impl Stream {
    /// Creates a tuner that chooses among the variants of a kernel. The name `kernel` is part of the cache key, and all
    /// programs share one cache, so a library should include its own name in it.
    pub fn tune<'a>(&'a self, kernel: &'a str) -> Tuner<'a> {
        Tuner { stream: self, kernel, class: 0, budget: self.device().shared.findings.budget }
    }
}

impl Tuner<'_> {
    /// Sets the dimensions of the job. Shapes whose dimensions round up to the same powers of two form a *shape class*
    /// and share a winner, so a candidate that works for one of them must work for all.
    pub fn shape(self, sides: &[usize]) -> Self {
        let class = |side: usize| side.checked_next_power_of_two().unwrap_or(usize::MAX);
        sides.iter().fold(self.key(sides.len()), |tuner, &side| tuner.key(class(side)))
    }

    /// Adds anything else on which the winner depends, and which must match exactly. Examples are a data type, a
    /// layout, whether a dimension is a multiple of 8, and the kernel's source. It may be called several times.
    pub fn key(self, key: impl Hash) -> Self {
        Self { class: stable_hash((self.class, key)), ..self }
    }

    /// Sets the time after which no further candidate is started, in place of the
    /// [device's](crate::DeviceBuilder::tuning_budget) budget. Even with a budget of zero, one new candidate is tried.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Returns the fastest candidate. This call does not do the job itself: every buffer is left unchanged.
    ///
    /// The first call for a kernel, shape class and list of candidates reads the winner from the cache on disk, or else
    /// blocks while it searches. Later calls on this device are a lookup, with no disk access and no heap allocation. A
    /// candidate's hash must be the same in every run of the program.
    ///
    /// `run` queues one candidate's work on a [recording stream](Stream::record), and may be called more than once for
    /// each candidate. A candidate is skipped if `run` fails, or if running its graph fails. The candidates' results
    /// are not compared.
    ///
    /// If the tuner's stream is recording a graph, the search still runs immediately, on the underlying stream. None of
    /// the graph's work has run by then, and its temporaries do not exist, so `run` must use other buffers in their
    /// place.
    ///
    /// # Errors
    /// If every candidate fails, returns the first one's error. A [fatal](Error::is_fatal) error or an
    /// [`Error::Timeout`] ends the search immediately.
    pub fn choose<'c, C: Hash + Debug>(
        self,
        candidates: &'c [C],
        run: impl FnMut(&Stream, &C) -> Result<()>,
    ) -> Result<Choice<'c, C>> {
        fork::check()?;
        let winners = &self.stream.device().shared.findings.winners;
        let subject = stable_hash((self.kernel, self.class, candidates));
        let Winner { index, is_final } = match winners.get(&subject) {
            Some(winner) => winner,
            None => winners.get_or_insert(subject, self.load_or_search(subject, candidates, run)?, 1),
        };
        Ok(Choice { candidate: &candidates[index as usize], index: index as usize, is_final })
    }

    #[cold]
    fn load_or_search<C: Debug>(
        &self,
        subject: u64,
        candidates: &[C],
        mut run: impl FnMut(&Stream, &C) -> Result<()>,
    ) -> Result<Winner> {
        let Self { stream, kernel, budget, .. } = *self;
        let Ok(count @ 1..) = u32::try_from(candidates.len()) else {
            return Err(Error::invalid_argument(kernel, format!("there are {} candidates to tune", candidates.len())));
        };
        let gpu = &stream.device().shared.gpu;
        let record = gpu.cache.as_ref().map(|cache| (cache.folder(), cache.key(Kind::Tuning, subject)));
        let stored = record.and_then(|(folder, key)| Progress::decode(&folder.load(key)?, count));
        if let Some(winner) = stored.as_ref().map(|stored| stored.winner(count)).filter(|winner| winner.is_final) {
            gpu.log.info(format_args!("{kernel}: the cache has {:?}", candidates[winner.index as usize]));
            return Ok(winner);
        }
        let store = |progress: &Progress| {
            let Some((folder, key)) = record else { return };
            // Keep the stored record if another process has got at least as far meanwhile.
            let is_further = |other: Progress| stored.as_ref() != Some(&other) && other.settled() >= progress.settled();
            folder
                .store_unless(key, &progress.encode(), |bytes| Progress::decode(bytes, count).is_some_and(is_further));
        };

        // Work that was queued before the search must not count against its budget, or against a candidate.
        let stream = &stream.outside_recording();
        stream.finish()?;
        let start = Instant::now();
        let is_spent = || start.elapsed() >= budget;
        let time = |index: u32, to_beat: Option<Duration>| {
            let candidate = &candidates[index as usize];
            // In a new search, the first candidate that works wins if the budget runs out on it, so one run is enough.
            let is_unopposed = || to_beat.is_none() && stored.is_none() && is_spent();
            let graph = stream.record(|trial| run(trial, candidate));
            let time = graph.and_then(|graph| best_time(stream, &graph, to_beat, is_unopposed));
            match &time {
                Ok(time) => gpu.log.info(format_args!("{kernel}: {candidate:?} takes {time:.1?}")),
                Err(error) => gpu.log.info(format_args!("{kernel}: {candidate:?} fails: {error}")),
            }
            time
        };
        let mut search = Search::new(count);
        let progress = search.run(stored.as_ref(), time, is_spent).inspect_err(|error| {
            // Otherwise every later run would resume at the candidate that stalled the device, and stall again.
            if let (Error::Timeout { .. }, Some(progress)) = (error, search.progress()) {
                store(&progress);
            }
        })?;
        let (winner, settled) = (&candidates[progress.leader as usize], progress.settled());
        gpu.log.info(format_args!("{kernel}: chose {winner:?}, with {settled} of {count} candidates tried"));
        store(&progress);
        Ok(progress.winner(count))
    }
}

/// The shortest time of several runs, because noise only adds time. Runs that could not change the choice are skipped.
fn best_time(
    stream: &Stream,
    graph: &Graph,
    to_beat: Option<Duration>,
    is_unopposed: impl Fn() -> bool,
) -> Result<Duration> {
    let least = |runs| Ok::<_, Error>(stream.measure(graph, runs)?.into_iter().fold(Duration::MAX, Duration::min));
    let is_hopeless = |time: Duration| to_beat.is_some_and(|to_beat| time / 2 > to_beat);

    // The first run has cold caches, which can explain only a short delay. A software device also compiles the kernel
    // in that run, so its first time cannot rule a candidate out.
    let cold = least(1)?;
    let is_compiled = !stream.device().caps().entry().needs(Workaround::CompactCode);
    if is_unopposed() || is_compiled && is_hopeless(cold.saturating_sub(COLD_START)) {
        return Ok(cold);
    }
    let warm = cold.min(least(1)?);
    let runs = (SAMPLING_TIME.as_nanos() / warm.as_nanos().max(1)).min(MAX_RUNS);
    Ok(if is_hopeless(warm) || runs == 0 { warm } else { warm.min(least(runs as usize)?) })
}
