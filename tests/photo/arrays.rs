//! Arrays of types other than `f32`.

use crate::common::child;
use crate::{Folder, npy};

fn output(folder: &Folder, flags: &[&str]) -> (String, Vec<f64>) {
    folder.run("in.npy", "out.npy", flags).unwrap();
    let array = npy::Array::read(&folder.path("out.npy")).unwrap();
    (array.dtype, array.values)
}

#[test]
fn an_array_of_integers_is_filtered_as_numbers() {
    fn halves<T: npyz::AutoSerialize>(folder: &Folder, values: [T; 2], dtype: &str, mean: f64) {
        npy::write(&folder.path("in.npy"), &[1, 2], values).unwrap();
        assert_eq!(output(folder, &["--resize", "1x1", "--filter", "box"]), (dtype.to_owned(), vec![mean]));
    }
    let folder = Folder::new();
    halves(&folder, [10u8, 250], "u1", 130.0);
    halves(&folder, [10u16, 60_000], "u2", 30_005.0);
    halves(&folder, [false, true], "f4", 0.5);
    halves(&folder, [-9i8, 2], "f4", -3.5);
    halves(&folder, [-900i16, 1], "f4", -449.5);
    halves(&folder, [-90_000i32, 1], "f8", -44_999.5);
    halves(&folder, [90_000u32, 1], "f8", 45_000.5);
    halves(&folder, [-9i64, 2], "f8", -3.5);
    halves(&folder, [9u64, 2], "f8", 5.5);
}

#[test]
fn uint8_and_uint16_become_the_samples_of_a_picture() {
    let folder = Folder::new();
    let bytes = [0u8, 1, 77, 128, 254, 255];
    npy::write(&folder.path("in.npy"), &[1, 2, 3], bytes).unwrap();
    assert_eq!(folder.run("in.npy", "out.png", &[]).unwrap().pixels, bytes);
    let words = [0u16, 300, 40_000, 65_535];
    npy::write(&folder.path("in.npy"), &[2, 2], words).unwrap();
    assert_eq!(folder.run("in.npy", "out.png", &[]).unwrap().pixels, bytemuck::cast_slice::<_, u8>(&words));
}

#[test]
fn a_map_of_uint8_is_an_array_of_floats() {
    let folder = Folder::new();
    npy::write(&folder.path("in.npy"), &[1, 1], [0u8]).unwrap();
    let (dtype, values) = output(&folder, &["--show", "log-luminance"]);
    assert!(dtype == "f4" && (values[0] + 16.0).abs() < 1e-4, "{dtype} {values:?}");
}

#[test]
fn rounding_is_reported_and_an_overflow_is_refused() {
    let stderr = child::stderr_of(|| {
        let (folder, mirror) = (Folder::new(), ["--orient", "2"]);
        for last in [1i32 << 24, (1 << 24) + 1] {
            npy::write(&folder.path("in.npy"), &[1, 2], [1, last]).unwrap();
            assert_eq!(output(&folder, &mirror).1, [16_777_216.0, 1.0]);
        }
        npy::write(&folder.path("in.npy"), &[1, 2], [0.1, -1e300]).unwrap();
        assert_eq!(output(&folder, &[]).1, [0.1, -1e300]);
        let error = folder.run("in.npy", "out.npy", &mirror).err().unwrap();
        assert!(error.to_string().contains("beyond the range of float32"), "{error}");
    });
    stderr.inspect(|text| assert_eq!(text.matches("precision is lost").count(), 1, "{text}"));
}
