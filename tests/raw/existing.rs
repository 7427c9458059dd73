use crate::application::Application;
use crate::common::{assert_invalid, builder};
use crate::fixtures::*;
use lapilli::raw::{self, ExistingDevice};
use lapilli::{Error, Feature};
use std::sync::Arc;

#[test]
fn work_runs_on_an_applications_device_which_outlives_ours() {
    let application = Application::new();
    for features in [&[][..], &[Feature::BufferAddresses]] {
        // SAFETY: the application enabled these, and is dropped last.
        let device = unsafe { application.existing().features(features).open(builder().streams(2)) }.unwrap();
        for feature in [Feature::BufferAddresses, Feature::PushDescriptors, Feature::Int64, Feature::FullSubgroups] {
            assert_eq!(device.caps().has(feature), features.contains(&feature), "{feature}");
        }
        // SAFETY: the handle is only compared.
        assert_eq!(unsafe { raw::handles(&device) }.device.handle(), application.device.handle());

        let [first, second] = device.streams().collect::<Vec<_>>().try_into().unwrap();
        let mut state = churn(&first, 20);
        let view = state.view_mut();
        for _ in 0..20 {
            affine(&second, view.view(), 1, None, view).unwrap();
            second.flush().unwrap();
            // SAFETY: the queue is locked.
            unsafe { application.device.queue_wait_idle(*application.queue.lock().unwrap()) }.unwrap();
        }
        assert_eq!(first.to_vec(view).unwrap(), [(0..20).fold(churn_on_cpu(20), |x, _| affine_on_cpu(x, 1))]);
    }
}

#[test]
fn the_owner_goes_after_the_last_buffer() {
    let application = Arc::new(Application::new());
    // SAFETY: the owner keeps the handles valid.
    let device = unsafe { application.existing().owner(application.clone()).open(builder()) }.unwrap();
    let (state, watcher) = (churn(&device.stream(), 20), Arc::downgrade(&application));
    drop((application, device));
    assert_eq!(watcher.strong_count(), 1);
    drop(state);
    assert_eq!(watcher.strong_count(), 0);
}

#[test]
fn a_missing_queue_a_wrong_family_and_an_absent_feature_are_named() {
    let application = Application::new();
    let Application { entry, instance, physical, device, family, queue, .. } = &application;
    // SAFETY: the handles are valid, and each mistake is found before the device is used.
    let open = |existing: ExistingDevice| unsafe { existing.open(builder()) };
    assert_invalid(open(ExistingDevice::new(entry, instance, *physical, device, *family)), "no queue");
    assert_invalid(
        open(application.existing().api_version(lapilli::raw::ash::vk::API_VERSION_1_1)),
        "below Vulkan 1.2",
    );
    let error = open(ExistingDevice::new(entry, instance, *physical, device, 99).queue(queue.clone())).unwrap_err();
    assert!(error.to_string().contains("no compute queue in family 99"), "{error}");

    let caps = builder().read_environment(false).adapter(open(application.existing()).unwrap().adapter().name());
    let caps = caps.build().unwrap().caps().clone();
    // A card lacks unified memory, and no other device has all the matrix extensions.
    let absent = *Feature::ALL.iter().find(|&&feature| !caps.has(feature)).unwrap();
    let result = open(application.existing().features(&[absent]));
    assert!(matches!(result, Err(Error::Unsupported { feature, .. }) if feature == absent));
}
