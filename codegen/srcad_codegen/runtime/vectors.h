/* Vectors of numbers, in the extension to C that gcc and clang share. A vectorised loop takes as
   many turns at once as a register holds of its widest type. A mask is a vector of integers that
   have all their bits set or none. */
#ifndef SRCAD_VECTORS_H
#define SRCAD_VECTORS_H

#define SR_LIST_2(f) f(0), f(1)
#define SR_LIST_4(f) SR_LIST_2(f), f(2), f(3)
#define SR_LIST_8(f) SR_LIST_4(f), f(4), f(5), f(6), f(7)
#define SR_LIST_16(f) SR_LIST_8(f), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)

#if defined(__AVX512F__) && defined(__AVX512VL__)
#define SR_DOUBLES 8
#define SR_FLOATS 16
#elif defined(__AVX2__)
#define SR_DOUBLES 4
#define SR_FLOATS 8
#else
#define SR_DOUBLES 2
#define SR_FLOATS 4
#endif

#define SR_PRAGMA(text) _Pragma(#text)
#define SR_VECTOR_OF(T, N) T __attribute__((vector_size((N) * sizeof(T))))

/* Runs the statements for each whole vector of the turns [start, stop). */
#define SR_BY_WHOLE_VECTORS(i, start, stop, N, UNROLLED, ...)                                      \
    SR_PRAGMA(GCC unroll UNROLLED)                                                                 \
    for (sr_int i = start, whole = SR_WHOLE_END(start, stop, N); i < whole; i += N) {              \
        const sr_int live = N;                                                                     \
        __VA_ARGS__                                                                                \
    }
#define SR_LEFT_OVER(start, stop, N) (((stop) - (start)) & (N - 1))
#define SR_WHOLE_END(start, stop, N)                                                               \
    ((start) < (stop) ? (stop) - SR_LEFT_OVER(start, stop, N) : (stop))

/* And then once more, for the `live` turns that are left. */
#define SR_BY_VECTORS(i, start, stop, N, UNROLLED, ...)                                            \
    SR_BY_WHOLE_VECTORS(i, start, stop, N, UNROLLED, __VA_ARGS__)                                  \
    if ((start) < (stop) && SR_LEFT_OVER(start, stop, N)) {                                        \
        const sr_int live = SR_LEFT_OVER(start, stop, N), i = (stop) - live;                       \
        __VA_ARGS__                                                                                \
    }

/* The same with one copy of the statements, to compile sooner, where masks are cheap. */
#if SR_DOUBLES == 8
#define SR_BY_MASKED_VECTORS(i, start, stop, N, UNROLLED, ...)                                     \
    for (sr_int i = start; i < (stop); i += N) {                                                   \
        const sr_int live = (stop) - i < N ? (stop) - i : N;                                       \
        __VA_ARGS__                                                                                \
    }
#define SR_IS_WHOLE(live, N) (__builtin_constant_p(live) && live == N)
#else
#define SR_BY_MASKED_VECTORS SR_BY_VECTORS
#define SR_IS_WHOLE(live, N) (live == N)
#endif

/* The body of a function that has only a scalar spelling, for the compiler to vectorise. */
#define SR_BY_LANE(V, N, value)                                                                    \
    V result;                                                                                      \
    SR_PRAGMA(omp simd simdlen(N)) for (int lane = 0; lane < N; lane++) result[lane] = value;      \
    return result;
#define SR_BY_PAIR(V, N, value)                                                                    \
    V result;                                                                                      \
    SR_PRAGMA(omp simd simdlen(N)) for (int lane = 0; lane < N; lane++) {                          \
        __auto_type pair = value;                                                                  \
        result.re[lane] = pair.re, result.im[lane] = pair.im;                                      \
    }                                                                                              \
    return result;
#define SR_OUTLINED_READ static __attribute__((noinline, pure, unused))
#define SR_OUTLINED static __attribute__((noinline, const, unused))

