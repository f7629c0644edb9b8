/* Extremes, exp and tanh of vectors, as straight-line code. Unlike a call into a vector maths
   library they spill no registers, exist everywhere, and stay fast for huge or infinite arguments.
   exp is within one unit in the last place, and tanh within three. */
#ifndef SRCAD_LANE_MATHS_H
#define SRCAD_LANE_MATHS_H

/* Instructions that the shared vector extension cannot spell. P is "pd" or "ps". If either operand
   is a NaN, SR_EXTREME gives the second. */
#if SR_DOUBLES > 2
#define SR_EXTREME(V, P, name, sign, a, b)                                                         \
    ({ V y; __asm__("v" name P " %2, %1, %0" : "=v"(y) : "v"(a), "v"(b)); y; })
#else
#define SR_EXTREME(V, P, name, sign, a, b) V##_where(a sign b, a, b)
#endif
#if SR_DOUBLES > 2 && defined(__FMA__)
#define SR_FMA(P, a, b, c) ({ __asm__("vfmadd213" P " %2, %1, %0" : "+v"(a) : "v"(b), "v"(c)); a; })
#else
#define SR_FMA(P, a, b, c) a * b + c
#endif

/* exp(r) - 1 for |r| <= log(2) / 2, by its Taylor series. The terms go in pairs, because a loop
   would spend most of its time waiting on one long chain of products. */
#define SR_SERIES_double(V)                                                                        \
    V r2 = r * r, r4 = r2 * r2;                                                                    \
    V low = V##_fused(V##_line(r, 1.0 / 120, 1.0 / 24), r2, V##_line(r, 1.0 / 6, 0.5));            \
    V middle = V##_fused(V##_line(r, 1.0 / 362880, 1.0 / 40320), r2,                               \
                         V##_line(r, 1.0 / 5040, 1.0 / 720));                                      \
    V high = V##_fused(V##_line(r, 1.0 / 6227020800, 1.0 / 479001600), r2,                         \
                       V##_line(r, 1.0 / 39916800, 1.0 / 3628800));                                \
    return V##_fused(V##_fused(V##_fused(high, r4, middle), r4, low), r2, r);
#define SR_SERIES_float(V)                                                                         \
    V r2 = r * r;                                                                                  \
    V high = V##_fused(V##_line(r, 1.0f / 5040, 1.0f / 720), r2,                                   \
                       V##_line(r, 1.0f / 120, 1.0f / 24));                                        \
    return V##_fused(V##_fused(high, r2, V##_line(r, 1.0f / 6, 0.5f)), r2, r);

#define SR_LOG2E 1.4426950408889634

