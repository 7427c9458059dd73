//! The data that a profile collects, in bounded memory. Times are nanoseconds since the start of the capture.

use super::alignment::{Counter, Observation};
use super::labels::{Label, Labels};
use std::ops::Range;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

/// The most events on a timeline, at under 64 bytes each. Later events are dropped, but still count in the totals.
pub const MAX_EVENTS: usize = 1 << 19;
/// The most threads that get a track. The events of any further threads are dropped.
const MAX_THREADS: usize = 1024;
/// How often the device's clock is read. The two clocks drift by less than a microsecond in this time.
const CALIBRATION_PERIOD: Duration = Duration::from_millis(10);

/// Something that a host thread does for a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// Encoding the frame into a command buffer.
    Record,
    Submit,
    Wait,
    /// Back-pressure: the stream has too many unfinished frames to accept more work.
    WaitForRoom,
}

/// The bytes and floating-point operations that a command declares. Both are zero if it declares nothing.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub bytes: u64,
    pub flops: u64,
}

impl Effort {
    pub fn new(bytes: u64, flops: u64) -> Self {
        Self { bytes, flops }
    }

    pub fn is_declared(self) -> bool {
        self.bytes > 0 || self.flops > 0
    }
}

/// The measurements of one completed command.
#[derive(Clone, Copy)]
pub struct Sample {
    pub nanoseconds: f64,
    pub invocations: u64,
    pub effort: Effort,
    pub after_barrier: bool,
}

#[derive(Clone)]
pub struct Command {
    pub kernel: Label,
    pub scope: Option<Label>,
    pub sample: Sample,
}

#[derive(Clone)]
pub struct Frame {
    pub queue: usize,
    pub number: u64,
    /// The host time at which the frame was encoded, with the timestamp of its start.
    pub start: Observation,
    /// Indices into the capture's `commands`.
    pub commands: Range<usize>,
}

#[derive(Clone)]
pub struct HostEvent {
    pub activity: Activity,
    /// An index into the capture's `threads`.
    pub thread: usize,
    pub queue: usize,
    pub frame: u64,
    pub time: Range<u64>,
}

#[derive(Clone)]
pub struct Capture {
    start: Instant,
    pub(super) device: String,
    pub(super) counter: Counter,
    pub(super) kernels: Labels,
    pub(super) scopes: Labels,
    pub(super) threads: Vec<(ThreadId, String)>,
    pub(super) frames: Vec<Frame>,
    pub(super) commands: Vec<Command>,
    pub(super) host_events: Vec<HostEvent>,
    pub(super) calibrations: Vec<Observation>,
    pub dropped: u64,
    /// False if the device has no timestamps, or if any frame's timestamps were invalid.
    pub(super) has_times: bool,
}

impl Capture {
    pub fn new(device: String, counter: Counter, has_times: bool) -> Self {
        let (kernels, scopes, threads, frames, commands, host_events, calibrations, dropped) = Default::default();
        let start = Instant::now();
        Self {
            start,
            device,
            counter,
            kernels,
            scopes,
            threads,
            frames,
            commands,
            host_events,
            calibrations,
            dropped,
            has_times,
        }
    }

    /// The number of events that were kept.
    pub fn len(&self) -> usize {
        self.frames.len() + self.commands.len() + self.host_events.len() + self.calibrations.len()
    }

