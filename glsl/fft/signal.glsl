// A pass's access to global memory: the addresses of a line's points, and the operations fused into loads and stores.
//
// An array has the shape slabs × positions × columns, and is transformed along its positions. A pass of `POINTS` points
// divides each signal into `parts` interleaved lines. It writes them in Stockham order, so the output of the last pass
// is in natural order.

// The pass's position in its transform: the only pass, the first of several, or a later one.
const uint ONLY = 0u, FIRST = 1u, LATER = 2u;
layout(constant_id = 20) const uint ORDER = ONLY;
// Whether the array has more than one column, so that a signal's points are not contiguous.
layout(constant_id = 21) const bool STRIDED = false;

// `HALF` is the spectrum of a real signal, stored up to the middle position. The rest follows by Hermitian symmetry.
const uint COMPLEX = 0u, REAL = 1u, HALF = 2u;
layout(constant_id = 22) const uint SOURCE_FORMAT = COMPLEX;
layout(constant_id = 23) const uint TARGET_FORMAT = COMPLEX;

// The three pointwise multiplications of Bluestein's algorithm. The first also pads the signal with zeros, and the last
// removes the padding.
layout(constant_id = 24) const bool CHIRP_IN = false;
layout(constant_id = 25) const bool CHIRP_FILTER = false;
layout(constant_id = 26) const bool CHIRP_OUT = false;
// Whether the spectrum is multiplied by the caller's frequency response.
layout(constant_id = 27) const bool RESPONSE = false;
// Whether the pass computes a preceding radix-4 pass on the fly as it loads. Four lines then read the same points.
layout(constant_id = 28) const bool SHORTCUT = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The scale factor of the output, as the bits of a `real`.
    uvec2 scale;
    // A sign of -1 conjugates. Conjugating both sides turns the forward transform into the inverse.
    float source_sign;
    float target_sign;
    uint lines;
    uint columns;
    uint parts;
    // The product of `POINTS` over the earlier passes.
    uint span;
    // The length of the caller's signal.
    uint len;
    // For each side, the number of positions in a slab, and the stride between positions in elements.
    uint source_len;
    uint source_pitch;
    uint target_len;
    uint target_pitch;
    uint response_pitch;
} push;

layout(binding = 0) readonly buffer Source { complex source[]; };
layout(binding = 0) readonly buffer SourceReals { real source_reals[]; };
layout(binding = 1) writeonly buffer Target { complex target[]; };
layout(binding = 1) writeonly buffer TargetReals { real target_reals[]; };
layout(binding = 2) readonly restrict buffer OptionalResponse { complex response[]; };
// The tables are bound as whole buffers, so they need no offset. `tables.rs` defines their contents.
layout(binding = 3) readonly restrict buffer StageRoots { complex stage_roots[]; };
layout(binding = 4) readonly restrict buffer OptionalPassRoots { complex pass_roots[]; };
layout(binding = 5) readonly restrict buffer OptionalChirp { complex chirp[]; };
layout(binding = 6) readonly restrict buffer OptionalChirpSpectrum { complex chirp_spectrum[]; };

struct Line {
    uint slab;
    uint part;
    uint column;
    // `part % span`, which selects the twiddle factors.
    uint phase;
};

// A multi-pass transform orders its lines by strips of this many columns. So the data that a pass writes last consists
// of whole signals, and the four lines of a shortcut find their shared points in the cache.
const uint STRIP = 128u;

// The line with this index. Spare lines in the last workgroup repeat the last line, so that loads need no branch.
Line line_at(uint index) {
    index = min(index, push.lines - 1u);
    uint columns = STRIDED ? push.columns : 1u, parts = ORDER == ONLY ? 1u : push.parts;
    Line line = Line(index / (parts * columns), 0u, 0u, 0u);
    index %= parts * columns;
    if (ORDER == ONLY) {
        line.column = index;
    } else if (STRIDED) {
        uint first = index / parts / STRIP * STRIP, width = min(STRIP, columns - first);
        index -= first * parts;
        line.column = first + index % width;
        line.part = index / width;
    } else {
        line.part = index;
    }
    if (ORDER == LATER) line.phase = line.part % push.span;
    return line;
}

