//! The autotuner.

#![forbid(unsafe_code)]

use super::search::search;
use crate::cache::{Kind, stable_hash};
use crate::device::Progress;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::process::fork;
use crate::stream::Stream;
use crate::sync::unpoisoned;
use std::fmt::Debug;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// A candidate with a chance to win is run again and again for about this long, up to `MAX_RUNS` times.
const SAMPLING_TIME: Duration = Duration::from_millis(10);
const MAX_RUNS: u128 = 16;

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
    /// Whether all have been tried. If not, the search goes on when the device is next opened.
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
        let searches = &self.stream.device().shared.findings.searches;
        let subject = stable_hash((self.kernel, self.class, candidates));
        let known = unpoisoned(searches.read()).get(&subject).copied();
        let progress = match known {
            Some(progress) => progress,
            None => {
                let progress = self.load_or_search(subject, candidates, run)?;
                // Of two threads that searched at once, both use the first's winner.
                *unpoisoned(searches.write()).entry(subject).or_insert(progress)
            }
        };
        let index = progress.leader as usize;
        Ok(Choice { candidate: &candidates[index], index, is_final: progress.tried as usize == candidates.len() })
    }

    #[cold]
    fn load_or_search<C: Debug>(
        &self,
        subject: u64,
        candidates: &[C],
        mut run: impl FnMut(&Stream, &C) -> Result<()>,
    ) -> Result<Progress> {
        let Self { stream, kernel, budget, .. } = *self;
        let Ok(count @ 1..) = u32::try_from(candidates.len()) else {
            return Err(Error::invalid_argument(kernel, format!("there are {} candidates to tune", candidates.len())));
        };
        let gpu = &stream.device().shared.gpu;
        let record = gpu.cache.as_ref().map(|cache| (cache.folder(), cache.key(Kind::Tuning, subject)));
        let stored = record.and_then(|(folder, key)| Progress::decode(&folder.load(key)?, count));
        if let Some(stored) = stored.filter(|stored| stored.tried == count) {
            gpu.log.info(format_args!("{kernel}: the cache has {:?}", candidates[stored.leader as usize]));
            return Ok(stored);
        }

        let (stream, start) = (&stream.outside_recording(), Instant::now());
        let time = |index: u32, to_beat| {
            let candidate = &candidates[index as usize];
            let time =
                stream.record(|trial| run(trial, candidate)).and_then(|graph| best_time(stream, &graph, to_beat));
            match &time {
                Ok(time) => gpu.log.info(format_args!("{kernel}: {candidate:?} takes {time:.1?}")),
                Err(error) => gpu.log.info(format_args!("{kernel}: {candidate:?} fails: {error}")),
            }
            time
        };
        let progress = search(stored, count, time, || start.elapsed() >= budget)?;
        let (winner, tried) = (&candidates[progress.leader as usize], progress.tried);
        gpu.log.info(format_args!("{kernel}: chose {winner:?}, with {tried} of {count} candidates tried"));
        if let Some((folder, key)) = record {
            // Another process may have got further meanwhile.
            let is_further = |other: Progress| Some(other) != stored && other.tried >= tried;
            folder
                .store_unless(key, &progress.encode(), |bytes| Progress::decode(bytes, count).is_some_and(is_further));
        }
        Ok(progress)
    }
}

/// The least of several runs' times, since noise only ever adds.
fn best_time(stream: &Stream, graph: &Graph, to_beat: Option<Duration>) -> Result<Duration> {
    let least = |runs| Ok::<_, Error>(stream.measure(graph, runs)?.into_iter().fold(Duration::MAX, Duration::min));
    // The first run finds the caches cold, and on some drivers compiles the kernel.
    let first = least(2)?;
    let runs = (SAMPLING_TIME.as_nanos() / first.as_nanos().max(1)).min(MAX_RUNS);
    let is_hopeless = to_beat.is_some_and(|to_beat| first / 2 > to_beat);
    Ok(if is_hopeless || runs == 0 { first } else { first.min(least(runs as usize)?) })
}
