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

/* exp(r) - 1 for |r| <= log(2) / 2, by its Taylor series. The terms go in pairs, because a loop
   would spend most of its time waiting on one long chain of products. */
SR_INLINE double sr_series(double r) {
    double r2 = r * r, r4 = r2 * r2;
    double low = SR_FMA(, SR_FMA(, r, 1.0 / 120, 1.0 / 24), r2, SR_FMA(, r, 1.0 / 6, 0.5));
    double middle =
        SR_FMA(, SR_FMA(, r, 1.0 / 362880, 1.0 / 40320), r2, SR_FMA(, r, 1.0 / 5040, 1.0 / 720));
    double high = SR_FMA(, SR_FMA(, r, 1.0 / 6227020800, 1.0 / 479001600), r2,
                         SR_FMA(, r, 1.0 / 39916800, 1.0 / 3628800));
    return SR_FMA(, SR_FMA(, SR_FMA(, high, r4, middle), r4, low), r2, r);
}

SR_INLINE float sr_seriesf(float r) {
    float r2 = r * r;
    float high = SR_FMA(f, SR_FMA(f, r, 1.0f / 5040, 1.0f / 720), r2, SR_FMA(f, r, 1.0f / 120, 1.0f / 24));
    return SR_FMA(f, SR_FMA(f, high, r2, SR_FMA(f, r, 1.0f / 6, 0.5f)), r2, r);
}

/* Adding ROUND rounds to a whole number, and leaves that number plus the exponent's bias in the
   lowest bits. log(2) is HIGH + LOW, where small multiples of HIGH are exact. exp overflows above
   TOP and is zero below BOTTOM. Every comparison lets a NaN through. */
#define SR_LANE_MATHS(T, f, BITS, FRACTION, ROUND, HIGH, LOW, TOP, BOTTOM)                     \
    typedef union { T real; BITS bits; } sr_number##f;                                         \
    SR_INLINE BITS sr_bits##f(T x) { return (sr_number##f){.real = x}.bits; }                  \
    SR_INLINE T sr_two_to##f(BITS k) { return (sr_number##f){.bits = k << FRACTION}.real; }    \
    /* Not `?:`, which gcc makes a branch around any call that only one side needs. */         \
    SR_INLINE T sr_blend##f(sr_mask first, T a, T b) {                                         \
        BITS mask = -(BITS)(first != 0);                                                       \
        return (sr_number##f){.bits = (sr_bits##f(a) & mask) | (sr_bits##f(b) & ~mask)}.real;  \
    }                                                                                          \
    SR_INLINE T sr_reduced##f(T x, T k) { return SR_FMA(f, k, -LOW, SR_FMA(f, k, -HIGH, x)); } \
    SR_INLINE T sr_lane_exp##f(T given) {                                                      \
        T x = (given < BOTTOM) | (given > TOP) ? TOP : given;                                  \
        T rounded = SR_FMA(f, x, (T)1.4426950408889634, ROUND);                                \
        /* Two factors reach subnormals and infinity. */                                       \
        BITS both = sr_bits##f(rounded) + sr_bits##f(1) / ((BITS)1 << FRACTION);               \
        T first = sr_two_to##f(both / 2), second = sr_two_to##f(both - both / 2);              \
        T grown = sr_series##f(sr_reduced##f(x, rounded - ROUND));                             \
        T result = SR_FMA(f, grown, first, first) * second;                                    \
        return given < BOTTOM ? 0 : result;                                                    \
    }                                                                                          \
    SR_INLINE T sr_lane_tanh##f(T given) {                                                     \
        T twice = 2 * __builtin_fabs##f(given), x = twice > 40 ? 40 : twice;                   \
        T rounded = SR_FMA(f, x, (T)1.4426950408889634, ROUND);                                \
        T scale = sr_two_to##f(sr_bits##f(rounded));                                           \
        T grown = SR_FMA(f, sr_series##f(sr_reduced##f(x, rounded - ROUND)), scale, scale - 1); \
        return __builtin_copysign##f(grown / (grown + 2), given);                              \
    }

SR_LANE_MATHS(double, , sr_uint, 52, (0x1.8p52 + 1023), 0x1.62e42fee00000p-1,
              0x1.a39ef35793c76p-33, 710.0, -745.2)
SR_LANE_MATHS(float, f, unsigned, 23, (0x1.8p23f + 127), 0x1.62e4p-1f, 0x1.7f7d1cp-20f, 89.0f,
              -104.0f)

#endif
