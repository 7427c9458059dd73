// The only way in which the image kernels reach pixels.
//
// A dispatch works on a tile: it writes `area` of its targets, from `reach` of its sources. Places
// are those of the whole image. A load is clamped to the reach, which is how edges repeat, and a
// store outside the area is dropped. So no place that a kernel computes can leave a view.
#ifndef PIXEL_GLSL
#define PIXEL_GLSL

#extension GL_EXT_control_flow_attributes : require
#include <ieee.glsl>
#include <lapilli.glsl>

// A kernel with more images defines this first. They are its first bindings.
#ifndef IMAGES
#define IMAGES 8
#endif

// The push constants must be named `push`, and have a `Tile tile` after `launch`.
struct Tile {
    ivec2 area_first, area_last;
    ivec2 reach_first, reach_last;
    // For each binding: in pixels if they are whole, and else in samples.
    uint strides[IMAGES];
};

// A format is a specialization constant, made by `Image::code`. It is zero for an image left out.
#define CHANNELS_OF(format) (format & 7u)
#define SAMPLE_BYTES(format) (format >> 3 & 7u)
#define IS_INTEGER(format) ((format & 64u) != 0u)
#define IS_SRGB(format) ((format & 128u) != 0u)
#define HAS_STRAIGHT_ALPHA(format) ((format & 256u) != 0u)
#define IS_PREMULTIPLIED(format) (CHANNELS_OF(format) == 4u && !HAS_STRAIGHT_ALPHA(format))
// Whether each pixel is an aligned word, or two, or four.
#define IS_WHOLE(format) ((format & 512u) != 0u)
#define PIXEL_BYTES(format) (CHANNELS_OF(format) * SAMPLE_BYTES(format))

vec3 from_srgb(vec3 value) {
    return mix(pow((value + 0.055) / 1.055, vec3(2.4)), value / 12.92, lessThanEqual(value, vec3(0.04045)));
}

vec3 to_srgb(vec3 light) {
    return mix(1.055 * pow(light, vec3(1.0 / 2.4)) - 0.055, 12.92 * light, lessThanEqual(light, vec3(0.0031308)));
}

// Filters weigh color by alpha, so that what is transparent leaves no fringe.
vec4 premultiplied(uint format, vec4 pixel) {
    return HAS_STRAIGHT_ALPHA(format) ? vec4(pixel.rgb * pixel.a, pixel.a) : pixel;
}

vec4 unpremultiplied(uint format, vec4 pixel) {
    if (!HAS_STRAIGHT_ALPHA(format)) return pixel;
    return vec4(abs(pixel.a) < 1e-30 ? vec3(0) : pixel.rgb / pixel.a, pixel.a);
}

// Edits are not linear, so they take premultiplied color apart from its alpha. A clear pixel has none to take.
bool is_clear(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) && pixel.a < 1e-30;
}

// What a pixel's color has been multiplied by.
float color_weight(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) && !is_clear(format, pixel) ? pixel.a : 1.0;
}

vec3 color_of(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) ? pixel.rgb / color_weight(format, pixel) : pixel.rgb;
}

vec4 recolored(uint format, vec4 pixel, vec3 color) {
    return vec4(color * color_weight(format, pixel), pixel.a);
}

// From samples in the low bits of four words.
vec4 decode(uint format, uvec4 bits) {
    vec4 pixel = uintBitsToFloat(bits);
    if (IS_INTEGER(format)) {
        uint white = SAMPLE_BYTES(format) == 1u ? 0xffu : 0xffffu;
        pixel = vec4(bits & white) / float(white);
        if (IS_SRGB(format)) pixel.rgb = from_srgb(pixel.rgb);
    } else if (SAMPLE_BYTES(format) == 2u) {
        bits &= 0xffffu;
        pixel = vec4(unpackHalf2x16(bits.x | bits.y << 16), unpackHalf2x16(bits.z | bits.w << 16));
    }
    if (CHANNELS_OF(format) == 1u) pixel.gb = pixel.rr;
    if (CHANNELS_OF(format) == 2u) pixel.b = 0.0;
    if (CHANNELS_OF(format) < 4u) pixel.a = 1.0;
    return pixel;
}

// `dither` is in steps of an integer sample, and less than half of one.
uvec4 encode(uint format, vec4 pixel, float dither) {
    if (IS_INTEGER(format)) {
        // NaN and all that is negative have bits above infinity's. A test of floats could be compiled to a `min`
        // and a `max`, which may make NaN 1.
        pixel = mix(min(pixel, 1.0), vec4(0), greaterThan(floatBitsToUint(pixel), uvec4(0x7f800000u)));
        if (IS_SRGB(format)) pixel.rgb = to_srgb(pixel.rgb);
        float white = SAMPLE_BYTES(format) == 1u ? 255.0 : 65535.0;
        return uvec4(min(pixel * white + vec4(vec3(0.5 + dither), 0.5), white));
    }
    if (SAMPLE_BYTES(format) == 4u) return floatBitsToUint(pixel);
    return uvec4(to_f16(pixel.r), to_f16(pixel.g), to_f16(pixel.b), to_f16(pixel.a));
}

