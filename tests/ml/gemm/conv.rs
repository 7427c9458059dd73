use super::on_every_path;
use super::operand::{Form, Operand, coarse, dense, indices};
use crate::common;
use crate::harness::{assert_invalid, is_software, on_a_cramped_device, on_the_device};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::DType::{Bf16, F16, F32};
use lapilli::ml::{self, Activation, Conv2d, DType, Tensor, TensorMut};

const fn channels_last(dtype: DType) -> Form {
    dense(dtype).ordered([0, 2, 3, 1])
}

#[derive(Clone, Copy, Debug)]
struct Case {
    input: [usize; 4],
    filters: [usize; 4],
    forms: [Form; 3],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    tune: bool,
}

/// The number of groups follows from the shapes.
fn case(input: [usize; 4], filters: [usize; 4], form: Form) -> Case {
    Case { input, filters, forms: [form; 3], stride: [1; 2], padding: [1; 2], dilation: [1; 2], tune: false }
}

impl Case {
    /// With a bias and ReLU.
    fn check(self, stream: &Stream) {
        let Self { input: [images, channels, size @ ..], filters: [count, inputs, taps @ ..], forms, .. } = self;
        let (Self { stride, padding, dilation, .. }, groups, mut rng) = (self, channels / inputs, Rng::with_seed(1));
        let side =
            |axis: usize| (size[axis] + 2 * padding[axis] - dilation[axis] * (taps[axis] - 1) - 1) / stride[axis] + 1;
        let mut operand = |form, shape| Operand::new(stream, &mut rng, form, shape, coarse);
        let (input, filters) = (operand(forms[0], self.input), operand(forms[1], self.filters));
        let bias = operand(dense(F32), [1, 1, 1, count]);
        let mut out = Operand::new(stream, &mut rng, forms[2], [images, count, side(0), side(1)], |_| f32::NAN);

        let options = Conv2d::new().stride(stride).padding(padding).dilation(dilation).groups(groups).tune(self.tune);
        let options = options.bias(bias.tensor()).activation(Activation::Relu);
        ml::conv2d(stream, input.tensor(), filters.tensor(), out.tensor_mut(), options).unwrap();

        let expected = |[image, filter, y, x]: [usize; 4]| {
            let pixel = |axis: usize, at: usize, tap: usize| {
                (at * stride[axis] + tap * dilation[axis]).checked_sub(padding[axis]).filter(|&at| at < size[axis])
            };
            let term = |[_, channel, tap_y, tap_x]: [usize; 4]| {
                let at =
                    [image, filter / (count / groups) * inputs + channel, pixel(0, y, tap_y)?, pixel(1, x, tap_x)?];
                Some(input.at(at) * filters.at([filter, channel, tap_y, tap_x]))
            };
            let sum: f64 = indices([1, inputs, taps[0], taps[1]]).filter_map(term).sum();
            (sum + bias.at([0, 0, 0, filter])).max(0.0)
        };
        out.assert_holds(stream, expected, 0.0, self);
    }
}

#[test]
fn a_convolution_takes_either_layout_with_strides_dilation_and_groups() {
    on_every_path(|stream| {
        case([2, 64, 9, 7], [40, 64, 3, 3], channels_last(F16)).check(stream);
        let first_layer = case([2, 3, 15, 18], [10, 3, 5, 3], dense(F16).spaced(1, 1));
        Case { stride: [2, 3], padding: [3, 4], dilation: [1, 2], ..first_layer }.check(stream);
        let grouped = case([1, 96, 8, 9], [18, 32, 2, 3], channels_last(F16));
        Case { forms: [dense(F32), dense(Bf16), channels_last(F32)], stride: [2, 1], ..grouped }.check(stream);
        // K is long enough for split-K.
        case([1, 512, 3, 3], [8, 512, 3, 3], channels_last(F16)).check(stream);
        if !is_software(stream) {
            case([2, 128, 12, 12], [136, 128, 1, 3], channels_last(F16)).check(stream);
        }
    });
}

