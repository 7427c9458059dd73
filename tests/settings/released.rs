//! The settings file and the cache files of the released version, commit b2221a8, still open.
//!
//! The files are built here from that version's documented formats, with none of lapilli's code. A cache file's name
//! depends on the device and its driver, so each test takes the name from a file that the present code writes.

use crate::child::{User, assert_says, files, write};
use crate::common::{TestDevice, device_with};
use crate::fixtures::AFFINE;
use lapilli::{Device, Feature, Limit};
use std::fs;
use std::path::Path;
use std::time::Duration;
use twox_hash::XxHash64;

/// Every key of the released version, with a value in each of the documented forms.
const SETTINGS: &str = r#"{
  "version": 1,
  "device": null,
  "allow_software": true,
  "limits": { "cooperative_matrix": false, "max_workgroup_count": 77 },
  "pool_limit": "1 GiB",
  "spill_to_host": "off",
  "ring_size": "500 MB",
  "timeout": "10 min",
  "tuning_budget": "5 s",
  "cache": false,
  "cache_dir": "~/cache",
  "cache_size": 268435456,
  "dump_dir": "dumps",
  "profile": null,
  "debug_labels": null,
  "canary": true,
  "fault": null,
  "validation": false,
  "verbose": true
}"#;

/// The length of a version 1 envelope, which the payload follows.
const ENVELOPE_LEN: usize = 28;

/// Replaces the folder's only file of this kind with a version 1 record. `payload` receives the present payload.
fn replace_record(folder: impl AsRef<Path>, kind: &str, payload: impl FnOnce(&[u8]) -> Vec<u8>) {
    let [path] = &files(folder, kind)[..] else { panic!("expected one {kind} file") };
    let name = path.file_name().unwrap().to_str().unwrap();
    let hash = u64::from_str_radix(name.strip_suffix(&format!(".v1.{kind}")).unwrap(), 16).unwrap();
    let payload = payload(&fs::read(path).unwrap()[ENVELOPE_LEN..]);
    let body = [&1u32.to_le_bytes()[..], &hash.to_le_bytes(), &payload].concat();
    write(path, [b"lapilli\x01", &XxHash64::oneshot(0, &body).to_le_bytes(), &body[..]].concat());
}

/// A small heap keeps the throughput measurement quick on a software device.
fn open(folder: &Path) -> TestDevice {
    device_with(|builder| builder.limit(Limit::HeapSize, 64 << 20).cache(true).cache_dir(folder))
}

#[test]
fn a_released_settings_file_takes_effect() {
    let user = User::of(|| {
        let device = Device::builder().build().unwrap();
        assert_eq!(device.caps().limit(Limit::WorkgroupCount), 77);
        assert!(!device.caps().has(Feature::CooperativeMatrix));
    });
    write(user.config_file(), SETTINGS);
    let output = user.run(&[]);
    for setting in ["pool_limit is 1 GiB", "ring_size is 500 MB", "timeout is 10 min", "tuning_budget is 5 s"] {
        assert_says(&output, setting);
    }
}

#[test]
fn a_released_pipeline_record_is_found() {
    let user = User::of(|| {
        let device = device_with(|builder| builder.cache(true));
        device.module(&AFFINE).unwrap().kernel("main", &[]).unwrap();
    });
    user.run(&[]);
    replace_record(user.cache_dir(), "pipeline", |data| {
        // The payload is the driver's own data, which starts with a 32-byte `VkPipelineCacheHeaderVersionOne`.
        assert_eq!(data[..8], [32u32, 1].map(u32::to_le_bytes).concat());
        data.to_vec()
    });
    assert_says(&user.run(&[]), "found `affine` in the cache");
}

#[test]
fn a_released_tuning_record_gives_its_winner_with_no_trial() {
    let folder = tempfile::tempdir().unwrap();
    // Returns the winner and the number of trials.
    let choose = || {
        let device = open(folder.path());
        let stream = device.stream();
        let mut buffer = stream.zeros::<u32>(1).unwrap();
        let mut trials = 0;
        let choice = stream.tune("fill").budget(Duration::MAX).choose(&[10u32, 20, 30], |trial, &value| {
            trials += 1;
            trial.fill(&mut buffer, value)
        });
        (*choice.unwrap().candidate, trials)
    };
    choose();
    for (index, winner) in [(2u32, 30), (1, 20)] {
        // The number of candidates that were tried, and the index of the fastest.
        replace_record(folder.path(), "tuning", |_| [3, index].map(u32::to_le_bytes).concat());
        assert_eq!(choose(), (winner, 0));
    }
}

#[test]
fn a_released_throughput_record_gives_its_rates() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).throughput().unwrap();
    replace_record(folder.path(), "throughput", |_| [3e12, 5e11].map(f64::to_le_bytes).concat());
    let throughput = open(folder.path()).throughput().unwrap();
    assert_eq!([throughput.flops_per_second, throughput.bytes_per_second], [3e12, 5e11]);
}
