//! The complete programs. Each `main` runs as a test.

mod readme {
    use lapilli::{Device, ml};

    #[test]
    fn main() -> lapilli::Result<()> {
        let device = Device::builder().allow_software(true).build()?;
        let stream = device.stream();

        let weights = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let x = stream.upload(&[1.0f32, 0.0, 2.0])?;
        let mut y = stream.zeros::<f32>(2)?;

        // Both calls return at once. The barrier between them is lapilli's to place.
        ml::matmul(&stream, &x, ml::Tensor::new(&weights, &[2, 3])?, &mut y, ml::Matmul::linear())?;
        let in_place = y.view_mut();
        ml::unary(&stream, in_place, in_place, ml::Unary::Scale { factor: 0.5, bias: 0.0 })?;

        assert_eq!(stream.to_vec(&y)?, [3.5, 8.0]);
        println!("ran on {}", device.adapter());
        Ok(())
    }
}

mod buffers {
    use lapilli::Device;

    #[test]
    fn main() -> lapilli::Result<()> {
        let stream = Device::builder().allow_software(true).build()?.stream();
        let mut buffer = stream.upload(&[1, 2, 3, 4])?;
        stream.write(&[30, 40], buffer.slice_mut(2..)?)?;

        // A read is a snapshot, which later work leaves alone. Any executor can await it.
        let read = stream.read(&buffer)?;
        stream.fill(&mut buffer, 0)?;
        assert_eq!(*smol::block_on(async { read.await })?, [1, 2, 30, 40]);
        Ok(())
    }
}

mod fft {
    use lapilli::Device;
    use lapilli::fft::{Complex, Planner, Scaling};

    #[test]
    fn main() -> lapilli::Result<()> {
        let device = Device::builder().allow_software(true).build()?;
        let (stream, planner) = (device.stream(), Planner::new(&device));

        // Three real images of 4 × 4. The batch follows from the length of the input.
        let plan = planner.builder::<f32>(&[4, 4]).scaling(Scaling::Ortho).build()?;
        let images = stream.upload(&[1.0; 3 * 4 * 4])?;
        let mut spectra = stream.zeros(3 * plan.spectrum_len())?;
        plan.forward(&stream, &images, &mut spectra)?;
        assert_eq!(stream.to_vec(&spectra)?[0], Complex::new(4.0, 0.0));
        Ok(())
    }
}

mod graphs {
    use lapilli::{Device, ml};

    #[test]
    fn main() -> lapilli::Result<()> {
        let stream = Device::builder().allow_software(true).build()?.stream();
        let (mut x, mut y) = (stream.zeros::<f32>(2)?, stream.zeros::<f32>(2)?);

        let graph = stream.record(|stream| {
            let mut square = stream.zeros::<f32>(2)?; // a temporary
            ml::mul(stream, &x, &x, &mut square)?;
            ml::add(stream, &square, &x, &mut y)
        })?;

        // Three replays in flight, each with its own input.
        let mut reads = Vec::new();
        for value in [1.0, 2.0, 3.0] {
            stream.write(&[value, -value], &mut x)?;
            stream.replay(&graph)?;
            reads.push(stream.read(&y)?);
        }
        for (read, expected) in reads.into_iter().zip([[2.0, 0.0], [6.0, 2.0], [12.0, 6.0]]) {
            assert_eq!(*read.wait()?, expected);
        }
        Ok(())
    }
}

mod streams {
    use lapilli::{Device, ml};

    #[test]
    fn main() -> lapilli::Result<()> {
        let device = Device::builder().allow_software(true).streams(2).build()?;
        let streams: Vec<_> = device.streams().collect();
        let (uploads, kernels) = (&streams[0], &streams[1]);

        let mut sum = kernels.zeros::<f32>(1 << 20)?;
        for batch in 1..=4 {
            // This upload overlaps the last batch's kernel, and this batch's kernel waits for it.
            let data = uploads.upload(&vec![batch as f32; 1 << 20])?;
            let sum = sum.view_mut();
            ml::add(kernels, sum, &data, sum)?;
        }
        assert_eq!(kernels.to_vec(sum.slice(..1)?)?, [10.0]);
        Ok(())
    }
}

mod image {
    use lapilli::image::{Adjustments, Edit, Format, Haze, ImageBuffer, Local, Mask, Pipeline, Shape};

    #[test]
    fn main() -> lapilli::Result<()> {
        let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
        let photo = ImageBuffer::upload(&stream, &[[90u8, 120, 160, 255]; 48], [8, 6], Format::RGBA_SRGB8)?;
        let mut screen = ImageBuffer::zeros(&stream, [8, 6], Format::RGBA_SRGB8)?;

        let mut edit = Edit::default();
        edit.haze = Some(Haze::new(0.0));
        edit.locals.push(Local::new(Mask::new(Shape::linear([0.0, 1.0], [0.0, 3.0])), Adjustments::default()));
        let mut pipeline = Pipeline::new(&stream, &photo, &mut screen, &edit)?;

        // A slider moves.
        edit.locals[0].adjustments.exposure = -2.0;
        pipeline.run(&stream, &edit)?;
        let pixels = screen.to_vec::<[u8; 4]>(&stream)?;
        assert!(pixels[0][2] < 90 && pixels[47][2] > 158);
        Ok(())
    }
}

mod glsl_at_run_time {
    use lapilli::{Arg, Device, Error, Feature, glsl::Compiler};

    const MAP: &str = "#version 460
layout(binding = 0) buffer X { float xs[]; };
void main() {
    float x = xs[gl_WorkGroupID.x];
    xs[gl_WorkGroupID.x] = FORMULA;
}";

    #[test]
    fn main() -> Result<(), Error> {
        let device = Device::builder().allow_software(true).build()?;
        let compiler = Compiler::new().define("FORMULA", "x * x + 1.0");
        // SAFETY: the source is plain GLSL, with no specialization constants.
        let kernel = unsafe { compiler.module(&device, "map", MAP)? }.kernel("main", &[])?;

        let stream = device.stream();
        let mut x = stream.upload(&[2.0f32, 3.0])?;
        // SAFETY: each of the two workgroups touches its own element.
        unsafe { stream.launch(&kernel).args(&[Arg::write(&mut x)]).dispatch(2)? };
        assert_eq!(stream.to_vec(&x)?, [5.0, 10.0]);

        let typo = Compiler::new().define("FORMULA", "sine(x)").compile("map", MAP);
        assert!(matches!(typo, Err(Error::Compile { line: Some(5), .. })));

        assert!(compiler.disassemble("map", MAP)?.contains("OpFMul"));
        if device.caps().has(Feature::KernelStatistics) {
            kernel.statistics()?.iter().for_each(|statistic| println!("{statistic}"));
        }
        Ok(())
    }
}
