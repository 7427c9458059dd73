#version 460
// Its names are Rust's keywords, or the launcher's own, or the same in snake case.
// @variants KERNEL: self 8x8
// @variants DEVICE: on off
// @element mut: any
// @element dyn: ::core::num::Wrapping<u32>

struct Option { WORD fn; };
struct Buffers { Option Self; };

layout(constant_id = 0) const int type = -2;
layout(constant_id = 1) const float TYPE = self;

layout(binding = 0) readonly buffer Crate { Buffers nested[]; };
layout(binding = 1) readonly buffer Mut { uint anything; };
layout(binding = 2) writeonly buffer Dyn { uint results[]; };
layout(push_constant) uniform Kernel { uint loop, headSize, head_size; } push;

void main() {
    uint variant = 0u;
#ifdef KERNEL_8X8
    variant += 10u;
#endif
#ifdef DEVICE_OFF
    variant += 1u;
#endif
    uint seen[] = {
        variant, uint(-type), uint(-8.0 * TYPE), nested[1].Self.fn, anything, push.loop, push.headSize, push.head_size
    };
    for (int i = 0; i < seen.length(); i++) results[i] = seen[i];
}
