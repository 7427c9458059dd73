// Loads and stores of pixels. The image kernels access pixels in no other way.
//
// A dispatch works on one *tile*: it writes the rectangle `area` of its targets, and reads the rectangle `footprint` of
// its sources. Coordinates are those of the whole image. A load is clamped to the footprint, which also replicates the
// edges, and a store outside the area is dropped. So no coordinate that a kernel computes can access memory outside a
// view.
#ifndef PIXEL_GLSL
#define PIXEL_GLSL

#extension GL_EXT_control_flow_attributes : require
#include <ieee.glsl>
#include <lapilli.glsl>

// The number of images, which are the kernel's first bindings. A kernel with more defines this before the include.
#ifndef IMAGES
#define IMAGES 8
#endif

// The push-constant block must be named `push`, and must have a `Tile tile` after `launch`.
struct Tile {
    ivec2 area_first, area_last;
    ivec2 footprint_first, footprint_last;
    // The row stride of each binding: in pixels if its format `IS_ALIGNED`, and in samples otherwise.
    uint strides[IMAGES];
};

// A format is a specialization constant that `Image::code` builds. It is zero for an image that is not bound.
#define CHANNELS_OF(format) (format & 7u)
#define SAMPLE_BYTES(format) (format >> 3 & 7u)
#define IS_INTEGER(format) ((format & 64u) != 0u)
#define IS_SRGB(format) ((format & 128u) != 0u)
#define HAS_STRAIGHT_ALPHA(format) ((format & 256u) != 0u)
#define IS_PREMULTIPLIED(format) (CHANNELS_OF(format) == 4u && !HAS_STRAIGHT_ALPHA(format))
// Whether each pixel is one, two or four words, and is aligned to its size.
#define IS_ALIGNED(format) ((format & 512u) != 0u)
#define PIXEL_BYTES(format) (CHANNELS_OF(format) * SAMPLE_BYTES(format))

vec3 from_srgb(vec3 value) {
    return mix(pow((value + 0.055) / 1.055, vec3(2.4)), value / 12.92, lessThanEqual(value, vec3(0.04045)));
}

vec3 to_srgb(vec3 light) {
    return mix(1.055 * pow(light, vec3(1.0 / 2.4)) - 0.055, 12.92 * light, lessThanEqual(light, vec3(0.0031308)));
}

// Filters weight color by alpha, so that transparent pixels leave no fringe.
vec4 premultiplied(uint format, vec4 pixel) {
    return HAS_STRAIGHT_ALPHA(format) ? vec4(pixel.rgb * pixel.a, pixel.a) : pixel;
}

vec4 unpremultiplied(uint format, vec4 pixel) {
    if (!HAS_STRAIGHT_ALPHA(format)) return pixel;
    return vec4(abs(pixel.a) < 1e-30 ? vec3(0) : pixel.rgb / pixel.a, pixel.a);
}

// Edits are not linear, so they first divide premultiplied color by its alpha. This returns whether a pixel's alpha is
// too small to divide by.
bool is_clear(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) && pixel.a < 1e-30;
}

// The factor by which a pixel's stored color was premultiplied.
float color_weight(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) && !is_clear(format, pixel) ? pixel.a : 1.0;
}

vec3 color_of(uint format, vec4 pixel) {
    return IS_PREMULTIPLIED(format) ? pixel.rgb / color_weight(format, pixel) : pixel.rgb;
}

vec4 recolored(uint format, vec4 pixel, vec3 color) {
    return vec4(color * color_weight(format, pixel), pixel.a);
}

// Decodes a pixel whose samples are in the low bits of four words.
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

// Encodes a pixel. `dither` is in units of an integer sample's LSB, and its magnitude is below one half.
uvec4 encode(uint format, vec4 pixel, float dither) {
    if (IS_INTEGER(format)) {
        // As unsigned integers, NaN and all negative values compare above infinity. A float comparison could be
        // compiled to `min` and `max`, which may turn NaN into 1.
        pixel = mix(min(pixel, 1.0), vec4(0), greaterThan(floatBitsToUint(pixel), uvec4(0x7f800000u)));
        if (IS_SRGB(format)) pixel.rgb = to_srgb(pixel.rgb);
        float white = SAMPLE_BYTES(format) == 1u ? 255.0 : 65535.0;
        return uvec4(min(pixel * white + vec4(vec3(0.5 + dither), 0.5), white));
    }
    if (SAMPLE_BYTES(format) == 4u) return floatBitsToUint(pixel);
    return uvec4(to_f16(pixel.r), to_f16(pixel.g), to_f16(pixel.b), to_f16(pixel.a));
}

