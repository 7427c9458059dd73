//! When pipelines are compiled, and the bound on those that a device keeps.

use crate::common::{child::in_own_process, device};
use crate::fixtures::*;
use lapilli::{Arg, Constant, Device, Kernel, Stream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tracing::{Event, Metadata, Subscriber, span};

/// More than any device keeps.
const MANY: u32 = 1200;

static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

/// Counts the spans in which lapilli compiles a pipeline.
struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.name() == "compile"
    }
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(COMPILATIONS.fetch_add(1, Relaxed) as u64 + 1)
    }
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn compilations_in(work: impl FnOnce()) -> usize {
    let before = COMPILATIONS.load(Relaxed);
    work();
    COMPILATIONS.load(Relaxed) - before
}

/// A different pipeline for each number, from two modules.
fn variant(device: &Device, number: u32) -> Kernel {
    let (spirv, constant) = match number % 2 {
        0 => (&AFFINE, Constant::new("MULTIPLIER", number)),
        _ => (&CONSTANTS, Constant::new("SHIFT", number as i32)),
    };
    device.module(spirv).unwrap().kernel("main", &[constant]).unwrap()
}

#[test]
fn compiling_work_gives_each_of_its_kernels_once_and_runs_nothing() {
    in_own_process(&[], || {
        tracing::subscriber::set_global_default(Counter).unwrap();
        let device = device();
        let stream = device.stream();
        let mut value = stream.upload(&[1u32]).unwrap();
        let value = value.view_mut();
        let work = |stream: &Stream| {
            [2, 4, 2].into_iter().try_for_each(|multiplier| {
                let (kernel, args) = (variant(&device, multiplier), [Arg::read(value), Arg::none(), Arg::write(value)]);
                // SAFETY: the kernel touches one word of each view.
                unsafe { stream.launch(&kernel).args(&args).push(&[1u32, 0]).dispatch(1) }
            })
        };
        assert_eq!(stream.compile(work).unwrap().len(), 2);
        assert_eq!(stream.to_vec(value).unwrap(), [1]);
        assert_eq!(compilations_in(|| work(&stream).unwrap()), 0);
        assert_eq!(stream.to_vec(value).unwrap(), [16]);

        // No device has room for this, and none is taken.
        stream.compile(|stream| (0..1000).try_for_each(|_| stream.zeros::<u8>(1 << 29).map(drop))).unwrap();
    });
}

#[test]
fn compiling_work_gives_the_kernels_of_the_graphs_that_it_records_or_replays() {
    let device = device();
    let stream = device.stream();
    let mut value = stream.upload(&[1u32]).unwrap();
    let value = value.view_mut();
    let multiply = |stream: &Stream, multiplier| {
        let (kernel, args) = (variant(&device, multiplier), [Arg::read(value), Arg::none(), Arg::write(value)]);
        // SAFETY: the kernel touches one word of each view.
        unsafe { stream.launch(&kernel).args(&args).push(&[1u32, 0]).dispatch(1) }
    };
    let (real, mut hollow) = (stream.record(|stream| multiply(stream, 20)).unwrap(), None);
    let before = stream.flush().unwrap();
    let kernels = stream.compile(|stream| {
        assert!(stream.is_compiling() && stream.is_recording());
        stream.replay(&real)?.wait()?;
        stream.replay(hollow.insert(stream.record(|stream| multiply(stream, 40))?)).map(drop)
    });
    let names: Vec<_> = kernels.unwrap().iter().map(Kernel::to_string).collect();
    assert_eq!(names, ["affine(MULTIPLIER=20)", "affine(MULTIPLIER=40)"]);
    assert_eq!(format!("{:?}", stream.flush().unwrap()), format!("{before:?}"), "something was submitted");
    assert!(stream.replay(&hollow.unwrap()).unwrap_err().to_string().contains("within `compile`"));
    assert_eq!(stream.to_vec(value).unwrap(), [1]);
}

#[test]
fn only_the_least_recently_used_pipelines_that_nothing_holds_are_evicted() {
    in_own_process(&[], || {
        tracing::subscriber::set_global_default(Counter).unwrap();
        let device = device();
        let stream = device.stream();
        let [held, in_graph, in_use, unused] = [0, 2, 4, 6].map(|offset| MANY + offset);
        let kernel = variant(&device, held);
        let mut value = stream.upload(&[1u32]).unwrap();
        let value = value.view_mut();
        let graph = stream.record(|recording| {
            let (kernel, args) = (variant(&device, in_graph), [Arg::read(value), Arg::none(), Arg::write(value)]);
            // SAFETY: the kernel touches one word of each view.
            unsafe { recording.launch(&kernel).args(&args).push(&[1u32, 0]).dispatch(1) }
        });
        let graph = graph.unwrap();
        let look_up = |number| drop(variant(&device, number));
        [in_use, unused].into_iter().for_each(look_up);

        let flood = || (0..MANY).flat_map(|number| [number, in_use]).for_each(look_up);
        assert_eq!(compilations_in(flood), MANY as usize);
        assert_eq!(compilations_in(|| [held, in_graph, in_use].into_iter().for_each(look_up)), 0);
        assert_eq!(variant(&device, held), kernel);
        // As many as a large model cycles through.
        assert_eq!(compilations_in(|| (MANY - 500..MANY).for_each(look_up)), 0);
        assert_eq!(compilations_in(|| [unused, 0, 1].into_iter().for_each(look_up)), 3);

        stream.replay(&graph).unwrap();
        assert_eq!(stream.to_vec(value).unwrap(), [in_graph]);
    });
}
