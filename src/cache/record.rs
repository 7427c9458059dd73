//! The envelope of every cache file.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 8 | [`MAGIC`] |
//! | 8 | XXH64 of all that follows |
//! | 4 | the version of the kind's format |
//! | 8 | the key, which is also in the file's name |
//! | the rest | the payload |

use twox_hash::XxHash64;

/// Its last byte is the version of the envelope.
const MAGIC: &[u8; 8] = b"lapilli\x01";

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pipeline,
    Tuning,
    Throughput,
    Subgroups,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Pipeline, Self::Tuning, Self::Throughput, Self::Subgroups];

    /// The file extension, and the version of the payload's format.
    fn format(self) -> (&'static str, u32) {
        match self {
            Self::Pipeline => ("pipeline", 1),
            Self::Tuning => ("tuning", 1),
            Self::Throughput => ("throughput", 1),
            Self::Subgroups => ("subgroups", 1),
        }
    }
}

/// Identifies a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub kind: Kind,
    pub hash: u64,
}

impl Key {
    /// The name includes the version, so that two releases on one machine do not overwrite each other's files.
    pub fn file_name(self) -> String {
        let (extension, version) = self.kind.format();
        format!("{:016x}.v{version}.{extension}", self.hash)
    }

    pub fn seal(self, payload: &[u8]) -> Vec<u8> {
        let body = [&self.kind.format().1.to_le_bytes()[..], &self.hash.to_le_bytes(), payload].concat();
        [MAGIC, &XxHash64::oneshot(0, &body).to_le_bytes(), &body[..]].concat()
    }

    /// Returns the record's payload, or the reason why the record is invalid.
    pub fn open(self, record: &[u8]) -> Result<&[u8], &'static str> {
        let rest = record.strip_prefix(MAGIC).ok_or("it is not a lapilli cache file")?;
        let (checksum, body) = rest.split_first_chunk().ok_or("it is cut short")?;
        if u64::from_le_bytes(*checksum) != XxHash64::oneshot(0, body) {
            return Err("its checksum is wrong");
        }
        let rest = body.strip_prefix(&self.kind.format().1.to_le_bytes()).ok_or("it has another version")?;
        rest.strip_prefix(&self.hash.to_le_bytes()).ok_or("it is for another device, driver or kernel")
    }
}

/// Whether a file is a record of any version, or a record's temporary file. The folder may also hold other programs'
/// files.
pub fn is_ours(file_name: &str) -> bool {
    let parts: Vec<_> = file_name.split('.').collect();
    let ([hash, version, extension] | [hash, version, extension, _, "tmp"]) = parts[..] else { return false };
    hash.len() == 16
        && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
        && version.starts_with('v')
        && Kind::ALL.iter().any(|kind| kind.format().0 == extension)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key { kind: Kind::Tuning, hash: 0x0123_4567_89ab_cdef };

    #[test]
    fn any_flipped_bit_and_any_change_of_length_is_noticed() {
        let record = KEY.seal(b"payload");
        assert_eq!(KEY.open(&record), Ok(&b"payload"[..]));
        for bit in 0..8 * record.len() {
            let mut damaged = record.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(KEY.open(&damaged).is_err(), "bit {bit}");
        }
        assert!((0..record.len()).all(|len| KEY.open(&record[..len]).is_err()));
        assert!(KEY.open(&[&record[..], &[0]].concat()).is_err());
    }

    #[test]
    fn a_sound_record_of_another_key_or_version_is_refused() {
        assert!(Key { hash: 1, ..KEY }.open(&KEY.seal(b"")).unwrap_err().contains("another device"));
        let mut record = KEY.seal(b"");
        record[16] += 1;
        let checksum = XxHash64::oneshot(0, &record[16..]);
        record[8..16].copy_from_slice(&checksum.to_le_bytes());
        assert_eq!(KEY.open(&record), Err("it has another version"));
    }
}
