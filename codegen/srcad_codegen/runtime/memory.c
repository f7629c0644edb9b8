/* Blocks in size classes. Freed ones are kept, because freshly mapped pages cost more than most
   kernels: small ones by each context without a lock, the rest in one pool with a cap. */

enum { HEADER = sizeof(sr_buffer), ALIGNMENT = 64, PAGE = 4096 };
static const sr_int CONTEXT_CAP = 4LL << 20, POOL_CAP = 1LL << 30, HUGE_BLOCK = 4LL << 20;

static struct {
    pthread_mutex_t lock;
    sr_buffer *spare[SIZE_CLASSES];
    sr_int spare_bytes, cap;
    sr_int mapped_bytes, limit;
    int next_victim;
    unsigned colour;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Multiples of 64 bytes up to 256, then four classes to each doubling. */
SR_INLINE int size_class(sr_int size) {
    if (size <= 256) return (size + 63) >> 6;
    int shift = 61 - __builtin_clzll(size - 1);
    return 4 * shift - 23 + ((size - 1) >> shift);
}

SR_INLINE sr_int class_size(int class) {
    return class <= 4 ? 64 * class : (4LL + (class & 3)) << (class / 4 + 5);
}

#ifdef SR_SANITIZE
/* Every block has its exact size and is freed at once, so that the sanitizer sees all misuse. */
static const int pooling = 0;
#else
static const int pooling = 1;
#endif

/* Frees spare blocks, taking the classes in turn so that sizes no longer in use do not stay. */
RARE static void shrink_pool_locked(sr_int target) {
    while (pool.spare_bytes > target) {
        int class = pool.next_victim = (pool.next_victim + 1) % SIZE_CLASSES;
        sr_buffer *victim = pool.spare[class];
        if (!victim) continue;
        pool.spare[class] = victim->next;
        pool.spare_bytes -= HEADER + class_size(class);
        pool.mapped_bytes -= HEADER + class_size(class);
        free(victim->block);
    }
}

static void empty_pool(void) {
    pthread_mutex_lock(&pool.lock);
    shrink_pool_locked(0);
    pthread_mutex_unlock(&pool.lock);
}

static void return_to_pool(sr_buffer *buffer) {
    sr_int size = HEADER + class_size(buffer->size_class);
    pthread_mutex_lock(&pool.lock);
    if (!pooling || size > pool.cap) {
        pool.mapped_bytes -= size;
        free(buffer->block);
    } else {
        if (pool.spare_bytes > pool.cap - size) shrink_pool_locked(pool.cap - size);
        buffer->next = pool.spare[buffer->size_class];
        pool.spare[buffer->size_class] = buffer;
        pool.spare_bytes += size;
    }
    pthread_mutex_unlock(&pool.lock);
}

/* A large request may take a block of up to twice its size, which lowers the peak. */
static sr_buffer *take_from_pool_locked(int class) {
    int last = class < SMALL_CLASSES ? class : class + 4;
    for (; class <= last; class++) {
        sr_buffer *buffer = pool.spare[class];
        if (!buffer) continue;
        pool.spare[class] = buffer->next;
        pool.spare_bytes -= HEADER + class_size(class);
        return buffer;
    }
    return 0;
}

RARE static sr_buffer *map_block_locked(sr_int size, int zeroed) {
    int class = size_class(size);
    sr_int capacity = class_size(class);
    /* Overcommitting would end in the kernel killing the process, and not in a MemoryError. */
    if (pool.mapped_bytes + capacity > pool.limit) return 0;
    char *block, *data;
    if (pooling) {
        /* Large blocks start at different offsets in a page, lest they compete for cache sets. */
        sr_int offset = class < SMALL_CLASSES ? 0 : pool.colour++ * 9 * ALIGNMENT % PAGE;
        sr_int total = HEADER + ALIGNMENT + offset + capacity;
        if (!(block = zeroed ? calloc(total, 1) : malloc(total))) return 0;
        data = block + HEADER + offset + (-(size_t)block & (ALIGNMENT - 1));
#ifdef MADV_HUGEPAGE
        if (capacity >= HUGE_BLOCK)
            madvise((void *)((size_t)data & -PAGE), capacity, MADV_HUGEPAGE);
#endif
    } else {
        if (posix_memalign((void **)&block, ALIGNMENT, HEADER + size)) return 0;
        data = memset(block + HEADER, zeroed ? 0 : 0xff, size);
    }
    pool.mapped_bytes += HEADER + capacity;
    sr_buffer *buffer = (sr_buffer *)data - 1;
    buffer->block = block;
    buffer->size_class = class;
    return buffer;
}

static void clear_chunk(sr_context *cx, void *data, sr_int begin, sr_int end, sr_int chunk) {
    memset((char *)data + begin, 0, end - begin);
}

SR_INLINE sr_buffer *enlist(sr_context *cx, sr_buffer *buffer, sr_int size) {
    buffer->references = 1;
    buffer->data = (char *)(buffer + 1);
    buffer->size = size;
    buffer->python = 0;
    buffer->kind = PLAIN;
    buffer->previous = &cx->live;
    buffer->next = cx->live.next;
    cx->live.next->previous = buffer;
    return cx->live.next = buffer;
}

__attribute__((noinline)) static sr_buffer *allocate_shared(sr_context *cx, sr_int size, int zeroed) {
    if (size < 0 || size > pool.limit) abandon(cx, (failure){OUT_OF_MEMORY, 0, {size}});
    pthread_mutex_lock(&pool.lock);
    sr_buffer *reused = take_from_pool_locked(size_class(size));
    sr_buffer *buffer = reused ? reused : map_block_locked(size, zeroed);
    if (!buffer) {
        shrink_pool_locked(0);
        buffer = map_block_locked(size, zeroed);
    }
    pthread_mutex_unlock(&pool.lock);
    if (!buffer) abandon(cx, (failure){OUT_OF_MEMORY, 0, {size}});
    enlist(cx, buffer, size);
    if (reused && zeroed)
        sr_parallel(cx, clear_chunk, buffer->data, size, sr_chunks(cx, size / 32, 1));
    return buffer;
}

SR_INLINE sr_buffer *take_from_context(sr_context *cx, sr_int size) {
    if ((unsigned long long)size > (unsigned long long)class_size(SMALL_CLASSES - 1)) return 0;
    int class = size_class(size);
    sr_buffer *buffer = cx->spare[class];
    if (!buffer) return 0;
    cx->spare[class] = buffer->next;
    cx->spare_bytes -= HEADER + class_size(class);
    return enlist(cx, buffer, size);
}

sr_buffer *sr_allocate(sr_context *cx, sr_int count, sr_int item_size) {
    sr_int size = sr_times(count, item_size);
    sr_buffer *buffer = take_from_context(cx, size);
    return buffer ? buffer : allocate_shared(cx, size, 0);
}

sr_buffer *sr_allocate_zeros(sr_context *cx, sr_int count, sr_int item_size) {
    sr_int size = sr_times(count, item_size);
    sr_buffer *buffer = take_from_context(cx, size);
    if (!buffer) return allocate_shared(cx, size, 1);
    memset(buffer->data, 0, size);
    return buffer;
}

SR_INLINE void recycle(sr_context *cx, sr_buffer *buffer) {
    int class = buffer->size_class;
    if (!pooling || class >= SMALL_CLASSES || cx->spare_bytes > CONTEXT_CAP) {
        return_to_pool(buffer);
        return;
    }
    buffer->next = cx->spare[class];
    cx->spare[class] = buffer;
    cx->spare_bytes += HEADER + class_size(class);
}

/* Frees one object without looking at what it refers to. */
static void discard(sr_context *cx, sr_buffer *buffer) {
    buffer->previous->next = buffer->next;
    buffer->next->previous = buffer->previous;
    if (buffer->python) {
        buffer->next = cx->orphans;
        cx->orphans = buffer;
    } else {
        recycle(cx, buffer);
    }
}

/* Frees all that was made after `mark`, which is `&cx->live` for everything. */
static void discard_since(sr_context *cx, sr_buffer *mark) {
    while (cx->live.next != mark) discard(cx, cx->live.next);
}

static void release_items(sr_context *cx, sr_list *list, sr_int start) {
    if (!list->owned) return;
    for (sr_int index = start; index < list->length; index++) {
        void **item = (void **)(list->items + index * list->item_size);
        for (sr_int word = 0; word < list->owned; word++) sr_release(cx, item[word]);
    }
}

void sr_release(sr_context *cx, void *reference) {
    sr_buffer *buffer = reference;
    if (!buffer || --buffer->references) return;
    if (buffer->kind == LIST || buffer->kind == TABLE) {
        sr_list *list = reference;
        release_items(cx, list, 0);
        sr_release(cx, list->storage);
    }
    discard(cx, buffer);
}

/* Needs the GIL. */
static void release_orphans(sr_context *cx) {
    while (cx->orphans) {
        sr_buffer *buffer = cx->orphans;
        py_object *object = buffer->python;
        cx->orphans = buffer->next;
        if (buffer->kind == WRITE_BACK) PyArray_ResolveWritebackIfCopy(object);
        if (buffer->kind != PLAIN) recycle(cx, buffer);
        Py_DecRef(object);
    }
}

static void lock_pool(void) { pthread_mutex_lock(&pool.lock); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool.lock); }

static void start_memory(sr_int limit) {
    pool.limit = limit;
    pool.cap = limit / 8 < POOL_CAP ? limit / 8 : POOL_CAP;
    pthread_atfork(lock_pool, unlock_pool, unlock_pool);
}