/* Moves the first `words` four-byte words of a vector of `size` bytes, and touches no others. */
typedef SR_VECTOR_OF(float, 4) sr_words4;
typedef SR_VECTOR_OF(float, 8) sr_words8;
typedef SR_VECTOR_OF(float, 16) sr_words16;
#if SR_DOUBLES == 8 && !defined(SR_SANITIZE)
#define SR_LOAD_WORDS(V, at, words)                                                                \
    __builtin_choose_expr(                                                                         \
        sizeof(V) == 64, __builtin_ia32_loadups512_mask(at, (sr_words16){0}, (1 << (words)) - 1),  \
        __builtin_ia32_loadups256_mask(at, (sr_words8){0}, (1 << (words)) - 1))
#define SR_STORE_WORDS(at, x, words)                                                               \
    sizeof x == 64 ? __builtin_ia32_storeups512_mask(at, *(sr_words16 *)&x, (1 << (words)) - 1)    \
                   : __builtin_ia32_storeups256_mask(at, *(sr_words8 *)&x, (1 << (words)) - 1)
#elif SR_DOUBLES == 4 && !defined(SR_SANITIZE)
#define SR_FIRST_WORDS(N, words) ((SR_VECTOR_OF(int, N)){SR_LIST_##N()} < (int)(words))
#define SR_LOAD_WORDS(V, at, words)                                                                \
    __builtin_choose_expr(sizeof(V) == 32,                                                         \
                          __builtin_ia32_maskloadps256(at, SR_FIRST_WORDS(8, words)),              \
                          __builtin_ia32_maskloadps(at, SR_FIRST_WORDS(4, words)))
#define SR_STORE_WORDS(at, x, words)                                                               \
    sizeof x == 32 ? __builtin_ia32_maskstoreps256(at, SR_FIRST_WORDS(8, words), *(sr_words8 *)&x) \
                   : __builtin_ia32_maskstoreps(at, SR_FIRST_WORDS(4, words), *(sr_words4 *)&x)
#else
#define SR_LOAD_WORDS(V, at, words) V##_load_few(at, 1, live)
#define SR_STORE_WORDS(at, x, words) __builtin_memcpy(at, &x, 4 * (words))
#endif

/* Lane k of the result is entry `from[k]` of a and b laid end to end. */
#ifdef __clang__
#define SR_PICKED(k) (from[k] < sizeof a / sizeof a[0] ? a : b)[from[k] % (sizeof a / sizeof a[0])]
#define SR_SHUFFLE(V, N) (V){SR_LIST_##N(SR_PICKED)}
#else
#define SR_SHUFFLE(V, N) __builtin_shuffle(a, b, from)
#endif

#define SR_SAME(k) x
#define SR_SPACED(k) at[k * step]
#define SR_GATHERED(k) at[offsets[k]]

/* Combines all the lanes of x in a tree. `step` combines x and `other`. */
#define SR_ACROSS(V, N, x, step)                                                                   \
    SR_PRAGMA(GCC unroll 4) for (int gap = N / 2; gap; gap /= 2) {                                 \
        V other = V##_swapped(x, gap);                                                             \
        x = step;                                                                                  \
    }

