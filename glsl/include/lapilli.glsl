// Lets a kernel accept views at any offset, grids of any size, and optional bindings.
//
// Make a `LapilliLaunch` the first member of the push-constant block. The runtime fills it in, and the members after it
// are the caller's push constants.
//
//     layout(push_constant) uniform Push { LapilliLaunch launch; uint len; } push;
//
// Such a kernel must get its workgroup's coordinates from `lapilli_group`, and must add `lapilli_offset` to every index
// into the storage bindings 0 to 15. The runtime recognizes the struct by its name, so do not strip the debug names
// from the SPIR-V.
#ifndef LAPILLI_GLSL
#define LAPILLI_GLSL

// Set by the runtime when it has *folded* the grid, that is, reshaped it to fit the device's limits. A folded grid gets
// its own pipeline, because a run-time branch around the unfolding would add 0.2 microseconds to every other dispatch.
layout(constant_id = 2046) const bool LAPILLI_FOLDED = false;

struct LapilliLaunch {
    // The grid that the caller requested, if it was folded.
    uvec3 folded_grid;
    // One bit for each binding that was given a buffer.
    uint bound;
    // The offset of the view within each of the bindings 0 to 15, at one byte each.
    uvec4 offsets;
};

// Sets `group` to this workgroup's coordinates in the grid that the caller requested. A folded grid may have a few
// extra workgroups. For those the result is false, and the kernel must return.
bool lapilli_group(LapilliLaunch launch, out uvec3 group) {
    group = gl_WorkGroupID;
    if (!LAPILLI_FOLDED) return true;
    uvec3 grid = launch.folded_grid;
    uint index = group.x + gl_NumWorkGroups.x * (group.y + gl_NumWorkGroups.y * group.z);
    uint row = index / grid.x;
    group = uvec3(index % grid.x, row % grid.y, row / grid.y);
    return group.z < grid.z;
}

// The grid that the caller requested.
uvec3 lapilli_grid(LapilliLaunch launch) {
    return LAPILLI_FOLDED ? launch.folded_grid : gl_NumWorkGroups;
}

// The offset in bytes from the start of a binding to the start of the view that was passed for it. A binding starts at
// a multiple of at least 16 bytes, and ends at a multiple of 4.
uint lapilli_offset(LapilliLaunch launch, uint binding) {
    return (launch.offsets[binding / 4u] >> (8u * (binding % 4u))) & 0xffu;
}

// Whether a binding was given a buffer. A binding is optional if the name of its block starts with `Optional`. The
// kernel must not access a binding for which this is false.
bool lapilli_bound(LapilliLaunch launch, uint binding) {
    return (launch.bound & (1u << binding)) != 0u;
}

#endif
