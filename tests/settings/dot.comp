#version 460
// The dot product of the signed bytes of two words.

#extension GL_EXT_integer_dot_product : require

layout(binding = 0) buffer Words { int words[3]; };

void main() {
    words[2] = dotPacked4x8EXT(words[0], words[1]);
}