/* V is N lanes of T. Its masks, and the numbers of its lanes, are integers B as wide as T. */
#define SR_DEFINE_VECTOR(V, T, B, N) SR_DEFINE_VECTOR_OF(V, T, B, N)
#define SR_DEFINE_VECTOR_OF(V, T, B, N)                                                            \
    typedef SR_VECTOR_OF(T, N) V;                                                                  \
    typedef SR_VECTOR_OF(B, N) V##_mask;                                                           \
    typedef SR_VECTOR_OF(sr_int, N) V##_offsets;                                                   \
    typedef V __attribute__((aligned(1))) V##_unaligned;                                           \
    SR_INLINE V##_mask V##_numbers(void) { return (V##_mask){SR_LIST_##N()}; }                     \
    SR_INLINE V V##_all(T x) { return (V){SR_LIST_##N(SR_SAME)}; }                                 \
    SR_INLINE T V##_first(V x) { return x[0]; }                                                    \
    SR_INLINE V V##_only(V##_mask kept, V x) { return (V)(kept & (V##_mask)x); }                   \
    SR_INLINE V V##_where(V##_mask first, V a, V b) {                                              \
        return (V)((first & (V##_mask)a) | (~first & (V##_mask)b));                                \
    }                                                                                              \
    SR_INLINE V V##_shuffle(V a, V b, V##_mask from) { return SR_SHUFFLE(V, N); }                  \
    SR_INLINE V V##_swapped(V x, B gap) { return V##_shuffle(x, x, V##_numbers() ^ gap); }         \
    SR_INLINE V V##_if_live(V x, V otherwise, sr_int live) {                                       \
        return SR_IS_WHOLE(live, N) ? x : V##_where(V##_numbers() < (B)live, x, otherwise);        \
    }                                                                                              \
    /* Idle lanes repeat the first, so that they are valid as offsets and quick as arguments. */   \
    SR_INLINE V V##_tamed(V x, sr_int live) { return V##_if_live(x, V##_all(x[0]), live); }        \
    SR_OUTLINED_READ V V##_load_few(const T *at, sr_int step, sr_int live) {                       \
        V x = {0};                                                                                 \
        SR_PRAGMA(GCC unroll N) for (int k = 0; k < N; k++) if (k < live) x[k] = at[k * step];     \
        return x;                                                                                  \
    }                                                                                              \
    SR_INLINE V V##_load_spaced(const T *at, sr_int step, sr_int live) {                           \
        if (SR_UNLIKELY(live < N)) return V##_load_few(at, step, live);                            \
        return (V){SR_LIST_##N(SR_SPACED)};                                                        \
    }                                                                                              \
    SR_INLINE void V##_store_spaced(T *at, sr_int step, V x, sr_int live) {                        \
        if (live < N) for (int k = 0; k < live; k++) at[k * step] = x[k];                          \
        else SR_PRAGMA(GCC unroll N) for (int k = 0; k < N; k++) at[k * step] = x[k];              \
    }                                                                                              \
    SR_INLINE V V##_load(const T *at, sr_int live) {                                               \
        if (SR_IS_WHOLE(live, N)) return *(V##_unaligned *)at;                                     \
        return (V)SR_LOAD_WORDS(V, (void *)at, live * sizeof(T) / 4);                              \
    }                                                                                              \
    SR_INLINE void V##_store(T *at, V x, sr_int live) {                                            \
        if (SR_IS_WHOLE(live, N)) *(V##_unaligned *)at = x;                                        \
        /* A masked store would hold up the load of the next row. */                               \
        else if (__builtin_constant_p(live)) __builtin_memcpy(at, &x, live * sizeof(T));           \
        else SR_STORE_WORDS((void *)at, x, live * sizeof(T) / 4);                                  \
    }                                                                                              \
    SR_INLINE V V##_flipped(V x, sr_int live) {                                                    \
        return V##_shuffle(x, x, ((B)live - 1 - V##_numbers()) & (N - 1));                         \
    }                                                                                              \
    SR_INLINE V V##_load_backwards(const T *at, sr_int live) {                                     \
        return V##_flipped(V##_load(at - live + 1, live), live);                                   \
    }                                                                                              \
    SR_INLINE void V##_store_backwards(T *at, V x, sr_int live) {                                  \
        V##_store(at - live + 1, V##_flipped(x, live), live);                                      \
    }                                                                                              \
    /* A column of rows that are up to four long. The accesses to the same rows merge. */          \
    SR_INLINE V V##_load_column(const T *at, int width, int column, sr_int live) {                 \
        if (SR_UNLIKELY(live < N)) return V##_load_few(at + column, width, live);                  \
        const V##_unaligned *rows = (const void *)at;                                              \
        V##_mask lanes = V##_numbers(), from = lanes * width + column;                             \
        V early = V##_shuffle(rows[0], rows[1], from & (2 * N - 1));                               \
        if (width == 2) return early;                                                              \
        V late = width == 3 ? rows[2] : V##_shuffle(rows[2], rows[3], from & (2 * N - 1));         \
        V##_mask onward = width == 3 ? from - N - lanes : (V##_mask){0} + N;                       \
        return V##_shuffle(early, late, lanes + from / (2 * N) * onward);                          \
    }                                                                                              \
    SR_INLINE void V##_store_column(T *at, int width, int column, V x, sr_int live) {              \
        if (live < N) return V##_store_spaced(at + column, width, x, live);                        \
        V##_unaligned *rows = (void *)at;                                                          \
        SR_PRAGMA(GCC unroll 4) for (int k = 0; k < width; k++) {                                  \
            V##_mask lanes = V##_numbers(), place = lanes + k * N;                                 \
            V##_mask is_own = ((place % width ^ column) - 1) >> 8; /* gcc folds no comparison */   \
            rows[k] = V##_shuffle(rows[k], x, lanes + (is_own & (place / width + N - lanes)));     \
        }                                                                                          \
    }                                                                                              \
    SR_INLINE V V##_load_gathered(const T *at, V##_offsets offsets, sr_int live) {                 \
        return (V){SR_LIST_##N(SR_GATHERED)};                                                      \
    }                                                                                              \
    SR_INLINE void V##_store_gathered(T *at, V##_offsets offsets, V x, sr_int live) {              \
        for (int k = 0; k < live; k++) at[offsets[k]] = x[k];                                      \
    }

