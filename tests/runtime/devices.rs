use crate::common::{assert_invalid, builder, child::in_own_process, device, device_with};
use crate::fixtures::*;
use lapilli::{Device, DeviceKind, Error, Feature, Limit};

#[test]
fn every_adapter_is_described_and_opens_by_index_and_by_name() {
    for (index, adapter) in Device::adapters().unwrap().iter().enumerate() {
        assert!(!adapter.name().is_empty() && !adapter.driver().trim().is_empty());
        assert!(adapter.caps().limit(Limit::HeapSize) > 0 && adapter.caps().limit(Limit::StorageBufferCount) >= 16);
        assert_eq!(device_with(|builder| builder.adapter(index)).adapter().name(), adapter.name());
        assert_eq!(
            device_with(|builder| builder.adapter(&*adapter.name().to_uppercase())).adapter().name(),
            adapter.name()
        );
    }
}

#[test]
fn an_adapters_ids_are_those_that_vulkan_reports() {
    let device = device();
    // SAFETY: the handles are only queried, while the device is open.
    let properties = unsafe {
        let handles = lapilli::raw::handles(&device);
        handles.instance.get_physical_device_properties(handles.physical_device)
    };
    let adapter = device.adapter();
    assert_eq!((adapter.vendor_id(), adapter.device_id()), (properties.vendor_id, properties.device_id));
}

#[test]
fn a_software_device_is_not_opened_unasked() {
    in_own_process(&[("LAPILLI_DEVICE", "")], || {
        let has_gpu = Device::adapters().unwrap().iter().any(|adapter| adapter.kind() != DeviceKind::Software);
        match builder().build() {
            Ok(device) => assert_ne!(device.adapter().kind(), DeviceKind::Software),
            Err(error) => assert!(!has_gpu && matches!(error, Error::NoDevice { .. }), "{error}"),
        }
    });
}

#[test]
fn the_environment_names_a_device_and_the_builder_overrides_it() {
    in_own_process(&[("LAPILLI_DEVICE", "no such card")], || {
        let (error, first) = (builder().build().unwrap_err(), &Device::adapters().unwrap()[0]);
        assert!(
            matches!(&error, Error::NoDevice { reason, .. } if reason.contains("no such card") && reason.contains(first.name()))
        );
        assert_eq!(device_with(|builder| builder.adapter(0)).adapter().name(), first.name());
    });
}

#[test]
fn the_environment_gives_an_index_and_lowers_limits() {
    in_own_process(&[("LAPILLI_DEVICE", " 0 "), ("LAPILLI_LIMITS", "max_workgroup_count=77, timestamps=0")], || {
        let device = builder().build().unwrap();
        assert_eq!((device.caps().limit(Limit::WorkgroupCount), device.caps().has(Feature::Timestamps)), (77, false));
    });
}

#[test]
fn a_loader_with_no_driver_says_what_to_install() {
    let nowhere = "no-such-driver.json";
    in_own_process(&[("VK_DRIVER_FILES", nowhere), ("VK_ICD_FILENAMES", nowhere)], || {
        for error in [Device::adapters().unwrap_err(), builder().build().unwrap_err()] {
            assert!(matches!(error, Error::NoDevice { .. }) && error.to_string().contains("install"), "{error}");
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn no_loader_says_what_to_install() {
    // An empty file of the loader's name, first on the search path, hides the real one.
    let folder = std::env::temp_dir().join(format!("lapilli-no-loader-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libvulkan.so.1"), "").unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    in_own_process(&[("LD_LIBRARY_PATH", &path)], || {
        let error = builder().build().unwrap_err();
        assert!(matches!(error, Error::NoLoader { .. }) && error.to_string().contains("libvulkan1"), "{error}");
    });
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_bad_setting_is_named() {
    assert_invalid(builder().ring_size(10).build(), "ring_size");
    assert_invalid(builder().limit(Limit::StorageBufferRange, 0).build(), "max_storage_buffer_range");
    assert!(matches!(builder().adapter(99).build(), Err(Error::NoDevice { .. })));
}

#[test]
fn handles_keep_the_device_open_and_drop_in_any_order() {
    let stream = builder().allow_software(true).build().unwrap().stream();
    let state = churn(&stream, 20);
    let read = stream.read(&state).unwrap();
    drop((stream, state));
    let guard = std::thread::spawn(move || read.wait().unwrap()).join().unwrap();
    assert_eq!(*guard, [churn_on_cpu(20)]);
}

#[test]
fn eight_threads_open_and_drop_devices_with_work_in_flight() {
    std::thread::scope(|scope| {
        for seed in 0..8 {
            scope.spawn(move || {
                // With no validation layer, since old ones crash here themselves.
                let (device, data) =
                    (crate::common::builder().allow_software(true).build().unwrap(), random_bytes(seed, 1000));
                let stream = device.stream();
                assert_eq!(stream.to_vec(&stream.upload(&data).unwrap()).unwrap(), data);
                churn(&stream, 3);
            });
        }
    });
}

#[test]
fn one_device_refuses_what_belongs_to_another() {
    let (ours, theirs) = (device(), device());
    let stream = ours.stream();
    assert_eq!(std::collections::HashSet::from([&*ours, stream.device(), &*theirs]).len(), 2);
    let (mut own, mut foreign) = (stream.zeros::<u32>(256).unwrap(), theirs.stream().zeros::<u32>(256).unwrap());
    assert_invalid(stream.copy(&foreign, &mut own), "another device");
    assert_invalid(stream.write(&[0; 256], &mut foreign), "another device");
    assert_invalid(stream.fill(&mut foreign, 1), "another device");
    assert_invalid(stream.read(&foreign), "another device");
    assert_invalid(stream.write_pinned(&theirs.pinned(256).unwrap(), 0, &mut own), "another device");
    assert_invalid(affine(&stream, foreign.view(), 0, None, own.view_mut()), "another device");
    let kernel = kernel(&theirs, &INCREMENT);
    // SAFETY: one workgroup touches 256 words.
    assert_invalid(
        unsafe { stream.launch(&kernel).args(&[lapilli::Arg::write(&mut own)]).dispatch(1) },
        "another device",
    );
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_device_never_wakes_and_a_dropped_one_leaves_no_thread() {
    /// How often each of our threads has been switched to.
    fn switches() -> Vec<String> {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
        let ours = statuses.filter(|status| status.starts_with("Name:\tlapilli-"));
        ours.map(|status| status.lines().filter(|line| line.contains("ctxt_switches")).collect()).collect()
    }
    let pause = || std::thread::sleep(std::time::Duration::from_millis(100));

    in_own_process(&[], || {
        let device = device();
        let stream = device.stream();
        smol::block_on(async { stream.read(&churn(&stream, 5))?.await }).unwrap();
        let is_still = |_| {
            let before = switches();
            pause();
            before.len() >= 2 && before == switches()
        };
        assert!((0..100).any(is_still));
        drop(stream);
        drop(device);
        assert!((0..100).inspect(|_| pause()).any(|_| switches().is_empty()));
    });
}

/// Alone in its process, so that no other test's device keeps the driver loaded.
#[test]
fn the_driver_is_still_found_after_many_instances_have_come_and_gone() {
    in_own_process(&[], || {
        let first = Device::adapters().unwrap().len();
        (0..40).for_each(|round| assert_eq!(Device::adapters().map(|found| found.len()), Ok(first), "{round}"));
    });
}
