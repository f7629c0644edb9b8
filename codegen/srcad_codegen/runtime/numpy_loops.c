/* The inner loops of ufuncs and of sorts, in the NumPy and the SciPy that are loaded. */

#include <string.h>

/* As in `numpy_kernels.py`. A key depends only on what the loop does, so programs can be cached. */
typedef struct { sr_int key; void *function, *data; } known_loop;

SR_EXPORT known_loop *sr_known_loops; /* ends with a key of zero */

static const known_loop *loop_for(int key) {
    const known_loop *loop = sr_known_loops;
    while (loop->key && loop->key != key) loop++;
    return loop->key ? loop : 0;
}
