//! How each kernel divides its work among invocations. These choices affect a result only through rounding.

use super::shaders::SHARED_FLOATS;

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The shapes for one channel, for two, for three or four, and for the four moments of a guide and its subject.
    pub window: [WindowShape; 4],
    pub resample: ResampleShape,
    pub mirror: BlockShape,
    pub transpose: BlockShape,
    pub map: MapShape,
}

/// The constants of `window.comp`. They are powers of two, and their product times the channel count must fit the
/// kernel's shared memory.
#[derive(Clone, Copy, Debug)]
pub struct WindowShape {
    pub columns: u32,
    pub chunks: u32,
    /// From 4 to 16.
    pub chunk: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct ResampleShape {
    /// The `BATCH` of `resample.comp`.
    pub batch: u32,
    /// A block's width is a multiple of this where possible.
    pub width_step: u32,
    /// Whether both axes may share one pass.
    pub fuses: bool,
}

/// The constants of `orient.comp`. They are powers of two, and a block has at most 1,024 pixels.
#[derive(Clone, Copy, Debug)]
pub struct BlockShape {
    pub workgroup: u32,
    pub width: u32,
    /// At most 8.
    pub steps: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct MapShape {
    pub workgroup: u32,
    /// At most 4.
    pub steps: u32,
}

impl Tuning {
    /// Chosen with the image benchmark's `--sweep`. On an H100:
    ///
    /// - A blur of one plane takes 185 µs with 32 columns, 204 µs with 16 and 216 µs with 8.
    /// - A blur of four planes takes 587 µs with 16 columns and 641 µs with 8.
    /// - A resize takes 231 µs with a batch of 4 and 254 µs with 8.
    /// - The pipeline takes 9.6 ms with 32 columns for two planes, and 9.9 ms with 16.
    pub const DEFAULT: Self = Self {
        window: [
            WindowShape { columns: 32, chunks: 8, chunk: 16 },
            WindowShape { columns: 32, chunks: 8, chunk: 8 },
            WindowShape { columns: 16, chunks: 8, chunk: 8 },
            WindowShape { columns: 16, chunks: 8, chunk: 8 },
        ],
        resample: ResampleShape { batch: 4, width_step: 4, fuses: true },
        mirror: BlockShape { workgroup: 128, width: 256, steps: 4 },
        transpose: BlockShape { workgroup: 256, width: 32, steps: 4 },
        map: MapShape { workgroup: 128, steps: 2 },
    };
}

impl Default for Tuning {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl WindowShape {
    pub const fn fits(self, channels: u32) -> bool {
        self.columns * self.chunks * self.chunk * channels <= SHARED_FLOATS
    }
}

const _: () = {
    let [one, two, four, moments] = Tuning::DEFAULT.window;
    assert!(one.fits(1) && two.fits(2) && four.fits(4) && moments.fits(4));
};
