#version 460
// Draws a mask from a list of steps. Each step combines one shape with the mask so far.

#include "color.glsl"
#include "guide.glsl"
#include "pixel.glsl"

// A workgroup draws a square of `SIDE` × `SIDE` pixels, and each invocation draws `ROWS` of them.
const int SIDE = 32, ROWS = 8;
layout(local_size_x = SIDE, local_size_y = SIDE / ROWS) in;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
} push;

SOURCE(0, source)
TARGET(1, target)

// The `SEGMENT` steps of a brush stroke only accumulate its shape. The `STROKE` step after them combines it with the
// mask.
const uint LINEAR = 0u, RADIAL = 1u, LUMINANCE = 2u, COLOR = 3u, SEGMENT = 4u, STROKE = 5u;
const uint ADD = 0u, SUBTRACT = 1u, INTERSECT = 2u, INVERT = 3u;

struct Step {
    // Depending on the shape: two points, a center and two radii, two lightnesses, or a color.
    vec4 geometry;
    // A segment's radius, an ellipse's angle or a color's tolerance.
    float size;
    float softness;
    uint shape;
    uint operation;
};

struct Outline {
    uint steps;
    uint reads_color;
};

layout(binding = 2) readonly buffer Outlines { Outline outlines[]; };
layout(binding = 3) readonly buffer Steps { Step steps[]; };

// One bit for each step that can affect this workgroup's square. Most segments of a stroke are far from any given
// square. `build.rs` defines `MAX_MASK_STEPS`.
const uint INVOCATIONS = 128u;
shared uint relevant_steps[MAX_MASK_STEPS / 32u];

float distance_to_segment(vec4 ends, vec2 coord) {
    vec2 along = ends.zw - ends.xy, offset = coord - ends.xy;
    return length(offset - along * clamp(dot(offset, along) / max(dot(along, along), 1e-12), 0.0, 1.0));
}

// The coverage of a soft disc at the distance `share * radius`. It falls from 1 to 0 over the outer fraction `softness`
// of the radius, and over at least one pixel.
float disc(float share, float radius, float softness) {
    return 1.0 - ramp(1.0 - max(softness, 1.0 / max(radius, 1.0)), 1.0, share);
}

float cover(Step step, vec2 coord, vec3 lab) {
    vec4 geometry = step.geometry;
    vec2 offset = coord - geometry.xy;
    if (step.shape == SEGMENT) return disc(distance_to_segment(geometry, coord) / step.size, step.size, step.softness);
    if (step.shape == LINEAR) {
        vec2 along = geometry.zw - geometry.xy;
        return 1.0 - ramp(0.0, 1.0, dot(offset, along) / max(dot(along, along), 1e-12));
    }
    if (step.shape == RADIAL) {
        vec2 axis = vec2(cos(step.size), sin(step.size));
        vec2 rotated = vec2(dot(offset, axis), dot(offset, vec2(-axis.y, axis.x)));
        return disc(length(rotated / geometry.zw), min(geometry.z, geometry.w), step.softness);
    }
    if (step.shape == LUMINANCE) return 1.0 - ramp(0.0, step.softness, max(geometry.x - lab.x, lab.x - geometry.y));
    // Lightness has half the weight, so that a color is matched both in light and in shade.
    return 1.0 - ramp(0.0, step.softness, length((lab - to_oklab(geometry.rgb)) * vec3(0.5, 1, 1)) - step.size);
}

float join(uint operation, float mask, float shape) {
    if (operation == ADD) return mask + shape - mask * shape;
    if (operation == SUBTRACT) return mask * (1.0 - shape);
    return operation == INTERSECT ? mask * shape : 1.0 - mask;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    ivec2 corner = push.tile.area_first + ivec2(group.xy) * SIDE;
    ivec2 first = corner + ivec2(gl_LocalInvocationID.xy) * ivec2(1, ROWS);
    uint count = min(outlines[0].steps, MAX_MASK_STEPS);

    vec3 labs[ROWS];
    float masks[ROWS], strokes[ROWS];
    [[unroll]] for (int row = 0; row < ROWS; row++) labs[row] = vec3(masks[row] = strokes[row] = 0.0);
    if (outlines[0].reads_color != 0u) {
        [[unroll]] for (int row = 0; row < ROWS; row++) {
            labs[row] = color_of(source_format, load_source(first + ivec2(0, row)));
        }
        [[unroll]] for (int row = 0; row < ROWS; row++) labs[row] = bounded(to_oklab(labs[row]));
    }

    relevant_steps[gl_LocalInvocationIndex] = 0u;
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < count; i += INVOCATIONS) {
        // Every pixel is within three quarters of a side of the square's center.
        float gap = distance_to_segment(steps[i].geometry, vec2(corner + SIDE / 2)) - 0.75 * float(SIDE);
        if (steps[i].shape != SEGMENT || gap < steps[i].size) atomicOr(relevant_steps[i / 32u], 1u << i % 32u);
    }
    barrier();

    for (uint word = 0u; 32u * word < count; word++) {
        for (uint bits = relevant_steps[word]; bits != 0u; bits &= bits - 1u) {
            Step step = steps[32u * word + uint(findLSB(bits))];
            [[unroll]] for (int row = 0; row < ROWS; row++) {
                vec2 coord = vec2(first + ivec2(0, row)) + 0.5;
                float shape = step.shape == STROKE ? strokes[row] : cover(step, coord, labs[row]);
                if (step.shape != SEGMENT) masks[row] = join(step.operation, masks[row], shape);
                strokes[row] = step.shape == SEGMENT ? max(strokes[row], shape) : 0.0;
            }
        }
    }
    [[unroll]] for (int row = 0; row < ROWS; row++) store_target(first + ivec2(0, row), vec4(masks[row]));
}
