use crate::common;
use lapilli::{
    Result, Stream,
    ml::{self, Activation, Attention, Norm, Reduction, Rope, Softmax, Tensor, TensorMut, f16},
};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts for each thread, since other tests run at the same time.
struct Counting;

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Queues every operation for a growing cache, and returns the allocations of each round. A new pipeline would show.
fn allocations(stream: &Stream) -> Result<Vec<usize>> {
    const WIDTH: usize = 64;
    let rope = Rope::builder(WIDTH).build(stream)?;
    let (mut x, mut y) = (stream.zeros::<f32>(WIDTH)?, stream.zeros::<f32>(WIDTH)?);
    let (mut cache, mut index) = (stream.zeros::<f16>(5000 * WIDTH)?, stream.zeros::<u32>(1)?);
    let (x, y, cache, index) = (x.view_mut(), y.view_mut(), cache.view_mut(), index.view_mut());

    let square = stream.zeros::<f16>(WIDTH * WIDTH)?;
    let square = Tensor::new(&square, &[WIDTH, WIDTH])?;

    let round = |rows: usize| {
        let (before, used) = (ALLOCATIONS.get(), cache.slice(0..rows * WIDTH)?);
        let table = TensorMut::new(used, &[rows, WIDTH])?;
        ml::gather(stream, table, index, x)?;
        ml::scatter(stream, x, index, table)?;
        ml::copy(stream, x, table.slice(0, rows - 1..rows)?)?;
        ml::rms_norm(stream, x, y, Norm::new(1e-5).weight(x))?;
        ml::matmul(stream, y, square, x, ml::Matmul::linear().residual(x))?;
        ml::rope(stream, x, index, x, &rope)?;
        let normed = ml::Input::new(x).rms_norm(y, 1e-5);
        ml::project(stream, normed, square, table, ml::Projection::new().rope(&rope, index).scatter(index))?;
        // A longer cache takes scratch memory.
        let short = Tensor::new(used, &[rows, WIDTH])?.slice(0, 0..rows.min(200))?;
        ml::attention(stream, x, short, short, y, Attention::new().length(index))?;
        ml::gated(stream, x, y, x, Activation::Silu)?;
        ml::softmax(stream, x, x, Softmax::new().mask(y))?;
        ml::reduce(stream, x, index, Reduction::ArgMax, 0)?;
        let made = ALLOCATIONS.get() - before;
        stream.finish().map(|()| made)
    };
    [5000, 5000, 5000, 5000, 1, 2, 77, 1000, 4999].into_iter().map(round).collect()
}

#[test]
fn warm_operations_allocate_nothing_as_the_cache_grows() {
    // It has a device to itself, since a thread may also tidy up after others.
    let device = common::device();
    let rounds = allocations(&device.stream()).unwrap();
    assert!(rounds[0] > 0 && rounds[4..] == [0; 5], "{rounds:?}");
}