// A pixel's index in its binding: in pixels if the format `IS_ALIGNED`, and in samples otherwise.
#define INDEX(slot, format, coord)                                                                                 \
    (lapilli_offset(push.launch, slot) / (IS_ALIGNED(format) ? PIXEL_BYTES(format) : SAMPLE_BYTES(format))         \
     + uint(coord.y) * push.tile.strides[slot] + uint(coord.x) * (IS_ALIGNED(format) ? 1u : CHANNELS_OF(format)))

#define BINDING(slot, name, access)                                                                                \
    layout(constant_id = slot) const uint name##_format = 0u;                                                      \
    layout(binding = slot) access buffer Optional##name { uint name##_words[]; };                                  \
    layout(binding = slot) access buffer Optional##name##_2 { uvec2 name##_pairs[]; };                             \
    layout(binding = slot) access buffer Optional##name##_4 { vec4 name##_vectors[]; };

// Declares `name_format` and `vec4 load_name(coord)`, which returns linear light. Gray loads as three equal channels,
// and a missing alpha as 1.
#define SOURCE(slot, name)                                                                                         \
    BINDING(slot, name, readonly)                                                                                  \
    vec4 load_##name(ivec2 coord) {                                                                                \
        uint format = name##_format, size = SAMPLE_BYTES(format);                                                  \
        if (format == 0u) return vec4(0);                                                                          \
        coord = clamp(coord, push.tile.footprint_first, push.tile.footprint_last) - push.tile.footprint_first;     \
        uint index = INDEX(slot, format, coord);                                                                   \
        uvec4 words, bytes = uvec4(0, 1, 2, 3) * size;                                                             \
        if (!IS_ALIGNED(format)) {                                                                                 \
            bytes = index * size + min(bytes, PIXEL_BYTES(format) - size);                                         \
            uvec4 at = bytes / 4u;                                                                                 \
            words = uvec4(name##_words[at.x], name##_words[at.y], name##_words[at.z], name##_words[at.w]);         \
        } else if (PIXEL_BYTES(format) == 16u) {                                                                   \
            words = floatBitsToUint(name##_vectors[index]);                                                        \
        } else if (PIXEL_BYTES(format) == 8u) {                                                                    \
            uvec2 pair = name##_pairs[index];                                                                      \
            words = size == 4u ? pair.xyxy : pair.xxyy;                                                            \
        } else {                                                                                                   \
            words = uvec4(name##_words[index]);                                                                    \
        }                                                                                                          \
        return decode(format, size == 4u ? words : words >> bytes % 4u * 8u);                                      \
    }

// Declares `name_format` and `store_name(coord, pixel)`, which takes an optional dither. A sample that shares its word
// with other pixels is written with atomics, which preserve the word's other bits.
#define TARGET(slot, name)                                                                                         \
    BINDING(slot, name, )                                                                                          \
    void store_##name(ivec2 coord, vec4 pixel, float dither) {                                                     \
        uint format = name##_format, size = SAMPLE_BYTES(format);                                                  \
        if (format == 0u || !IN_AREA(coord)) return;                                                               \
        coord -= push.tile.area_first;                                                                             \
        uint index = INDEX(slot, format, coord);                                                                   \
        uvec4 bits = encode(format, pixel, dither);                                                                \
        if (!IS_ALIGNED(format)) {                                                                                 \
            [[unroll]] for (uint channel = 0u; channel < CHANNELS_OF(format); channel++) {                         \
                uint byte = (index + channel) * size, shift = byte % 4u * 8u;                                      \
                if (size == 4u) {                                                                                  \
                    name##_words[index + channel] = bits[channel];                                                 \
                } else {                                                                                           \
                    atomicAnd(name##_words[byte / 4u], ~((size == 1u ? 0xffu : 0xffffu) << shift));                \
                    atomicOr(name##_words[byte / 4u], bits[channel] << shift);                                     \
                }                                                                                                  \
            }                                                                                                      \
        } else if (PIXEL_BYTES(format) == 16u) {                                                                   \
            name##_vectors[index] = pixel;                                                                         \
        } else {                                                                                                   \
            uvec2 pair = size == 4u ? bits.xy : bits.xz | bits.yw << 8u * size;                                    \
            if (PIXEL_BYTES(format) == 8u) name##_pairs[index] = pair;                                             \
            else name##_words[index] = size == 1u ? pair.x | pair.y << 16 : pair.x;                                \
        }                                                                                                          \
    }                                                                                                              \
    void store_##name(ivec2 coord, vec4 pixel) {                                                                   \
        store_##name(coord, pixel, 0.0);                                                                           \
    }

#define IN_AREA(coord)                                                                                             \
    all(lessThanEqual(uvec2(coord - push.tile.area_first), uvec2(push.tile.area_last - push.tile.area_first)))

#endif
