//! One thread of the soak.
//!
//! It works in rounds. Each operation puts its result in the next free words of a *log* on the device, and the
//! same on the host. A round ends by comparing the two, so no result is overwritten before it has been checked.

use crate::fixtures::{AFFINE, affine_on_cpu};
use fastrand::Rng;
use lapilli::{Arg, Buffer, Constant, Device, Graph, Kernel, PendingRead, PinnedBuffer, Result, Stream, View, ViewMut};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// The most words that a short operation touches.
const SHORT: usize = 96;
/// The words of a transfer that is long enough for the copy engine.
const LONG: usize = 1 << 18;
/// The buffers that a thread holds at most.
const HELD: usize = 12;

/// How many operations there were of each kind.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    const KINDS: usize = 19;

    fn add(&mut self, kind: &'static str, count: u64) {
        *self.0.entry(kind).or_default() += count;
    }

    pub fn plus(mut self, other: &Self) -> Self {
        other.0.iter().for_each(|(kind, &count)| self.add(kind, count));
        self
    }

    pub fn of(&self, kind: &str) -> u64 {
        self.0.get(kind).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn has_every_kind(&self) -> bool {
        self.0.len() == Self::KINDS
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", "))
    }
}

/// A buffer, and the words that it should start with.
struct Mirrored {
    buffer: Buffer<u32>,
    words: Vec<u32>,
}

/// A graph that takes two affine steps on its buffer, by way of a temporary.
struct Replayed {
    graph: Graph,
    state: Mirrored,
    addend: u32,
}

pub struct Worker {
    rng: Rng,
    /// Where work goes for now.
    stream: Stream,
    kernel: Kernel,
    log: Mirrored,
    /// Where each result of this round starts in the log, and what made it.
    entries: Vec<(usize, &'static str)>,
    held: Vec<Mirrored>,
    replayed: Option<Replayed>,
    /// Reads under way, each with its range of the log.
    reads: Vec<(PendingRead<u32>, Range<usize>)>,
    pinned_reads: Vec<(PinnedBuffer<u32>, Range<usize>)>,
    /// All threads take the same step on this word, so their order does not matter.
    counter: Buffer<u32>,
    /// The steps in a round.
    round: u64,
    tally: Tally,
}

impl Worker {
    pub fn new(device: &Device, mut rng: Rng, counter: Buffer<u32>, round: u64) -> Result<Self> {
        let stream = rng.choice(device.streams()).unwrap();
        let constants = [Constant::new("MULTIPLIER", 3u32), Constant::new("workgroup_size_x", 64u32)];
        Ok(Self {
            kernel: device.module(&AFFINE)?.kernel("main", &constants)?,
            log: Mirrored { buffer: stream.zeros((1 + round as usize + HELD) * SHORT)?, words: Vec::new() },
            entries: Vec::new(),
            held: Vec::new(),
            replayed: None,
            reads: Vec::new(),
            pinned_reads: Vec::new(),
            tally: Tally::default(),
            rng,
            stream,
            counter,
            round,
        })
    }

    pub fn run(mut self, operations: u64) -> Result<Tally> {
        while self.tally.total() < operations {
            self.write(SHORT)?;
            for _ in 0..self.round.min(operations.saturating_sub(self.tally.total())) {
                // About eight steps of a round cost a submission.
                if self.rng.u64(..self.round) < 8 { self.costly_step() } else { self.cheap_step() }?;
            }
            (0..self.held.len()).try_for_each(|_| self.free())?;
            self.check()?;
        }
        Ok(self.tally)
    }

    fn cheap_step(&mut self) -> Result<()> {
        let len = self.rng.usize(1..=SHORT);
        match self.rng.u32(..16) {
            0..3 if self.held.len() < HELD => self.allocate(len),
            3..6 if !self.held.is_empty() => self.free(),
            6..8 if !self.held.is_empty() => self.dispatch_in_place(),
            8 => self.write(len),
            9..11 => self.fill(len),
            11..13 => self.copy(len),
            _ => self.dispatch(len),
        }
    }

    fn costly_step(&mut self) -> Result<()> {
        let len = self.rng.usize(2..=SHORT);
        match self.rng.u32(..64) {
            0..8 => self.change_stream(false),
            8..14 => self.change_stream(true),
            14..26 => self.read(len),
            26..32 => self.read_pinned(len),
            32..38 => self.write_pinned(len),
            38..44 => self.copy_bytes(len),
            44..50 => self.dispatch_shared(),
            50..61 => self.replay(),
            61..63 => self.record(len).map(|new| self.replayed = Some(new)),
            _ => self.transfer_long(),
        }
    }

    fn random_words(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.rng.u32(..)).collect()
    }