#[test]
fn an_input_that_is_read_where_it_lies_has_zeros_past_its_borders() {
    on_every_path(|stream| {
        let mut rng = Rng::with_seed(3);
        for (taps, dilation) in [([3, 3], [1, 1]), ([2, 5], [4, 1]), ([1, 3], [1, 3])] {
            let padding = [0, 1].map(|axis| (taps[axis] - 1) * dilation[axis] / 2);
            for _ in 0..4 {
                let input = [rng.usize(1..4), 24, rng.usize(1..20), rng.usize(1..20)];
                Case { padding, dilation, ..case(input, [16, 24, taps[0], taps[1]], channels_last(F16)) }.check(stream);
            }
        }
    });
}

#[test]
fn any_padding_is_zeros_between_lines_and_between_images() {
    on_the_device(|stream| {
        let mut rng = Rng::with_seed(2);
        for _ in 0..40 {
            let input = [rng.usize(1..4), 5, rng.usize(5..12), rng.usize(5..12)];
            let padding = [rng.usize(..8), rng.usize(..8)];
            let strided = Case { stride: [2, 1], dilation: [1, 2], padding, ..case(input, [5, 5, 4, 3], dense(F32)) };
            strided.check(stream);
        }
    });
}

#[test]
fn a_convolution_of_single_pixels_is_a_product() {
    on_the_device(|stream| {
        for form in [channels_last(F16), dense(F16)] {
            Case { padding: [0; 2], ..case([2, 16, 4, 6], [24, 16, 1, 1], form) }.check(stream);
        }
        Case { padding: [0; 2], stride: [2; 2], ..case([2, 16, 5, 6], [24, 16, 1, 1], channels_last(F16)) }
            .check(stream);
    });
}

#[test]
fn depthwise_and_narrow_groups_are_summed_directly() {
    on_the_device(|stream| {
        case([2, 24, 7, 6], [24, 1, 3, 3], channels_last(F16)).check(stream);
        case([2, 5, 7, 8], [5, 1, 3, 3], dense(F32)).check(stream);
        let narrow =
            Case { stride: [2, 1], dilation: [2, 3], ..case([2, 6, 9, 12], [9, 2, 3, 2], dense(F16).spaced(1, 0)) };
        narrow.check(stream);
        Case { forms: [channels_last(Bf16); 3], ..narrow }.check(stream);
    });
}

#[test]
fn a_convolution_past_the_binding_range_is_cut() {
    on_a_cramped_device(|stream| {
        for (input, filters, padding) in [
            ([3, 16, 40, 20], [8, 16, 3, 3], [1, 1]),
            ([1, 16, 4, 20], [8, 16, 3, 3], [60, 1]),
            ([1, 32, 4, 4], [160, 16, 3, 3], [1, 1]),
            ([2, 16, 40, 20], [16, 1, 3, 3], [1, 1]),
        ] {
            Case { padding, ..case(input, filters, channels_last(F16)) }.check(stream);
        }
    });
}

#[test]
fn a_convolution_is_tuned() {
    let device = common::device_with(|builder| builder.tuning_budget(std::time::Duration::ZERO));
    Case { tune: true, ..case([2, 64, 9, 7], [40, 64, 3, 3], channels_last(F16)) }.check(&device.stream());
}

#[test]
fn a_convolution_that_does_not_fit_together_is_refused() {
    on_the_device(|stream| {
        let (input, mut output) = (stream.zeros::<f32>(72).unwrap(), stream.zeros::<f32>(16).unwrap());
        let of = |shape: &[usize]| Tensor::new(input.slice(..shape.iter().product::<usize>()).unwrap(), shape).unwrap();
        let (image, filters, plain) = (of(&[1, 2, 4, 4]), of(&[4, 2, 3, 3]), Conv2d::new());
        let out = TensorMut::new(&mut output, &[1, 4, 2, 2]).unwrap();
        let refused = |image, options, cause| assert_invalid(ml::conv2d(stream, image, filters, out, options), cause);
        refused(of(&[2, 4, 4]), plain, "four axes");
        refused(out.into(), plain, "`input` overlaps");
        refused(image, plain.groups(0), "0 groups");
        refused(image, plain.groups(2), "do not fit 2 channels");
        refused(image, plain.padding([1, 0]), "must be [1, 4, 4, 2]");
        refused(image, plain.bias(of(&[2])), "4 contiguous floats");
        for options in
            [plain.stride([0, 1]), plain.dilation([1, 0]), plain.dilation([2, 1]), plain.padding([usize::MAX, 0])]
        {
            refused(image, options, "do not fit images of [4, 4]");
        }
    });
}
