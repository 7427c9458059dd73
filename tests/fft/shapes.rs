//! Several axes, convolution, and work that has to be cut up.

use crate::harness::{C32, Rig, in_parallel};
use lapilli::{Feature, Limit, fft::Complex};

#[test]
fn arrays_of_several_axes_are_right() {
    let rig = Rig::new();
    let mut shapes = vec![vec![1208, 1208], vec![4, 1, 6, 4]];
    if rig.takes_all() {
        shapes.extend([vec![4096, 1030], vec![64, 48, 20], vec![2048, 7], vec![4099, 5], vec![30, 1]]);
    }
    in_parallel(&shapes, |shape| rig.transforms::<C32>(shape, if shape[0] < 1000 { 3 } else { 1 }));
}

#[test]
fn real_arrays_of_several_axes_are_right() {
    let rig = Rig::new();
    in_parallel(&[vec![512, 510], vec![4, 4, 3]], |shape| rig.transforms::<f32>(shape, 2));
}

#[test]
fn convolutions_are_right() {
    let rig = Rig::new();
    let mut shapes = vec![vec![17], vec![16, 4]];
    if rig.takes_all() {
        shapes.extend([
            vec![1],
            vec![64],
            vec![1000],
            vec![4096],
            vec![1 << 16],
            vec![20_011],
            vec![256, 100],
            vec![19, 3, 8],
        ]);
    }
    in_parallel(&shapes, |shape| {
        rig.convolves::<C32>(shape, 3);
        rig.convolves::<f32>(shape, 3);
    });
}

/// With this little shared memory, short axes take several passes, and short batches several chunks and strips.
#[test]
fn work_is_cut_to_fit_a_cramped_device() {
    let rig = Rig::with(|builder| {
        builder
            .limit(Limit::SharedMemorySize, 1024)
            .limit(Limit::StorageBufferRange, 1 << 14)
            .limit(Limit::WorkgroupCount, 5)
    });
    rig.transforms::<f32>(&[512], 9);
    rig.transforms::<C32>(&[37, 50], 2);
    rig.convolves::<C32>(&[37, 50], 2);
    rig.convolves::<f32>(&[512], 9);
}

#[test]
fn long_columns_are_right_by_the_shortcut_and_in_place() {
    let rig = Rig::with(|builder| builder.limit(Limit::SharedMemorySize, 2048));
    // The last strip of columns is short.
    let shape = [160, 520];
    rig.transforms::<C32>(&shape, 2);
    rig.transforms_in_place(&shape, 2);
    rig.transforms::<f32>(&[160, 1024], 1);

    // Any other device has tiles of fixed size, none of which fits.
    if rig.device.caps().has(Feature::Float64) {
        rig.transforms::<Complex<f64>>(&shape, 1);
        assert!(rig.planner.plan::<C32>(&shape).unwrap().to_string().contains("shortcut"));
        assert!(rig.planner.plan::<Complex<f64>>(&shape).unwrap().to_string().contains("shortcut"));
    }
}

#[test]
fn moltenvk_takes_tiles_of_fixed_size() {
    let rig = Rig::with(|builder| builder.imitate(lapilli::Imitation::MoltenVk));
    // One tile of each size.
    in_parallel(&[64, 4096], |&len| rig.transforms::<C32>(&[len], 3));
}