    /// A range of the log that has been written, which may still be in flight.
    fn earlier(&mut self, len: usize) -> Range<usize> {
        let start = self.rng.usize(..=self.log.words.len() - len);
        start..start + len
    }

    /// Counts an operation that should give these words, and returns the range of the log for them.
    fn expect(&mut self, kind: &'static str, words: &[u32]) -> Range<usize> {
        let start = self.log.words.len();
        self.tally.add(kind, 1);
        self.entries.push((start, kind));
        self.log.words.extend(words);
        start..self.log.words.len()
    }

    fn allocate(&mut self, len: usize) -> Result<()> {
        let (kind, words) = if self.rng.bool() { ("zeros", vec![0; len]) } else { ("upload", self.random_words(len)) };
        let buffer = if kind == "zeros" { self.stream.zeros(len) } else { self.stream.upload(&words) }?;
        self.tally.add(kind, 1);
        self.held.push(Mirrored { buffer, words });
        Ok(())
    }

    /// The buffer goes while its copy to the log is still queued.
    fn free(&mut self) -> Result<()> {
        let Mirrored { buffer, words } = self.held.swap_remove(self.rng.usize(..self.held.len()));
        let to = self.expect("free", &words);
        self.stream.copy(&buffer, self.log.buffer.slice_mut(to)?)
    }

    fn write(&mut self, len: usize) -> Result<()> {
        let words = self.random_words(len);
        let to = self.expect("write", &words);
        self.stream.write(&words, self.log.buffer.slice_mut(to)?)
    }

    fn fill(&mut self, len: usize) -> Result<()> {
        let word = self.rng.u32(..);
        let to = self.expect("fill", &[word; SHORT][..len]);
        self.stream.fill(self.log.buffer.slice_mut(to)?, word)
    }

    fn copy(&mut self, len: usize) -> Result<()> {
        let from = self.earlier(len);
        let words = self.log.words[from.clone()].to_vec();
        let (to, log) = (self.expect("copy", &words), self.log.buffer.view_mut());
        self.stream.copy(log.slice(from)?, log.slice(to)?)
    }

    /// From an odd offset, which takes a transfer command rather than a kernel.
    fn copy_bytes(&mut self, len: usize) -> Result<()> {
        let from = self.earlier(len);
        let from = 4 * from.start + 1..4 * from.end - 3;
        let words = bytemuck::pod_collect_to_vec(&bytemuck::cast_slice::<_, u8>(&self.log.words)[from.clone()]);
        let (to, log) = (self.expect("byte copy", &words), self.log.buffer.view_mut());
        self.stream.copy(log.cast::<u8>()?.slice(from)?, log.slice(to)?.cast()?)
    }

    fn dispatch(&mut self, len: usize) -> Result<()> {
        let (from, addend) = (self.earlier(len), self.rng.u32(..));
        let words: Vec<_> = self.log.words[from.clone()].iter().map(|&word| affine_on_cpu(word, addend)).collect();
        let (to, log) = (self.expect("dispatch", &words), self.log.buffer.view_mut());
        affine(&self.stream, &self.kernel, log.view().slice(from)?, addend, log.slice(to)?)
    }

    /// The step is one to one, so a wrong word stays wrong until `free` puts it in the log.
    fn dispatch_in_place(&mut self) -> Result<()> {
        let (addend, Mirrored { buffer, words }) = (self.rng.u32(..), self.rng.choice(&mut self.held).unwrap());
        words.iter_mut().for_each(|word| *word = affine_on_cpu(*word, addend));
        self.tally.add("dispatch in place", 1);
        let view = buffer.view_mut();
        affine(&self.stream, &self.kernel, view.view(), addend, view)
    }

    fn dispatch_shared(&mut self) -> Result<()> {
        self.tally.add("shared dispatch", 1);
        let view = self.counter.view_mut();
        affine(&self.stream, &self.kernel, view.view(), 1, view)
    }

    /// With no ticket, it is the buffers that order the two streams.
    fn change_stream(&mut self, by_ticket: bool) -> Result<()> {
        let next = self.rng.choice(self.stream.device().streams()).unwrap();
        if by_ticket {
            next.wait_for(&self.stream.flush()?)?;
        }
        self.tally.add(if by_ticket { "wait for a ticket" } else { "change of stream" }, 1);
        self.stream = next;
        Ok(())
    }

    fn read(&mut self, len: usize) -> Result<()> {
        let from = self.earlier(len);
        self.reads.push((self.stream.read(self.log.buffer.slice(from.clone())?)?, from));
        Ok(())
    }

