#version 460
// One step of a chain of GEMVs, for the benchmarks of decoding latency. It reads memory as a GEMV does, but computes
// with wrapping integers, so every way of running the chain must give the same bits.
//
// The grid's x is the tile of ROWS rows, and its y is the step. Buffers are accessed by address, so that the host
// decides which hazards the runtime sees.

#pragma use_vulkan_memory_model
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require

const uint WORKGROUP = 256u;
layout(local_size_x = WORKGROUP) in;

layout(constant_id = 0) const bool MULTIPLIES = true;
// Whether the kernel reads one word from each sector of the next step's weights, which prefetches them into L2.
layout(constant_id = 1) const bool PREFETCHES = false;
// Whether the kernel spins on the previous step's counter, instead of relying on a barrier.
layout(constant_id = 2) const bool COUNTS = false;

// These must match the host's constants.
const uint ROWS = 4u, MAX_WIDTH = 2048u, SECTOR_WORDS = 8u, COUNTER_STRIDE = 32u;
// A workgroup whose wait times out sets this bit of its step's counter, and so ends the waits of all later steps.
const uint GAVE_UP = 1u << 31;

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Weights { uvec4 vec4s[]; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer WeightWords { uint words[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Vectors { uvec4 vec4s[]; };
layout(buffer_reference, buffer_reference_align = 16) queuefamilycoherent buffer CoherentVectors { uvec4 vec4s[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint words[]; };

layout(push_constant) uniform Push {
    // Matrices of `width` by `width` words, which the steps cycle through.
    Weights weights;
    // The input of each step, and the output of the last.
    Vectors vectors;
    // For each step, the number of tiles that are done.
    Words counters;
    // For each tile of each step, the sum of the words that it prefetched.
    Words checksums;
    uint width;
    uint matrices;
    // K for the odd steps, whose rows are packed at the start of their matrix. For the even steps, K is `width`.
    uint odd_k_len;
    uint first_step;
    uint max_polls;
} push;

shared uint totals[ROWS];
shared bool is_ready;

uint k_len_of(uint step) {
    return step % 2u == 0u ? push.width : push.odd_k_len;
}

// The first word of this workgroup's weights.
uint tile_start(uint step) {
    return step % push.matrices * push.width * push.width + gl_WorkGroupID.x * ROWS * k_len_of(step);
}

uvec4 load_vector(uint step, uint vec) {
    uint index = step * push.width / 4u + vec;
    if (COUNTS) return CoherentVectors(push.vectors).vec4s[index];
    return push.vectors.vec4s[index];
}

uint prefetch(uint step) {
    uint sum = 0u, start = tile_start(step);
    [[unroll]] for (uint i = 0u; i < ROWS * MAX_WIDTH / SECTOR_WORDS / WORKGROUP; i++) {
        uint word = (i * WORKGROUP + gl_LocalInvocationIndex) * SECTOR_WORDS;
        if (word < ROWS * k_len_of(step)) sum += WeightWords(push.weights).words[start + word];
    }
    return sum;
}

// Whether every tile of a step is done. Vulkan promises no forward progress between workgroups, so the wait is bounded.
bool wait_for(uint step) {
    uint count = 0u;
    for (uint poll = 0u; poll < push.max_polls && count < gl_NumWorkGroups.x; poll++) {
        count = atomicLoad(push.counters.words[step * COUNTER_STRIDE], gl_ScopeQueueFamily, 0, gl_SemanticsRelaxed);
    }
    memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsAcquire);
    return count == gl_NumWorkGroups.x;
}

void count(uint step, bool is_done) {
    memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsRelease);
    if (is_done) atomicAdd(push.counters.words[step * COUNTER_STRIDE], 1u, gl_ScopeQueueFamily, 0, gl_SemanticsRelaxed);
    else atomicOr(push.counters.words[step * COUNTER_STRIDE], GAVE_UP, gl_ScopeQueueFamily, 0, gl_SemanticsRelaxed);
}

// Computes this workgroup's tile of a step, and returns the sum of the words that it prefetched.
uint multiply(uint step) {
    const uint LOADS = MAX_WIDTH / 4u / WORKGROUP;
    uint self = gl_LocalInvocationIndex, vec4s = k_len_of(step) / 4u, start = tile_start(step) / 4u;

    // The weights are loaded before the wait. That overlap is what a counter can gain over a barrier.
    uvec4 weights[LOADS][ROWS];
    [[unroll]] for (uint i = 0u; i < LOADS; i++) {
        [[unroll]] for (uint row = 0u; row < ROWS; row++) {
            uint vec = i * WORKGROUP + self;
            weights[i][row] = vec < vec4s ? push.weights.vec4s[start + row * vec4s + vec] : uvec4(0);
        }
    }
    if (self < ROWS) totals[self] = 0u;
    if (COUNTS) {
        if (self == 0u) is_ready = step == 0u || wait_for(step - 1u);
        const int STORAGE = gl_StorageSemanticsBuffer | gl_StorageSemanticsShared;
        const int ORDER = gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible;
        controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, STORAGE, ORDER);
        if (!is_ready) {
            if (self == 0u) count(step, false);
            return 0u;
        }
    }

    uvec4 sums = uvec4(0), residual = self == 0u ? load_vector(step, gl_WorkGroupID.x) : uvec4(0);
    [[unroll]] for (uint i = 0u; i < LOADS; i++) {
        uint vec = i * WORKGROUP + self;
        uvec4 x = vec < vec4s ? load_vector(step, vec) : uvec4(0);
        [[unroll]] for (uint row = 0u; row < ROWS; row++) {
            uvec4 terms = weights[i][row] * x;
            sums[row] += terms.x + terms.y + terms.z + terms.w;
        }
    }
    // These loads are in flight during the reduction, when memory would be idle.
    uint prefetched = PREFETCHES ? prefetch(step + 1u) : 0u;

    sums = subgroupAdd(sums + residual);
    if (!COUNTS) barrier();  // The totals must be zero by now.
    if (subgroupElect()) {
        [[unroll]] for (uint row = 0u; row < ROWS; row++) atomicAdd(totals[row], sums[row], gl_ScopeWorkgroup, 0, gl_SemanticsRelaxed);
    }
    barrier();
    if (self == 0u) {
        // Without the shift, an error in the high bits would never reach the low ones.
        uvec4 y = uvec4(totals[0], totals[1], totals[2], totals[3]);
        y ^= y >> 15;
        uint index = (step + 1u) * push.width / 4u + gl_WorkGroupID.x;
        if (COUNTS) {
            CoherentVectors(push.vectors).vec4s[index] = y;
            count(step, true);
        } else {
            push.vectors.vec4s[index] = y;
        }
    }
    return prefetched;
}

void main() {
    uint step = push.first_step + gl_WorkGroupID.y;
    uint prefetched = MULTIPLIES ? multiply(step) : prefetch(step + 1u);
    if (!PREFETCHES) return;
    uint sum = subgroupAdd(prefetched), tile = step * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    if (subgroupElect()) atomicAdd(push.checksums.words[tile], sum, gl_ScopeQueueFamily, 0, gl_SemanticsRelaxed);
}
