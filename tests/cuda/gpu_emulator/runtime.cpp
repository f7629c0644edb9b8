// Runs a kernel on the CPU, one fiber per thread, and checks every memory access that it makes.
//
// Kernels are compiled with -fsanitize=thread but linked against this file, so the compiler's
// hooks report each load and store. Two accesses to one address race unless both read, both are
// atomic, or a barrier (or a fence followed by an atomic, between blocks) separates them. That
// verdict does not depend on the order in which the fibers happen to run.
//
// Blocks run one after another. Those of a cooperative launch also give way when they poll again.
#undef _FORTIFY_SOURCE  // the fortified longjmp refuses to change stacks
#include <link.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <map>
#include <set>
#include <tuple>
#include <vector>

namespace {

constexpr int MAX_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 1 << 20;

enum State { READY, AT_BLOCK_BARRIER, AT_WARP_BARRIER, AT_SHUFFLE, POLLING, DONE };
enum Kind { READ, WRITE, ATOMIC };
const char* const VERBS[] = {"reads", "writes", "atomically updates"};

struct Fiber {
    jmp_buf context;
    bool started, has_polled;
    State state;
    unsigned waits_on;  // a barrier's line, or a warp operation's mask
    int source_lane;
    unsigned long long offered, received;
    uint64_t fenced_at, synced_at, acquired_at;
    uint64_t fenced_barrier;  // the block's last barrier before the fence
};

struct Access { uint64_t time; int block, thread; };  // time 0: none yet
struct History { Access write, atomic[2], read[2]; };
struct Region { uintptr_t start, size; History* history; };
struct Release { uint64_t barrier, fence; int thread; };  // what a block has published

// What a block of a cooperative launch keeps while the others run.
struct Resident {
    bool started, done, votes;
    uint64_t barrier_at;
    std::vector<uint64_t> fenced, acquired;  // for each block, the last barrier it is known to pass
    std::vector<char> shared_bytes;
    History* shared_history;
};

std::vector<Resident> residents;  // empty unless the launch is cooperative
Fiber all_fibers[MAX_THREADS], *fibers;  // the running block's
char *all_stacks, *stacks;
jmp_buf scheduler;
char fault[512];

void (*entry)(void*);
void* arguments;
int grid_size, block_size, block, thread;
uint64_t now, barrier_at, block_acquired_at;
Release* releases;
Region *regions, shared, dynamic_shared;
alignas(16) char dynamic_bytes[48 << 10];
bool votes, verdict;
int region_count;
uintptr_t module_start, module_end;
long long atomic_count, wide_count, global_bytes, progress;

// Lanes that reach one instruction for the nth time do so together, and share the sectors it moves.
bool counts_sectors;
void* instruction;
std::map<std::tuple<int, int, void*>, int> visits;
std::set<std::tuple<int, int, void*, int, uintptr_t>> sectors;

[[noreturn]] void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(fault, sizeof fault, format, values);
    va_end(values);
    _longjmp(scheduler, 1);
}

void wait_as(State state, unsigned waits_on) {
    fibers[thread].state = state;
    fibers[thread].waits_on = waits_on;
    if (!_setjmp(fibers[thread].context)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        entry(arguments);
        wait_as(DONE, 0);
    }
}

void resume(int which) {
    thread = which;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].context, 1);
    fibers[thread].started = true;
    ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&fresh, fiber_main, 0);
    setcontext(&fresh);
}

// Whether `earlier` is certain to be complete and visible when the running thread acts.
bool ordered(const Access& earlier) {
    if (!earlier.time) return true;
    const Fiber& self = fibers[thread];
    if (earlier.block == block) {
        if (earlier.thread == thread || earlier.time < barrier_at) return true;
        return earlier.thread / WARP == thread / WARP && earlier.time < self.synced_at;
    }
    if (!residents.empty()) return earlier.time < residents[block].acquired[earlier.block];
    const Release& release = releases[earlier.block];
    bool published = earlier.time < release.barrier ||
                     (earlier.thread == release.thread && earlier.time < release.fence);
    bool acquired = self.acquired_at || (block_acquired_at && block_acquired_at < barrier_at);
    return published && acquired;
}