// The index of a whole pixel in its binding, or else that of its first sample.
#define INDEX(slot, format, place)                                                                 \
    (lapilli_offset(push.launch, slot) / (IS_WHOLE(format) ? PIXEL_BYTES(format) : SAMPLE_BYTES(format)) \
     + uint(place.y) * push.tile.strides[slot] + uint(place.x) * (IS_WHOLE(format) ? 1u : CHANNELS_OF(format)))

#define BINDING(slot, name, access)                                                                \
    layout(constant_id = slot) const uint name##_format = 0u;                                      \
    layout(binding = slot) access buffer Optional##name { uint name##_words[]; };                  \
    layout(binding = slot) access buffer Optional##name##_2 { uvec2 name##_pairs[]; };             \
    layout(binding = slot) access buffer Optional##name##_4 { vec4 name##_quads[]; };

// Declares `name_format` and `vec4 load_name(place)`, in linear light. Gray comes as three equal
// channels, and a missing alpha as 1.
#define SOURCE(slot, name)                                                                         \
    BINDING(slot, name, readonly)                                                                  \
    vec4 load_##name(ivec2 place) {                                                                \
        uint format = name##_format, size = SAMPLE_BYTES(format);                                  \
        if (format == 0u) return vec4(0);                                                          \
        place = clamp(place, push.tile.reach_first, push.tile.reach_last) - push.tile.reach_first; \
        uint index = INDEX(slot, format, place);                                                   \
        uvec4 words, bytes = uvec4(0, 1, 2, 3) * size;                                             \
        if (!IS_WHOLE(format)) {                                                                   \
            bytes = index * size + min(bytes, PIXEL_BYTES(format) - size);                         \
            uvec4 at = bytes / 4u;                                                                 \
            words = uvec4(name##_words[at.x], name##_words[at.y], name##_words[at.z], name##_words[at.w]); \
        } else if (PIXEL_BYTES(format) == 16u) {                                                   \
            words = floatBitsToUint(name##_quads[index]);                                          \
        } else if (PIXEL_BYTES(format) == 8u) {                                                    \
            uvec2 pair = name##_pairs[index];                                                      \
            words = size == 4u ? pair.xyxy : pair.xxyy;                                            \
        } else {                                                                                   \
            words = uvec4(name##_words[index]);                                                    \
        }                                                                                          \
        return decode(format, size == 4u ? words : words >> bytes % 4u * 8u);                      \
    }

// Declares `name_format` and `store_name(place, pixel)`, which takes a dither too. A sample that
// shares its word with other pixels is written by atomics that leave the word's other bits alone.
#define TARGET(slot, name)                                                                         \
    BINDING(slot, name, )                                                                          \
    void store_##name(ivec2 place, vec4 pixel, float dither) {                                     \
        uint format = name##_format, size = SAMPLE_BYTES(format);                                  \
        if (format == 0u || !IN_AREA(place)) return;                                               \
        place -= push.tile.area_first;                                                             \
        uint index = INDEX(slot, format, place);                                                   \
        uvec4 bits = encode(format, pixel, dither);                                                \
        if (!IS_WHOLE(format)) {                                                                   \
            [[unroll]] for (uint channel = 0u; channel < CHANNELS_OF(format); channel++) {         \
                uint byte = (index + channel) * size, shift = byte % 4u * 8u;                      \
                if (size == 4u) {                                                                  \
                    name##_words[index + channel] = bits[channel];                                 \
                } else {                                                                           \
                    atomicAnd(name##_words[byte / 4u], ~((size == 1u ? 0xffu : 0xffffu) << shift)); \
                    atomicOr(name##_words[byte / 4u], bits[channel] << shift);                     \
                }                                                                                  \
            }                                                                                      \
        } else if (PIXEL_BYTES(format) == 16u) {                                                   \
            name##_quads[index] = pixel;                                                           \
        } else {                                                                                   \
            uvec2 pair = size == 4u ? bits.xy : bits.xz | bits.yw << 8u * size;                    \
            if (PIXEL_BYTES(format) == 8u) name##_pairs[index] = pair;                             \
            else name##_words[index] = size == 1u ? pair.x | pair.y << 16 : pair.x;                \
        }                                                                                          \
    }                                                                                              \
    void store_##name(ivec2 place, vec4 pixel) {                                                   \
        store_##name(place, pixel, 0.0);                                                           \
    }

#define IN_AREA(place)                                                                             \
    all(lessThanEqual(uvec2(place - push.tile.area_first), uvec2(push.tile.area_last - push.tile.area_first)))

#endif
