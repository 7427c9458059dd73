//! Must not compile: each line that ends in an error's code must give that error, and no other line any.

use lapilli::{Buffer, Stream};
use outside::shaders::saxpy::{Buffers, Constants, Kernel, Push, Rounding};

#[rustfmt::skip]
fn mismatches(stream: &Stream, kernel: &Kernel, floats: &mut Buffer<f32>, words: &Buffer<u32>) {
    let y = floats.view_mut();
    let (buffers, push) = (Buffers { x: y.view(), bias: None, y }, Push { len: 1, factor: 1.0 });
    let _ = kernel.launch(stream, buffers, push);

    let _ = Buffers { x: words.view(), ..buffers }; // E0308
    let _ = Buffers { y: y.view(), ..buffers }; // E0308
    let _ = Buffers { x: None, ..buffers }; // E0308
    let _ = Buffers { z: y, ..buffers }; // E0560
    let _ = Buffers { bias: None, y }; // E0063
    let _ = Push { len: 1.0, ..push }; // E0308
    let _ = Push { len: 1 }; // E0063
    let _ = Constants { relu: 1 }; // E0308
    let _ = Rounding::Nearest; // E0599
    let _ = kernel.launch(stream, buffers, [1u32, 1]); // E0308
}

fn outside_unsafe(stream: &Stream, kernel: &Kernel, buffers: Buffers) {
    let _ = kernel.launch(stream, buffers, Push::default()).dispatch(1); // E0133
}

fn main() {
    let _ = (mismatches, outside_unsafe);
}