void expect_ordered(const Access& earlier, Kind was, Kind is, const Region& region, size_t at) {
    if (ordered(earlier)) return;
    bool is_shared = &region == &shared || &region == &dynamic_shared;
    fail("race: block %d thread %d %s byte %zu of %s (%zu bytes), which block %d thread %d %s",
         block, thread, VERBS[is], at, is_shared ? "shared memory" : "an allocation",
         (size_t)region.size, earlier.block, earlier.thread, VERBS[was]);
}

// Keeps the latest access and one that is not ordered before it.
void remember(Access (&slots)[2], const Access& latest) {
    if (!ordered(slots[0]) && (ordered(slots[1]) || slots[1].block == block)) slots[1] = slots[0];
    slots[0] = latest;
}

Region* find_region(uintptr_t address, size_t size) {
    auto holds = [&](const Region& region) {
        return address >= region.start && address + size <= region.start + region.size;
    };
    if (holds(shared)) return &shared;
    if (holds(dynamic_shared)) return &dynamic_shared;
    int low = 0, high = region_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        (regions[middle].start <= address ? low : high) = middle;
    }
    return region_count && holds(regions[low]) ? &regions[low] : nullptr;
}

void note_global_access(uintptr_t address, size_t size, Kind kind) {
    atomic_count += kind == ATOMIC;
    if (!counts_sectors) return;
    global_bytes += size;
    int visit = visits[{block, thread, instruction}]++;
    for (uintptr_t sector = address / 32; sector <= (address + size - 1) / 32; sector++)
        sectors.insert({block, thread / WARP, instruction, visit, sector});
}

void check_access(const void* pointer, size_t size, Kind kind, size_t alignment) {
    uintptr_t address = (uintptr_t)pointer;
    if (address - (uintptr_t)(stacks + thread * STACK_BYTES) < STACK_BYTES) {
        if (kind == ATOMIC) fail("an atomic operation on a thread's local memory");
        return;
    }
    if (kind == READ && address >= module_start && address < module_end) return;  // a constant
    Region* region = find_region(address, size);
    if (!region)
        fail("out of bounds: block %d thread %d %s %zu bytes at %p, outside every allocation",
             block, thread, VERBS[kind], size, pointer);
    if (address % alignment) fail("misaligned: an access of %zu bytes at %p", size, pointer);
    if (region != &shared && region != &dynamic_shared) note_global_access(address, size, kind);
    wide_count += alignment == 16 ? size / 16 : 0;
    // Offsets that are multiples of four come first, so most of the history is never paged in.
    size_t words = region->size / 4 + 1;
    if (!region->history) region->history = (History*)calloc(4 * words, sizeof(History));
    Access access = {++now, block, thread};
    for (size_t step = 0; step < size; step += 4) {
        size_t at = address - region->start + step;
        History& history = region->history[at % 4 * words + at / 4];
        expect_ordered(history.write, WRITE, kind, *region, at);
        for (int slot = 0; slot < 2; slot++) {
            if (kind != READ) expect_ordered(history.read[slot], READ, kind, *region, at);
            if (kind != ATOMIC) expect_ordered(history.atomic[slot], ATOMIC, kind, *region, at);
        }
        if (kind == WRITE) history.write = access;
        else remember(kind == READ ? history.read : history.atomic, access);
    }
}

// A struct of 32 bytes or more is a pack; a smaller one that comes here may be a complex number.
size_t struct_alignment(size_t size) { return size >= 32 ? 16 : 1; }

// Completes the warp operation that `first` waits in, if all the lanes of its mask have arrived.
bool release_warp(int first) {
    Fiber* lanes = fibers + first / WARP * WARP;
    State state = fibers[first].state;
    unsigned mask = fibers[first].waits_on;
    for (int lane = 0; lane < WARP; lane++) {
        if (!(mask >> lane & 1)) continue;
        if (lanes + lane >= fibers + block_size) return false;
        if (lanes[lane].state != state || lanes[lane].waits_on != mask) return false;
    }
    now++;
    for (int lane = 0; lane < WARP; lane++) {
        if (!(mask >> lane & 1)) continue;
        lanes[lane].state = READY;
        if (state == AT_SHUFFLE) lanes[lane].received = lanes[lanes[lane].source_lane].offered;
        else lanes[lane].synced_at = now;
    }
    return true;
}

