//! Runs one case: compares its output with the reference, and times it.

use super::data::{Data, hash};
use crate::ml::{DType, TensorMut};
use crate::{Device, DeviceKind, Result, Stream, Throughput};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// In a timed case, only `SAMPLES` ranges of `SAMPLE_LEN` output elements are compared with the reference. The other
/// elements must be finite.
const SAMPLES: usize = 32;
const SAMPLE_LEN: usize = 16;
/// How long a kernel is kept running, so that the GPU reaches its full clock.
const TIMING: Duration = Duration::from_millis(100);
/// A GPU with a lower peak rate gets the smaller sizes, so that the whole check still takes about a minute.
const LARGE_GPU_FLOPS: f64 = 3e12;

/// The resource that limits a kernel's speed, and the amount of it that one run uses.
#[derive(Clone, Copy)]
pub enum Work {
    Bytes(usize),
    Flops(usize),
}

pub enum Finding {
    /// `error` is the largest difference from the reference.
    Right {
        error: f64,
        tolerance: f64,
        timing: Option<(Work, Duration)>,
    },
    Wrong {
        index: usize,
        got: f64,
        expected: f64,
    },
}

/// The type and the shape of the tensor that a case's kernel writes, and its tolerance against the reference.
pub struct Output<const N: usize> {
    dtype: DType,
    shape: [usize; N],
    tolerance: f64,
    work: Option<Work>,
}

impl<const N: usize> Output<N> {
    pub fn near(shape: [usize; N], tolerance: f64) -> Self {
        Self { dtype: DType::F32, shape, tolerance, work: None }
    }

    pub fn exact(dtype: DType, shape: [usize; N]) -> Self {
        Self { dtype, ..Self::near(shape, 0.0) }
    }

    pub fn work(self, work: Work) -> Self {
        Self { work: Some(work), ..self }
    }

    fn position(&self, mut index: usize) -> [usize; N] {
        let mut position = self.shape;
        for at in position.iter_mut().rev() {
            (index, *at) = (index / *at, index % *at);
        }
        position
    }
}

pub struct Rig {
    pub stream: Stream,
    /// The device's peak rates. They are present only if the case is to be timed.
    peak: Option<Throughput>,
    seed: Cell<u64>,
}

impl Rig {
    pub fn new(device: &Device, peak: Option<Throughput>) -> Self {
        Self { stream: device.stream(), peak, seed: Cell::new(0) }
    }

    /// Picks the size for this device: a software device, a small GPU or a large GPU.
    pub fn size<T>(&self, [software, small, large]: [T; 3]) -> T {
        match self.peak {
            _ if self.stream.device().adapter().kind() == DeviceKind::Software => software,
            Some(peak) if peak.flops_per_second >= LARGE_GPU_FLOPS => large,
            _ => small,
        }
    }

    pub fn random(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        Data::random(&self.stream, dtype, shape, self.seed.replace(self.seed.get() + 1))
    }

    pub fn floats(&self, shape: &[usize]) -> Result<Data> {
        self.random(DType::F32, shape)
    }

    pub fn indices(&self, shape: &[usize], index: impl Fn(usize) -> usize) -> Result<Data> {
        Data::from_fn(&self.stream, DType::U32, shape, |at| index(at) as f32)
    }

    /// Runs `kernel`, and compares what it writes with `reference`, which gives the element at a position.
    pub fn check<const N: usize>(
        &self,
        output: Output<N>,
        kernel: impl Fn(&Stream, TensorMut) -> Result<()>,
        reference: impl Fn([usize; N]) -> f64,
    ) -> Result<Finding> {
        let Output { dtype, shape, tolerance, work } = output;
        let len = shape.iter().product::<usize>();
        // An element that the kernel fails to write stays NaN, or the largest integer.
        let mut out = Data::new(&self.stream, dtype, &shape, vec![0xff; len * dtype.block_bytes()])?;
        kernel(&self.stream, out.tensor.view_mut())?;
        out.bytes = self.stream.to_vec(out.view().bytes())?;

        let compared: Vec<_> = match self.peak {
            None => (0..len).collect(),
            Some(_) => {
                let not_finite = (0..len).find(|&index| !out.flat(index).is_finite());
                let starts = (0..SAMPLES).map(|sample| (hash(0, sample) % len as u64) as usize);
                starts.flat_map(|start| start..len.min(start + SAMPLE_LEN)).chain(not_finite).collect()
            }
        };
        let mut error = 0f64;
        for index in compared {
            let (got, expected) = (out.flat(index), reference(output.position(index)));
            if got.is_nan() || (got - expected).abs() > tolerance {
                return Ok(Finding::Wrong { index, got, expected });
            }
            error = error.max((got - expected).abs());
        }

        let Some(work) = work.filter(|_| self.peak.is_some()) else {
            return Ok(Finding::Right { error, tolerance, timing: None });
        };
        let graph = self.stream.record(|stream| kernel(stream, out.tensor.view_mut()))?;
        let (start, mut best) = (Instant::now(), Duration::MAX);
        while best == Duration::MAX || start.elapsed() < TIMING {
            best = self.stream.measure(&graph, 2)?.into_iter().fold(best, Duration::min);
        }
        Ok(Finding::Right { error, tolerance, timing: Some((work, best)) })
    }
}
