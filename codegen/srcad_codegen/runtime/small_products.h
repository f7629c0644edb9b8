/* Products of matrices whose few rows and columns are constants, compiled for each shape.

   Rows are cut into whole vectors of falling width. A masked store would do in fewer steps, but the
   next product could not load from it without a stall. Complex numbers count as two columns. */
#ifndef SRCAD_SMALL_PRODUCTS_H
#define SRCAD_SMALL_PRODUCTS_H

#if defined(__AVX512F__)
#define SR_WIDEST 64
#elif defined(__AVX__)
#define SR_WIDEST 32
#else
#define SR_WIDEST 16
#endif

/* Like any other matrix product, these may round a product and a sum as one. */
#if defined(__clang__)
#define SR_FUSED
#else
#define SR_FUSED __attribute__((optimize("fp-contract=fast")))
#endif

enum { SR_MOST_SMALL = 16 };
#define SR_WRITTEN_OUT _Pragma("GCC unroll 16")

/* `parts` is 2 for complex numbers. Strides count whole numbers, and `column` counts parts. */
#define SR_SMALL_PIECE(T, LANES)                                                                  \
    typedef T sr_##T##LANES __attribute__((vector_size(LANES * sizeof(T)), aligned(sizeof(T))));  \
    SR_INLINE int sr_piece_##T##LANES(int parts, int m, int k, int column, int is_contiguous,     \
                                      sr_matrix a, sr_matrix b, sr_matrix c) {                    \
        typedef sr_##T##LANES vector;                                                             \
        vector rows[SR_MOST_SMALL], turned[SR_MOST_SMALL], all = {0};                             \
        SR_WRITTEN_OUT for (int r = 0; r < k; r++) {                                              \
            const T *row = (T *)b.data + parts * r * b.row + column * b.column;                   \
            vector own = {0}, other = {0};                                                        \
            if (is_contiguous) own = *(vector *)row;                                              \
            else SR_WRITTEN_OUT for (int lane = 0; lane < LANES; lane++)                          \
                own[lane] = row[(lane - lane % parts) * b.column + lane % parts];                 \
            if (parts == 2) {                                                                     \
                vector signs;                                                                     \
                SR_WRITTEN_OUT for (int lane = 0; lane < LANES; lane++) {                         \
                    other[lane] = own[(lane ^ 1) % LANES];                                        \
                    signs[lane] = lane % 2 ? 1 : -1;                                              \
                }                                                                                 \
                other *= signs;                                                                   \
            }                                                                                     \
            rows[r] = own, turned[r] = other;                                                     \
        }                                                                                         \
        _Pragma("GCC unroll 1") for (int i = 0; i < m; i++) {                                     \
            vector sum = {0}, rest = {0};                                                         \
            SR_WRITTEN_OUT for (int r = 0; r < k; r++) {                                          \
                const T *entry = (T *)a.data + parts * (i * a.row + r * a.column);                \
                sum += entry[0] * rows[r];                                                        \
                if (parts == 2) rest += entry[1] * turned[r];                                     \
            }                                                                                     \
            if (parts == 2) sum += rest;                                                          \
            *(vector *)((T *)c.data + parts * i * c.row + column) = sum;                          \
            all += sum;                                                                           \
        }                                                                                         \
        int has_nan = 0;                                                                          \
        SR_WRITTEN_OUT for (int lane = 0; lane < LANES; lane++) has_nan |= all[lane] != all[lane]; \
        return has_nan;                                                                           \
    }

#define SR_SMALL_PIECES(T, LANES)                                                                 \
    if (LANES * sizeof(T) <= SR_WIDEST)                                                           \
        for (; parts * n - column >= LANES; column += LANES)                                      \
            has_nan |= sr_piece_##T##LANES(parts, m, k, column, is_contiguous, a, b, c);

/* `c = a @ b`, where the rows of `c` are contiguous. It tells whether `c` may hold a NaN. */
#define SR_SMALL_PRODUCT(T)                                                                       \
    SR_SMALL_PIECE(T, 1) SR_SMALL_PIECE(T, 2) SR_SMALL_PIECE(T, 4) SR_SMALL_PIECE(T, 8)           \
    SR_INLINE int sr_small_product_##T(int parts, int m, int n, int k, int is_contiguous,         \
                                       sr_matrix a, sr_matrix b, sr_matrix c) {                   \
        int column = 0, has_nan = 0;                                                              \
        SR_SMALL_PIECES(T, 8) SR_SMALL_PIECES(T, 4) SR_SMALL_PIECES(T, 2) SR_SMALL_PIECES(T, 1)   \
        return has_nan;                                                                           \
    }                                                                                             \
    /* The same product, where a zero in `b` (or else in `a`) beats an infinity or a NaN. */      \
    static __attribute__((noinline, unused, cold)) void sr_masked_product_##T(                    \
        int masks_b, int parts, int m, int n, int k, sr_matrix a, sr_matrix b, sr_matrix c) {     \
        for (int at = 0; at < m * n; at++) {                                                      \
            T sum[2] = {0, 0}, *target = (T *)c.data + parts * (at / n * c.row + at % n);         \
            for (int r = 0; r < k; r++) {                                                         \
                const T *x = (T *)a.data + parts * (at / n * a.row + r * a.column);               \
                const T *y = (T *)b.data + parts * (r * b.row + at % n * b.column);               \
                const T *seed = masks_b ? y : x;                                                  \
                if (seed[0] == 0 && seed[parts - 1] == 0) continue;                               \
                sum[0] += parts == 2 ? x[0] * y[0] - x[1] * y[1] : x[0] * y[0];                   \
                if (parts == 2) sum[1] += x[0] * y[1] + x[1] * y[0];                              \
            }                                                                                     \
            for (int part = 0; part < parts; part++) target[part] = sum[part];                    \
        }                                                                                         \
    }

SR_SMALL_PRODUCT(double)
SR_SMALL_PRODUCT(float)

#endif