// Wakes the threads that can go on. False when the block has finished or is stuck.
bool release_waiting() {
    bool woke = false;
    int done = 0, at_barrier = 0;
    for (int i = 0; i < block_size; i++) {
        State state = fibers[i].state;
        if (state == POLLING) return false;
        if (state == AT_SHUFFLE || state == AT_WARP_BARRIER) woke |= release_warp(i);
        done += state == DONE;
        at_barrier += state == AT_BLOCK_BARRIER && fibers[i].waits_on == fibers[0].waits_on;
    }
    if (woke || done == block_size) return woke;
    if (at_barrier == block_size) {
        barrier_at = ++now;
        progress++;
        if (!residents.empty()) residents[block].acquired = residents[block].fenced;
        verdict = votes;
        votes = false;
        for (int i = 0; i < block_size; i++) fibers[i].state = READY;
        return true;
    }
    const char* problem = "divergent barrier: not every thread reaches the same __syncthreads";
    for (int i = 0; i < block_size; i++)
        if (fibers[i].state == AT_SHUFFLE || fibers[i].state == AT_WARP_BARRIER)
            problem = "absent lanes: a warp operation names lanes that never reach it";
    snprintf(fault, sizeof fault, "%s, in block %d", problem, block);
    return false;
}

void make_dirty(Region& region) {
    memset((void*)region.start, 0xff, region.size);  // NaN, or -1
    free(region.history);
    region.history = nullptr;
}

void start_block() {
    make_dirty(shared);
    make_dirty(dynamic_shared);
    votes = false;
    barrier_at = block_acquired_at = 0;
    for (int i = 0; i < block_size; i++) {
        fibers[i].state = READY;
        fibers[i].fenced_at = fibers[i].synced_at = fibers[i].acquired_at = 0;
        fibers[i].has_polled = false;
    }
}

void run_block() {
    bool backwards = block % 2 == 0;
    do {
        for (int i = 0; i < block_size && !*fault; i++) {
            int which = backwards ? block_size - 1 - i : i;
            if (fibers[which].state == READY) resume(which);
        }
    } while (!*fault && release_waiting());
}

// Gives the block a turn, until it polls or ends.
void run_resident(Resident& self) {
    fibers = all_fibers + block * block_size;
    stacks = all_stacks + block * block_size * STACK_BYTES;
    if (self.started) {
        memcpy((void*)shared.start, self.shared_bytes.data(), shared.size);
        shared.history = self.shared_history;
        barrier_at = self.barrier_at;
        votes = self.votes;
    } else {
        start_block();
        self.fenced = self.acquired = std::vector<uint64_t>(grid_size);
    }
    for (int i = 0; i < block_size; i++)
        if (fibers[i].state == POLLING) fibers[i].state = READY;
    run_block();
    self.started = self.done = true;
    for (int i = 0; i < block_size; i++) self.done &= fibers[i].state == DONE;
    self.shared_bytes.assign((char*)shared.start, (char*)shared.start + shared.size);
    self.shared_history = shared.history;
    shared.history = nullptr;
    self.barrier_at = barrier_at;
    self.votes = votes;
}

void run_cooperatively() {
    residents.resize(grid_size);
    for (int left = grid_size, idle_rounds = 0; left && !*fault;) {
        long long before = progress;
        for (block = grid_size - 1; block >= 0 && !*fault; block--) {
            if (residents[block].done) continue;
            run_resident(residents[block]);
            left -= residents[block].done;
        }
        idle_rounds = progress == before ? idle_rounds + 1 : 0;
        if (left && idle_rounds > 2) strcpy(fault, "deadlock: blocks poll for what never comes");
    }
    for (Resident& resident : residents) free(resident.shared_history);
    residents.clear();
}

int find_module(dl_phdr_info* info, size_t, void*) {
    uintptr_t end = 0, shared_size = 0;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const auto& header = info->dlpi_phdr[i];
        if (header.p_type == PT_LOAD) end = info->dlpi_addr + header.p_vaddr + header.p_memsz;
        if (header.p_type == PT_TLS) shared_size = header.p_memsz;
    }
    if ((uintptr_t)entry < info->dlpi_addr || (uintptr_t)entry >= end) return 0;
    module_start = info->dlpi_addr;
    module_end = end;
    shared.start = (uintptr_t)info->dlpi_tls_data;
    shared.size = shared_size;
    return 1;
}

}  // namespace

