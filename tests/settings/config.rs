use crate::child::{User, assert_says, write};
use crate::common::{assert_invalid, builder, device_with};
use lapilli::{Device, DeviceBuilder, Feature, Limit};

/// Prints the size of a ring and whether a limit was lowered, or else the error.
fn describe(builder: DeviceBuilder) {
    let describe = |device: Device| {
        let stream = device.stream();
        drop(stream.upload(&[1u8; 1 << 20]).unwrap());
        stream.finish().unwrap();
        let count = device.caps().limit(Limit::WorkgroupCount);
        format!("ring {} MiB, limited {}", device.memory().host >> 20, count == 77)
    };
    let opened = builder.allow_software(true).without(Feature::UnifiedMemory).build();
    eprintln!("{}", opened.map_or_else(|error| error.to_string(), describe));
}

const FILE: &str = r#"{"ring_size": "96 MiB", "limits": {"max_workgroup_count": 77}}"#;

#[test]
fn the_environment_overrides_the_file_in_the_platforms_folder() {
    let user = User::of(|| describe(Device::builder()));
    assert_says(&user.run(&[]), "ring 64 MiB, limited false");
    write(user.config_file(), FILE);
    let output = user.run(&[]);
    assert_says(&output, "ring 96 MiB, limited true");
    assert_says(&output, "ring_size is 96 MiB, from ");
    let output = user.run(&[("LAPILLI_RING_SIZE", "80M"), ("LAPILLI_LIMITS", "float64=0")]);
    assert_says(&output, "ring 80 MiB, limited true");
    assert!(!output.contains("96 MiB"), "{output}");
}

#[test]
fn the_builder_overrides_both() {
    let user = User::of(|| describe(Device::builder().ring_size(72 << 20).verbose(false)));
    write(user.config_file(), FILE);
    let output = user.run(&[("LAPILLI_RING_SIZE", "80M")]);
    assert_says(&output, "ring 72 MiB, limited true");
    assert!(!output.contains("lapilli:"), "{output}");
}

#[test]
fn a_variable_names_another_file() {
    let user = User::of(|| describe(Device::builder()));
    write(user.config_file(), "not even JSON");
    write(user.path("xdg/lapilli/config.json"), FILE);
    assert_says(&user.run(&[("LAPILLI_CONFIG", &user.path("xdg/lapilli/config.json"))]), "ring 96 MiB");
    if cfg!(target_os = "linux") {
        assert_says(&user.run(&[("XDG_CONFIG_HOME", &user.path("xdg"))]), "ring 96 MiB");
        assert_says(&user.run(&[("XDG_CONFIG_HOME", "relative")]), "config.json: it is not valid JSON");
    }
}

#[test]
fn a_host_can_turn_the_file_off() {
    let user = User::of(|| describe(Device::builder().read_config_file(false)));
    write(user.config_file(), FILE);
    assert_says(&user.run(&[("LAPILLI_RING_SIZE", "80M")]), "ring 80 MiB, limited false");
    assert_says(&user.run(&[("LAPILLI_CONFIG", "missing.json")]), "ring 64 MiB, limited false");
}

#[test]
fn a_host_can_turn_the_environment_off() {
    let user = User::of(|| describe(Device::builder().read_environment(false)));
    write(user.config_file(), FILE);
    let variables = [("LAPILLI_RING_SIZE", "80M"), ("LAPILLI_DEVICES", "9"), ("LAPILLI_CONFIG", "missing.json")];
    assert_says(&user.run(&variables), "ring 96 MiB, limited true");
}

#[test]
fn a_mistake_is_named_with_its_file_or_variable() {
    let user = User::of(|| describe(Device::builder()));
    assert_says(&user.run(&[("LAPILLI_TIMEOUT", "soon")]), "LAPILLI_TIMEOUT: it takes a time");
    assert_says(
        &user.run(&[("LAPILLI_CONFIG", "missing.json")]),
        "missing.json: the configuration file cannot be read",
    );
    assert_says(&user.run(&[("LAPILLI_DEVICE", "99")]), "the choice comes from LAPILLI_DEVICE");
    write(user.config_file(), r#"{"ringsize": 4096}"#);
    assert_says(&user.run(&[]), "config.json: `ringsize` is not known; did you mean `ring_size`?");
}

#[test]
fn the_validation_layer_can_be_turned_on_from_outside() {
    let user = User::of(|| describe(Device::builder()));
    // With the layer hidden, asking for it shows.
    let empty = user.path("");
    assert_says(&user.run(&[("VK_LAYER_PATH", &empty), ("LAPILLI_VALIDATION", "1")]), "validation layer is missing");
    assert_says(&user.run(&[("VK_LAYER_PATH", &empty), ("LAPILLI_VALIDATION", "0")]), "ring 64 MiB");
}

#[test]
fn a_host_can_name_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.json");
    write(&path, FILE);
    let device = device_with(|builder| builder.read_config_file(true).config_file(&path));
    assert_eq!(device.caps().limit(Limit::WorkgroupCount), 77);
    assert_invalid(builder().read_config_file(true).config_file(folder.path()).build(), "cannot be read");
    assert_invalid(builder().cache_dir("").build(), "cache_dir");
}
