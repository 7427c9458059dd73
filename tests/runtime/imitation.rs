//! Imitated devices, and the faults that they bring out.

use crate::common::{assert_invalid, child::in_own_process, device, device_with};
use crate::fixtures::*;
use lapilli::{Constant, DeviceClass, Error, Feature, Imitation, Limit, Workaround};

#[test]
fn an_imitation_makes_a_device_weaker_and_never_stronger() {
    let real = device();
    for &imitation in Imitation::ALL {
        let device = device_with(|builder| builder.imitate(imitation));
        let (caps, real) = (device.caps(), real.caps());
        assert!(Feature::ALL.iter().all(|&feature| real.has(feature) || !caps.has(feature)), "{imitation}");
        // Some drivers derive the sizes of memory from what is free at the time.
        for &limit in Limit::ALL.iter().filter(|limit| !matches!(limit, Limit::HeapSize | Limit::AllocationSize)) {
            let (weak, strong) = (caps.limit(limit), real.limit(limit));
            assert!(
                if limit == Limit::OffsetAlignment { weak >= strong } else { weak <= strong },
                "{imitation}: {limit}"
            );
        }
        assert!(caps.limit(Limit::SharedMemorySize) <= 48 << 10, "{imitation}");
        assert!(!caps.has(Feature::CooperativeMatrix), "{imitation}");
    }
}

#[test]
fn an_imitation_selects_its_entry_and_keeps_the_workarounds_of_the_real_driver() {
    use Imitation::{Apu, Floor, IntelArc, MoltenVk, SmallBar};
    let real = device().caps().entry().clone();
    let names = [
        (Floor, real.name),
        (MoltenVk, "apple_moltenvk"),
        (SmallBar, "amd_gcn"),
        (Apu, "amd_gcn"),
        (IntelArc, "intel"),
    ];
    for (imitation, name) in names {
        let entry = device_with(|builder| builder.imitate(imitation)).caps().entry().clone();
        assert_eq!(entry.name, name);
        assert!(Workaround::ALL.iter().all(|&workaround| entry.needs(workaround) || !real.needs(workaround)), "{name}");
    }
}

#[test]
fn a_setting_selects_an_entry_and_the_builder_wins() {
    in_own_process(&[("LAPILLI_DEVICE_ENTRY", "amd_rdna1"), ("LAPILLI_LIMITS", "")], || {
        let device = device();
        assert_eq!(device.caps().entry().class, DeviceClass::AmdRdna1);
        assert!(!device.caps().has(Feature::CooperativeMatrix) && device.caps().matrix_shapes().is_empty());
        assert_eq!(device_with(|builder| builder.device_entry("intel")).caps().entry().class, DeviceClass::Intel);
        let entry = device_with(|builder| builder.imitate(Imitation::MoltenVk)).caps().entry().clone();
        assert!(entry.class == DeviceClass::AmdRdna1 && entry.needs(Workaround::FixedArraySizes));
        assert_invalid(crate::common::builder().device_entry("intel_xe3").build(), "did you mean `intel_xe2`?");
    });
}

#[test]
fn an_apu_fills_both_device_heaps_and_goes_on_in_shared_memory() {
    let device = device_with(|builder| builder.imitate(Imitation::Apu));
    let (stream, len) = (device.stream(), 200 * MIB);
    assert!(device.caps().limit(Limit::HeapSize) > 1 << 30 && device.memory().free > 1 << 30);
    // Each device heap has room for one of these, and none for the last. Only their ends are touched.
    let buffers = [len, len, len, 2 * len].map(|len| {
        // SAFETY: only the bytes that are written here are read.
        let mut buffer = unsafe { stream.uninit::<u8>(len) }.unwrap();
        stream.write(&[1, 2, 3], buffer.slice_mut(len - 3..).unwrap()).unwrap();
        buffer
    });
    for buffer in &buffers {
        assert_eq!(stream.to_vec(buffer.slice(buffer.len() - 3..).unwrap()).unwrap(), [1, 2, 3]);
    }
    assert_eq!((device.memory().in_use, device.memory().spilled), (5 * len as u64, 0));

    // A lowered limit counts all the heaps together.
    let device = device_with(|builder| builder.imitate(Imitation::Apu).limit(Limit::HeapSize, 600 << 20));
    // SAFETY: none is read.
    let buffers = [(); 3].map(|()| unsafe { device.stream().uninit::<u8>(len) });
    assert!(matches!(buffers, [Ok(_), Ok(_), Err(Error::OutOfMemory { on_device: true, .. })]));
}

#[test]
fn the_environment_names_an_imitation_and_can_lower_it_further() {
    in_own_process(&[("LAPILLI_LIMITS", "max_workgroup_count=9, imitate=floor")], || {
        let device = device();
        let limits =
            [Limit::WorkgroupCount, Limit::StorageBufferRange, Limit::StorageBufferCount, Limit::OffsetAlignment];
        assert_eq!(limits.map(|limit| device.caps().limit(limit)), [9, 128 << 20, 16, 256]);
        assert_eq!(device.caps().max_workgroup_size(), [128, 128, 64]);
        assert!(!device.caps().has(Feature::SubgroupArithmetic));
    });
}