#if SR_DOUBLES == 8
/* y * 2^floor(k), or zero where `given` is below `least`, since an underflow is slow. */
#define SR_SCALED(V, P, y, k, given, least)                                                        \
    ({ V scaled; unsigned short kept;                                                              \
       __asm__("vcmpnlt" P " %2, %1, %0" : "=Yk"(kept) : "v"(given), "v"(V##_all(least)));         \
       __asm__("vscalef" P " %2, %1, %0%{%3%}%{z%}" : "=v"(scaled) : "v"(y), "v"(k), "Yk"(kept));  \
       scaled; })
/* Two registers hold 2^(j / 16), which leaves a shorter series. */
#define SR_EXP_double(V, P, ROUND, TOP, BOTTOM)                                                    \
    V x = V##_smaller(V##_all(TOP), given), rounded = V##_line(x, SR_LOG2E, 0x1.8p48);             \
    V k = rounded - 0x1.8p48, r = V##_reduced(x, k), r2 = r * r;                                   \
    V high = V##_fused(V##_line(r, 1.0 / 5040, 1.0 / 720), r2, V##_line(r, 1.0 / 120, 1.0 / 24));  \
    V grown = V##_fused(V##_fused(high, r2, V##_line(r, 1.0 / 6, 0.5)), r2, r);                    \
    V lows = {1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,                     \
               1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927};      \
    V highs = {1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,     \
               1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474};     \
    __asm__("vpermi2pd %2, %1, %0" : "+v"(rounded) : "v"(lows), "v"(highs));                       \
    return SR_SCALED(V, P, V##_fused(grown, rounded, rounded), k, given, BOTTOM);
#define SR_EXP_float(V, P, ROUND, TOP, BOTTOM)                                                     \
    V x = V##_smaller(V##_all(TOP), given), k = V##_line(x, SR_LOG2E, ROUND) - ROUND;              \
    return SR_SCALED(V, P, V##_series(V##_reduced(x, k)) + 1, k, given, BOTTOM);
#else
/* Two factors reach subnormals and infinity. */
#define SR_EXP_double(V, P, ROUND, TOP, BOTTOM)                                                    \
    V##_mask is_zero = given < BOTTOM;                                                             \
    V x = V##_smaller(V##_all(TOP), V##_only(~is_zero, given));                                    \
    V rounded = V##_line(x, SR_LOG2E, ROUND);                                                      \
    V##_bits both = (V##_bits)rounded + (V##_bits)V##_all(ROUND) % 1024;                           \
    V first = V##_two_to(both / 2), second = V##_two_to(both - both / 2);                          \
    V grown = V##_series(V##_reduced(x, rounded - ROUND));                                         \
    return V##_only(~is_zero, V##_fused(grown, first, first) * second);
#define SR_EXP_float SR_EXP_double
#endif

/* Adding ROUND rounds to a whole number, and leaves that number plus the exponent's bias in the
   lowest bits. log(2) is HIGH + LOW, where small multiples of HIGH are exact. exp overflows above
   TOP and is zero below BOTTOM. Every comparison lets a NaN through. */
#define SR_LANE_MATHS(V, T, P, BITS, FRACTION, ROUND, HIGH, LOW, TOP, BOTTOM)                      \
    typedef BITS __attribute__((vector_size(sizeof(V)))) V##_bits;                                 \
    SR_INLINE V V##_larger(V a, V b) { return SR_EXTREME(V, P, "max", >, a, b); }                  \
    SR_INLINE V V##_smaller(V a, V b) { return SR_EXTREME(V, P, "min", <, a, b); }                 \
    SR_INLINE V V##_maximum(V a, V b) { return (V)((V##_mask)V##_larger(a, b) | (a != a)); }       \
    SR_INLINE V V##_minimum(V a, V b) { return (V)((V##_mask)V##_smaller(a, b) | (a != a)); }      \
    SR_INLINE V V##_absolute(V x) { return V##_only(~(V##_mask)V##_all(-0.0), x); }                \
    SR_INLINE V V##_fused(V a, V b, V c) { return SR_FMA(P, a, b, c); }                            \
    SR_INLINE V V##_line(V x, T slope, T at) { return V##_fused(x, V##_all(slope), V##_all(at)); } \
    SR_INLINE V V##_two_to(V##_bits k) { return (V)(k << FRACTION); }                              \
    SR_INLINE V V##_series(V r) { SR_SERIES_##T(V) }                                               \
    SR_INLINE V V##_reduced(V x, V k) {                                                            \
        return V##_fused(k, V##_all(-LOW), V##_fused(k, V##_all(-HIGH), x));                       \
    }                                                                                              \
    SR_INLINE V V##_exp(V given) { SR_EXP_##T(V, P, ROUND, TOP, BOTTOM) }                          \
    SR_INLINE V V##_tanh(V given) {                                                                \
        V x = V##_smaller(V##_all(40), 2 * V##_absolute(given));                                   \
        V rounded = V##_line(x, SR_LOG2E, ROUND), scale = V##_two_to((V##_bits)rounded);           \
        V grown = V##_fused(V##_series(V##_reduced(x, rounded - ROUND)), scale, scale - 1);        \
        V##_mask sign = (V##_mask)given & (V##_mask)V##_all(-0.0);                                 \
        return (V)((V##_mask)(grown / (grown + 2)) | sign);                                        \
    }                                                                                              \
    SR_OUTLINED V V##_exp_call(V x) { return V##_exp(x); }                                         \
    SR_OUTLINED V V##_tanh_call(V x) { return V##_tanh(x); }

#define SR_DEFINE_MATHS_double(V)                                                                  \
    SR_LANE_MATHS(V, double, "pd", sr_uint, 52, (0x1.8p52 + 1023), 0x1.62e42fee00000p-1,           \
                  0x1.a39ef35793c76p-33, 710.0, -745.2)
#define SR_DEFINE_MATHS_float(V)                                                                   \
    SR_LANE_MATHS(V, float, "ps", unsigned, 23, (0x1.8p23f + 127), 0x1.62e4p-1f, 0x1.7f7d1cp-20f,  \
                  89.0f, -104.0f)

#endif