extern "C" {

// `spans` holds the start and size of each allocation, in address order. Returns the fault, or "".
const char* emulator_launch(void (*call)(void*), void* slots, int blocks, int threads, int bytes,
                            const uintptr_t* spans, int span_count, bool cooperative,
                            bool with_sectors, long long* counts) {
    if (!all_stacks)
        all_stacks = (char*)mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    fibers = all_fibers;
    stacks = all_stacks;
    counts_sectors = with_sectors;
    entry = call;
    arguments = slots;
    grid_size = blocks;
    block_size = threads;
    dynamic_shared.start = (uintptr_t)dynamic_bytes;
    dynamic_shared.size = bytes;
    *fault = 0;
    atomic_count = wide_count = global_bytes = 0;
    dl_iterate_phdr(find_module, nullptr);
    if (shared.size + bytes > sizeof dynamic_bytes) return "more than 48 KiB of shared memory";
    releases = (Release*)calloc(blocks, sizeof(Release));
    regions = (Region*)calloc(span_count, sizeof(Region));
    region_count = span_count;
    for (int i = 0; i < span_count; i++) regions[i] = {spans[2 * i], spans[2 * i + 1], nullptr};

    // Backwards, so that code which counts on the natural order gets a wrong result.
    for (block = blocks - 1; block >= 0 && !*fault && !cooperative; block--) {
        start_block();
        run_block();
    }
    if (cooperative) run_cooperatively();

    if (*fault)
        for (Fiber& fiber : all_fibers) fiber.started = false;
    for (int i = 0; i < span_count; i++) free(regions[i].history);
    free(regions);
    free(releases);
    counts[0] = atomic_count;
    counts[1] = wide_count;
    counts[2] = global_bytes;
    counts[3] = sectors.size();
    visits.clear();
    sectors.clear();
    return fault;
}

unsigned emulator_coordinate(int which) {
    return which == 0 ? thread : which == 1 ? block : which == 2 ? block_size : grid_size;
}

char* emulator_dynamic_shared() { return dynamic_bytes; }

int emulator_sync_block(int line, bool vote) {
    votes |= vote;
    wait_as(AT_BLOCK_BARRIER, line);
    return verdict;
}

void emulator_sync_warp(unsigned mask) {
    if (!(mask >> thread % WARP & 1)) fail("absent lanes: a mask leaves out the calling lane");
    wait_as(AT_WARP_BARRIER, mask);
}

unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int lane) {
    if (!(mask >> lane & mask >> thread % WARP & 1))
        fail("absent lanes: a shuffle's mask leaves out its source or its caller");
    fibers[thread].offered = bits;
    fibers[thread].source_lane = lane;
    wait_as(AT_SHUFFLE, mask);
    return fibers[thread].received;
}

void emulator_fence() {
    fibers[thread].fenced_at = ++now;
    fibers[thread].fenced_barrier = barrier_at;
    if (!fibers[thread].has_polled) return;
    fibers[thread].has_polled = false;
    for (int other = 0; other < grid_size; other++)
        residents[block].fenced[other] = releases[other].barrier;
}

void emulator_atomic(void* address, size_t size) {
    instruction = __builtin_return_address(0);
    check_access(address, size, ATOMIC, size);
    progress++;
    Fiber& self = fibers[thread];
    if (!self.fenced_at) return;
    releases[block] = {self.fenced_barrier, self.fenced_at, thread};
    self.acquired_at = now;
    if (!block_acquired_at) block_acquired_at = now;
}

#define HOOK(...) { instruction = __builtin_return_address(0); check_access(at, __VA_ARGS__); }
#define HOOKS(size)                                                                            \
    void __tsan_read##size(void* at) HOOK(size, READ, size)                                    \
    void __tsan_write##size(void* at) HOOK(size, WRITE, size)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) HOOK(size, READ, struct_alignment(size))
void __tsan_write_range(void* at, size_t size) HOOK(size, WRITE, struct_alignment(size))

// A volatile read may poll an atomic.
void __tsan_volatile_read8(void* at) {
    if (fibers[thread].has_polled) wait_as(POLLING, 0);
    fibers[thread].has_polled = !residents.empty();
    check_access(at, 8, ATOMIC, 8);
    atomic_count--;
}

void __tsan_init() {}

}  // extern "C"
