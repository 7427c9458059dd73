//! Parses the value of `--local`, which is a mask and its adjustments.

use crate::arguments::{list, numbers};
use crate::options::Tone;
use anyhow::{Context, Result, bail};
use clap::Parser;
use lapilli::image::{Local, Mask, Shape};

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    tone: Tone,
}

pub fn parse(text: &str) -> Result<Local> {
    let (mut mask, mut flags) = (Mask::default(), Vec::new());
    let mut join: fn(Mask, Shape) -> Mask = Mask::add;
    for word in text.split_whitespace() {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let radius = || value.parse().with_context(|| format!("`{name}` takes a radius"));
        match name {
            "add" => join = Mask::add,
            "subtract" => join = Mask::subtract,
            "intersect" => join = Mask::intersect,
            "invert" => mask = mask.invert(),
            "feather" => mask = mask.feather(radius()?),
            "refine" => mask = mask.refine(radius()?),
            _ => match shape(name, value)? {
                Some(shape) => (mask, join) = (join(mask, shape), Mask::add),
                None => flags.push(format!("--{word}")),
            },
        }
    }
    let flags = Flags::try_parse_from(&flags).ok().with_context(|| format!("{flags:?} are not all adjustments"))?;
    Ok(Local::new(mask, flags.tone.adjustments()))
}

fn shape(name: &str, value: &str) -> Result<Option<Shape>> {
    Ok(Some(match name {
        "linear" => numbers(value).map(|[x, y, to_x, to_y]| Shape::linear([x, y], [to_x, to_y]))?,
        "radial" => {
            numbers(value).map(|[x, y, a, b, turn, soft]| Shape::radial([x, y], [a, b], turn.to_radians(), soft))?
        }
        "luminance" => numbers(value).map(|[low, high, soft]| Shape::luminance(low, high, soft))?,
        "color" | "colour" => {
            numbers(value).map(|[r, g, b, tolerance, soft]| Shape::color([r, g, b], tolerance, soft))?
        }
        "brush" => match list(value)?.as_chunks() {
            ([[radius, soft], points @ ..], []) => Shape::brush(points, *radius, *soft),
            _ => bail!("`brush` takes a radius, a softness and points"),
        },
        _ => return Ok(None),
    }))
}
