//! The program in the released guide to kernels, commit b2221a8, copied as it was. Never edit it to follow the API.

use lapilli::{Device, Error, Result, Stream, View, ViewMut};

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/shaders.rs"));
}

fn saxpy(stream: &Stream, factor: f32, x: View<f32>, y: ViewMut<f32>) -> Result<()> {
    use shaders::saxpy::{Buffers, Constants, Kernel, Push, Rounding};

    let len = match u32::try_from(x.len()) {
        Ok(len) if x.len() == y.len() => len,
        _ => return Err(Error::invalid_argument("saxpy", "`x` and `y` must have one length, below 2^32")),
    };
    // The first call compiles a pipeline. Later ones find it, and allocate nothing.
    let kernel = Kernel::new(stream.device(), Rounding::Fused, Constants::default())?;
    let launch = kernel.launch(stream, Buffers { x, bias: None, y }, Push { len, factor });
    // SAFETY: the kernel touches `len` elements of each view, and both have that many.
    unsafe { launch.dispatch(len.div_ceil(shaders::WORKGROUP)) }
}

#[test]
fn main() -> Result<()> {
    let stream = Device::builder().allow_software(true).build()?.stream();
    let (x, mut y) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.upload(&[0.5; 3])?);
    saxpy(&stream, 2.0, x.view(), y.view_mut())?;
    assert_eq!(stream.to_vec(&y)?, [2.5, 4.5, 6.5]);
    Ok(())
}
