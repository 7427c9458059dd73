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

mod arrays;
mod pictures;

use clap::Parser;
use files::{Kind, Photo};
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
        Photo::read(&self.path(output), Kind::Npy, false)
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn put(&self, name: &str, size: [u32; 2], format: Format) -> Photo {
        let len = (size[0] * size[1]) as usize * format.pixel_bytes();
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
fn a_file_is_copied_only_if_it_is_of_the_kind_asked_for_and_no_quality_is_given() {
    let folder = Folder::new();
    folder.put("plain.jpg", [16, 8], Format::new(RGB, Sample::Srgb8));
    let plain = folder.bytes("plain.jpg");
    let commented = [&plain[..2], b"\xff\xfe\0\x08secret", &plain[2..]].concat();
    for name in ["in.jpg", "misnamed.png"] {
        fs::write(folder.path(name), &commented).unwrap();
        folder.run(name, "out.jpg", &[]).unwrap();
        assert_eq!(folder.bytes("out.jpg"), commented);
        assert!(folder.run(name, "out.png", &[]).unwrap().source.kind == Some(Kind::Png));
    }
    folder.run("in.jpg", "out.jpg", &["--quality", "10"]).unwrap();
    let encoded = folder.bytes("out.jpg");
    assert!(encoded.len() < plain.len() && !encoded.windows(6).any(|word| word == b"secret"));
}

#[test]
fn gray_and_palette_pngs_keep_their_colors_and_their_alpha() {
    let folder = Folder::new();
    let cases: [(_, &[u8], &[u8]); 3] = [
        (png::ColorType::Grayscale, &[10, 200], &[200, 10]),
        (png::ColorType::GrayscaleAlpha, &[10, 20, 200, 255], &[200, 200, 200, 255, 10, 10, 10, 20]),
        (png::ColorType::Indexed, &[0, 1], &[40, 50, 60, 255, 1, 2, 3, 99]),
    ];
    for (colors, samples, mirrored) in cases {
        let mut encoder = png::Encoder::new(fs::File::create(folder.path("in.png")).unwrap(), 2, 1);
        encoder.set_color(colors);
        if colors == png::ColorType::Indexed {
            encoder.set_palette(&[1, 2, 3, 40, 50, 60][..]);
            encoder.set_trns(&[99][..]);
        }
        encoder.write_header().unwrap().write_image_data(samples).unwrap();
        assert_eq!(folder.run("in.png", "out.png", &["--orient", "2"]).unwrap().pixels, mirrored, "{colors:?}");
    }
}

#[test]
fn a_jpeg_shows_what_is_transparent_over_black() {
    let folder = Folder::new();
    for (alpha, gray) in [(255, 255), (128, 188), (0, 0)] {
        let white = Photo::new([8, 8], Format::RGBA_SRGB8, [255, 255, 255, alpha].repeat(64));
        white.write(&folder.path("in.png"), 90).unwrap();
        let flat = folder.run("in.png", "out.jpg", &[]).unwrap().pixels;
        assert!(flat.len() == 3 * 64 && flat.iter().all(|sample| sample.abs_diff(gray) <= 1), "{flat:?}");
    }
}

#[test]
fn doubles_come_back_as_doubles_and_are_rounded_only_by_a_stage() {
    let folder = Folder::new();
    npy::write(&folder.path("in.npy"), &[1, 2], [0.1f64, -7.3]).unwrap();
    for (flags, expected) in [(&[][..], [0.1, -7.3]), (&["--orient", "2"], [-7.3f32, 0.1].map(f64::from))] {
        folder.run("in.npy", "out.npy", flags).unwrap();
        let array = npy::Array::read(&folder.path("out.npy")).unwrap();
        assert_eq!((array.dtype.as_str(), &array.shape[..]), ("f8", &[1, 2][..]));
        assert_eq!(array.values, expected);
    }
}

#[test]
fn maps_can_be_seen_in_a_picture_and_a_mask_is_shown_as_it_is_applied() {
    let folder = Folder::new();
    // The fourth plane is no alpha, so it does not change the mask.
    let grays = [0.0, 1.0 / 16.0, 1.0].map(|gray: f32| [gray, gray, gray, 0.5]);
    npy::write(&folder.path("in.npy"), &[1, 3, 4], grays.concat()).unwrap();
    assert_eq!(folder.run("in.npy", "out.png", &["--show", "log-luminance"]).unwrap().pixels, [0, 191, 255]);

    let shows = |flags: &[&str], expected: [f64; 3]| {
        let values = bytemuck::pod_collect_to_vec(&folder.run("in.npy", "out.npy", flags).unwrap().pixels);
        check(flags, &Picture { size: [3, 1], channels: GRAY, values }, 1e-4, |x, _| [expected[x as usize]; 4]);
    };
    shows(&["--show", "log-luminance"], [-16.0, -4.0, 0.0]);
    shows(&["--show", "chroma"], [0.0; 3]);
    let bright = ["--show", "mask", "--local", "luminance=0.9,1.1,0.01 exposure=-3"];
    shows(&bright, [0.0, 0.0, 1.0]);
    shows(&[&bright[..], &["--white-balance", "16,16,16"]].concat(), [0.0, 1.0, 0.0]);
}

#[test]
fn an_array_is_filtered_as_it_is() {
    let folder = Folder::new();
    for (channels, shape) in [(GRAY, &[9, 14][..]), (GRAY, &[9, 14, 1]), (FOUR, &[9, 14, 4])] {
        let mut source = Picture::random(1, [14, 9], channels);
        source.values.iter_mut().for_each(|value| *value = 8.0 * *value - 4.0);
        npy::write(&folder.path("in.npy"), shape, source.values.clone()).unwrap();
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
    npy::write(&folder.path("in.npy"), &[1, 8, 4], [0.1f32; 32]).unwrap();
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
    npy::write(&folder.path("five.npy"), &[1, 1, 5], [0f32; 5]).unwrap();
    npy::write(&folder.path("complex.npy"), &[1, 1], [npyz::num_complex::Complex::new(0f32, 0.0)]).unwrap();
    let cases: [(_, &[_], _); 9] = [
        ("missing.png", &[], "missing.png"),
        ("cut_in.png", &[], "cannot read"),
        ("cut_in.jpg", &[], "cannot read"),
        ("five.npy", &[], "[1, 1, 5]"),
        ("complex.npy", &[], "complex numbers"),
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
