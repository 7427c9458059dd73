//! Parses the values of flags.

use anyhow::{Context, Result, anyhow, bail};
use lapilli::image::{Filter, Orientation};

/// A comma-separated list of numbers.
pub fn list(text: &str) -> Result<Vec<f32>> {
    text.split(',').map(|word| word.trim().parse().with_context(|| format!("`{word}` is not a number"))).collect()
}

pub fn numbers<const N: usize>(text: &str) -> Result<[f32; N]> {
    list(text)?.try_into().map_err(|_| anyhow!("expected {N} numbers with commas between them, not `{text}`"))
}

/// `X,Y,X,Y…`
pub fn points(text: &str) -> Result<Box<[[f32; 2]]>> {
    match list(text)?.as_chunks() {
        (points, []) => Ok(points.into()),
        _ => bail!("expected pairs of numbers, not `{text}`"),
    }
}

/// `WxH`
pub fn size(text: &str) -> Result<[u32; 2]> {
    let side = |side: &str| side.parse().ok().filter(|&side| side > 0);
    let size = text.split_once(['x', 'X']).and_then(|(width, height)| Some([side(width)?, side(height)?]));
    size.context("expected a width and a height above 0, such as 640x480")
}

/// `WxH+X+Y`, as a size and a corner.
pub fn area(text: &str) -> Result<[[u32; 2]; 2]> {
    let [sides, x, y] = text.split('+').collect::<Vec<_>>()[..] else { bail!("expected an area such as 640x480+20+0") };
    Ok([size(sides)?, [x.parse()?, y.parse()?]])
}

pub fn orientation(text: &str) -> Result<Orientation> {
    text.parse().ok().and_then(Orientation::from_exif).context("expected an EXIF orientation, from 1 to 8")
}

pub fn filter(name: &str) -> Result<Filter> {
    Ok(match name {
        "nearest" => Filter::Nearest,
        "box" => Filter::Box,
        "bilinear" => Filter::Bilinear,
        "bicubic" => Filter::Bicubic,
        "lanczos3" => Filter::Lanczos3,
        _ => bail!("expected nearest, box, bilinear, bicubic or lanczos3"),
    })
}

/// `NAME=SHIFT,SATURATION,LIGHTNESS`. The name is returned as an index into `Finish::hues`.
pub fn hue(text: &str) -> Result<(usize, [f32; 3])> {
    const NAMES: [&str; 8] = ["red", "orange", "yellow", "green", "aqua", "blue", "purple", "magenta"];
    let (name, changes) = text.split_once('=').unwrap_or_default();
    let index = NAMES.iter().position(|&known| known == name);
    Ok((index.with_context(|| format!("expected one of {}, and then `=`", NAMES.join(", ")))?, numbers(changes)?))
}
