//! A cache file opens only if it is exactly what would have been written.

#![no_main]

#[path = "../../../src/cache/record.rs"]
mod record;

use record::{Key, Kind};
use twox_hash::XxHash64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let key = Key { kind: Kind::Pipeline, hash: 7 };
    assert_eq!(key.open(&key.seal(bytes)), Ok(bytes));

    // No search finds a checksum, so the fields behind it are also tried with a right one.
    let checked = [&key.seal(&[])[..8], &XxHash64::oneshot(0, bytes).to_le_bytes(), bytes].concat();
    for file in [bytes, &checked] {
        if let Ok(payload) = key.open(file) {
            assert_eq!(key.seal(payload), file);
        }
    }

    // Files that pass this may be deleted.
    let name = String::from_utf8_lossy(bytes);
    assert!(!record::is_ours(&name) || u64::from_str_radix(&name[..16], 16).is_ok());
});
