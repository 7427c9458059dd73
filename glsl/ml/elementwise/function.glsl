// The element-wise functions, in floats or in integers as the variant DOMAIN says. Each domain defines the type
// `Values` for four elements, the conversions `to_values` and `from_values`, `choose`, and
// `Values apply(Function, Values a, Values b)`.
//
// The kernel must define two macros first. Where `MAY_USE(operation)` is false, that operation's code is removed before
// any loop is unrolled. `ROUNDED` is `precise` if the kernel applies several functions in a row, which a driver would
// otherwise contract into FMAs.
#ifndef ELEMENTWISE_FUNCTION_GLSL
#define ELEMENTWISE_FUNCTION_GLSL

struct Function {
    uint operation;
    uint activation;
    // The operation's parameters, such as a factor and a bias. For NOT, `x` is 1 if the argument is a BOOL.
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