uint source_position(Line line, uint point) {
    return ORDER == ONLY ? point : line.part + point * push.parts;
}

uint target_position(Line line, uint point) {
    return (line.part - line.phase) * POINTS + line.phase + (ORDER == LATER ? point * push.span : point);
}

// The index of a view's first element in its binding.
uint first_element(uint binding, uint format) {
    return lapilli_offset(push.launch, binding) / (format == REAL ? REAL_BYTES : 2u * REAL_BYTES);
}

complex load(Line line, uint position) {
    uint within = CHIRP_IN ? min(position, push.len - 1u) : position;
    bool mirrored = SOURCE_FORMAT == HALF && within >= push.source_len;
    uint pitch = STRIDED ? push.source_pitch : 1u;
    uint start = first_element(0u, SOURCE_FORMAT) + line.slab * push.source_len * pitch + line.column;
    uint index = start + (mirrored ? push.len - within : within) * pitch;

    complex z;
    if (SOURCE_FORMAT == REAL) {
        z = complex(source_reals[index], 0);
    } else {
        z = source[index];
        z.y *= mirrored ? -push.source_sign : push.source_sign;
    }
    // A real signal's spectrum is real at the DC and Nyquist positions, so any imaginary part there is ignored.
    if (SOURCE_FORMAT == HALF && (within == 0u || 2u * within == push.len)) z.y = 0;
    if (CHIRP_IN) z = mix(complex(0), mul(z, chirp[within]), bvec2(position == within));
    return z;
}

// The value that a preceding radix-4 pass would have stored for this point: output `part` of the point's butterfly.
complex shortcut_load(Line line, uint point) {
    bool is_odd = line.part % 2u == 1u;
    real inner_sign = is_odd ? -1 : 1, outer_sign = line.part >= 2u ? -1 : 1;
    complex even = load(line, point) + inner_sign * load(line, point + 2u * POINTS);
    complex odd = load(line, point + POINTS) + inner_sign * load(line, point + 3u * POINTS);
    return even + outer_sign * mix(odd, -times_i(odd), bvec2(is_odd));
}

complex response_at(Line line, uint position) {
    bool mirrored = TARGET_FORMAT != COMPLEX && 2u * position > push.len;
    uint row = (mirrored ? push.len - position : position) * (STRIDED ? push.response_pitch : 1u);
    complex z = response[first_element(2u, COMPLEX) + row + line.column];
    return mirrored ? conjugate(z) : z;
}

// Multiplies an output of the pass's first transform by the chirp's spectrum or by the caller's response.
complex filtered(Line line, uint position, complex z) {
    if (CHIRP_FILTER) return mul(z, chirp_spectrum[position]);
    if (RESPONSE && !CHIRP_OUT) return mul(z, response_at(line, position));
    return z;
}

// Whether the target stores this position.
bool is_kept(uint position) {
    return !(CHIRP_OUT || TARGET_FORMAT == HALF) || position < push.target_len;
}

void store(Line line, uint position, complex z) {
    if (CHIRP_OUT) z = mul(conjugate(z), chirp[position]);
    if (CHIRP_OUT && RESPONSE) z = mul(z, response_at(line, position));
    z *= real_from_bits(push.scale) * complex(1, push.target_sign);

    uint pitch = STRIDED ? push.target_pitch : 1u;
    uint start = first_element(1u, TARGET_FORMAT) + line.slab * push.target_len * pitch + line.column;
    if (TARGET_FORMAT == REAL) {
        target_reals[start + position * pitch] = z.x;
    } else {
        target[start + position * pitch] = z;
    }
}
