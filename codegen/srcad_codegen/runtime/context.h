/* The state of one call. The runtime is one translation unit: `RUNTIME_FILES` gives its order. */

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* For what runs once, or waits for the system anyway: optimising it would only delay a first call. */
#if defined(__clang__)
#define RARE __attribute__((noinline, optnone))
#else
#define RARE __attribute__((noinline, optimize("O0")))
/* These passes take a fifth of the time, and gain nothing here. */
#pragma GCC optimize("no-tree-dominator-opts,no-tree-pta,no-tree-loop-optimize,no-tree-reassoc")
#pragma GCC optimize("no-tree-sink,no-tree-dse,no-tree-bit-ccp,no-dse,no-forward-propagate")
#pragma GCC optimize("no-if-conversion,no-if-conversion2,no-move-loop-invariants")
#endif

enum { SMALL_CLASSES = 33, SIZE_CLASSES = 192 }; /* small is up to 32 KiB */

enum {
    PLAIN,      /* `python`, if set, is a capsule that has taken over the block */
    LIST,
    TABLE,
    FOREIGN,    /* holds a reference to `python` */
    WRITE_BACK  /* the same, where `python` is an aligned copy of an array that is written to */
};

enum { NO_FAILURE, FAILED_CHECK, PYTHON_ERROR, INTERRUPTED, OUT_OF_MEMORY };
enum { BOUNDARY_SITE = -1 };

typedef struct {
    int kind, site;
    sr_int numbers[3];
} failure;

struct sr_context {
    sr_int budget; /* work left until the next pause; first, because `sr_poll` reads it */
    jmp_buf *escape;
    failure failure;
    int site; /* of the conversion or callback under way */
    int room_site; /* where a lack of memory is reported */

    sr_buffer live;     /* the head of a ring of all that the call holds */
    sr_buffer *orphans; /* dead, but holding Python references: they wait for the GIL */
    sr_buffer *spare[SMALL_CLASSES];
    sr_int spare_bytes;

    py_object *callbacks;
    void *thread_state; /* set while the GIL is released */
    sr_int next_signal_check;

    int is_worker, in_body;
    int is_spread;     /* the call has shared a loop out already */
    sr_int pool_chunk; /* the chunk of the pool's job that this thread runs, or -1 */
    sr_context *next_idle;
};

RARE static sr_context *new_context(void) {
    sr_context *cx = calloc(1, sizeof *cx);
    if (cx) {
        cx->live.previous = cx->live.next = &cx->live;
        cx->pool_chunk = -1;
    }
    return cx;
}

__attribute__((noreturn, cold)) static void abandon(sr_context *cx, failure reason) {
    cx->failure = reason;
    _longjmp(*cx->escape, 1);
}

void sr_blame_memory_on(sr_context *cx, int site) { cx->room_site = site; }

void sr_fail(sr_context *cx, int site, sr_int a, sr_int b, sr_int c) {
    abandon(cx, (failure){FAILED_CHECK, site, {a, b, c}});
}

__attribute__((noreturn, cold)) static void abandon_with_python_error(sr_context *cx) {
    abandon(cx, (failure){PYTHON_ERROR, cx->site, {0}});
}

static sr_int nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
