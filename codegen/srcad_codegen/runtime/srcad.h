/* What generated C may use. It includes no system header, so that programs compile quickly. */
#ifndef SRCAD_H
#define SRCAD_H

typedef long long sr_int;
typedef struct sr_context sr_context;

#define SR_EXPORT __attribute__((visibility("default")))
#define SR_INLINE static inline __attribute__((always_inline, unused))
#define SR_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define SR_FIELD __attribute__((aligned(8))) /* of a record that crosses to or from Python */

/* A program defines `SR_EXPORT const sr_program srcad_program`. `inputs` and `outputs` spell the
   types of the fields of its two records (see boundary.c). */
typedef struct {
    void (*run)(sr_context *cx, void *inputs, void *outputs);
    const char *inputs, *outputs;
} sr_program;

/* Abandons the call and frees all that it holds. Python turns the site into an exception. */
__attribute__((noreturn, cold)) void sr_fail(sr_context *cx, int site, sr_int a, sr_int b, sr_int c);

/* From here on, a lack of memory is a failure at this site; or at none, for -1. */
void sr_blame_memory_on(sr_context *cx, int site);

/* ---- Memory. Buffers, lists, tables and Python objects are counted references. A new one has a
   count of one. Whatever is still held when the call ends is freed. Allocation never returns
   null: it abandons the call instead. */

typedef struct sr_buffer {
    sr_int references;
    char *data; /* aligned to 64 bytes, unless it belongs to a NumPy array */
    sr_int size;
    struct sr_buffer *previous, *next;
    void *python, *block;
    int size_class, kind;
} sr_buffer;

/* A view of a buffer. Strides count elements. */
#define SR_ARRAY(element, rank) \
    struct { sr_buffer *owner; element *data; sr_int shape[rank], stride[rank]; }

sr_buffer *sr_allocate(sr_context *cx, sr_int count, sr_int item_size);
sr_buffer *sr_allocate_zeros(sr_context *cx, sr_int count, sr_int item_size);

/* A product of extents that saturates, so that an absurd shape fails to allocate. */
SR_INLINE sr_int sr_times(sr_int a, sr_int b) {
    sr_int product;
    return __builtin_mul_overflow(a, b, &product) ? __LONG_LONG_MAX__ : product;
}

SR_INLINE void sr_retain(void *reference) {
    if (reference) ((sr_buffer *)reference)->references++;
}

void sr_release(sr_context *cx, void *reference); /* null is allowed */

/* ---- Lists of fixed-size items. The first `owned` words of each item are references, or null,
   that the list releases when it dies. */

typedef struct {
    sr_buffer head;
    char *items;
    sr_int length, capacity, item_size, owned;
    sr_buffer *storage;
} sr_list;

sr_list *sr_list_new(sr_context *cx, sr_int item_size, sr_int owned, sr_int capacity);
void sr_list_reserve(sr_context *cx, sr_list *list, sr_int capacity);
/* Truncates, releasing what is dropped, or extends with zero bytes. */
void sr_list_resize(sr_context *cx, sr_list *list, sr_int length);

#define SR_ITEM(type, list, index) (((type *)(list)->items)[index])
#define SR_PUSH(type, cx, list) (*(type *)sr_list_push(cx, list, sizeof(type)))

SR_INLINE void *sr_list_push(sr_context *cx, sr_list *list, sr_int item_size) {
    if (SR_UNLIKELY(list->length == list->capacity)) sr_list_reserve(cx, list, list->length + 1);
    return list->items + item_size * list->length++;
}

/* ---- Shadow tables: a zeroed twin for each allocation or list, made on first use. The table
   keeps keys and twins alive, and the results below are borrowed from it. */

typedef struct sr_table sr_table;

sr_table *sr_table_new(sr_context *cx);
sr_buffer *sr_shadow(sr_context *cx, sr_table *table, sr_buffer *owner);
sr_list *sr_shadow_list(sr_context *cx, sr_table *table, sr_list *list);

/* Where `data`, which points into `owner`, lies in its twin. */
SR_INLINE void *sr_rebase(const void *data, const sr_buffer *owner, const sr_buffer *twin) {
    return twin->data + ((const char *)data - owner->data);
}

/* ---- Python. Arguments are borrowed; results are new references. */

void sr_call(sr_context *cx, int site, int callback, const char *argument_types, void *arguments,
             const char *result_types, void *results);

/* ---- Long calls. `work` estimates the simple operations done since the last poll. */

void sr_pause(sr_context *cx);

SR_INLINE void sr_poll(sr_context *cx, sr_int work) {
    if (SR_UNLIKELY((*(sr_int *)cx -= work) < 0)) sr_pause(cx);
}

/* ---- Threads. [0, count) is cut into `chunks` ranges that depend on nothing else, so partial
   results indexed by `chunk` repeat from run to run. */

#define SR_MAX_CHUNKS 256

typedef void sr_body(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk);

/* How many chunks suit `count` iterations of `work` simple operations each; at least one. */
sr_int sr_chunks(sr_context *cx, sr_int count, sr_int work);
sr_int sr_thread_count(void);
void sr_rest_workers(void); /* before handing the cores to another pool */
void sr_parallel(sr_context *cx, sr_body *body, void *shared, sr_int count, sr_int chunks);

/* ---- Matrix products: c[i] = a[i] @ b[i], or += with `accumulate`. Any strides are allowed. A
   batch stride of zero repeats an operand, and sums the products into c. c overlaps nothing. */

typedef struct {
    void *data;
    sr_int batch, row, column;
} sr_matrix;

typedef struct {
    sr_int batches, m, n, k;
    sr_matrix a, b, c;
    int accumulate;
    int masks; /* 1 or 2: a zero in a, or in b, wins over an infinity or a NaN in the other */
} sr_product;

void sr_gemm_f32(sr_context *cx, const sr_product *product);
void sr_gemm_f64(sr_context *cx, const sr_product *product);

/* ---- The kernels of lapack/, search.c, numpy_loops.c and fourier.c. */

typedef struct {
    void *data;
    sr_int row, column;
} sr_place;

typedef struct {
    sr_place at;
    sr_int rows, columns;
} sr_plane;

/* ---- The C maths library, without <math.h>. */

#define SR_PURE __attribute__((const, nothrow))
#define SR_UNARY(name) SR_PURE double name(double); SR_PURE float name##f(float);
#define SR_BINARY(name) SR_PURE double name(double, double); SR_PURE float name##f(float, float);

SR_UNARY(exp) SR_UNARY(exp2) SR_UNARY(expm1) SR_UNARY(cbrt) SR_UNARY(erf) SR_UNARY(erfc)
SR_UNARY(log) SR_UNARY(log2) SR_UNARY(log10) SR_UNARY(log1p) SR_UNARY(lgamma) SR_UNARY(tgamma)
SR_UNARY(sin) SR_UNARY(cos) SR_UNARY(tan) SR_UNARY(asin) SR_UNARY(acos) SR_UNARY(atan)
SR_UNARY(sinh) SR_UNARY(cosh) SR_UNARY(tanh) SR_UNARY(asinh) SR_UNARY(acosh) SR_UNARY(atanh)
SR_BINARY(pow) SR_BINARY(atan2) SR_BINARY(hypot)

/* The build lists the functions whose vector forms it found in libmvec. */
#ifdef SR_VECTOR_FUNCTIONS
#define SR_VECTOR(name) __attribute__((simd("notinbranch"))) __typeof__(name) name;
SR_VECTOR_FUNCTIONS
#endif

#endif
