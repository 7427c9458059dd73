use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Arg, Buffer, Error, Feature, Result, Stream, View, ViewMut, raw};

/// A node of `follow.comp`: the next one's address, and a value in the low half of a word.
type Node = [u64; 2];

/// A list with a buffer for each node, the head last. The tail points at itself, since lavapipe loads through
/// a null pointer even in a loop that has ended.
fn list(stream: &Stream, values: impl IntoIterator<Item = u64>) -> Vec<Buffer<Node>> {
    let mut next = None;
    let node = |value| {
        // SAFETY: it is written at once.
        let mut node = unsafe { stream.uninit(1) }.unwrap();
        // SAFETY: `sum` declares every node.
        let own = unsafe { raw::address(&node) }.unwrap();
        stream.write(&[[next.replace(own).unwrap_or(own), value]], &mut node).unwrap();
        node
    };
    values.into_iter().map(node).collect()
}

fn value_of(node: &mut Buffer<Node>) -> ViewMut<'_, u32> {
    node.view_mut().cast().unwrap().slice(2..3).unwrap()
}

fn sum(stream: &Stream, nodes: &[Buffer<Node>], result: ViewMut<u32>) -> Result<()> {
    let kernel = follow::Kernel::new(stream.device())?;
    let reached: Vec<_> = nodes.iter().map(Arg::read).chain([Arg::write(result)]).collect();
    // SAFETY: the list has that many nodes, and they and the result are declared.
    unsafe {
        let (first, sum) = (raw::address(nodes.last().unwrap())?, raw::address(result)?);
        let push = follow::Push { first, sum, len: nodes.len() as u32 };
        kernel.launch(stream, push).reaches(&reached).dispatch(1)
    }
}

#[test]
fn a_kernel_follows_pointers_through_more_buffers_than_it_could_bind() {
    let device = device();
    let stream = device.stream();
    let mut result = stream.upload(&[7u32; 5]).unwrap();
    sum(&stream, &list(&stream, 1..=100), result.slice_mut(3..4).unwrap()).unwrap();
    assert_eq!(stream.to_vec(&result).unwrap(), [7, 7, 7, 5050, 7]);
}

#[test]
fn reached_views_order_streams_and_outlive_their_buffers() {
    let device = device_with(|builder| builder.streams(2));
    let [first, second] = device.streams().collect::<Vec<_>>().try_into().unwrap();
    let (mut nodes, mut result) = (list(&second, [1, 2]), second.zeros::<u32>(1).unwrap());
    first.copy(&churn(&first, 50), value_of(&mut nodes[0])).unwrap();
    sum(&second, &nodes, result.view_mut()).unwrap();
    drop(nodes);
    // These would take the nodes' memory, and on unified memory be written at once, if it were free.
    let _others = list(&second, [0, 0]);
    assert_eq!(first.to_vec(&result).unwrap(), [churn_on_cpu(50).wrapping_add(2)]);
}

#[test]
fn a_graph_places_barriers_by_reached_views_and_keeps_them_alive() {
    let device = device();
    let stream = device.stream();
    let (mut front, mut results) = (list(&stream, [1, 2]), stream.zeros::<u32>(2).unwrap());
    let back = list(&stream, [10]);
    let (a, b) = results.view_mut().split_at(1).unwrap();
    let independent = stream.record(|recording| sum(recording, &front, a).and(sum(recording, &back, b))).unwrap();
    let mut target = front[0].share();
    let dependent =
        stream.record(|recording| sum(recording, &back, value_of(&mut target)).and(sum(recording, &front, a))).unwrap();
    assert_eq!((independent.barrier_count(), dependent.barrier_count()), (0, 1));

    stream.fill(value_of(&mut front[1]), 5).unwrap();
    let in_use = device.memory().in_use;
    drop((front, back, target));
    assert_eq!(device.memory().in_use, in_use);
    stream.replay(&independent).unwrap();
    assert_eq!(stream.to_vec(&results).unwrap(), [6, 10]);
    stream.replay(&dependent).unwrap();
    assert_eq!(stream.to_vec(&results).unwrap(), [15, 10]);
}

#[test]
fn what_has_no_address_says_so() {
    let (device, other) = (device(), device_with(|builder| builder.without(Feature::BufferAddresses)));
    let (stream, foreign) = (device.stream(), other.stream().zeros::<u32>(1).unwrap());
    // SAFETY: no address is followed.
    let address = |view: View<u32>| unsafe { raw::address(view) };
    assert_eq!(address(stream.zeros(0).unwrap().view()), Ok(0));
    assert!(matches!(address(foreign.view()), Err(Error::Unsupported { feature: Feature::BufferAddresses, .. })));
    assert!(matches!(other.module(&FOLLOW), Err(Error::Unsupported { feature: Feature::BufferAddresses, .. })));

    let (kernel, mut result) = (kernel(&device, &FOLLOW), stream.zeros::<u32>(1).unwrap());
    let own = address(result.view()).unwrap();
    let push = follow::Push { first: own, sum: own, len: 0 };
    let result = Arg::write(&mut result);
    let reach = |stream: &Stream, view: View<u32>| {
        // SAFETY: the list is empty, and the result is declared.
        unsafe { stream.launch(&kernel).push(&push).reaches(&[result, Arg::read(view)]).dispatch(1) }
    };
    assert_invalid(reach(&stream, foreign.view()), "another device");
    let record = |recording: &Stream| {
        let temporary = recording.zeros::<u32>(1)?;
        assert_invalid(address(temporary.view()), "temporary");
        // SAFETY: no command is made with it.
        assert_invalid(unsafe { raw::buffer(&temporary) }, "temporary");
        reach(recording, temporary.view())
    };
    assert_invalid(stream.record(record), "temporary");
}