/* NumPy's booleans, which are bytes, as masks V. Each lane picks its own byte out of a word. */
#define SR_DEFINE_BYTES(V, B, N) SR_DEFINE_BYTES_OF(V, B, N)
#define SR_WORD(k) words[k / sizeof words[0]]
#define SR_DEFINE_BYTES_OF(V, B, N)                                                                \
    SR_OUTLINED_READ V V##_bytes_load_few(const sr_bool *at, sr_int step, sr_int live) {           \
        B bits = 0;                                                                                \
        for (int k = 0; k < live; k++) bits |= (at[k * step] != 0) << k;                           \
        return -(V##_all(bits) >> V##_numbers() & 1);                                              \
    }                                                                                              \
    SR_INLINE V V##_bytes_load_spaced(const sr_bool *at, sr_int step, sr_int live) {               \
        return live < N ? V##_bytes_load_few(at, step, live)                                       \
                        : (V)((V){SR_LIST_##N(SR_SPACED)} != 0);                                   \
    }                                                                                              \
    SR_INLINE V V##_bytes_load(const sr_bool *at, sr_int live) {                                   \
        if (live < N || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)                                 \
            return V##_bytes_load_spaced(at, 1, live);                                             \
        B words[(N + sizeof(B) - 1) / sizeof(B)] = {0};                                            \
        __builtin_memcpy(words, at, N);                                                            \
        V shifts = 8 * (V##_numbers() & (B)(sizeof(B) - 1));                                       \
        return ((V){SR_LIST_##N(SR_WORD)} & V##_all(255) << shifts) != 0;                          \
    }                                                                                              \
    SR_INLINE V V##_bytes_load_gathered(const sr_bool *at, V##_offsets offsets, sr_int live) {     \
        return (V){SR_LIST_##N(SR_GATHERED)} != 0;                                                 \
    }                                                                                              \
    SR_INLINE void V##_bytes_store_spaced(sr_bool *at, sr_int step, V x, sr_int live) {            \
        for (int k = 0; k < live; k++) at[k * step] = x[k] & 1;                                    \
    }                                                                                              \
    SR_INLINE void V##_bytes_store(sr_bool *at, V x, sr_int live) {                                \
        if (live < N) return V##_bytes_store_spaced(at, 1, x, live);                               \
        __auto_type bytes = __builtin_convertvector(-x, SR_VECTOR_OF(sr_bool, N));                 \
        __builtin_memcpy(at, &bytes, N);                                                           \
    }                                                                                              \
    SR_INLINE void V##_bytes_store_gathered(sr_bool *at, V##_offsets offsets, V x, sr_int live) {  \
        for (int k = 0; k < live; k++) at[offsets[k]] = x[k] & 1;                                  \
    }

