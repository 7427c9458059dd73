//! Convolution and pooling over one to three spatial axes.

use super::row::{FLOAT, Input, NUMBER, Row, row};
use super::{Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, Conv, Op, Pool2d, Reduction, Unary};

const OPTIONAL: Input = FLOAT.optional();
const THREE_AXES: &str = "Up to three spatial axes";

pub const ROWS: &[Row] = &[
    row("Conv", 1..=22, &[FLOAT, FLOAT, OPTIONAL], conv).limits(THREE_AXES),
    row("ConvTranspose", 11..=22, &[FLOAT, FLOAT, OPTIONAL], conv_transpose).limits(THREE_AXES),
    row("CausalConvWithState", 27..=27, &[FLOAT, FLOAT, OPTIONAL, OPTIONAL], causal).outputs(2),
    row("MaxPool", 8..=22, &[NUMBER], max_pool)
        .limits("No output of indices. No pool takes `auto_pad` with `ceil_mode`, or `SAME` with a dilation."),
    row("AveragePool", 7..=22, &[FLOAT], average_pool)
        .limits("Not `count_include_pad`, `ceil_mode` and a dilation together"),
    row("LpPool", 2..=22, &[FLOAT], lp_pool).limits("No `ceil_mode`"),
    row("GlobalAveragePool", 1..=22, &[FLOAT], |_| global(Reduction::Mean)),
    row("GlobalMaxPool", 1..=22, &[FLOAT], |_| global(Reduction::Max)),
];

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    Valid,
    /// If the padding is odd, the extra pixel goes at the end.
    SameUpper,
    SameLower,
}

/// The attributes of a sliding window. An empty list has the default for each axis.
struct Window {
    taps: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    auto_pad: AutoPad,
}

/// A window along one axis.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: [usize; 2],
}

impl Axis {
    /// A window that leaves its axis unchanged.
    const IDLE: Self = Self { len: 1, taps: 1, stride: 1, dilation: 1, padding: [0; 2] };

    fn span(self) -> usize {
        self.taps.saturating_sub(1) * self.dilation + 1
    }
}

