// 16 KiB of shared memory, the least that a device has, as pixels of 1 to 4 channels. Each channel
// has a plane of its own, so that neighboring pixels lie in neighboring banks.
#ifndef SHELF_GLSL
#define SHELF_GLSL

// `build.rs` defines `SHELF_LEN`.
shared float shelf[SHELF_LEN];

void shelve(uint channels, uint index, vec4 pixel) {
    [[unroll]] for (uint channel = 0u; channel < channels; channel++) {
        shelf[SHELF_LEN / channels * channel + index] = pixel[channel];
    }
}

vec4 shelved(uint channels, uint index) {
    vec4 pixel = vec4(0);
    [[unroll]] for (uint channel = 0u; channel < channels; channel++) {
        pixel[channel] = shelf[SHELF_LEN / channels * channel + index];
    }
    return pixel;
}

#endif
