#version 460
// Blocks with gaps, strides and a size that is not a multiple of their alignment.

#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#include <lapilli.glsl>

struct Particle { vec3 place; uint id; float mass; };

layout(binding = 0) uniform Settings { float gains[2]; layout(row_major) mat2x3 turns[2]; int last; };
layout(binding = 1) readonly buffer Particles { Particle particles[]; };
layout(binding = 2) writeonly buffer Seen { float seen[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    bool flag;
    vec3 axis;
    mat2 turn;
    uint64_t wide;
    int tail;
} push;

void main() {
    float values[] = {
        float(push.flag), push.axis.z, push.turn[1][0], float(push.wide >> 32), float(push.tail),
        gains[1], turns[1][1][2], float(last), particles[1].place.y, particles[1].mass
    };
    for (int i = 0; i < values.length(); i++) seen[i] = values[i];
}
