//! Writes a capture as JSON, in Chrome's trace event format.

use super::alignment::Observation;
use super::capture::{Activity, Capture, Command, Frame, HostEvent, MAX_EVENTS};
use super::labels::MAX_LABELS;
use std::collections::BTreeMap;
use std::fmt::{self, Arguments, Display};
use std::io::{self, BufWriter, Write};
use std::ops::Range;

/// The format has tracks only for the threads of processes, so the device is presented as a process.
const DEVICE: u32 = 1;
const HOST: u32 = 2;
const NOTES: Track = Track { process: DEVICE, thread: 10 };

#[derive(Clone, Copy)]
struct Track {
    process: u32,
    thread: usize,
}

impl Track {
    /// A queue's three tracks: one for frames and commands, one for barriers, and one for scopes.
    fn of_queue(queue: usize) -> [Self; 3] {
        [0, 1, 2].map(|part| Self { process: DEVICE, thread: 100 + 3 * queue + part })
    }

    fn of_thread(thread: usize) -> Self {
        Self { process: HOST, thread: 1000 + thread }
    }
}

pub fn write(capture: &Capture, out: impl Write) -> io::Result<()> {
    let mut trace = Trace { capture, out: BufWriter::new(out), separator: "" };
    let clock = if capture.calibrations.is_empty() { "measured" } else { "calibrated" };
    write!(
        trace.out,
        r#"{{"displayTimeUnit":"ns","otherData":{{"clock":"{clock}","dropped_events":{}}},"traceEvents":["#,
        capture.dropped
    )?;
    trace.name(NOTES, "process_name", &capture.device)?;
    trace.notes()?;
    trace.host()?;
    if capture.has_times {
        trace.device()?;
    }
    trace.out.write_all(b"\n]}\n")?;
    trace.out.flush()
}

struct Trace<'a, W: Write> {
    capture: &'a Capture,
    out: BufWriter<W>,
    separator: &'static str,
}

