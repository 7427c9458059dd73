#version 460
// Keeps a device busy: 50,000 dependent steps of a xorshift generator.

layout(local_size_x = 1) in;
layout(binding = 0) buffer State { uint state; };

void main() {
    uint x = state;
    for (uint i = 0u; i < 50000u; i++) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
    }
    state = x;
}
