//! Color profiles, and JPEGs that are not quite in order.

use crate::Folder;
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{ColorType, ImageDecoder, ImageEncoder, ImageReader};
use lapilli::image::{Channels, Format, Sample};
use moxcms::{ColorProfile, DataColorSpace};
use std::fs::{self, File};

/// Writes an 8×8 picture whose samples are all 100.
fn put(folder: &Folder, name: &str, colors: ColorType, profile: &[u8]) {
    fn encode(mut encoder: impl ImageEncoder, colors: ColorType, profile: &[u8]) {
        encoder.set_icc_profile(profile.to_vec()).unwrap();
        encoder.write_image(&vec![100; 64 * usize::from(colors.bytes_per_pixel())], 8, 8, colors.into()).unwrap();
    }
    let file = File::create(folder.path(name)).unwrap();
    match name.ends_with("png") {
        true => encode(PngEncoder::new(file), colors, profile),
        false => encode(JpegEncoder::new(file), colors, profile),
    }
}

fn profile_of(folder: &Folder, name: &str) -> Option<Vec<u8>> {
    ImageReader::open(folder.path(name)).unwrap().into_decoder().unwrap().icc_profile().unwrap()
}

#[test]
fn a_color_profile_passes_from_any_picture_to_any_picture() {
    let folder = Folder::new();
    let profiles = [ColorProfile::new_display_p3(), ColorProfile::new_gray_with_gamma(1.8)];
    for (colors, profile) in [ColorType::Rgb8, ColorType::L8].into_iter().zip(profiles) {
        let profile = profile.encode().unwrap();
        for input in ["in.jpg", "in.png"] {
            put(&folder, input, colors, &profile);
            for output in ["out.jpg", "out.png"] {
                let pixels = folder.run(input, output, &["--resize", "4x4"]).unwrap().pixels;
                assert!(pixels.iter().all(|sample| sample.abs_diff(100) <= 1), "{pixels:?}");
                assert!(profile_of(&folder, output).as_ref() == Some(&profile), "{input} to {output}");
            }
        }
    }
}

#[test]
fn a_gray_picture_that_ends_in_color_keeps_its_tone_curve() {
    let folder = Folder::new();
    let profile = ColorProfile::new_gray_with_gamma(1.8).encode().unwrap();
    put(&folder, "in.png", ColorType::L8, &profile);
    folder.run("in.png", "out.png", &["--exposure", "0.1"]).unwrap();
    let gray = ColorProfile::new_from_slice(&profile).unwrap();
    let rgb = ColorProfile::new_from_slice(&profile_of(&folder, "out.png").unwrap()).unwrap();
    assert_eq!(rgb.color_space, DataColorSpace::Rgb);
    for curve in [rgb.red_trc, rgb.green_trc, rgb.blue_trc] {
        assert_eq!(format!("{curve:?}"), format!("{:?}", gray.gray_trc));
    }

    // A map is a measurement, which no profile describes.
    folder.run("in.png", "map.png", &["--show", "chroma"]).unwrap();
    assert_eq!(profile_of(&folder, "map.png"), None);
}

#[test]
fn stray_bytes_before_any_marker_of_a_jpeg_are_skipped() {
    let folder = Folder::new();
    folder.put("clean.jpg", [24, 16], Format::new(Channels::Rgb, Sample::Srgb8));
    let (clean, expected) = (folder.bytes("clean.jpg"), folder.run("clean.jpg", "out.png", &[]).unwrap().pixels);
    // The tables, the frame header, the scan header and the end of the image.
    for marker in [0xdb, 0xc4, 0xc0, 0xda, 0xd9] {
        let (before, after) = clean.split_at(clean.windows(2).position(|pair| pair == [0xff, marker]).unwrap());
        fs::write(folder.path("in.jpg"), [before, b"\0\0some stray bytes", after].concat()).unwrap();
        assert!(folder.run("in.jpg", "out.png", &[]).unwrap().pixels == expected, "before {marker:x}");
    }
}
