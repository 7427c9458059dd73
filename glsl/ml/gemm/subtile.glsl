// A *subtile* is the register tile of one invocation, or of one subgroup with cooperative matrices.
#ifndef GEMM_SUBTILE_GLSL
#define GEMM_SUBTILE_GLSL

layout(constant_id = 24) const uint SUBTILE_ROWS = 16u;
layout(constant_id = 25) const uint SUBTILE_COLUMNS = 16u;
// The buffers for a step in shared memory. With two, a step is written while the previous one is still read, and takes
// one barrier rather than two.
layout(constant_id = 26) const uint STAGES = 1u;
// Keeps loops rolled and disables prefetching: for GPUs with few registers, and for CPUs, which are slow to compile.
layout(constant_id = 28) const bool ROLLED = false;

#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)

#endif