    fn read_pinned(&mut self, len: usize) -> Result<()> {
        let (from, mut pinned) = (self.earlier(len), self.stream.device().pinned(len)?);
        self.stream.read_pinned(self.log.buffer.slice(from.clone())?, &mut pinned, 0)?;
        self.tally.add("pinned read", 1);
        self.pinned_reads.push((pinned, from));
        Ok(())
    }

    /// The pinned buffer goes while its transfer is in flight.
    fn write_pinned(&mut self, len: usize) -> Result<()> {
        let (words, mut pinned) = (self.random_words(len), self.stream.device().pinned(len)?);
        pinned.as_mut_slice()?.copy_from_slice(&words);
        let to = self.expect("pinned write", &words);
        self.stream.write_pinned(&pinned, 0, self.log.buffer.slice_mut(to)?).map(drop)
    }

    /// Up and down on the copy engine, with a kernel before and a kernel between.
    fn transfer_long(&mut self) -> Result<()> {
        let (first, mut pinned) = (self.rng.u32(..u32::MAX / 2), self.stream.device().pinned(LONG)?);
        pinned.as_mut_slice()?.iter_mut().zip(first..).for_each(|(word, value)| *word = value);
        let mut buffer = self.stream.zeros(LONG)?;
        self.stream.write_pinned(&pinned, 0, &mut buffer)?;
        let end = buffer.slice_mut(LONG - SHORT..)?;
        affine(&self.stream, &self.kernel, end.view(), 1, end)?;
        self.stream.read_pinned(&buffer, &mut pinned, 0)?;
        self.tally.add("long transfer", 1);
        let expected =
            (first..).zip(0..LONG).map(|(word, i)| if i < LONG - SHORT { word } else { affine_on_cpu(word, 1) });
        assert!(pinned.as_slice()?.iter().copied().eq(expected), "a long transfer went wrong");
        Ok(())
    }

    fn record(&mut self, len: usize) -> Result<Replayed> {
        let (words, addend) = (self.random_words(len), self.rng.u32(..));
        let mut buffer = self.stream.upload(&words)?;
        let graph = self.stream.record(|recording| {
            let mut temporary = recording.zeros(len)?;
            affine(recording, &self.kernel, buffer.view(), addend, temporary.view_mut())?;
            affine(recording, &self.kernel, temporary.view(), addend, buffer.view_mut())
        })?;
        self.tally.add("record", 1);
        Ok(Replayed { graph, state: Mirrored { buffer, words }, addend })
    }

    fn replay(&mut self) -> Result<()> {
        let mut replayed = self.replayed.take().map_or_else(|| self.record(SHORT), Ok)?;
        let Replayed { graph, state, addend } = &mut replayed;
        self.stream.replay(graph)?;
        state.words.iter_mut().for_each(|word| *word = affine_on_cpu(affine_on_cpu(*word, *addend), *addend));
        let to = self.expect("replay", &state.words);
        self.stream.copy(&state.buffer, self.log.buffer.slice_mut(to)?)?;
        self.replayed = Some(replayed);
        Ok(())
    }

    /// Ends a round.
    fn check(&mut self) -> Result<()> {
        let Mirrored { buffer, words } = &mut self.log;
        // The newest first, since that one may not have arrived.
        while let Some((read, range)) = self.reads.pop() {
            let awaited = self.rng.bool();
            self.tally.add(if awaited { "future" } else { "read" }, 1);
            let guard = if awaited { smol::block_on(read.into_future()) } else { read.wait() }?;
            assert_eq!(*guard, words[range], "a read went wrong");
        }
        for (pinned, range) in self.pinned_reads.drain(..) {
            assert_eq!(*pinned.as_slice()?, words[range], "a pinned read went wrong");
        }
        // In one piece. `to_vec` would wait behind all other threads' work for each piece of the small ring.
        let found = self.stream.read(buffer.slice(..words.len())?)?.wait()?;
        if let Some(i) = found.iter().zip(&*words).position(|(found, expected)| found != expected) {
            let (start, kind) = self.entries.iter().rfind(|(start, _)| *start <= i).unwrap();
            panic!("word {} of a {kind} is {:#x}, not {:#x}", i - start, found[i], words[i]);
        }
        words.clear();
        self.entries.clear();
        Ok(())
    }
}

/// `result = 3 * source + addend`, with no lookup of the kernel for sixteen threads to contend on.
fn affine(stream: &Stream, kernel: &Kernel, source: View<u32>, addend: u32, result: ViewMut<u32>) -> Result<()> {
    assert_eq!(source.len(), result.len());
    let (args, len) = ([Arg::read(source), Arg::none(), Arg::write(result)], result.len() as u32);
    // SAFETY: the kernel touches `len` elements of each view.
    unsafe { stream.launch(kernel).args(&args).push(&[len, addend]).dispatch(len.div_ceil(64)) }
}
