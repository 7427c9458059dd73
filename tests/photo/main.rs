//! The example `photo`, from its command line to its files.

#[path = "../../examples/photo/arguments.rs"]
mod arguments;
#[path = "../../examples/photo/command.rs"]
mod command;
#[path = "../../examples/photo/files.rs"]
mod files;
#[path = "../../examples/photo/local.rs"]
mod local;
#[path = "../../examples/common/npy.rs"]
mod npy;
#[path = "../../examples/photo/options.rs"]
mod options;
#[path = "../../examples/photo/scene.rs"]
mod scene;

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "shared with the kernels' tests")]
#[path = "../image/harness.rs"]
mod harness;
#[allow(dead_code, reason = "shared with the kernels' tests")]
#[path = "../image/picture.rs"]
mod picture;
#[allow(dead_code, reason = "shared with the kernels' tests")]
#[path = "../image/reference.rs"]
mod reference;

use clap::Parser;
use files::Photo;
use harness::*;
use lapilli::image::{Filter, Format, Sample};
use options::Options;
use picture::Picture;
use std::{fs, path::PathBuf};

struct Folder(tempfile::TempDir, common::TestDevice);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), common::device())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, input: &str, output: &str, flags: &[&str]) -> anyhow::Result<Photo> {
        let files = ["photo".into(), self.path(input), self.path(output)];
        command::run(
            &self.1.stream(),
            &Options::try_parse_from(files.into_iter().chain(flags.iter().map(Into::into)))?,
        )?;
        Photo::read(&self.path(output), false)
    }

    fn put(&self, name: &str, size: [u32; 2], format: Format) -> Photo {
        let len = (size[0] * size[1]) as usize * format.size();
        let mut random = fastrand::Rng::with_seed(1);
        let photo = Photo::new(size, format, (0..len).map(|_| random.u8(..)).collect());
        photo.write(&self.path(name), 90).unwrap();
        photo
    }
}

#[test]
fn with_no_flags_or_a_turn_and_its_inverse_a_picture_is_unchanged() {
    let folder = Folder::new();
    for format in [Format::RGBA_SRGB8, Format::new(RGB, Sample::Srgb16)] {
        let photo = folder.put("in.png", [13, 7], format);
        assert_eq!(folder.run("in.png", "out.png", &[]).unwrap().pixels, photo.pixels);
        assert_eq!(folder.run("in.png", "turned.png", &["--orient", "6"]).unwrap().size, [7, 13]);
        assert_eq!(folder.run("turned.png", "out.png", &["--orient", "8"]).unwrap().pixels, photo.pixels);
    }
}

#[test]
fn a_jpeg_is_turned_as_its_exif_data_says() {
    let folder = Folder::new();
    folder.put("plain.jpg", [16, 8], Format::new(RGB, Sample::Srgb8));
    let plain = fs::read(folder.path("plain.jpg")).unwrap();
    // One field, in big-endian TIFF: the orientation, a short, is 6.
    let exif = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    fs::write(folder.path("tagged.jpg"), [&plain[..2], exif, &plain[2..]].concat()).unwrap();
    let upright = folder.run("tagged.jpg", "a.png", &[]).unwrap();
    assert_eq!(upright.size, [8, 16]);
    assert_eq!(upright.pixels, folder.run("plain.jpg", "b.png", &["--orient", "6"]).unwrap().pixels);
}

#[test]
fn an_array_is_filtered_as_it_is() {
    let folder = Folder::new();
    for (channels, shape) in [(GRAY, &[9, 14][..]), (GRAY, &[9, 14, 1]), (FOUR, &[9, 14, 4])] {
        let mut source = Picture::random(1, [14, 9], channels);
        source.values.iter_mut().for_each(|value| *value = 8.0 * *value - 4.0);
        npy::write(&folder.path("in.npy"), "float32", shape, &source.values).unwrap();
        let run = |flags| {
            let photo = folder.run("in.npy", "out.npy", flags).unwrap();
            assert_eq!(npy::Array::read(&folder.path("out.npy")).unwrap().shape.len(), shape.len());
            Picture { size: photo.size, channels, values: bytemuck::pod_collect_to_vec(&photo.pixels) }
        };
        check(shape, &run(&["--box-blur", "2"]), 1e-5, |x, y| reference::box_blur(&source, 2, x, y));
        let resized = run(&["--resize", "5x11", "--filter", "lanczos3"]);
        check(shape, &resized, 1e-5, |x, y| reference::resize(&source, [5, 11], Filter::Lanczos3, x, y));
    }
}

#[test]
fn a_local_adjustment_reaches_only_its_mask() {
    let folder = Folder::new();
    npy::write(&folder.path("in.npy"), "float32", &[1, 8, 4], &[0.1f32; 32]).unwrap();
    let flags = ["--exposure", "-1", "--local", "linear=3.9,0,4.1,0 invert exposure=2"];
    let values: Vec<[f32; 4]> = bytemuck::pod_collect_to_vec(&folder.run("in.npy", "out.npy", &flags).unwrap().pixels);
    assert!((values[3][0] - 0.05).abs() < 1e-4 && (values[4][0] - 0.2).abs() < 1e-4, "{values:?}");
}

#[test]
fn bad_files_and_flags_are_named_and_nothing_is_written() {
    let folder = Folder::new();
    for name in ["in.png", "in.jpg"] {
        folder.put(name, [64, 64], Format::new(RGB, Sample::Srgb8));
        let bytes = fs::read(folder.path(name)).unwrap();
        fs::write(folder.path(&format!("cut_{name}")), &bytes[..bytes.len() / 2]).unwrap();
    }
    npy::write(&folder.path("five.npy"), "float32", &[1, 1, 5], &[0f32; 5]).unwrap();
    npy::write(&folder.path("bytes.npy"), "uint8", &[1, 1], &[0u8]).unwrap();
    let cases: [(_, &[_], _); 9] = [
        ("missing.png", &[], "missing.png"),
        ("cut_in.png", &[], "cannot read"),
        ("cut_in.jpg", &[], "cannot read"),
        ("five.npy", &[], "[1, 1, 5]"),
        ("bytes.npy", &[], "uint8"),
        ("in.png", &["--resize", "0x4"], "above 0"),
        ("in.png", &["--crop", "9x9+60+0"], "not within 64×64"),
        ("in.png", &["--contrast", "5"], "`contrast` is 5"),
        ("in.png", &["--local", "blob=1"], "blob"),
    ];
    for (input, flags, words) in cases {
        let error = format!("{:#}", folder.run(input, "out.png", flags).err().expect(words));
        assert!(error.contains(words) && !folder.path("out.png").exists(), "{error}");
    }
}
