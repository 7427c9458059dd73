#version 460
// The runtime benchmark's kernel, which the libraries that it compares with run too. It has no `LapilliLaunch`.

layout(local_size_x = 256) in;
layout(binding = 0) buffer Counters { uint counters[]; };

void main() {
    counters[gl_GlobalInvocationID.x] += 1u;
}
