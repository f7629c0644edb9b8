/* The thread pool, and the pauses in which a long call lets Python run.

   Each thread has a queue of chunks, so that successive loops find their data in its cache. A
   thread that runs out takes from the others' queues, so nobody waits for a sleeping worker. */

enum { MAX_THREADS = 64, CHUNKS_PER_THREAD = 4 };
enum { CHUNK_WORK = 15000, SPREADING_WORK = 100000, PAUSE_WORK = 100000 };
enum { SPIN_NS = 100000, NAP_NS = 50000, YIELD_NS = 2000000, SIGNAL_CHECK_NS = 50000000 };

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define ADD(variable, value) __atomic_add_fetch(&(variable), value, __ATOMIC_SEQ_CST)
#define OWN_LINE __attribute__((aligned(128)))

static int thread_count = 1;

/* There is one job at a time; it stays in place until its last chunk is done. */
static struct {
    OWN_LINE sr_int generation;
    int resting; /* workers should sleep at once, and leave the cores to another pool */
    sr_body *body;
    void *shared;
    sr_int count, chunks;
    sr_int failed_chunk; /* later chunks need not run */
    failure failure;
    OWN_LINE sr_int unfinished;
    OWN_LINE int busy, workers, sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct { OWN_LINE unsigned range; } queues[MAX_THREADS]; /* first << 16 | end */
} job;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* ---- The GIL */

static void hold_gil(sr_context *cx) {
    if (cx->thread_state) PyEval_RestoreThread(cx->thread_state);
    cx->thread_state = 0;
    cx->budget = PAUSE_WORK;
}

/* Releases the GIL, and takes it back now and then to run signal handlers. True if one raised. */
RARE static int let_python_run(sr_context *cx) {
    sr_int now = nanoseconds();
    if (cx->thread_state && now < cx->next_signal_check) return 0;
    hold_gil(cx);
    release_orphans(cx);
    if (PyErr_CheckSignals()) return 1;
    cx->thread_state = PyEval_SaveThread();
    cx->next_signal_check = now + SIGNAL_CHECK_NS;
    return 0;
}

void sr_pause(sr_context *cx) {
    cx->budget = PAUSE_WORK;
    if (cx->pool_chunk >= 0 && cx->pool_chunk > LOAD(job.failed_chunk))
        abandon(cx, (failure){NO_FAILURE});
    if (!cx->is_worker && let_python_run(cx)) abandon(cx, (failure){INTERRUPTED});
}

/* ---- Running chunks */

RARE static void record_failure(sr_int chunk, failure reason) {
    if (reason.kind == INTERRUPTED) chunk = -1;
    pthread_mutex_lock(&job.lock);
    if (chunk < job.failed_chunk) {
        job.failure = reason;
        STORE(job.failed_chunk, chunk);
    }
    pthread_mutex_unlock(&job.lock);
}

static void run_chunk(sr_context *cx, sr_body *body, void *shared, sr_int count, sr_int chunks,
                      sr_int chunk) {
    sr_int length = count / chunks, longer = count % chunks;
    sr_int begin = chunk * length + (chunk < longer ? chunk : longer);
    sr_buffer *mark = cx->live.next;
    body(cx, shared, begin, begin + length + (chunk < longer), chunk);
    discard_since(cx, mark);
}

static void run_pool_chunk(sr_context *cx, sr_int chunk) {
    jmp_buf escape, *outer = cx->escape;
    cx->escape = &escape;
    cx->pool_chunk = chunk;
    if (_setjmp(escape))
        record_failure(cx->pool_chunk, cx->failure);
    else if (chunk < LOAD(job.failed_chunk))
        run_chunk(cx, job.body, job.shared, job.count, job.chunks, chunk);
    cx->pool_chunk = -1;
    cx->escape = outer;
}

