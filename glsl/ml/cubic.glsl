// Bicubic interpolation.
#ifndef CUBIC_GLSL
#define CUBIC_GLSL

// The weight of Keys' cubic filter at a distance of up to 2. `slope` is its parameter `a`: the slope at a distance of
// 1.
float cubic_weight(float slope, float distance) {
    if (distance >= 1.0) return slope * (distance - 1.0) * (distance - 2.0) * (distance - 2.0);
    return ((slope + 2.0) * distance - (slope + 3.0)) * distance * distance + 1.0;
}

#endif
