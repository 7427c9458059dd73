//! Convolutions, pooling and resizing, which vision projectors and Whisper need.

use super::Lowering;
use crate::boundary::refuse;
use crate::ffi::{pooling, scale_flag, scale_mode};
use lapilli::Result;
use lapilli::ml::{Conv2d, Op, Padding, PixelGrid, Pool2d, Resize};

/// The parameter of ggml's bicubic filter.
const CUBIC_SLOPE: f32 = -0.75;

impl Lowering<'_> {
    /// The parameters for the height and the width, which ggml has in the other order.
    fn pair(self, first: usize) -> Result<[usize; 2]> {
        Ok([self.reader.count(first + 1)?, self.reader.count(first)?])
    }

    /// A copy of the padded image's windows, which overlap and so are only a view of it.
    pub fn im2col(self) -> Result<()> {
        let Self { p, reader, node, out, .. } = self;
        let [stride, mut padding, dilation] = [self.pair(0)?, self.pair(2)?, self.pair(4)?];
        // The first source gives only the window's size.
        let ([.., mut down, across], [_, mut rows, columns, _]) = (reader.source(0)?.shape(), node.shape());
        let mut x = self.source(1)?;
        if reader.int(6) == 0 {
            let [_, images, channels, width] = reader.source(1)?.shape();
            (x, down, rows, padding[0]) = (p.reshape(x, &[images, channels, 1, width])?, 1, 1, 0);
        }
        let amounts = [0, 0, padding[0], padding[1]].map(|amount| [amount as isize; 2]).to_vec();
        let padded = p.apply(Op::Pad { amounts, padding: Padding::Constant(0.into()) }, [x])?;
        let own = p.type_of(padded)?;
        let [images, channels, height, width] = [0, 1, 2, 3].map(|axis| own.shape()[axis]);
        let (shape, plane) = ([images, rows, columns, channels, down, across], height * width);
        let strides = [channels * plane, stride[0] * width, stride[1], plane, dilation[0] * width, dilation[1]];
        p.assign(p.reshape(out, &shape)?, p.strided(padded, 0, own.dtype(), &shape, &strides)?)
    }

    pub fn conv2d(self, groups: usize) -> Result<()> {
        let options = Conv2d::new().stride(self.pair(0)?).padding(self.pair(2)?).dilation(self.pair(4)?).groups(groups);
        self.p.apply_into(Op::Conv(options.into()), [self.source(1)?, self.source(0)?], self.out)
    }

    pub fn pool1d(self) -> Result<()> {
        let [window, stride, padding] = [1, 2, 3].map(|index| self.reader.count(index));
        self.pool(Pool2d::average_without_padding, [[1, window?], [1, stride?], [0, padding?]])
    }

    pub fn pool2d(self) -> Result<()> {
        self.pool(Pool2d::average, [self.pair(1)?, self.pair(3)?, self.pair(5)?])
    }

    /// ggml's mean counts the padding in two dimensions, but not in one.
    fn pool(self, average: fn([usize; 2]) -> Pool2d, [window, stride, padding]: [[usize; 2]; 3]) -> Result<()> {
        // ggml gives such a window 0 or the lowest float, where lapilli gives NaN or −∞.
        if padding[0] >= window[0] || padding[1] >= window[1] {
            return refuse(format!("{} has a window that may hold only padding", self.node));
        }
        let options = match self.reader.int(0) {
            pooling::MAX => Pool2d::max(window),
            pooling::AVG => average(window),
            _ => return self.reader.unknown(0),
        };
        self.of_first(Op::Pool2d(options.stride(stride).padding(padding)))
    }

    pub fn resize(self) -> Result<()> {
        const ALIGNED_LINEAR: i32 = scale_mode::BILINEAR | scale_flag::ALIGN_CORNERS;
        const ALIGNED_CUBIC: i32 = scale_mode::BICUBIC | scale_flag::ALIGN_CORNERS;
        const SMOOTH_LINEAR: i32 = scale_mode::BILINEAR | scale_flag::ANTIALIAS;
        let (Self { p, reader, .. }, [images, channels, height, width]) = (self, self.node.shape());
        let nearest = Resize::nearest().grid(PixelGrid::Asymmetric);
        let resize = match reader.int(0) {
            scale_mode::NEAREST => nearest,
            scale_mode::BILINEAR => Resize::linear(),
            scale_mode::BICUBIC => Resize::cubic(CUBIC_SLOPE),
            ALIGNED_LINEAR => Resize::linear().grid(PixelGrid::AlignCorners),
            ALIGNED_CUBIC => Resize::cubic(CUBIC_SLOPE).grid(PixelGrid::AlignCorners),
            SMOOTH_LINEAR => Resize::linear().antialias(true),
            _ => return reader.unknown(0),
        };
        let mut x = self.source(0)?;
        // Along the two outer axes, every mode takes the nearest element.
        if reader.source(0)?.shape()[..2] != [images, channels] {
            let swapped = |x| p.permute(x, &[2, 3, 0, 1]);
            x = swapped(p.apply(Op::Resize { size: [images, channels], resize: nearest }, [swapped(x)?])?)?;
        }
        p.apply_into(Op::Resize { size: [height, width], resize }, [x], self.out)
    }
}
