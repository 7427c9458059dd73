//! Every handle can go to any thread. This file checks that by compiling.

use lapilli::*;

const fn check<T: Send + Sync + 'static>() {}

const _: () = {
    check::<(Device, DeviceBuilder, Stream, Module, Kernel, Graph, Error)>();
    check::<(Buffer<u8>, PinnedBuffer<u8>, PendingRead<u8>, ReadFuture<u8>, ReadGuard<u8>, Ticket, TicketFuture)>();
    #[cfg(feature = "profile")]
    check::<(Profiler, Profile)>();
    #[cfg(feature = "ml")]
    check::<ml::Rope>();
    #[cfg(feature = "fft")]
    check::<(fft::Planner, fft::Plan<f32>, fft::Convolution<f32>)>();
    #[cfg(feature = "image")]
    check::<(image::Resize, image::ImageBuffer, image::Pipeline)>();
};
