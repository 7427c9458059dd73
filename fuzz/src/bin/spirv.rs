//! Reflection gives an interface or an error for any bytes, and any values of the constants.

#![no_main]

#[path = "../../../src/reflect/mod.rs"]
mod reflect;

use reflect::interface::Interface;
use reflect::outline::Outline;
use reflect::spirv::Words;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(words) = Words::new(bytes) else { return };
    let Ok(outline) = Outline::new(&words) else { return };
    // The header's third word names the compiler, and means nothing to reflection.
    for value in [None, Some(0), Some(u32::MAX), Some(words.as_slice()[2])] {
        let constants: Vec<_> = outline.constants.iter().map(|constant| value.unwrap_or(constant.default)).collect();
        for entry in &outline.entry_points {
            if let Err(reason) = Interface::new(&words, &outline, entry, &constants) {
                assert!(!reason.is_empty());
            }
        }
    }
});
