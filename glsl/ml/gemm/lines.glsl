// Common code of the kernels that pack an operand row by row, scaling each row (*line*) into f16's range.
//
// LANES consecutive invocations share a line. The grid is (groups of lines, axis 1, axis 0).
#ifndef GEMM_LINES_GLSL
#define GEMM_LINES_GLSL

#include <lapilli.glsl>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    // In elements, or in bytes for a quantized source.
    uvec4 strides;
} push;

#include "packed.glsl"
#include "../row_scale.glsl"

// A power of two, and at least 8.
layout(constant_id = 4) const uint LANES = 8u;

layout(binding = 2) writeonly buffer OptionalPeaks { uint peaks[]; };

#define LANE (gl_LocalInvocationID.x % LANES)
#define LANE_GROUP (gl_LocalInvocationID.x / LANES)

struct Line {
    // False past the last line. The other fields then describe the last line.
    bool exists;
    // The index among all lines, and the line's start in the source.
    uint index;
    uint start;
};

Line find_line(uvec3 group) {
    uint own = group.x * (gl_WorkGroupSize.x / LANES) + LANE_GROUP, line = min(own, push.shape.z - 1u);
    uint start = group.z * push.strides.x + group.y * push.strides.y + line * push.strides.z;
    return Line(own == line, (group.z * push.shape.y + group.y) * push.shape.z + line, start);
}

shared uint line_peaks[128];

// The whole workgroup must call it before `scale_line`. Its barrier costs nothing while the first loads are in flight.
void clear_peaks() {
    if (LANE == 0u) line_peaks[LANE_GROUP] = 0u;
    barrier();
}

// Stores a line's peak, given each lane's, and returns its scale. The whole workgroup must call it.
float scale_line(Line line, uint own_peak) {
    atomicMax(line_peaks[LANE_GROUP], own_peak);
    barrier();
    if (LANE == 0u && line.exists) peaks[lapilli_offset(push.launch, 2u) / 4u + line.index] = line_peaks[LANE_GROUP];
    return row_scale(line_peaks[LANE_GROUP]);
}

#endif