/* P is a vector V of real parts T and one of imaginary parts, for complex numbers C. */
#define SR_DEFINE_PAIRS(P, C, V, T)                                                                \
    typedef struct { V re, im; } P;                                                                \
    SR_INLINE P P##_make(V re, V im) { return (P){re, im}; }                                       \
    SR_INLINE P P##_all(C x) { return (P){V##_all(x.re), V##_all(x.im)}; }                         \
    SR_INLINE C P##_first(P x) { return (C){x.re[0], x.im[0]}; }                                   \
    SR_INLINE P P##_add(P a, P b) { return (P){a.re + b.re, a.im + b.im}; }                        \
    SR_INLINE P P##_subtract(P a, P b) { return (P){a.re - b.re, a.im - b.im}; }                   \
    SR_INLINE P P##_multiply(P a, P b) {                                                           \
        return (P){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};                          \
    }                                                                                              \
    SR_INLINE P P##_only(V##_mask kept, P x) {                                                     \
        return (P){V##_only(kept, x.re), V##_only(kept, x.im)};                                    \
    }                                                                                              \
    SR_INLINE P P##_where(V##_mask first, P a, P b) {                                              \
        return (P){V##_where(first, a.re, b.re), V##_where(first, a.im, b.im)};                    \
    }                                                                                              \
    SR_INLINE P P##_swapped(P x, int gap) {                                                        \
        return (P){V##_swapped(x.re, gap), V##_swapped(x.im, gap)};                                \
    }                                                                                              \
    SR_INLINE P P##_if_live(P x, P otherwise, sr_int live) {                                       \
        return (P){V##_if_live(x.re, otherwise.re, live), V##_if_live(x.im, otherwise.im, live)};  \
    }                                                                                              \
    SR_INLINE P P##_tamed(P x, sr_int live) {                                                      \
        return (P){V##_tamed(x.re, live), V##_tamed(x.im, live)};                                  \
    }                                                                                              \
    SR_INLINE P P##_load(const C *at, sr_int live) {                                               \
        return (P){V##_load_column(&at->re, 2, 0, live), V##_load_column(&at->re, 2, 1, live)};    \
    }                                                                                              \
    SR_INLINE void P##_store(C *at, P x, sr_int live) {                                            \
        const int count = sizeof(V) / sizeof(T);                                                   \
        V##_mask from = (V##_numbers() >> 1) + (V##_numbers() & 1) * count;                        \
        V low = V##_shuffle(x.re, x.im, from), high = V##_shuffle(x.re, x.im, from + count / 2);   \
        V##_store(&at->re, low, 2 * live < count ? 2 * live : count);                              \
        if (2 * live > count) V##_store(&at->re + count, high, 2 * live - count);                  \
    }                                                                                              \
    SR_INLINE P P##_load_spaced(const C *at, sr_int step, sr_int live) {                           \
        return (P){V##_load_spaced(&at->re, 2 * step, live),                                       \
                   V##_load_spaced(&at->im, 2 * step, live)};                                      \
    }                                                                                              \
    SR_INLINE void P##_store_spaced(C *at, sr_int step, P x, sr_int live) {                        \
        for (int k = 0; k < live; k++) at[k * step] = (C){x.re[k], x.im[k]};                       \
    }                                                                                              \
    SR_INLINE P P##_load_gathered(const C *at, V##_offsets offsets, sr_int live) {                 \
        return (P){V##_load_gathered(&at->re, 2 * offsets, live),                                  \
                   V##_load_gathered(&at->im, 2 * offsets, live)};                                 \
    }                                                                                              \
    SR_INLINE void P##_store_gathered(C *at, V##_offsets offsets, P x, sr_int live) {              \
        for (int k = 0; k < live; k++) at[offsets[k]] = (C){x.re[k], x.im[k]};                     \
    }

#endif
