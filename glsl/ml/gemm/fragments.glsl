// Cooperative matrices (*fragments*) of any shape that the device lists. Subgroups must be full.
//
// Include it first. The operands are f16, or bf16 if OPERAND_BF16 is defined.
#ifndef GEMM_FRAGMENTS_GLSL
#define GEMM_FRAGMENTS_GLSL

#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef OPERAND_BF16
#extension GL_EXT_bfloat16 : require
#define Operand bfloat16_t
#define OPERAND_FORMAT BF16
#else
#define Operand float16_t
#define OPERAND_FORMAT F16
#endif

#define NATIVE_F16
#define STORES_HALVES
#include "split.glsl"
#include "subtile.glsl"
#include "../row_scale.glsl"

layout(constant_id = 21) const uint FRAGMENT_ROWS = 16u;
layout(constant_id = 22) const uint FRAGMENT_COLUMNS = 16u;
layout(constant_id = 23) const uint FRAGMENT_K = 16u;
layout(constant_id = 27) const uint SUBGROUP = 1u;

// Whether A was scaled into f16's range, and so has peaks: see `row_scale.glsl`. There is a peak for each row of each
// matrix, or for each image of a convolution's input. The binding has no offset.
layout(constant_id = 34) const bool A_SCALED = false;
layout(binding = 11) readonly buffer OptionalAPeaks { uint a_peaks[]; };

#define Left coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator>

// The peak of a row of the tile. Not for convolutions.
uint a_peak_of(Tile tile, uint row) {
    uvec2 place = place_of_row(tile, row);
    // A token's experts may all take the same row.
    if (EXPERTS && PROBLEM.a_stride == 0u) return a_peaks[place.x];
    return a_peaks[(EXPERTS ? place.x : tile.matrices.x) * PROBLEM.rows + place.y];
}

#endif
