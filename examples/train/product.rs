//! The matrix product, with the tile that the autotuner finds fastest for each shape.

use lapilli::glsl::Compiler;
use lapilli::{Arg, Constant, Device, Error, Module, Result, Stream};

use super::tensor::{Shape, Tensor};

const SOURCE: &str = include_str!("product.comp");

/// The terms that one dispatch sums. Longer sums take several, since lavapipe silently ends a kernel's
/// loops after 65,535 rounds in all, and a desktop resets a GPU that is busy with one dispatch for long.
const TERMS_AT_ONCE: usize = 1024;
/// About how many multiply-adds a GPU does in the time that it takes to move a byte.
const MULTIPLY_ADDS_PER_BYTE: u64 = 4;

/// The constants of `product.comp`.
#[derive(Debug, Hash)]
pub struct Tile {
    across: u32,
    down: u32,
    each: u32,
    depth: u32,
}

/// The tuner skips any that is too large for the device.
pub const TILES: [Tile; 4] = [
    Tile { across: 8, down: 8, each: 2, depth: 16 },
    Tile { across: 4, down: 16, each: 1, depth: 16 },
    Tile { across: 8, down: 8, each: 4, depth: 4 },
    Tile { across: 16, down: 16, each: 4, depth: 16 },
];

/// A tensor as it is, or its transpose, which takes no copy.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    tensor: &'a Tensor,
    is_transposed: bool,
}

impl Tensor {
    pub fn transposed(&self) -> Factor<'_> {
        Factor { tensor: self, is_transposed: true }
    }
}

impl<'a> From<&'a Tensor> for Factor<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { tensor, is_transposed: false }
    }
}

impl Factor<'_> {
    fn shape(self) -> Shape {
        let [rows, columns] = self.tensor.shape();
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }
}

pub struct Product {
    module: Module,
}

impl Product {
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: the source is plain GLSL, and no tile has a size of zero.
        Ok(Self { module: unsafe { Compiler::new().module(device, "product", SOURCE)? } })
    }

    pub fn multiply(&self, stream: &Stream, a: Factor, b: Factor) -> Result<Tensor> {
        let tuner = stream.tune("lapilli::train::product").shape(&sides(a, b)?);
        let choice = tuner.key((a.is_transposed, b.is_transposed, SOURCE)).choose(&TILES, |trial, tile| {
            // While a graph is recorded, the factors may be temporaries that do not exist yet. Their stand-ins
            // are made outside the trial, so that clearing them is not timed.
            let stand_in = |factor: Factor| Tensor::zeros(&trial.device().stream(), factor.tensor.shape());
            let (a, b) = (Factor { tensor: &stand_in(a)?, ..a }, Factor { tensor: &stand_in(b)?, ..b });
            self.multiply_with(trial, tile, a, b).map(drop)
        })?;
        self.multiply_with(stream, choice.candidate, a, b)
    }

    pub fn multiply_with(&self, stream: &Stream, tile: &Tile, a: Factor, b: Factor) -> Result<Tensor> {
        let [m, n, k] = sides(a, b)?;
        let constants = [
            Constant::new("A_IS_TRANSPOSED", a.is_transposed),
            Constant::new("B_IS_TRANSPOSED", b.is_transposed),
            Constant::new("workgroup_size_x", tile.across),
            Constant::new("workgroup_size_y", tile.down),
            Constant::new("EACH", tile.each),
            Constant::new("DEPTH", tile.depth),
        ];
        let kernel = self.module.kernel("main", &constants)?;
        let grid = [(n as u32).div_ceil(tile.across * tile.each), (m as u32).div_ceil(tile.down * tile.each)];

        // SAFETY: the first dispatch writes every element and reads none. It runs even if there are no terms.
        let c = unsafe { Tensor::uninit(stream, [m, n])? };
        let mut output = c.buffer();
        let args = [Arg::read(a.tensor.view()), Arg::read(b.tensor.view()), Arg::write(&mut output)];
        for start in (0..k.max(1)).step_by(TERMS_AT_ONCE) {
            let end = k.min(start + TERMS_AT_ONCE);
            let push = [m, n, k, start, end].map(|size| size as u32);
            let [m, n, terms] = [m, n, end - start].map(|size| size as u64);
            let cost = 4 * (m * terms + terms * n + m * n) + m * n * terms / MULTIPLY_ADDS_PER_BYTE;
            // SAFETY: the kernel checks each index against these sides, which are those of the three tensors.
            unsafe { stream.launch(&kernel).args(&args).push(&push).cost(cost).dispatch(grid)? };
        }
        Ok(c)
    }
}

/// The rows and columns of the product, and the terms of each sum.
fn sides(a: Factor, b: Factor) -> Result<[usize; 3]> {
    match (a.shape(), b.shape()) {
        ([m, k], [terms, n]) if k == terms => Ok([m, n, k]),
        (a, b) => Err(Error::invalid_argument("product", format!("{a:?} cannot be multiplied by {b:?}"))),
    }
}
