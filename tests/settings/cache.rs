use crate::child::{User, assert_says, files, finish, write};
use crate::common::device_with;
use crate::fixtures::{AFFINE, affine, affine_on_cpu};
use lapilli::{Constant, Device, Feature};
use std::fs;

const FOUND: &str = "found `affine` in the cache";

/// Compiles one kernel and checks its result.
fn compute(device: &Device) {
    let stream = device.stream();
    let (source, mut result) = (stream.upload(&[5u32]).unwrap(), stream.upload(&[0u32]).unwrap());
    affine(&stream, source.view(), 2, None, result.view_mut()).unwrap();
    assert_eq!(stream.to_vec(&result).unwrap(), [affine_on_cpu(5, 2)]);
}

/// It takes two pipelines on any device, since a kernel makes its transfers.
fn program() {
    compute(&device_with(|builder| builder.cache(true).without(Feature::UnifiedMemory)));
}

fn compile(device: &Device, multipliers: std::ops::Range<u32>) {
    for multiplier in multipliers {
        let constants = [Constant::new("MULTIPLIER", multiplier), Constant::new("workgroup_size_x", 64u32)];
        device.module(&AFFINE).unwrap().kernel("main", &constants).unwrap();
    }
}

#[test]
fn the_next_run_finds_a_pipeline_unless_the_device_differs() {
    let user = User::of(program);
    assert!(!user.run(&[]).contains(FOUND));
    assert_eq!(files(user.cache_dir(), "pipeline").len(), 2);
    assert_says(&user.run(&[]), FOUND);
    assert!(!user.run(&[("LAPILLI_LIMITS", "max_workgroup_count=99")]).contains(FOUND));
}

#[test]
fn a_pipeline_that_is_truncated_corrupt_or_from_another_driver_is_ignored_and_rebuilt() {
    let user = User::of(program);
    user.run(&[]);
    user.run(&[("LAPILLI_LIMITS", "max_workgroup_count=99"), ("LAPILLI_CACHE_DIR", &user.path("other"))]);
    let foreign = fs::read(&files(user.path("other"), "pipeline")[0]).unwrap();
    type Damage<'a> = &'a dyn Fn(&mut Vec<u8>);
    let damages: [Damage; 4] =
        [&Vec::clear, &|bytes| bytes.truncate(bytes.len() / 2), &|bytes| *bytes.last_mut().unwrap() ^= 1, &|bytes| {
            bytes.clone_from(&foreign)
        }];
    for damage in damages {
        for path in files(user.cache_dir(), "pipeline") {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            write(&path, bytes);
        }
        let output = user.run(&[]);
        assert!(output.contains("warning: ignored") && !output.contains(FOUND), "{output}");
        assert_says(&user.run(&[]), FOUND);
    }
}

#[test]
fn processes_that_write_at_once_keep_each_others_pipelines() {
    let user = User::of(|| {
        let first = std::env::var("FIRST").unwrap().parse().unwrap();
        compile(&device_with(|builder| builder.cache(true)), first..first + 10);
    });
    let children = ["0", "5", "10", "0"].map(|first| user.start(&[("FIRST", first)]));
    let output = children.map(finish).concat();
    assert!(!output.contains("warning"), "{output}");
    assert_eq!((files(user.cache_dir(), "pipeline").len(), files(user.cache_dir(), "tmp").len()), (20, 0));
    assert_eq!(user.run(&[("FIRST", "7")]).matches(FOUND).count(), 10);
}

#[test]
fn a_folder_that_cannot_be_made_or_written_gives_one_warning() {
    let user = User::of(|| {
        let device = device_with(|builder| builder.cache(true));
        compile(&device, 10..13);
        compute(&device);
    });
    write(user.path("file"), "");
    let mut folders = vec![user.path("file/cache")];
    // Permissions do not bind root, who may be running the tests.
    let read_only = user.path("read-only");
    fs::create_dir(&read_only).unwrap();
    let mut permissions = fs::metadata(&read_only).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&read_only, permissions).unwrap();
    folders.extend(fs::write(user.path("read-only/probe"), "").is_err().then_some(read_only));
    for folder in folders {
        let output = user.run(&[("LAPILLI_CACHE_DIR", &folder)]);
        assert_eq!(output.matches("warning: cannot write to the cache folder").count(), 1, "{output}");
    }
}

#[test]
fn a_cache_that_is_turned_off_is_neither_written_nor_read() {
    let user = User::of(|| compute(&Device::builder().allow_software(true).build().unwrap()));
    user.run(&[("LAPILLI_CACHE", "off")]);
    assert!(!user.cache_dir().exists());
    user.run(&[]);
    assert!(user.cache_dir().exists() && !user.run(&[("LAPILLI_CACHE", "off")]).contains(FOUND));
}

#[test]
fn opening_a_device_touches_no_folder_and_a_missing_one_is_made_when_needed() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("not/there");
    let device = device_with(|builder| builder.cache(true).cache_dir(&folder));
    device.flush_cache();
    assert!(!folder.exists());
    for count in 1..3 {
        compile(&device, count..count + 1);
        device.flush_cache();
        assert_eq!(files(&folder, "pipeline").len(), 1);
        fs::remove_dir_all(&folder).unwrap();
    }
}

#[test]
fn a_device_that_is_never_dropped_saves_its_pipelines() {
    let folder = tempfile::tempdir().unwrap();
    let device = device_with(|builder| builder.cache(true).cache_dir(folder.path()));
    compile(&device, 0..3);
    let pause = |_: &i32| std::thread::sleep(std::time::Duration::from_millis(10));
    assert!((0..6000).inspect(pause).any(|_| files(&folder, "pipeline").len() == 3));
}

#[test]
fn the_cache_stays_within_its_size() {
    const SIZE: u64 = 64 << 10;
    let folder = tempfile::tempdir().unwrap();
    compile(&device_with(|builder| builder.cache(true).cache_dir(folder.path()).cache_size(SIZE)), 0..40);
    let size = |path: &std::path::PathBuf| path.metadata().unwrap().len().next_multiple_of(4096);
    let total: u64 = files(&folder, "pipeline").iter().map(size).sum();
    assert!((1..=SIZE).contains(&total), "{total}");
}
