/* What the printed loops use to share out work, and to reduce across threads. */
#ifndef SRCAD_KERNELS_H
#define SRCAD_KERNELS_H

#define SR_LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SR_SMALLER(a, b) ((a) < (b) ? (a) : (b))

#define SR_KERNEL static __attribute__((noinline))
#define SR_POLLED_STRIP 65536

/* An estimate of work is negative where it counts loops that do not run. */
SR_INLINE void sr_spend(sr_context *cx, sr_int work) { sr_poll(cx, SR_LARGER(work, 1)); }

/* `sr_chunks`, with no call for the short loops that are most common inside other loops. */
SR_INLINE sr_int sr_split(sr_context *cx, sr_int count, sr_int work) {
    return (double)count * (double)work < 16384 ? 1 : sr_chunks(cx, count, work);
}

/* The same, where each chunk but the first must zero and then add `size` private elements. */
SR_INLINE sr_int sr_split_private(sr_context *cx, sr_int count, sr_int work, sr_int size) {
    double passes = (double)count * (double)work / (double)(size + 1);
    sr_int chunks = passes < 16 ? 1 : sr_split(cx, count, work);
    return chunks > 1 && passes < 64.0 * chunks && chunks > sr_thread_count() ? sr_thread_count()
                                                                              : chunks;
}

static __attribute__((unused)) void sr_zero_chunk(sr_context *cx, void *data, sr_int begin,
                                                  sr_int end, sr_int chunk) {
    __builtin_memset((char *)data + begin, 0, end - begin);
}

SR_KERNEL __attribute__((unused)) void sr_zero(sr_context *cx, void *data, sr_int size) {
    if (size > 65536) sr_parallel(cx, sr_zero_chunk, data, size, sr_chunks(cx, size / 4, 1));
    else if (size > 0) __builtin_memset(data, 0, size);
}

/* Private copies are padded so that no two share a cache line, and vectors on the stack so that
   they can be moved whole. */
#define SR_PADDED(size) (((size) + 15) & ~(sr_int)15)

#define SR_PRIVATE_HELPERS(T)                                                                  \
    SR_INLINE T *sr_private_##T(T *target, sr_buffer *copies, sr_int size, sr_int chunk) {     \
        if (chunk == 0) return target;                                                         \
        T *own = (T *)copies->data + (chunk - 1) * SR_PADDED(size);                            \
        return (T *)__builtin_memset(own, 0, SR_PADDED(size) * sizeof(T));                     \
    }                                                                                          \
    SR_KERNEL __attribute__((unused)) void sr_add_private_##T(                                 \
        T *restrict target, sr_buffer *copies, sr_int size, sr_int chunks) {                   \
        for (sr_int chunk = 1; chunk < chunks; chunk++) {                                      \
            const T *own = (T *)copies->data + (chunk - 1) * SR_PADDED(size);                  \
            _Pragma("omp simd") for (sr_int i = 0; i < size; i++) target[i] += own[i];         \
        }                                                                                      \
    }

SR_PRIVATE_HELPERS(double)
SR_PRIVATE_HELPERS(float)

/* A complex number is summed as two real ones, whose copies are padded no more than its own. */
#define SR_PRIVATE_PAIRS(C, T)                                                                 \
    SR_INLINE C *sr_private_##C(C *target, sr_buffer *copies, sr_int size, sr_int chunk) {     \
        return (C *)sr_private_##T((T *)target, copies, 2 * size, chunk);                      \
    }                                                                                          \
    SR_INLINE void sr_add_private_##C(C *target, sr_buffer *copies, sr_int size, sr_int n) {   \
        sr_add_private_##T((T *)target, copies, 2 * size, n);                                  \
    }

SR_PRIVATE_PAIRS(sr_c128, double)
SR_PRIVATE_PAIRS(sr_c64, float)

#endif