impl Window {
    fn read(r: &Reader) -> Result<Self> {
        use AutoPad::*;
        let modes = [
            ("NOTSET", Explicit),
            ("", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        let list = |name| r.get(name, Vec::new());
        let window = Self {
            taps: list("kernel_shape")?,
            strides: list("strides")?,
            dilations: list("dilations")?,
            pads: list("pads")?,
            auto_pad: r.choice("auto_pad", &modes)?,
        };
        if [&window.taps, &window.strides, &window.dilations].iter().any(|list| list.contains(&0)) {
            return invalid("a window's size, stride or dilation is 0");
        } else if window.auto_pad != Explicit && window.pads.iter().any(|&pad| pad > 0) {
            return invalid("it has both `auto_pad` and `pads`");
        } else if window.taps.len() > 3 || r.rank(1).is_some_and(|rank| rank > 5) {
            return refuse("it has more than three spatial axes");
        }
        Ok(window)
    }

    fn is_same(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    fn share(&self, padding: usize) -> [usize; 2] {
        let (less, more) = (padding / 2, padding.div_ceil(2));
        if self.auto_pad == AutoPad::SameUpper { [less, more] } else { [more, less] }
    }

    /// For an input, and a window of these sides. `auto_pad` is resolved as for a window that is not transposed.
    fn axes(&self, x: Tensor, taps: &[usize]) -> Result<Vec<Axis>> {
        let count = taps.len();
        let lists = [(&self.strides, count), (&self.dilations, count), (&self.pads, 2 * count)];
        let fits = lists.iter().all(|(list, len)| list.is_empty() || list.len() == *len);
        if !fits || count == 0 || x.rank() != count + 2 || !self.taps.is_empty() && self.taps != taps {
            return invalid(format!("its attributes do not fit an input of {:?} and a window of {taps:?}", x.shape()));
        }
        let axes = (0..count).map(|index| {
            let [stride, dilation] = [&self.strides, &self.dilations].map(|list| list.get(index).copied().unwrap_or(1));
            let padding = [index, count + index].map(|index| self.pads.get(index).copied().unwrap_or(0));
            let axis = Axis { len: x.shape()[2 + index], taps: taps[index], stride, dilation, padding };
            let covered = axis.len.div_ceil(stride).saturating_sub(1) * stride + axis.span();
            if self.is_same() { Axis { padding: self.share(covered.saturating_sub(axis.len)), ..axis } } else { axis }
        });
        Ok(axes.collect())
    }
}

fn configured(options: Conv<'static>, axes: &[Axis]) -> Op {
    let list = |of: fn(&Axis) -> usize| Vec::from_iter(axes.iter().map(of));
    let padding: Vec<_> = axes.iter().map(|axis| axis.padding).collect();
    Op::Conv(options.stride(&list(|axis| axis.stride)).dilation(&list(|axis| axis.dilation)).padding(&padding))
}

fn filter_sides(filters: &Tensor) -> &[usize] {
    filters.shape().get(2..).unwrap_or_default()
}

fn conv(r: &Reader) -> Result<Lowering> {
    let (window, options) = (Window::read(r)?, Conv::new().groups(r.get("group", 1)?));
    one(move |b, x| b.apply(configured(options, &window.axes(x[0], filter_sides(&x[1]))?), x.all()))
}

fn conv_transpose(r: &Reader) -> Result<Lowering> {
    let (window, options) = (Window::read(r)?, Conv::transposed().groups(r.get("group", 1)?));
    let (added, sides): (Vec<usize>, Vec<usize>) =
        (r.get("output_padding", Vec::new())?, r.get("output_shape", Vec::new())?);
    one(move |b, x| {
        let mut axes = window.axes(x[0], filter_sides(&x[1]))?;
        let mut added = if added.is_empty() { vec![0; axes.len()] } else { added.clone() };
        // `output_shape` may start with the batch and the channels.
        let sides = &sides[if sides.len() == x[0].rank() { 2 } else { 0 }..];
        if added.len() != axes.len() || !sides.is_empty() && sides.len() != axes.len() {
            return invalid("`output_padding` or `output_shape` does not fit the input");
        }
        for (index, (axis, added)) in axes.iter_mut().zip(&mut added).enumerate() {
            let whole = axis.len.saturating_sub(1) * axis.stride + axis.span() + *added;
            if let Some(&side) = sides.get(index) {
                (axis.padding, *added) =
                    (window.share(whole.saturating_sub(side)), *added + side.saturating_sub(whole));
            } else if window.is_same() {
                axis.padding = window.share(whole.saturating_sub(axis.len * axis.stride));
            }
        }
        b.apply(configured(options.output_padding(&added), &axes), x.all())
    })
}

fn causal(r: &Reader) -> Result<Lowering> {
    let activations = [("none", Activation::Identity), ("silu", Activation::Silu), ("swish", Activation::Silu)];
    let activation = r.choice("activation", &activations)?;
    many(move |b, x| {
        let ([batch, channels, len], [.., taps]) = (x[0].dims()?, x[1].dims::<3>()?);
        let state = [batch, channels, taps.saturating_sub(1)];
        let past = x.get(3).map_or_else(|| b.fill(x[0].dtype(), &state, 0), |past| b.reshape(past, &state))?;
        let whole = b.concat([past, x[0]], 2)?;
        let op = Op::Conv(Conv::new().groups(channels).activation(activation));
        Ok(vec![b.apply(op, [Some(whole), Some(x[1]), x.get(2)])?, b.slice(whole, 2, len..len + state[2])?])
    })
}

struct Pooling {
    window: Window,
    kind: fn([usize; 2]) -> Pool2d,
    rounds_up: bool,
}

/// The most elements that `ml::pool2d` allows in a window.
const MAX_WINDOW: usize = 1 << 14;

impl Pooling {
    fn read(r: &Reader, kind: fn([usize; 2]) -> Pool2d) -> Result<Self> {
        let (window, rounds_up) = (Window::read(r)?, r.get("ceil_mode", false)?);
        // There, ONNX Runtime's CPU provider and the specification give different shapes or values.
        if window.auto_pad != AutoPad::Explicit
            && (rounds_up || window.is_same() && window.dilations.iter().any(|&by| by > 1))
        {
            return refuse("`auto_pad` comes with `ceil_mode` or a dilation");
        }
        // A window's size is checked here, since no run could take one that is too large.
        if window.taps.iter().rev().take(2).fold(1, |all: usize, &taps| all.saturating_mul(taps)) > MAX_WINDOW {
            return refuse("the window is too large");
        }
        Ok(Self { window, kind, rounds_up })
    }

    /// Pools the last two axes of `[images, rows, columns]`.
    fn planes(&self, b: &Builder, x: Tensor, axes: [Axis; 2]) -> Result<Tensor> {
        let options = (self.kind)(axes.map(|axis| axis.taps)).stride(axes.map(|axis| axis.stride));
        let options = options.dilation(axes.map(|axis| axis.dilation)).padding_by_side(axes.map(|axis| axis.padding));
        b.apply(Op::Pool2d(options.ceil_mode(self.rounds_up)), [x])
    }

    fn apply(&self, b: &Builder, x: Tensor) -> Result<Tensor> {
        match self.window.axes(x, &self.window.taps)?[..] {
            [width] => b.flatten_from(self.planes(b, b.regroup(x, 2..2, &[1])?, [Axis::IDLE, width])?, 2),
            [height, width] => self.planes(b, x, [height, width]),
            // A box's maximum or mean is that of its planes'.
            [depth, height, width] => {
                let [batch, channels, ..] = x.dims::<5>()?;
                let planes = self.planes(b, b.regroup(x, 0..2, &[batch * channels])?, [height, width])?;
                let boxes = self.planes(b, b.flatten_from(planes, 2)?, [depth, Axis::IDLE])?;
                b.reshape(boxes, &[&[batch, channels, boxes.shape()[1]], &planes.shape()[2..]].concat())
            }
            _ => refuse("it has more than three spatial axes"),
        }
    }
}

fn max_pool(r: &Reader) -> Result<Lowering> {
    // It applies only to the indices.
    r.ignore(&["storage_order"]);
    let pooling = Pooling::read(r, Pool2d::max)?;
    // The integers have 8 bits, so `f32` holds them.
    one(move |b, x| pooling.apply(b, if x[0].dtype().is_float() { x[0] } else { b.widen(x[0])? }))
}

fn average_pool(r: &Reader) -> Result<Lowering> {
    let counts_padding = r.get("count_include_pad", false)?;
    let pooling = Pooling::read(r, if counts_padding { Pool2d::average } else { Pool2d::average_without_padding })?;
    // ONNX's reference then counts the part of a window that lies past the padding, which lapilli and PyTorch leave
    // out.
    if counts_padding && pooling.rounds_up && pooling.window.dilations.iter().any(|&by| by > 1) {
        return refuse("`count_include_pad` comes with `ceil_mode` and a dilation");
    }
    one(move |b, x| pooling.apply(b, x[0]))
}

fn lp_pool(r: &Reader) -> Result<Lowering> {
    r.only("ceil_mode", &[false])?;
    let (pooling, power) = (Pooling::read(r, Pool2d::average)?, r.get("p", 2usize)? as f32);
    one(move |b, x| {
        let means = pooling.apply(b, b.binary(b.unary(x[0], Unary::Abs)?, Binary::Pow, power)?)?;
        b.binary(
            b.scale(means, pooling.window.taps.iter().map(|&taps| taps as f32).product())?,
            Binary::Pow,
            power.recip(),
        )
    })
}

fn global(reduction: Reduction) -> Result<Lowering> {
    one(move |b, x| b.reduce(x[0], reduction, 2..x[0].rank()))
}
