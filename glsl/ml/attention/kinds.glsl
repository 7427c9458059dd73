// A mask in blocks of ROWS rows and COLUMNS keys, and the two bits that are a block's kind.
#ifndef ATTENTION_KINDS_GLSL
#define ATTENTION_KINDS_GLSL

layout(constant_id = 20) const uint ROWS = 64u;
layout(constant_id = 21) const uint COLUMNS = 32u;

// A block has SHOWS set unless all of it is minus infinity, and SHIFTS set unless all of it is zero.
const uint SHOWS = 1u, SHIFTS = 2u;

#endif