    /// Adds a frame, unless it was encoded before the capture began. `start_ticks` is its first timestamp, or `None` if
    /// any of its timestamps is invalid. Each command comes with its kernel's name and its scope.
    pub fn add_frame<'a>(
        &mut self,
        (queue, number): (usize, u64),
        encoded_at: Instant,
        start_ticks: Option<u64>,
        command_count: usize,
        commands: impl Iterator<Item = (&'a str, Option<&'a str>, Sample)>,
    ) {
        let Some(host) = self.time_of(encoded_at) else { return };
        self.has_times &= start_ticks.is_some();
        // An event for each command, and one for the frame.
        let (kept, first) = (self.make_room(command_count + 1), self.commands.len());
        for (kernel, scope, sample) in commands {
            let (kernel, scope) =
                (self.kernels.add(kernel, &sample), scope.map(|scope| self.scopes.add(scope, &sample)));
            self.commands.extend(kept.then_some(Command { kernel, scope, sample }));
        }
        let (start, commands) = (Observation { host, ticks: start_ticks.unwrap_or(0) }, first..self.commands.len());
        self.frames.extend(kept.then_some(Frame { queue, number, start, commands }));
    }

    /// Adds an activity of the calling thread, unless it began before the capture.
    pub fn add_activity(&mut self, activity: Activity, (queue, frame): (usize, u64), time: Range<Instant>) {
        let (Some(start), Some(end)) = (self.time_of(time.start), self.time_of(time.end)) else { return };
        let current = thread::current();
        let thread = self.threads.iter().position(|(id, _)| *id == current.id()).unwrap_or(self.threads.len());
        if thread == MAX_THREADS {
            self.dropped += 1;
        } else if self.make_room(1) {
            if thread == self.threads.len() {
                self.threads.push((current.id(), current.name().unwrap_or("unnamed").chars().take(64).collect()));
            }
            self.host_events.push(HostEvent { activity, thread, queue, frame, time: start..end });
        }
    }

    pub fn wants_calibration(&self) -> bool {
        let is_stale =
            |last: &Observation| self.start.elapsed() >= Duration::from_nanos(last.host) + CALIBRATION_PERIOD;
        self.len() < MAX_EVENTS && self.calibrations.last().is_none_or(is_stale)
    }

    /// Notes that the device's counter read `ticks` just after `before`.
    pub fn add_calibration(&mut self, before: Instant, ticks: u64) {
        let host = self.time_of(before).filter(|_| self.len() < MAX_EVENTS);
        self.calibrations.extend(host.map(|host| Observation { host, ticks }));
    }

    fn time_of(&self, instant: Instant) -> Option<u64> {
        instant.checked_duration_since(self.start).map(|time| time.as_nanos() as u64)
    }

    /// Whether there is room for this many more events. If not, they are counted as dropped.
    fn make_room(&mut self, events: usize) -> bool {
        let fits = self.len() + events <= MAX_EVENTS;
        self.dropped += if fits { 0 } else { events as u64 };
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Profile, labels::MAX_LABELS};
    use super::*;

    #[test]
    fn one_frame_without_valid_timestamps_leaves_a_profile_its_counts_and_no_times() {
        let mut capture = Capture::new(String::new(), Counter { bits: 36, period: 1.0 }, true);
        let sample = Sample { nanoseconds: 10.0, invocations: 1, effort: Effort::new(8, 8), after_barrier: false };
        for (frame, start_ticks) in (1..).zip([Some(5), None, Some(50)]) {
            capture.add_frame((0, frame), Instant::now(), start_ticks, 1, [("kernel", None, sample)].into_iter());
        }
        let profile = Profile::new(capture);
        let row = &profile.kernels()[0];
        assert_eq!((row.calls(), row.total(), row.bytes_per_second()), (3, Duration::ZERO, None));
        assert!(!profile.has_times() && profile.to_string().contains("not available"));
    }

    #[test]
    fn past_its_bounds_a_capture_stops_growing_and_still_counts_everything() {
        let mut capture = Capture::new(String::new(), Counter { bits: 64, period: 1.0 }, true);
        let sample = Sample { nanoseconds: 10.0, invocations: 1, effort: Effort::default(), after_barrier: false };
        let (frames, len) = (1200, 500);
        for frame in 0..frames {
            let scopes: Vec<_> = (0..10).map(|index| format!("{frame}.{index}{}", "é".repeat(frame))).collect();
            let commands = scopes.iter().cycle().take(len).map(|scope| ("kernel", Some(&**scope), sample));
            capture.add_frame((0, frame as u64), Instant::now(), Some(1), len, commands);
        }
        assert!((MAX_EVENTS - len..=MAX_EVENTS).contains(&capture.len()));
        let dropped = frames * (len + 1) - capture.len();
        let merged = (frames * 10 - MAX_LABELS) * len / 10;

        // Writing half a million events would only take time.
        capture.frames.truncate(1);
        let (profile, mut trace) = (Profile::new(capture), Vec::new());
        assert_eq!((profile.kernels()[0].calls(), profile.scopes().len()), ((frames * len) as u64, MAX_LABELS + 1));
        assert_eq!((profile.scopes()[0].name(), profile.scopes()[0].calls()), ("(others)", merged as u64));
        assert!(profile.scopes().iter().all(|row| row.name().len() <= 256));
        profile.write_trace(&mut trace).unwrap();
        let trace = String::from_utf8(trace).unwrap();
        assert!(trace.contains(&format!("{dropped} events were dropped")));
        assert!(trace.contains(&format!("{merged} commands")));
    }
}