/* The owner of a queue takes from its front and others from its back. -1 if it is empty. */
static int claim(unsigned *queue, int is_owner) {
    unsigned range = LOAD(*queue);
    while (range >> 16 < (range & 0xffff)) {
        unsigned rest = is_owner ? range + 0x10000 : range - 1;
        if (__atomic_compare_exchange_n(queue, &range, rest, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return is_owner ? range >> 16 : rest & 0xffff;
    }
    return -1;
}

static void run_queues(sr_context *cx, int thread) {
    sr_int done = 0;
    for (int step = 0; step < thread_count; step++) {
        unsigned *queue = &job.queues[(thread + step) % thread_count].range;
        for (int chunk; (chunk = claim(queue, step == 0)) >= 0; done++) run_pool_chunk(cx, chunk);
    }
    if (cx->is_worker) discard_since(cx, &cx->live);
    if (done) ADD(job.unfinished, -done);
}

/* ---- Workers */

static void await_job(sr_int seen) {
    sr_int deadline = nanoseconds() + SPIN_NS;
    do {
        for (int spin = 0; spin < 32; spin++) {
            if (LOAD(job.generation) != seen) return;
            relax();
        }
    } while (!LOAD(job.resting) && nanoseconds() < deadline);
    pthread_mutex_lock(&job.lock);
    ADD(job.sleepers, 1);
    if (LOAD(job.generation) == seen) pthread_cond_wait(&job.wake, &job.lock);
    pthread_mutex_unlock(&job.lock);
}

static void *work(void *thread) {
    sr_context *cx = new_context();
    if (!cx) return 0;
    cx->is_worker = cx->in_body = 1;
    for (;;) {
        sr_int seen = LOAD(job.generation);
        run_queues(cx, (size_t)thread);
        await_job(seen);
    }
}

static void rouse_workers(void) {
    /* A worker that cannot be started leaves its queue to the others. */
    while (job.workers < thread_count - 1) {
        pthread_t worker;
        if (!pthread_create(&worker, 0, work, (void *)(size_t)++job.workers)) pthread_detach(worker);
    }
    if (LOAD(job.sleepers)) {
        pthread_mutex_lock(&job.lock);
        STORE(job.sleepers, 0);
        pthread_mutex_unlock(&job.lock);
        pthread_cond_broadcast(&job.wake);
    }
}

void sr_rest_workers(void) { STORE(job.resting, 1); }

/* ---- The caller */

static void await_workers(sr_context *cx) {
    for (int spin = 0; spin < 512; spin++) {
        if (!LOAD(job.unfinished)) return;
        relax();
    }
    sr_int start = nanoseconds();
    while (LOAD(job.unfinished)) {
        if (nanoseconds() < start + YIELD_NS) {
            sched_yield();
            continue;
        }
        if (LOAD(job.failed_chunk) >= 0 && let_python_run(cx))
            record_failure(-1, (failure){INTERRUPTED});
        nanosleep(&(struct timespec){0, NAP_NS}, 0);
    }
}

static void run_in_pool(sr_context *cx, sr_body *body, void *shared, sr_int count, sr_int chunks) {
    job.body = body;
    job.shared = shared;
    job.count = count;
    job.chunks = job.failed_chunk = job.unfinished = chunks;
    STORE(job.resting, 0);
    unsigned first = 0;
    for (int thread = 0; thread < thread_count; thread++) {
        unsigned end = ((thread + 1) * chunks + thread_count - 1) / thread_count;
        STORE(job.queues[thread].range, first << 16 | end);
        first = end;
    }
    ADD(job.generation, 1);
    rouse_workers();
    run_queues(cx, 0);
    await_workers(cx);
    int failed = job.failed_chunk < chunks;
    failure reason = job.failure;
    STORE(job.busy, 0);
    if (failed) abandon(cx, reason);
}

void sr_parallel(sr_context *cx, sr_body *body, void *shared, sr_int count, sr_int chunks) {
    int nested = cx->in_body;
    if (chunks > 1) cx->in_body = 1;
    /* While another call has the pool, this one runs the same chunks by itself. */
    if (chunks > 1 && thread_count > 1 && !nested && !__atomic_exchange_n(&job.busy, 1, __ATOMIC_ACQUIRE))
        run_in_pool(cx, body, shared, count, chunks);
    else
        for (sr_int chunk = 0; chunk < chunks; chunk++)
            run_chunk(cx, body, shared, count, chunks, chunk);
    cx->in_body = nested;
}

sr_int sr_chunks(sr_context *cx, sr_int count, sr_int work) {
    sr_int total = count > 0 ? sr_times(count, work > 1 ? work : 1) : 0;
    sr_poll(cx, total < PAUSE_WORK ? total : PAUSE_WORK + 1);
    /* A short loop gains from threads only if its data is in their caches already. */
    if (total < (cx->is_spread ? 2 * CHUNK_WORK : SPREADING_WORK) || thread_count == 1 || cx->in_body)
        return 1;
    cx->is_spread = 1;
    sr_int chunks = total / CHUNK_WORK;
    if (chunks > CHUNKS_PER_THREAD * thread_count) chunks = CHUNKS_PER_THREAD * thread_count;
    if (chunks > thread_count) chunks -= chunks % thread_count;
    return chunks < count ? chunks : count;
}

sr_int sr_thread_count(void) { return thread_count; }

/* Also runs in a forked child, which has none of its parent's threads. */
static void reset_job(void) {
    memset(&job, 0, sizeof job);
    pthread_mutex_init(&job.lock, 0);
    pthread_cond_init(&job.wake, 0);
}

static void start_threads(int count) {
    thread_count = count < MAX_THREADS ? count : MAX_THREADS;
    reset_job();
    pthread_atfork(0, 0, reset_job);
}
