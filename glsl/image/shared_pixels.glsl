// Pixels of 1 to 4 channels in 16 KiB of shared memory, which every device has. Each channel has its own plane, so that
// consecutive pixels are in consecutive banks.
#ifndef SHARED_PIXELS_GLSL
#define SHARED_PIXELS_GLSL

// `build.rs` defines `SHARED_FLOATS`.
shared float shared_floats[SHARED_FLOATS];

void store_shared(uint channels, uint index, vec4 pixel) {
    [[unroll]] for (uint channel = 0u; channel < channels; channel++) {
        shared_floats[SHARED_FLOATS / channels * channel + index] = pixel[channel];
    }
}

vec4 load_shared(uint channels, uint index) {
    vec4 pixel = vec4(0);
    [[unroll]] for (uint channel = 0u; channel < channels; channel++) {
        pixel[channel] = shared_floats[SHARED_FLOATS / channels * channel + index];
    }
    return pixel;
}

#endif
