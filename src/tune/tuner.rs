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

/// A candidate with a chance to win is run again and again for about this long, up to `MAX_RUNS` times.
const SAMPLING_TIME: Duration = Duration::from_millis(10);
const MAX_RUNS: u128 = 16;
/// The most that cold caches and idle clocks are taken to add to a first run on a GPU.
const COLD_START: Duration = Duration::from_millis(100);

/// Finds the fastest of several ways to do one job. From [`Stream::tune`].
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
    /// The fastest of those that have been tried.
    pub candidate: &'a C,
    /// Its position in the list.
    pub index: usize,
    /// Whether all have been tried. If the budget ran out, or a candidate failed for lack of memory or in the driver, this
    /// is false, and the search goes on when the device is next opened.
    pub is_final: bool,
}

// Derived, these would ask the same of `C`.
impl<C> Clone for Choice<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Choice<'_, C> {}

impl Stream {
    /// Starts to choose among the variants of a kernel. All programs share one cache, so a library
    /// should put its own name in `kernel`.
    pub fn tune<'a>(&'a self, kernel: &'a str) -> Tuner<'a> {
        Tuner { stream: self, kernel, class: 0, budget: self.device().shared.findings.budget }
    }
}

impl Tuner<'_> {
    /// The sizes of the job. Shapes whose sides round up to the same powers of two share a winner, so a
    /// candidate that works for one of them must work for all.
    pub fn shape(self, sides: &[usize]) -> Self {
        let class = |side: usize| side.checked_next_power_of_two().unwrap_or(usize::MAX);
        sides.iter().fold(self.key(sides.len()), |tuner, &side| tuner.key(class(side)))
    }

    /// Anything else on which the winner depends, and which must match exactly: a number type, a
    /// layout, whether a side is a multiple of 8, or the source of the kernel. It may be called several times.
    pub fn key(self, key: impl Hash) -> Self {
        Self { class: stable_hash((self.class, key)), ..self }
    }

    /// The time after which no further candidate is started, in place of the
    /// [device's](crate::DeviceBuilder::tuning_budget). Even with none, one new candidate is tried.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// The fastest candidate. This does not do the job: every buffer is left as it was.
    ///
    /// The first call for a kernel, shape class and list of candidates takes the winner from the cache
    /// on disk, or else searches, and blocks meanwhile. Later calls on this device are a lookup, with no
    /// disk access and no heap allocation. A candidate's hash must be the same in every run.
    ///
    /// `run` gives one candidate's work to a [recording stream](Stream::record), and may be called more than
    /// once for each. A candidate is skipped if that fails, or if its graph does. Results are not compared.
    ///
    /// While a graph is recorded, the search runs at once, on the stream that the recording came from. None of
    /// the graph's work has run by then, and its temporaries do not exist, so `run` needs stand-ins for them.
    ///
    /// # Errors
    /// The first candidate's error if all fail, and at once a [fatal](Error::is_fatal) one or [`Error::Timeout`].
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
            // Another process may have got further meanwhile.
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
            // The first candidate that works in a new search is the last one too, if the budget runs out on it.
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

/// The least of several runs' times, since noise only ever adds. No run is made that could not change the choice.
fn best_time(
    stream: &Stream,
    graph: &Graph,
    to_beat: Option<Duration>,
    is_unopposed: impl Fn() -> bool,
) -> Result<Duration> {
    let least = |runs| Ok::<_, Error>(stream.measure(graph, runs)?.into_iter().fold(Duration::MAX, Duration::min));
    let is_hopeless = |time: Duration| to_beat.is_some_and(|to_beat| time / 2 > to_beat);

    // The first run finds the caches cold, which explains only a short delay. A software device also compiles the kernel
    // in that run, so there its time says nothing.
    let cold = least(1)?;
    let is_compiled = !stream.device().caps().entry().needs(Workaround::CompactCode);
    if is_unopposed() || is_compiled && is_hopeless(cold.saturating_sub(COLD_START)) {
        return Ok(cold);
    }
    let warm = cold.min(least(1)?);
    let runs = (SAMPLING_TIME.as_nanos() / warm.as_nanos().max(1)).min(MAX_RUNS);
    Ok(if is_hopeless(warm) || runs == 0 { warm } else { warm.min(least(runs as usize)?) })
}
