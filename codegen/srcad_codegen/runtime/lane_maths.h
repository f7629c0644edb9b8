/* exp and tanh as straight-line code for vectorised loops. Unlike a call into a vector maths
   library they spill no registers, exist everywhere, and stay fast for huge or infinite arguments.
   exp is within one unit in the last place, and tanh within three. */
#ifndef SRCAD_LANE_MATHS_H
#define SRCAD_LANE_MATHS_H

#if defined(__FMA__) || defined(__aarch64__)
#define SR_FMA(f, a, b, c) __builtin_fma##f(a, b, c)
#else
#define SR_FMA(f, a, b, c) ((a) * (b) + (c))
#endif

/* exp(r) - 1 for |r| <= log(2) / 2, by its Taylor series. */
SR_INLINE double sr_series(double r) {
    double p = SR_FMA(, r, 1.0 / 6227020800, 1.0 / 479001600);
    p = SR_FMA(, p, r, 1.0 / 39916800);
    p = SR_FMA(, p, r, 1.0 / 3628800);
    p = SR_FMA(, p, r, 1.0 / 362880);
    p = SR_FMA(, p, r, 1.0 / 40320);
    p = SR_FMA(, p, r, 1.0 / 5040);
    p = SR_FMA(, p, r, 1.0 / 720);
    p = SR_FMA(, p, r, 1.0 / 120);
    p = SR_FMA(, p, r, 1.0 / 24);
    p = SR_FMA(, p, r, 1.0 / 6);
    p = SR_FMA(, p, r, 0.5);
    return SR_FMA(, p, r * r, r);
}

SR_INLINE float sr_seriesf(float r) {
    float p = SR_FMA(f, r, 1.0f / 5040, 1.0f / 720);
    p = SR_FMA(f, p, r, 1.0f / 120);
    p = SR_FMA(f, p, r, 1.0f / 24);
    p = SR_FMA(f, p, r, 1.0f / 6);
    p = SR_FMA(f, p, r, 0.5f);
    return SR_FMA(f, p, r * r, r);
}

/* Adding ROUND rounds to a whole number, and leaves that number plus the exponent's bias in the
   lowest bits. log(2) is HIGH + LOW, where small multiples of HIGH are exact. exp overflows above
   TOP and is zero below BOTTOM. Every comparison lets a NaN through. */
#define SR_LANE_MATHS(T, f, BITS, FRACTION, ROUND, HIGH, LOW, TOP, BOTTOM)                     \
    SR_INLINE T sr_two_to##f(T rounded) {                                                      \
        union { T real; BITS bits; } number = {rounded};                                       \
        number.bits <<= FRACTION;                                                              \
        return number.real;                                                                    \
    }                                                                                          \
    SR_INLINE T sr_reduced##f(T x, T k) { return SR_FMA(f, k, -LOW, SR_FMA(f, k, -HIGH, x)); } \
    SR_INLINE T sr_lane_exp##f(T given) {                                                      \
        T x = (given < BOTTOM) | (given > TOP) ? TOP : given;                                  \
        T k = SR_FMA(f, x, (T)1.4426950408889634, ROUND) - ROUND;                              \
        T half = SR_FMA(f, k, (T)0.5, ROUND); /* two factors reach subnormals and infinity */  \
        T first = sr_two_to##f(half), second = sr_two_to##f(k - (half - ROUND) + ROUND);       \
        T result = SR_FMA(f, sr_series##f(sr_reduced##f(x, k)), first, first) * second;        \
        return given < BOTTOM ? 0 : result;                                                    \
    }                                                                                          \
    SR_INLINE T sr_lane_tanh##f(T given) {                                                     \
        T twice = 2 * __builtin_fabs##f(given), x = twice > 40 ? 40 : twice;                   \
        T rounded = SR_FMA(f, x, (T)1.4426950408889634, ROUND), scale = sr_two_to##f(rounded); \
        T grown = SR_FMA(f, sr_series##f(sr_reduced##f(x, rounded - ROUND)), scale, scale - 1); \
        return __builtin_copysign##f(grown / (grown + 2), given);                              \
    }

SR_LANE_MATHS(double, , sr_uint, 52, (0x1.8p52 + 1023), 0x1.62e42fee00000p-1,
              0x1.a39ef35793c76p-33, 710.0, -745.2)
SR_LANE_MATHS(float, f, unsigned, 23, (0x1.8p23f + 127), 0x1.62e4p-1f, 0x1.7f7d1cp-20f, 89.0f,
              -104.0f)

#endif
