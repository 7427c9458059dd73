#version 460
// Writes out the length that a binding has in the shader.

layout(local_size_x = 1) in;
layout(binding = 0) buffer Words { uint words[]; };
layout(binding = 1) writeonly buffer Count { uint count; };

void main() {
    count = words.length();
}