#[test]
fn the_imitation_of_moltenvk_refuses_to_resize_an_array_by_a_constant() {
    let device = device_with(|builder| builder.imitate(Imitation::MoltenVk));
    let module = device.module(&CONSTANTS).unwrap();
    module
        .kernel("main", &[Constant::new("DEPTH", 2u32), Constant::new("SHIFT", 5), Constant::new("FLIP", true)])
        .unwrap();
    for name in ["DEPTH", "workgroup_size_x"] {
        assert_invalid(module.kernel("main", &[Constant::new(name, 4u32)]), "sizes an array");
    }
}

#[test]
fn three_bytes_at_offset_five_of_non_coherent_memory_leave_their_neighbours() {
    let device = device_with(|builder| builder.imitate(Imitation::Floor));
    let stream = device.stream();
    let (mut buffer, mut pinned) = (stream.upload(&[9u8; 10]).unwrap(), device.pinned::<u8>(10).unwrap());
    stream.write(&[1, 2, 3], buffer.slice_mut(5..8).unwrap()).unwrap();
    assert_eq!(stream.to_vec(&buffer).unwrap(), [9, 9, 9, 9, 9, 1, 2, 3, 9, 9]);

    // The host's bytes and those of two transfers share one atom.
    pinned.as_mut_slice().unwrap().fill(7);
    stream.read_pinned(buffer.slice(5..8).unwrap(), &mut pinned, 5).unwrap().wait().unwrap();
    stream.read_pinned(buffer.slice(..1).unwrap(), &mut pinned, 1).unwrap();
    assert_eq!(pinned.as_slice().unwrap(), [7, 9, 7, 7, 7, 1, 2, 3, 7, 7]);

    pinned.as_mut_slice().unwrap()[6] = 4;
    stream.write_pinned(&pinned, 5, buffer.slice_mut(1..4).unwrap()).unwrap();
    assert_eq!(*stream.read(&buffer).unwrap().wait().unwrap(), [9, 1, 4, 3, 9, 1, 2, 3, 9, 9]);
}

#[test]
fn unflushed_writes_of_a_dropped_pinned_buffer_do_not_spoil_a_later_read() {
    let device = device_with(|builder| builder.imitate(Imitation::Floor).ring_size(4096));
    let (stream, data) = (device.stream(), random_bytes(3, 10_000));
    let buffer = stream.upload(&data).unwrap();
    device.pinned::<u8>(data.len()).unwrap().as_mut_slice().unwrap().fill(0xff);
    // This is too long for the ring, and so takes the memory that was just freed.
    assert!(*stream.read(&buffer).unwrap().wait().unwrap() == data);
}

#[test]
fn host_memory_is_not_bounded_by_a_small_bar() {
    let device = device_with(|builder| builder.imitate(Imitation::SmallBar));
    let (stream, len) = (device.stream(), 257 * MIB);
    let (mut pinned, buffer) = (device.pinned::<u8>(len).unwrap(), stream.upload(&[1u8, 2, 3]).unwrap());
    stream.read_pinned(&buffer, &mut pinned, len - 3).unwrap();
    assert_eq!(pinned.as_slice().unwrap()[len - 4..], [0, 1, 2, 3]);
}

#[test]
fn indices_past_two_and_four_gibibytes_are_right_or_the_buffer_is_refused() {
    for device in [device(), device_with(|builder| builder.imitate(Imitation::Floor))] {
        let stream = device.stream();
        for edge in [1usize << 31, 1 << 32] {
            // SAFETY: only the bytes that are written below are read.
            let mut buffer = match unsafe { stream.uninit::<u8>(edge + 4096) } {
                Err(Error::Limit { limit: Limit::AllocationSize, allowed, .. }) if allowed < edge as u64 + 4096 => {
                    continue;
                }
                Err(Error::OutOfMemory { asked: Some(asked), free: Some(free), .. }) if asked > free => continue,
                result => result.unwrap(),
            };
            let whole = buffer.view_mut();
            let (start, across) = (whole.slice(..16).unwrap(), whole.slice(edge - 8..edge + 8).unwrap());
            stream.fill(start, 1).unwrap();
            stream.write(&[2; 16], across).unwrap();
            stream.fill(across.slice(7..9).unwrap(), 3).unwrap();
            stream.copy(start.slice(..3).unwrap(), across.slice(9..12).unwrap()).unwrap();
            let last = across.slice(12..).unwrap().cast::<u32>().unwrap();
            affine(&stream, last.view(), 0, None, last).unwrap();
            assert_eq!(stream.to_vec(across).unwrap(), [2, 2, 2, 2, 2, 2, 2, 3, 3, 1, 1, 1, 6, 6, 6, 6]);
            assert_eq!(stream.to_vec(start).unwrap(), [1; 16]);
        }
    }
}
