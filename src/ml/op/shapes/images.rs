//! The shape rules of convolution, pooling, resizing and grid sampling.

use super::{Rule, ensure_implemented, ensure_only_settings, invalid};
use crate::Result;
use crate::ml::pool::MAX_WINDOW;
use crate::ml::{Conv, DType, Pool2d, Resize, TensorType, grid_sample};

impl Rule<'_> {
    pub fn conv(self, options: Conv) -> Result<TensorType> {
        ensure_only_settings(options.bias.or(options.residual).is_some())?;
        let geometry = options.geometry(self.at(0).shape(), self.at(1).shape()).or_else(invalid)?;
        let shape = geometry.out_shape();
        self.ensure_len(2, shape[1])?;
        self.ensure_broadcasts(3, &shape)?;
        geometry.ensure_implemented()?;
        self.ensure_binds(DType::F32, geometry.least_binding())?;
        TensorType::new(self.at(0).dtype(), &shape)
    }

    pub fn pool2d(self, options: Pool2d) -> Result<TensorType> {
        self.ensure_four_axes()?;
        let x = self.axis_len(0, 1).map(|_| self.at(0))?;
        let sides = options.output_sides(x.dims()).or_else(invalid)?;
        ensure_implemented(
            options.taps(x.dims()) <= MAX_WINDOW,
            format_args!("a window may have {MAX_WINDOW} elements"),
        )?;
        self.resampled(sides)
    }

    pub fn resize(self, size: [usize; 2], options: Resize) -> Result<TensorType> {
        self.ensure_four_axes()?;
        let x = self.axis_len(0, 1).map(|_| self.at(0))?;
        options.axes(x.dims(), size).or_else(invalid)?;
        self.resampled(size)
    }

    pub fn grid_sample(self) -> Result<TensorType> {
        let [.., rows, columns] = grid_sample::output_shape(self.at(0).shape(), self.at(1).shape()).or_else(invalid)?;
        self.resampled([rows, columns])
    }

    /// The type of the first input, with a new height and width. Checks that one channel of an input image fits in a
    /// binding.
    fn resampled(self, sides: [usize; 2]) -> Result<TensorType> {
        let x = self.at(0);
        self.ensure_binds(x.dtype(), x.dims::<2>().iter().product())?;
        TensorType::new(x.dtype(), &[&x.shape()[..x.shape().len() - 2], &sides].concat())
    }
}
