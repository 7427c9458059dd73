#version 460
// Rounds a number to bfloat16.

#extension GL_EXT_bfloat16 : require

layout(binding = 0) buffer Number { float number; };

void main() {
    number = float(bfloat16_t(number));
}
