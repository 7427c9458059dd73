//! Devices, inputs and comparisons that the tests share.

pub use crate::common::assert_invalid;
use crate::common::{self, TestDevice};
use bytemuck::Pod;
use fastrand::Rng;
use lapilli::{
    Buffer, DeviceBuilder, DeviceKind, Error, Feature, Limit, Result, Stream, View, ViewMut,
    ml::{Element, MatmulPlan, bf16, f16},
};
use std::sync::{Arc, Mutex, Weak};
use std::{fmt::Debug, ops::Range};

/// The binding range of [`on_a_cramped_device`].
pub const CRAMPED_RANGE: usize = 1 << 14;

/// A kind of device. Tests that run at the same time share one, and so its pipelines: a GPU takes 0.3 s to open, and up
/// to a second for a pipeline. The last of them to end fails if the validation layer had a message.
pub struct Shared {
    configure: fn(DeviceBuilder) -> DeviceBuilder,
    open: Mutex<Weak<TestDevice>>,
}

impl Shared {
    pub const fn new(configure: fn(DeviceBuilder) -> DeviceBuilder) -> Self {
        Self { configure, open: Mutex::new(Weak::new()) }
    }

    pub fn run(&self, test: impl FnOnce(&Stream)) {
        let mut open = self.open.lock().unwrap();
        let device = open.upgrade().unwrap_or_else(|| Arc::new(common::device_with(self.configure)));
        *open = Arc::downgrade(&device);
        drop(open);
        test(&device.stream());
    }
}

pub static WITHOUT_MATRICES: Shared = Shared::new(|builder| builder.without(Feature::CooperativeMatrix));

pub fn on_the_device(test: impl FnOnce(&Stream)) {
    static FULL: Shared = Shared::new(|builder| builder);
    FULL.run(test);
}

/// Runs a test on the device as it is, and then with no more than Vulkan promises.
pub fn on_a_full_and_a_weak_device(test: impl Fn(&Stream)) {
    static WEAK: Shared = Shared::new(|builder| {
        let builder = builder.without(Feature::SubgroupArithmetic).without(Feature::Storage16);
        let builder = builder.without(Feature::MemoryModel);
        builder.limit(Limit::WorkgroupInvocations, 128).limit(Limit::SharedMemorySize, 16 << 10)
    });
    on_the_device(&test);
    WEAK.run(test);
}

/// Runs a test where small inputs already need several bindings and a folded grid.
pub fn on_a_cramped_device(test: impl FnOnce(&Stream)) {
    static CRAMPED: Shared = Shared::new(|builder| {
        builder.limit(Limit::StorageBufferRange, CRAMPED_RANGE as u64).limit(Limit::WorkgroupCount, 5)
    });
    CRAMPED.run(test);
}

pub fn is_software(stream: &Stream) -> bool {
    stream.device().adapter().kind() == DeviceKind::Software
}

/// Whether the kernels take the small tiles of a software device. Under most imitations they take a GPU's.
pub fn has_software_tiles(stream: &Stream) -> bool {
    stream.device().caps().entry().class == lapilli::DeviceClass::Software
}

/// Runs a test on each case. A GPU's driver takes long over each pipeline, but compiles several at once.
pub fn in_parallel<T: Copy + Sync>(stream: &Stream, cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let cases: Vec<_> = cases.into_iter().collect();
    std::thread::scope(|scope| {
        for share in cases.chunks(cases.len().div_ceil(if is_software(stream) { 1 } else { 8 }).max(1)) {
            scope.spawn(|| share.iter().copied().for_each(&test));
        }
    });
}

/// Whether tests take a sample of their cases, since a software device needs seconds for each pipeline. `LAPILLI_TEST_ALL=1` gives
/// all.
pub fn is_sampling(stream: &Stream) -> bool {
    is_software(stream) && common::setting("LAPILLI_TEST_ALL") != Some(1)
}

/// Every `step`th item of a sample, and otherwise all.
pub fn sampled<T>(stream: &Stream, items: impl IntoIterator<Item = T>, step: usize) -> impl Iterator<Item = T> {
    items.into_iter().step_by(if is_sampling(stream) { step } else { 1 })
}

/// The plans of the device's class whose names have all of these parts.
pub fn plans(stream: &Stream, parts: &[&str]) -> Vec<MatmulPlan> {
    let is_named = |plan: &MatmulPlan| parts.iter().all(|part| plan.to_string().contains(part));
    MatmulPlan::all(stream.device()).into_iter().filter(is_named).collect()
}

/// Whether the error is that a forced plan does not suit the operands or the device.
pub fn is_unsuitable(result: &Result<()>) -> bool {
    result.as_ref().is_err_and(|error| error.to_string().contains("does not suit"))
}

/// A float type that the host can make and widen.
pub trait Number: Element + Into<f64> + Debug {
    fn round(value: f32) -> Self;
}

impl Number for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Number for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Number for bf16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// Values from `-bound` to `bound`.
pub fn random<T: Number>(rng: &mut Rng, len: usize, bound: f32) -> Vec<T> {
    (0..len).map(|_| T::round((2.0 * rng.f32() - 1.0) * bound)).collect()
}

/// Every byte of poison. It makes NaN in each float type, and an index that is out of range.
const POISON: u8 = 0xff;

pub fn poison<T: Pod>(len: usize) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&vec![POISON; len * size_of::<T>()])
}

/// A view with poison on both sides, which spoils the result if it is read and is missed if it is written.
pub struct Guarded<T: Pod> {
    stream: Stream,
    buffer: Buffer<T>,
    range: Range<usize>,
}

impl<T: Pod> Guarded<T> {
    /// The view starts `offset` elements past a multiple of 16 bytes.
    pub fn new(stream: &Stream, values: &[T], offset: usize) -> Self {
        let start = 8 + offset;
        let buffer = stream.upload(&[&poison(start), values, &poison(9)].concat()).unwrap();
        Self { stream: stream.clone(), buffer, range: start..start + values.len() }
    }

    pub fn dirty(stream: &Stream, len: usize, offset: usize) -> Self {
        Self::new(stream, &poison(len), offset)
    }

    pub fn view(&self) -> View<'_, T> {
        self.buffer.slice(self.range.clone()).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.slice_mut(self.range.clone()).unwrap()
    }

    #[track_caller]
    pub fn read(&self) -> Vec<T> {
        let all = self.stream.to_vec(&self.buffer).unwrap();
        for guard in [&all[..self.range.start], &all[self.range.end..]] {
            let untouched = bytemuck::cast_slice::<T, u8>(guard).iter().all(|&byte| byte == POISON);
            assert!(untouched, "a neighbour of {:?} was written", self.range);
        }
        all[self.range.clone()].to_vec()
    }
}

/// Each element must be within `relative · |expected| + absolute`. NaN never is.
#[track_caller]
pub fn assert_close<T: Number>(actual: &[T], expected: &[f64], relative: f64, absolute: f64, case: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let close = (actual.into() - expected).abs() <= relative * expected.abs() + absolute;
        assert!(close, "{case:?}: element {index} is {actual:?}, and should be {expected}");
    }
}

#[track_caller]
pub fn assert_past_limit(result: Result<()>) {
    assert!(matches!(result, Err(Error::Limit { .. })), "{result:?}");
}
