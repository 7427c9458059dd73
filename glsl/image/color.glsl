// Color conversions for linear light with the sRGB primaries.
#ifndef COLOR_GLSL
#define COLOR_GLSL

// Darker values are clamped to this before a logarithm or a ratio is taken.
const float DARKEST = 1.0 / 65536.0;

float luminance(vec3 light) {
    return dot(light, vec3(0.2126, 0.7152, 0.0722));
}

// Converts to Björn Ottosson's OKLab, whose axes are lightness from 0 to 1, green to red, and blue to yellow.
vec3 to_oklab(vec3 light) {
    vec3 cones = light * mat3(0.4122214708, 0.5363325363, 0.0514459929,
                              0.2119034982, 0.6806995451, 0.1073969566,
                              0.0883024619, 0.2817188376, 0.6299787005);
    // A signed cube root. Written as a multiplication, it gives NaN for every non-finite input, however the driver's
    // `max` treats NaN.
    cones *= pow(max(abs(cones), 1e-30), vec3(-2.0 / 3.0));
    return cones * mat3(0.2104542553, 0.7936177850, -0.0040720468,
                        1.9779984951, -2.4285922050, 0.4505937099,
                        0.0259040371, 0.7827717662, -0.8086757660);
}

vec3 from_oklab(vec3 lab) {
    vec3 cones = lab * mat3(1.0, 0.3963377774, 0.2158037573,
                            1.0, -0.1055613458, -0.0638541728,
                            1.0, -0.0894841775, -1.2914855480);
    return cones * cones * cones * mat3(4.0767416621, -3.3077115913, 0.2309699292,
                                        -1.2684380046, 2.6097574011, -0.3413193965,
                                        -0.0041960863, -0.7034186147, 1.7076147010);
}

// A `smoothstep` that is also defined for equal edges.
float ramp(float from, float to, float value) {
    return smoothstep(0.0, 1.0, (value - from) / max(to - from, 1e-6));
}

#endif
