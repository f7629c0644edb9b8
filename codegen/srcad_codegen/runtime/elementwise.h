/* Scalar operations with NumPy's semantics. Valid as C and as CUDA C++; whoever includes it first
   defines SR_INLINE and sr_int. */
#ifndef SRCAD_ELEMENTWISE_H
#define SRCAD_ELEMENTWISE_H

typedef unsigned long long sr_uint;
typedef unsigned char sr_bool; /* in memory */
#ifdef __cplusplus
typedef bool sr_mask; /* in a variable, where a vector of them can be a mask register */
#else
typedef _Bool sr_mask;
#endif

#ifdef __CUDACC_RTC__
#define SR_MATH(name) name
#define SR_INFINITY __longlong_as_double(0x7ff0000000000000LL)
#define SR_NAN __longlong_as_double(0x7ff8000000000000LL)
#else
#define SR_MATH(name) __builtin_##name
#define SR_INFINITY __builtin_inf()
#define SR_NAN __builtin_nan("")
#endif

SR_INLINE sr_int sr_floor_divide_int(sr_int a, sr_int b) {
    if (b == 0) return 0;
    if (b == -1) return (sr_int)(0 - (sr_uint)a);
    return a / b - ((a % b != 0) & ((a < 0) != (b < 0)));
}

SR_INLINE sr_int sr_remainder_int(sr_int a, sr_int b) {
    if (b == 0 || b == -1) return 0;
    if ((sr_uint)a < (sr_uint)b && b > 0) return a; /* a periodic index seldom wraps */
    sr_int rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

SR_INLINE sr_int sr_power_int(sr_uint base, sr_uint exponent) {
    sr_uint result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return (sr_int)result;
}

/* The library's is slow. A fused product is exact here, and the quotient at most one too large. */
SR_INLINE double sr_fmod(double a, double b) {
#if defined(__FMA__) || defined(__aarch64__)
    double x = SR_MATH(fabs)(a), y = SR_MATH(fabs)(b), quotient = x / y;
    if (quotient < 1e15 && y < SR_INFINITY) {
        double rest = SR_MATH(fma)(-SR_MATH(trunc)(quotient), y, x);
        return SR_MATH(copysign)(rest < 0 ? rest + y : rest, a);
    }
#endif
    return SR_MATH(fmod)(a, b);
}

#define SR_REAL_HELPERS(T, f)                                                                  \
    SR_INLINE T sr_maximum##f(T a, T b) { return (a > b) | (a != a) ? a : b; }                 \
    SR_INLINE T sr_minimum##f(T a, T b) { return (a < b) | (a != a) ? a : b; }                 \
    SR_INLINE T sr_sign##f(T a) { return a > 0 ? (T)1 : a < 0 ? (T)-1 : a == 0 ? (T)0 : a; }   \
    SR_INLINE T sr_remainder##f(T a, T b) {                                                    \
        T rest = (T)sr_fmod(a, b);                                                             \
        if (rest == 0) return SR_MATH(copysign##f)((T)0, b);                                   \
        return (rest < 0) != (b < 0) ? rest + b : rest;                                        \
    }                                                                                          \
    SR_INLINE T sr_floor_divide##f(T a, T b) {                                                 \
        if (b == 0) return a / b;                                                              \
        T rest = (T)sr_fmod(a, b);                                                             \
        T quotient = (a - rest) / b - (T)(rest != 0 && (rest < 0) != (b < 0));                 \
        if (quotient == 0) return SR_MATH(copysign##f)((T)0, a / b);                           \
        T whole = SR_MATH(floor##f)(quotient);                                                 \
        return quotient - whole > (T)0.5 ? whole + 1 : whole;                                  \
    }

SR_REAL_HELPERS(double, )
SR_REAL_HELPERS(float, f)

/* `hypot` to a rounding or two, with no call. Powers of two keep the squares in range. */
SR_INLINE double sr_modulus(double a, double b) {
    double x = SR_MATH(fabs)(a), y = SR_MATH(fabs)(b), size = x + y;
    const double big = 4.149515568880993e180, small = 1 / big; /* 2^600 */
    double scale = size > 1e140 ? small : size < 1e-140 ? big : 1.0;
    double back = size > 1e140 ? big : size < 1e-140 ? small : 1.0;
    double root = SR_MATH(sqrt)((x * scale) * (x * scale) + (y * scale) * (y * scale)) * back;
    return (x == SR_INFINITY) | (y == SR_INFINITY) ? SR_INFINITY : root;
}

SR_INLINE float sr_modulusf(float a, float b) { return (float)sr_modulus(a, b); }

#define SR_COMPLEX_HELPERS(C, T, f)                                                            \
    typedef struct { T re, im; } C;                                                            \
    SR_INLINE C C##_make(T re, T im) { C z; z.re = re; z.im = im; return z; }                  \
    SR_INLINE C C##_add(C a, C b) { return C##_make(a.re + b.re, a.im + b.im); }               \
    SR_INLINE C C##_subtract(C a, C b) { return C##_make(a.re - b.re, a.im - b.im); }          \
    SR_INLINE sr_bool C##_equal(C a, C b) { return (a.re == b.re) & (a.im == b.im); }          \
    SR_INLINE C C##_multiply(C a, C b) {                                                       \
        return C##_make(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);                 \
    }                                                                                          \
    SR_INLINE C C##_divide(C a, C b) { /* Smith's method, which avoids overflow */             \
        T re = SR_MATH(fabs##f)(b.re), im = SR_MATH(fabs##f)(b.im);                            \
        sr_mask is_wide = re >= im, is_zero = (re == 0) & (im == 0); /* selects vectorise */   \
        T larger = is_wide ? b.re : b.im, smaller = is_wide ? b.im : b.re;                     \
        T ratio = smaller / larger, scale = 1 / (is_zero ? re : larger + smaller * ratio);     \
        T x = is_wide ? a.re + a.im * ratio : a.re * ratio + a.im;                             \
        T y = is_wide ? a.im - a.re * ratio : a.im * ratio - a.re;                             \
        return C##_make((is_zero ? a.re : x) * scale, (is_zero ? a.im : y) * scale);           \
    }                                                                                          \
    SR_INLINE C C##_reciprocal(C a) {                                                          \
        sr_mask is_wide = SR_MATH(fabs##f)(a.im) <= SR_MATH(fabs##f)(a.re);                    \
        T larger = is_wide ? a.re : a.im, smaller = is_wide ? a.im : a.re;                     \
        T ratio = smaller / larger, scale = 1 / (larger + smaller * ratio);                    \
        return C##_make(is_wide ? scale : ratio * scale, is_wide ? -ratio * scale : -scale);   \
    }                                                                                          \
    SR_INLINE C C##_exp(C a) { /* in two factors, where the parts may fit and the size not */  \
        sr_mask is_huge = a.re > (sizeof(T) == 4 ? 88 : 709);                                  \
        T size = exp##f(is_huge ? a.re / 2 : a.re), rest = is_huge ? size : 1;                 \
        T angle = (a.re == -SR_INFINITY) & (a.im - a.im != 0) ? 0 : a.im;                      \
        T im = angle == 0 ? angle : size * sin##f(angle) * rest;                               \
        return C##_make(size * cos##f(angle) * rest, im);                                      \
    }

SR_COMPLEX_HELPERS(sr_c128, double, )
SR_COMPLEX_HELPERS(sr_c64, float, f)

#endif