impl<W: Write> Trace<'_, W> {
    /// Writes a visible note for each kind of data that the trace lacks.
    fn notes(&mut self) -> io::Result<()> {
        let Capture { dropped, has_times, kernels, scopes, .. } = self.capture;
        let merged = kernels.merged + scopes.merged;
        let notes = [
            (!has_times)
                .then(|| "GPU times are not available: the device's timestamps are missing or not valid".to_owned()),
            (*dropped > 0).then(|| format!("{dropped} events were dropped: a trace keeps the first {MAX_EVENTS}")),
            (merged > 0)
                .then(|| format!("{merged} commands count as (others): a trace keeps {MAX_LABELS} names of each kind")),
        ];
        let end = self.capture.host_events.last().map_or(0, |event| event.time.end);
        self.name(NOTES, "thread_name", "notes")?;
        notes.iter().flatten().try_for_each(|note| self.slice(NOTES, "note", note, 0..end, format_args!("")))
    }

    fn host(&mut self) -> io::Result<()> {
        let Capture { threads, host_events, .. } = self.capture;
        self.name(Track::of_thread(0), "process_name", "host")?;
        for (thread, (_, name)) in threads.iter().enumerate() {
            self.name(Track::of_thread(thread), "thread_name", name)?;
        }
        for HostEvent { activity, thread, queue, frame, time } in host_events {
            let name = match activity {
                Activity::Record => "record",
                Activity::Submit => "submit",
                Activity::Wait => "wait",
                Activity::WaitForRoom => "wait for room",
            };
            let arrow = Arrow { end: (*activity == Activity::Submit).then_some("out"), queue: *queue, frame: *frame };
            let rest = format_args!(r#"{arrow},"args":{{"stream":{queue},"frame":{frame}}}"#);
            self.slice(Track::of_thread(*thread), "host", name, time.clone(), rest)?;
        }
        Ok(())
    }

    fn device(&mut self) -> io::Result<()> {
        let Capture { frames, host_events, calibrations, counter, .. } = self.capture;
        let submissions = host_events.iter().filter(|event| event.activity == Activity::Submit);
        let submitted: BTreeMap<_, _> =
            submissions.map(|event| ((event.queue, event.frame), event.time.start)).collect();
        let observation = |frame: &Frame| Observation {
            host: submitted.get(&(frame.queue, frame.number)).copied().unwrap_or(frame.start.host),
            ..frame.start
        };
        let observations: Vec<_> = frames.iter().map(observation).chain(calibrations.iter().copied()).collect();
        let mut placed: Vec<_> = frames.iter().zip(counter.align(&observations)).collect();
        placed.sort_by_key(|(frame, _)| (frame.queue, frame.number));

        for frames in placed.chunk_by(|(a, _), (b, _)| a.queue == b.queue) {
            let queue = frames[0].0.queue;
            for (track, part) in Track::of_queue(queue).into_iter().zip(["", " barriers", " scopes"]) {
                self.name(track, "thread_name", &format!("stream {queue}{part}"))?;
            }
            // The alignment may place a frame too early, and viewers reject overlapping slices.
            frames.iter().try_fold(0, |free, &(frame, start)| self.frame(frame, start.max(free)))?;
        }
        Ok(())
    }

    /// Writes a frame and its commands, and returns the frame's end time.
    fn frame(&mut self, frame: &Frame, start: u64) -> io::Result<u64> {
        let Capture { commands, kernels, scopes, .. } = self.capture;
        let (commands, [track, barriers, scope_track]) =
            (&commands[frame.commands.clone()], Track::of_queue(frame.queue));
        let ends = commands.iter().scan(0.0, |elapsed, command| {
            *elapsed += command.sample.nanoseconds;
            Some(start.saturating_add(*elapsed as u64))
        });
        let bounds: Vec<_> = [start].into_iter().chain(ends).collect();
        let end = bounds[commands.len()];

        let arrow = Arrow { end: Some("in"), queue: frame.queue, frame: frame.number };
        self.slice(
            track,
            "frame",
            "frame",
            start..end,
            format_args!(r#"{arrow},"args":{{"frame":{}}}"#, frame.number),
        )?;
        for (Command { kernel, sample, .. }, bounds) in commands.iter().zip(bounds.windows(2)) {
            if sample.after_barrier {
                let time = Micros(bounds[0]);
                self.event(barriers, format_args!(r#""ph":"i","s":"t","cat":"barrier","name":"barrier","ts":{time}"#))?;
            }
            let work = format_args!(r#","bytes":{},"flops":{}"#, sample.effort.bytes, sample.effort.flops);
            let work = if sample.effort.is_declared() { work } else { format_args!("") };
            let rest = format_args!(r#","args":{{"invocations":{}{work}}}"#, sample.invocations);
            self.slice(track, "command", kernels.name(*kernel), bounds[0]..bounds[1], rest)?;
        }
        let paths: Vec<_> = commands.iter().map(|command| command.scope.map(|scope| scopes.name(scope))).collect();
        self.scopes(scope_track, &paths, &bounds)?;
        Ok(end)
    }

    /// Writes a slice for each sequence of consecutive commands with the same outermost scope, and nests the inner
    /// scopes in it. `bounds` has the start of each command, followed by the end of the last.
    fn scopes(&mut self, track: Track, paths: &[Option<&str>], mut bounds: &[u64]) -> io::Result<()> {
        fn outermost<'a>(path: &Option<&'a str>) -> Option<&'a str> {
            (*path)?.split('/').next()
        }
        for group in paths.chunk_by(|a, b| outermost(a) == outermost(b)) {
            if let Some(name) = outermost(&group[0]) {
                self.slice(track, "scope", name, bounds[0]..bounds[group.len()], format_args!(""))?;
                let inner: Vec<_> = group.iter().map(|path| Some((*path)?.split_once('/')?.1)).collect();
                self.scopes(track, &inner, bounds)?;
            }
            bounds = &bounds[group.len()..];
        }
        Ok(())
    }

    fn name(&mut self, track: Track, kind: &str, name: &str) -> io::Result<()> {
        self.event(track, format_args!(r#""ph":"M","name":"{kind}","args":{{"name":{}}}"#, Quoted(name)))
    }

    /// `rest` holds further JSON members, each preceded by a comma.
    fn slice(&mut self, track: Track, category: &str, name: &str, time: Range<u64>, rest: Arguments) -> io::Result<()> {
        let (name, start, duration) = (Quoted(name), Micros(time.start), Micros(time.end - time.start));
        self.event(
            track,
            format_args!(r#""ph":"X","cat":"{category}","name":{name},"ts":{start},"dur":{duration}{rest}"#),
        )
    }

    fn event(&mut self, Track { process, thread }: Track, members: Arguments) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        write!(self.out, "{separator}\n{{\"pid\":{process},\"tid\":{thread},{members}}}")
    }
}

/// One end of the flow arrow from a submission to its frame. It displays as nothing if `end` is `None`.
struct Arrow {
    end: Option<&'static str>,
    queue: usize,
    frame: u64,
}

impl Display for Arrow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.frame << 8 | self.queue as u64;
        self.end.map_or(Ok(()), |end| write!(f, r#","bind_id":"{id:#x}","flow_{end}":true"#))
    }
}

/// Nanoseconds that display as microseconds, the format's unit.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A JSON string.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self.0).map_err(|_| fmt::Error)?)
    }
}
