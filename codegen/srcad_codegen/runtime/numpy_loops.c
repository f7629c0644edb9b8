/* The inner loops of ufuncs and of sorts, in the NumPy and the SciPy that are loaded. */

#include <stdlib.h>
#include <string.h>

enum { MOST_OPERANDS = 7, ENTRY_WORK = 48 };

typedef struct known_loop {
    sr_int count; /* Python fills in the fields up to `sizes`: see `inner_loops.py`. */
    void *function, *data;
    unsigned char sizes[MOST_OPERANDS + 1]; /* in bytes, of the operands and then of the result */
    struct known_loop *next;
    char name[];
} known_loop;

SR_EXPORT int (*sr_find_loop)(const char *name, known_loop *found);
static known_loop *known_loops;

/* Programs hold names and no addresses, so they can be cached. Each name is looked up once. */
static const known_loop *loop_for(const char *name) {
    for (known_loop *old = __atomic_load_n(&known_loops, __ATOMIC_ACQUIRE); old; old = old->next)
        if (!strcmp(old->name, name)) return old;
    known_loop *new = calloc(1, sizeof *new + strlen(name) + 1);
    if (!new || !sr_find_loop(name, new) || !new->function) {
        free(new);
        return 0;
    }
    strcpy(new->name, name);
    while (!__atomic_compare_exchange_n(&known_loops, &new->next, new, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return new;
}

typedef struct {
    const known_loop *loop;
    const sr_plane *planes; /* the result comes first */
    sr_int columns;
} task;

/* Entries are counted row by row. */
static void apply_to_entries(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    const task *t = shared;
    const known_loop *loop = t->loop;
    char *data[MOST_OPERANDS + 1];
    sr_int steps[MOST_OPERANDS + 1];
    while (begin < end) {
        sr_int row = begin / t->columns, column = begin % t->columns;
        sr_int count = end - begin < t->columns - column ? end - begin : t->columns - column;
        for (int k = 0; k <= loop->count; k++) {
            sr_place at = t->planes[k < loop->count ? k + 1 : 0].at;
            data[k] = (char *)at.data + (row * at.row + column * at.column) * loop->sizes[k];
            steps[k] = at.column * loop->sizes[k];
        }
        begin += count;
        ((void (*)(char **, sr_int *, sr_int *, void *))loop->function)(data, &count, steps, loop->data);
    }
}

sr_int sr_numpy_ufunc(sr_context *cx, const sr_plane *planes, int unused, const char *name) {
    task t = {loop_for(name), planes, planes->columns};
    if (!t.loop) return 1;
    sr_int size = planes->rows * planes->columns, is_flat = 1;
    for (int k = 0; k <= t.loop->count; k++) is_flat &= planes[k].at.row == planes[k].at.column * t.columns;
    if (is_flat) t.columns = size;
    sr_int chunks = size > 64 ? sr_chunks(cx, size, ENTRY_WORK) : 1;
    if (chunks > 1) sr_parallel(cx, apply_to_entries, &t, size, chunks);
    else apply_to_entries(cx, &t, 0, size, 0);
    return 0;
}

/* The rows of the result are contiguous. `columns` turns negative if a sort runs out of memory. */
static void order_rows(sr_context *cx, void *shared, sr_int begin, sr_int end, sr_int chunk) {
    task *t = shared;
    sr_place to = t->planes[0].at, from = t->planes[1].at;
    sr_int n = t->planes->columns, size = t->loop->sizes[0];
    sr_buffer *room = from.column == 1 ? 0 : sr_allocate(cx, n, size);
    for (sr_int i = begin; i < end; i++) {
        char *row = (char *)from.data + i * from.row * size;
        sr_int *order = (sr_int *)to.data + i * to.row;
        for (sr_int j = 0; j < n; j++) order[j] = j;
        for (sr_int j = 0; j < n && room; j++) memcpy(room->data + j * size, row + j * from.column * size, size);
        if (((int (*)(void *, sr_int *, sr_int, void *))t->loop->function)(room ? room->data : row, order, n, 0))
            __atomic_store_n(&t->columns, -1, __ATOMIC_RELAXED);
    }
    sr_release(cx, room);
}

sr_int sr_numpy_argsort(sr_context *cx, const sr_plane *planes, int unused, const char *name) {
    task t = {loop_for(name), planes, planes->columns};
    if (!t.loop) return 1;
    if (!planes->rows || !t.columns) return 0;
    sr_parallel(cx, order_rows, &t, planes->rows, sr_chunks(cx, planes->rows, ENTRY_WORK * t.columns));
    return t.columns < 0;
}
