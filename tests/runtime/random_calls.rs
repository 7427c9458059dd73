//! Safe calls with random arguments never panic, and never raise a validation message.

use crate::common::device_with;
use crate::common::outcomes::{Outcomes, size};
use bytemuck::Pod;
use fastrand::Rng;
use lapilli::{Buffer, DeviceBuilder, Graph, Imitation, Limit, PendingRead, Result, Stream, Ticket, ViewMut};

/// The calls draw on two devices, and on handles that other calls left, temporaries of graphs among them.
struct Caller {
    rng: Rng,
    streams: Vec<Stream>,
    buffers: Vec<Buffer<u8>>,
    graphs: Vec<Graph>,
    tickets: Vec<Ticket>,
    reads: Vec<PendingRead<u8>>,
    outcomes: Outcomes,
}

/// Adds an item, which past a few takes the place of another.
fn keep<T>(rng: &mut Rng, items: &mut Vec<T>, item: Option<T>) {
    items.extend(item);
    if items.len() > 6 {
        items.swap_remove(rng.usize(..6));
    }
}

fn view<'a, T: Pod>(rng: &mut Rng, buffer: &'a mut Buffer<u8>, len: usize) -> Result<ViewMut<'a, T>> {
    let start = rng.usize(..80) * align_of::<T>();
    let (start, bytes) = (size(rng, start), size(rng, len * size_of::<T>()));
    let view = buffer.slice_mut(start..)?;
    if rng.bool() { view.slice(..bytes)? } else { view.split_at(bytes)?.0 }.cast()
}

impl Caller {
    fn stream(&mut self) -> Stream {
        // The last is the other device's.
        let count = self.streams.len() - usize::from(self.rng.u32(..8) > 0);
        self.streams[self.rng.usize(..count)].clone()
    }

    fn call(&mut self, stream: &Stream, depth: u32) {
        match self.rng.u32(..24) {
            0 if depth < 2 => {
                let graph = stream.record(|recording| {
                    (0..self.rng.u32(..12)).for_each(|_| self.call(recording, depth + 1));
                    // A recording stream may be kept for too long.
                    self.streams[0] = if self.rng.u32(..8) == 0 { recording } else { &self.streams[1] }.clone();
                    Ok(())
                });
                keep(&mut self.rng, &mut self.graphs, self.outcomes.note("record", graph));
            }
            1..3 => {
                let len = self.rng.usize(3000..20_000);
                let buffer = self.outcomes.note("zeros", stream.zeros(size(&mut self.rng, len)));
                keep(&mut self.rng, &mut self.buffers, buffer);
            }
            3..6 => self.order(stream),
            6..12 => self.transfer::<u8>(stream),
            12..15 => self.transfer::<u16>(stream),
            15..18 => self.transfer::<[u8; 3]>(stream),
            18..21 => self.transfer::<u32>(stream),
            _ => self.transfer::<[u64; 3]>(stream),
        }
    }

    fn order(&mut self, stream: &Stream) {
        let Self { rng, outcomes, graphs, tickets, reads, .. } = self;
        let ticket = match (rng.u32(..7), rng.choice(&*graphs), rng.choice(&*tickets)) {
            (0, Some(graph), _) => outcomes.note("replay", stream.replay(graph)),
            (1, Some(graph), _) => outcomes.note("try_replay", stream.try_replay(graph)).flatten(),
            (2, Some(graph), _) => outcomes.note("measure", stream.measure(graph, rng.usize(..3))).and(None),
            (3, _, Some(ticket)) => outcomes.note("wait_for", stream.wait_for(ticket)).and(None),
            (4, ..) => return reads.pop().map_or((), |read| drop(read.wait().unwrap())),
            (5, ..) => return stream.device().trim().unwrap(),
            _ => outcomes.note("flush", stream.flush()),
        };
        keep(rng, tickets, ticket);
    }

    fn transfer<T: Pod>(&mut self, stream: &Stream) {
        let other = self.stream();
        let Self { rng, outcomes, buffers, reads, .. } = self;
        let [mut a, mut b] = [(); 2].map(|()| rng.choice(&*buffers).unwrap().share());
        let longest = [4, 100, 6000 / size_of::<T>()][rng.usize(..3)];
        let len = rng.usize(..longest);
        let views = view::<T>(rng, &mut a, len).and_then(|a| Ok((a, view::<T>(rng, &mut b, len)?)));
        let Some((a, b)) = outcomes.note("view", views) else { return };
        let value = bytemuck::pod_read_unaligned(&rng.u128(..).to_le_bytes().repeat(2)[..size_of::<T>()]);
        let (mut host, start) = (vec![value; size(rng, len).min(9000)], size(rng, 1));
        let pinned_len = size(rng, len + 1);
        let pinned = || other.device().pinned::<T>(pinned_len);
        let (call, result) = match rng.u32(..10) {
            0 => ("write", stream.write(&host, a)),
            1 => (
                "write_with",
                stream.write_with(a, |_, piece| {
                    piece.fill(value);
                    Ok(())
                }),
            ),
            2 => ("fill", stream.fill(a, value)),
            3 => ("copy", stream.copy(a, b)),
            4 => ("copy_across", stream.copy_across(&other, a, b)),
            5 => ("read_into", stream.read_into(a, &mut host)),
            6 => ("to_vec", stream.to_vec(a).map(drop)),
            7 => ("read", stream.read(a.cast::<u8>().unwrap()).map(|read| keep(rng, reads, Some(read)))),
            8 => ("write_pinned", pinned().and_then(|pinned| stream.write_pinned(&pinned, start, a)).map(drop)),
            _ => ("read_pinned", pinned().and_then(|mut pinned| stream.read_pinned(a, &mut pinned, start)).map(drop)),
        };
        outcomes.note(call, result);
    }
}

fn call_at_random(seed: u64, configure: impl Fn(DeviceBuilder) -> DeviceBuilder) {
    // Without this bound, a random size could take gigabytes.
    let open =
        |streams| device_with(|builder| configure(builder).limit(Limit::AllocationSize, 1 << 26).streams(streams));
    let (device, other) = (open(2), open(1));
    let mut caller = Caller {
        rng: Rng::with_seed(seed),
        streams: [device.stream()].into_iter().chain(device.streams()).chain([other.stream()]).collect(),
        buffers: vec![device.stream().zeros(10_000).unwrap()],
        graphs: Vec::new(),
        tickets: Vec::new(),
        reads: Vec::new(),
        outcomes: Outcomes::default(),
    };
    for _ in 0..12_000 {
        let stream = caller.stream();
        caller.call(&stream, 0);
    }
    caller.outcomes.assert_mixed(18);
    for stream in &caller.streams[1..] {
        stream.finish().unwrap();
    }
}

#[test]
fn random_calls_succeed_or_are_refused() {
    call_at_random(1, |builder| builder);
}

#[test]
fn random_calls_succeed_or_are_refused_on_a_cramped_device() {
    call_at_random(2, |builder| {
        let builder = builder.imitate(Imitation::Floor).ring_size(4096).limit(Limit::HeapSize, 256 << 10);
        builder.limit(Limit::StorageBufferRange, 1024).limit(Limit::WorkgroupCount, 2)
    });
}
