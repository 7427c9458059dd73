#version 460
// Writes out a constant of each type, through a shared array whose size depends on two of the constants.

layout(local_size_x_id = 0) in;
layout(constant_id = 3) const uint DEPTH = 2u;
layout(constant_id = 4) const int SHIFT = -1;
layout(constant_id = 5) const float GAIN = 0.5;
layout(constant_id = 6) const bool FLIP = false;

layout(binding = 0) writeonly buffer Echo { vec4 echo; };

shared vec4 scratch[DEPTH * gl_WorkGroupSize.x];

void main() {
    scratch[gl_LocalInvocationID.x] = vec4(DEPTH, SHIFT, GAIN, FLIP);
    barrier();
    if (gl_LocalInvocationID.x == 0u) echo = scratch[gl_WorkGroupSize.x - 1u];
}
