//! Views of a tensor. On the device they cost no step, and on the host they are copies.

use super::host::{Host, strides};
use super::{Builder, Tensor, invalid};
use lapilli::Result;
use lapilli::ml::{DType, Scalar, TensorType};
use std::ops::Range;

/// The shape to which two shapes broadcast.
pub fn broadcast_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let len = |shape: &[usize], back| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let lens = (1..=a.len().max(b.len())).rev().map(|back| match (len(a, back), len(b, back)) {
        (1, len) | (len, 1) => Ok(len),
        (first, second) if first == second => Ok(first),
        _ => invalid(format!("{a:?} and {b:?} do not broadcast to one shape")),
    });
    lens.collect()
}

impl Builder<'_> {
    /// `elements` is called only if `x` is on the host and the view should stay there.
    fn view_on_host(
        &self,
        x: Tensor,
        shape: &[usize],
        elements: impl FnOnce(&Host) -> Vec<Scalar>,
    ) -> Option<Result<Tensor>> {
        self.host(x).filter(|_| self.folds(shape)).map(|host| self.tensor(x.dtype(), shape, elements(&host)))
    }

    pub fn reshape(&self, x: Tensor, shape: &[usize]) -> Result<Tensor> {
        if x.shape() == shape {
            return Ok(x);
        } else if TensorType::new(x.dtype(), shape)?.shape().iter().product::<usize>() != x.len() {
            return invalid(format!("{} cannot take the shape {shape:?}", x.tensor_type));
        }
        let on_host = self.view_on_host(x, shape, |host| host.elements.clone());
        on_host.unwrap_or_else(|| self.on_device(self.p.reshape(self.value(x)?, shape)?))
    }

    /// Replaces a range of axes by others that have as many elements.
    pub fn regroup(&self, x: Tensor, axes: Range<usize>, lens: &[usize]) -> Result<Tensor> {
        self.reshape(x, &[&x.shape()[..axes.start], lens, &x.shape()[axes.end..]].concat())
    }

    /// Makes one axis of those from `axis` on.
    pub fn flatten_from(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.regroup(x, axis..x.rank(), &[x.shape()[axis..].iter().product()])
    }

    /// Lays the elements along one axis of `rank`, so that they broadcast along the others.
    pub fn along(&self, x: Tensor, axis: usize, rank: usize) -> Result<Tensor> {
        self.reshape(x, &Vec::from_iter((axis..rank).map(|own| if own == axis { x.len() } else { 1 })))
    }

    pub fn permute(&self, x: Tensor, axes: &[usize]) -> Result<Tensor> {
        if axes.len() != x.rank() || !(0..x.rank()).all(|axis| axes.contains(&axis)) {
            return invalid(format!("{axes:?} is not a permutation of the axes of {}", x.tensor_type));
        }
        let permuted = |all: &[usize]| Vec::from_iter(axes.iter().map(|&axis| all[axis]));
        let shape = permuted(x.shape());
        let on_host = self.view_on_host(x, &shape, |host| host.view(0, &shape, &permuted(&strides(x.shape()))));
        on_host.unwrap_or_else(|| self.on_device(self.p.permute(self.value(x)?, axes)?))
    }

    /// Exchanges two axes. A negative one counts from the end.
    pub fn transpose(&self, x: Tensor, a: i64, b: i64) -> Result<Tensor> {
        let mut axes: Vec<_> = (0..x.rank()).collect();
        axes.swap(x.axis(a)?, x.axis(b)?);
        self.permute(x, &axes)
    }

    pub fn broadcast_to(&self, x: Tensor, shape: &[usize]) -> Result<Tensor> {
        if x.shape() == shape {
            return Ok(x);
        } else if broadcast_shape(x.shape(), shape)? != shape {
            return invalid(format!("{} does not broadcast to {shape:?}", x.tensor_type));
        }
        let on_host = self.view_on_host(x, shape, |host| host.broadcast(shape));
        on_host.unwrap_or_else(|| self.on_device(self.p.broadcast_to(self.value(x)?, shape)?))
    }

    pub fn slice(&self, x: Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
        let mut shape = x.shape().to_vec();
        match shape.get_mut(axis) {
            Some(len) if range.start <= range.end && range.end <= *len => *len = range.len(),
            _ => return invalid(format!("{} has no range {range:?} along axis {axis}", x.tensor_type)),
        }
        let strides = strides(x.shape());
        let on_host = self.view_on_host(x, &shape, |host| host.view(range.start * strides[axis], &shape, &strides));
        on_host.unwrap_or_else(|| self.on_device(self.p.slice(self.value(x)?, axis, range)?))
    }

    /// The same bits as another type of the same size.
    pub fn reinterpret(&self, x: Tensor, dtype: DType) -> Result<Tensor> {
        let packed = self.p.cast(self.value(x)?, x.dtype())?;
        self.on_device(self.p.strided(packed, 0, dtype, x.shape(), &strides(x.shape()))?)
    }
}
