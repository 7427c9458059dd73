//! The versions of ggml that the plug-in loads in, and what differs between them.
//!
//! ggml changes its back-end tables between releases, mostly with no change of `GGML_BACKEND_API_VERSION`. So a version
//! is in [`ABIS`] only once `scripts/llama --check-headers` has passed on its source. What all of them share is in
//! [`ffi`](crate::ffi).

#![forbid(unsafe_code)]

use std::fmt;
use std::ops::RangeInclusive;

/// The major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

/// The layouts that a range of versions has in common.
#[derive(Debug)]
pub struct Abi {
    /// Every release in this range has been checked.
    pub versions: RangeInclusive<Version>,
    /// `GGML_BACKEND_API_VERSION`.
    pub api_version: i32,
    /// `GGML_OP_COUNT`, `GGML_UNARY_OP_COUNT` and `GGML_GLU_OP_COUNT`. Asking ggml for a name past them is an overrun.
    pub op_counts: [i32; 3],
    /// The entries of `ggml_backend_buffer_type_i`, in order.
    pub buffer_type: &'static [&'static str],
    /// How many entries `ggml_backend_buffer_i` has. They are the first of [`BufferTable`](crate::ffi::BufferTable).
    pub buffer_entries: usize,
    /// The flags of `ggml_backend_dev_caps`, in order.
    pub caps: &'static [&'static str],
}

const BUFFER_TYPE_V2: &[&str] =
    &["get_name", "alloc_buffer", "get_alignment", "get_max_size", "get_alloc_size", "is_host"];
const BUFFER_TYPE_V3: &[&str] = &[
    "get_name",
    "alloc_buffer",
    "alloc_buffer_n",
    "get_alignment",
    "get_max_size",
    "get_alloc_size",
    "get_alloc_size_n",
    "is_host",
];

const CAPS_0_12: &[&str] = &["async", "host_buffer", "buffer_from_host_ptr", "events"];
const CAPS_0_20: &[&str] = &["async", "host_buffer", "buffer_from_host_ptr", "events", "mmap_support"];
const CAPS_1_1: &[&str] =
    &["async", "host_buffer", "buffer_from_host_ptr", "events", "mmap_support", "fast_async_host_input"];

macro_rules! abis {
    ($($first:tt $last:tt $api:literal $counts:tt $buffer_type:ident $entries:literal $caps:ident;)*) => {
        &[$(Abi {
            versions: Version $first..=Version $last,
            api_version: $api,
            op_counts: $counts,
            buffer_type: $buffer_type,
            buffer_entries: $entries,
            caps: $caps,
        }),*]
    };
}

/// In order of version.
pub const ABIS: &[Abi] = abis! {
    // First   Last       API  Operations    Buffer type     Buffer  Capabilities
    (0, 12, 0) (0, 14, 0)  2   [96, 22, 6]   BUFFER_TYPE_V2  11      CAPS_0_12;
    (0, 15, 0) (0, 16, 0)  2   [97, 22, 6]   BUFFER_TYPE_V2  11      CAPS_0_12;
    (0, 17, 0) (0, 19, 0)  2   [101, 22, 6]  BUFFER_TYPE_V2  11      CAPS_0_12;
    (0, 20, 0) (0, 21, 0)  2   [101, 22, 6]  BUFFER_TYPE_V2  11      CAPS_0_20;
    (0, 24, 0) (0, 24, 0)  2   [101, 22, 7]  BUFFER_TYPE_V2  11      CAPS_0_20;
    (0, 27, 0) (0, 27, 0)  3   [101, 22, 7]  BUFFER_TYPE_V3  11      CAPS_0_20;
    (1, 0, 0)  (1, 0, 0)   3   [101, 22, 7]  BUFFER_TYPE_V3  14      CAPS_0_20;
    (1, 1, 1)  (1, 1, 1)   3   [101, 22, 7]  BUFFER_TYPE_V3  14      CAPS_1_1;
};

impl Abi {
    /// The row for what `ggml_version` says, or a message that lists the versions that have one.
    pub fn find(version: &str) -> Result<&'static Self, String> {
        let row = Version::parse(version).and_then(|version| ABIS.iter().find(|abi| abi.versions.contains(&version)));
        row.ok_or_else(|| {
            let known: Vec<_> = ABIS.iter().map(Self::to_string).collect();
            format!("this plug-in does not know ggml {version}; it loads in ggml {}", known.join(", "))
        })
    }
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.versions.start(), self.versions.end());
        if first == last { write!(f, "{first}") } else { write!(f, "{first} to {last}") }
    }
}

impl Version {
    /// Takes three numbers and nothing else, since a suffix marks a build between releases.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<_> = text.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [major, minor, patch] = numbers[..] else { return None };
        Some(Self(major, minor, patch))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
