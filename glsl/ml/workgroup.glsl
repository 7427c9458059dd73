// The size of a workgroup and the work of each invocation, for the kernels that do not declare their own.
#ifndef WORKGROUP_GLSL
#define WORKGROUP_GLSL

#include <lapilli.glsl>

layout(local_size_x_id = 0) in;

// The loads that an invocation issues before it uses the first, so that they are in flight together.
layout(constant_id = 1) const uint STEPS = 1u;
// Arrays have this size rather than STEPS, since Metal cannot size an array by a specialization constant.
const uint MAX_STEPS = 8u;

#endif
