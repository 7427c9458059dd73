// The element-wise functions in the arithmetic of the variant DOMAIN. Either arithmetic defines `Values`, which are four elements,
// their conversions `to_values` and `from_values`, `choose`, and `Values apply(Function, Values a, Values b)`.
//
// The kernel first defines `MAY_USE(operation)`. Where it is false, that operation's code is dropped before any loop is unrolled.
// It also defines `ROUNDED`: `precise` if it applies several functions, which a driver would otherwise contract into FMAs.
#ifndef ELEMENTWISE_FUNCTION_GLSL
#define ELEMENTWISE_FUNCTION_GLSL

struct Function {
    uint operation;
    uint activation;
    // Such as a factor and a bias. For NOT, `x` is 1 if the argument is a BOOL.
    vec2 parameters;
};

// One case of a switch on an operation.
#define ON(name, result) case ELEMENTWISE_##name: if (MAY_USE(ELEMENTWISE_##name)) return result; break
#define ON_ROUNDED(name, result) \
    case ELEMENTWISE_##name: if (MAY_USE(ELEMENTWISE_##name)) { ROUNDED Values rounded = result; return rounded; } break

#ifdef DOMAIN_INTEGERS
#include "integer_functions.glsl"
#else
#include "float_functions.glsl"
#endif

#endif
