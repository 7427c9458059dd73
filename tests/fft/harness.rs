//! Runs plans on unaligned views of dirty buffers, and compares what they write with the reference.

use crate::common::{self, TestDevice};
use crate::reference::{self, Exact, Number, Signal, random, relative_error, widen};
use lapilli::fft::{Complex, PlanBuilder, Planner};
use lapilli::{Buffer, DeviceBuilder, DeviceKind, Stream, View, ViewMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fmt::Display, thread};

pub type C32 = Complex<f32>;

pub struct Rig {
    pub planner: Planner,
    pub stream: Stream,
    pub device: TestDevice,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub fn with(configure: impl FnOnce(DeviceBuilder) -> DeviceBuilder) -> Self {
        let device = common::device_with(configure);
        Self { planner: Planner::new(&device), stream: device.stream(), device }
    }

    /// A software device compiles too slowly for every case, unless `LAPILLI_TEST_ALL_LENGTHS` is set.
    pub fn takes_all(&self) -> bool {
        self.device.adapter().kind() != DeviceKind::Software || env::var_os("LAPILLI_TEST_ALL_LENGTHS").is_some()
    }

    /// Checks both directions of the default plan.
    pub fn transforms<S: Signal>(&self, shape: &[usize], batch: usize) {
        self.transforms_by(&self.planner.builder::<S>(shape), shape, batch);
    }

    pub fn transforms_by<S: Signal>(&self, builder: &PlanBuilder<S>, shape: &[usize], batch: usize) {
        let (stream, plan) = (&self.stream, builder.build().unwrap());
        let signals = random::<S>(plan.signal_len(), batch * plan.signal_len());
        let (mut input, mut output) =
            (Guarded::new(stream, &signals), Guarded::dirty(stream, batch * plan.spectrum_len()));
        plan.forward(stream, input.view(), output.view_mut()).unwrap();
        assert_close(&output.read(), &reference::forward(&signals, shape), format_args!("{shape:?} by {plan}"));
        assert!(widen(&input.read()) == widen(&signals), "{shape:?}: the input changed");

        // No real signal has this spectrum, which shows that the same parts are ignored as by numpy.
        let spectra = random::<S::Spectral>(batch, batch * plan.spectrum_len());
        stream.write(&spectra, output.view_mut()).unwrap();
        plan.inverse(stream, output.view(), input.view_mut()).unwrap();
        let expected = reference::inverse::<S>(&widen(&spectra), shape);
        assert_close(&input.read(), &expected, format_args!("the inverse of {shape:?} by {plan}"));
        assert!(widen(&output.read()) == widen(&spectra), "{shape:?}: the inverse's input changed");
    }

    /// Checks both directions of the default plan, with one view as input and output.
    pub fn transforms_in_place(&self, shape: &[usize], batch: usize) {
        let (stream, plan) = (&self.stream, self.planner.plan::<C32>(shape).unwrap());
        let signals = random::<C32>(3, batch * plan.signal_len());
        let mut data = Guarded::new(stream, &signals);
        let view = data.view_mut();
        plan.forward(stream, view, view).unwrap();
        assert_close(&data.read(), &reference::forward(&signals, shape), format_args!("{shape:?} in place by {plan}"));
        let view = data.view_mut();
        plan.inverse(stream, view, view).unwrap();
        assert_close(&data.read(), &widen(&signals), format_args!("{shape:?} there and back in place by {plan}"));
    }

    /// Checks a convolution into another buffer, and then in place.
    pub fn convolves<S: Signal>(&self, shape: &[usize], batch: usize) {
        let (stream, convolution) = (&self.stream, self.planner.builder::<S>(shape).build_convolution().unwrap());
        let len: usize = shape.iter().product();
        let response: Vec<_> =
            reference::forward(&random::<S>(1, len), shape).into_iter().map(Number::narrow).collect();
        let signals = random::<S>(2, batch * len);
        let expected = reference::convolve(&signals, &response, shape);

        let (mut input, mut output) = (Guarded::new(stream, &signals), Guarded::dirty(stream, signals.len()));
        let (response, in_place) = (Guarded::new(stream, &response), input.view_mut());
        convolution.run(stream, in_place, response.view(), output.view_mut()).unwrap();
        convolution.run(stream, in_place, response.view(), in_place).unwrap();
        assert_close(&output.read(), &expected, format_args!("{shape:?} by {convolution}"));
        assert_close(&input.read(), &expected, format_args!("{shape:?} in place by {convolution}"));
    }
}

/// Shares cases among the cores, since most of their time goes into compiling and into the reference.
pub fn in_parallel<T: Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    let work = || std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::Relaxed))).for_each(&test);
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
}

#[track_caller]
pub fn assert_close<S: Number>(actual: &[S], expected: &[Exact], case: impl Display) {
    let error = relative_error(&widen(actual), expected);
    assert!(error < S::TOLERANCE, "{case}: the error is {error:.2e}");
}

/// A view at an odd element, with NaN on both sides, which spoils the result if it is read and is missed if written.
pub struct Guarded<S: Number> {
    stream: Stream,
    buffer: Buffer<S>,
}

const GUARD: usize = 5;

impl<S: Number> Guarded<S> {
    pub fn new(stream: &Stream, values: &[S]) -> Self {
        let guard = [Self::poison(); GUARD];
        Self { stream: stream.clone(), buffer: stream.upload(&[&guard, values, &guard].concat()).unwrap() }
    }

    pub fn dirty(stream: &Stream, len: usize) -> Self {
        Self::new(stream, &vec![Self::poison(); len])
    }

    fn poison() -> S {
        S::narrow(Exact::new(f64::NAN, f64::NAN))
    }

    pub fn view(&self) -> View<'_, S> {
        self.buffer.slice(GUARD..self.buffer.len() - GUARD).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, S> {
        self.buffer.slice_mut(GUARD..self.buffer.len() - GUARD).unwrap()
    }

    #[track_caller]
    pub fn read(&self) -> Vec<S> {
        let mut all = self.stream.to_vec(&self.buffer).unwrap();
        let after = all.split_off(all.len() - GUARD);
        assert!(all.drain(..GUARD).chain(after).all(|guard| guard.widen().re.is_nan()), "a neighbor was written");
        all
    }
}
