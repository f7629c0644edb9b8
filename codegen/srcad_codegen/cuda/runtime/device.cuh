// Device helpers for every generated kernel. NVRTC has no standard headers, so there are none.

// The launcher compiles a large launch's kernel again, with what it then knows in these.
#ifndef SR_STEP
#define SR_STEP sr_uint  // counts the steps of a loop whose length the host knows
#define SR_WHOLE false  // arrays are aligned, and their rows hold whole packs
#define SR_WIDTH(width) width  // of every team
#define SR_MAY_SPILL true  // workspaces, from shared memory to global
#endif
#ifndef SR_ROW_BOUNDS
#define SR_ROW_BOUNDS SR_BLOCK, 1  // one block on a processor is enough: spill nothing
#endif
typedef SR_STEP sr_step;

// A team shares one iteration of a grid loop: a power of two of a warp's lanes, or the whole block.
struct sr_team { int width, lane; unsigned mask; };

SR_INLINE sr_team sr_team_of(int width) {
    unsigned mask = width >= 32 ? ~0u : ((1u << width) - 1) << (threadIdx.x & 31 & -width);
    return {width, (int)threadIdx.x & (width - 1), mask};
}

SR_INLINE sr_int sr_thread() { return (sr_int)blockIdx.x * SR_BLOCK + threadIdx.x; }
SR_INLINE sr_int sr_threads() { return (sr_int)gridDim.x * SR_BLOCK; }

// Which of its block's teams this is. What a whole block shares can stay in uniform registers.
SR_INLINE unsigned sr_place(sr_team team) {
    return team.width == SR_BLOCK ? 0 : threadIdx.x / team.width;
}

SR_INLINE sr_int sr_team_number(sr_team team) {
    return (sr_int)blockIdx.x * (SR_BLOCK / team.width) + sr_place(team);
}

SR_INLINE sr_int sr_teams(sr_team team) { return (sr_int)gridDim.x * (SR_BLOCK / team.width); }

// How many steps of `length` cover `count` iterations, which may be negative.
SR_INLINE sr_int sr_steps(sr_int count, int length) {
    return count > 0 ? ((sr_uint)count + length - 1) / length : 0;
}

// The same number, hidden from the optimiser, which would otherwise keep a running address in
// registers for every array of every loop along a row.
SR_INLINE unsigned sr_hidden(unsigned step) { asm volatile("" : "+r"(step)); return step; }
SR_INLINE sr_uint sr_hidden(sr_uint step) { return step; }

SR_INLINE void sr_sync(sr_team team) {
    if (team.width > 32) __syncthreads();
    else __syncwarp(team.mask);
}

template <class T> union sr_words { T value; unsigned word[(sizeof(T) + 3) / 4]; };

// The value of the lane numbered `lane`, or with `Flip` of the one whose number differs by that.
template <bool Flip, class T> SR_INLINE T sr_shuffle(unsigned mask, T value, int lane) {
    sr_words<T> bits = {value};
    for (int k = 0; k < (sizeof(T) + 3) / 4; k++) {
        unsigned word = bits.word[k];
        bits.word[k] = Flip ? __shfl_xor_sync(mask, word, lane) : __shfl_sync(mask, word, lane);
    }
    return bits.value;
}

// Combines the lanes' values. Every lane gets the same bits, so later branches stay uniform.
template <class T, class Combine> SR_INLINE T sr_reduce(sr_team team, T value, Combine combine) {
    int lane = threadIdx.x & 31, lanes = team.width < 32 ? team.width : 32;
    for (int flip = lanes / 2; flip; flip /= 2)
        value = combine(value, sr_shuffle<true>(team.mask, value, flip));
    if (team.width <= 32) return sr_shuffle<false>(team.mask, value, lane & -lanes);
    __shared__ __align__(16) T warps[SR_BLOCK / 32];
    if (lane == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < SR_BLOCK / 32; warp++) value = combine(value, warps[warp]);
    __syncthreads();
    return value;
}

SR_INLINE bool sr_any(sr_team team, bool flag) {
    return team.width > 32 ? __syncthreads_or(flag) : __any_sync(team.mask, flag);
}

// What a call keeps on the device: a failure's site plus one and its three details, a count of
// finished blocks, and then the scalars that outlive a kernel. It starts as zeros.
enum { SR_FAILURE = 0, SR_FINISHED = 4 };

SR_INLINE void sr_fail(sr_int* state, sr_int site, sr_int a = 0, sr_int b = 0, sr_int c = 0) {
    if (atomicCAS((unsigned long long*)state + SR_FAILURE, 0ull, (unsigned long long)site + 1)) return;
    state[SR_FAILURE + 1] = a;
    state[SR_FAILURE + 2] = b;
    state[SR_FAILURE + 3] = c;
}

// Later code may rely on a check that failed, so no kernel starts its work after a failure.
SR_INLINE bool sr_has_failed(sr_int* state) {
    return __syncthreads_or(threadIdx.x == 0 && *(volatile sr_int*)(state + SR_FAILURE) != 0);
}

// True in the block that finishes last, which then sees everything that the others wrote.
SR_INLINE bool sr_is_last_block(sr_int* state) {
    bool last = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc((unsigned*)(state + SR_FINISHED), gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}

// Combines the value that each block left at `partials[blockIdx.x]`.
template <class T, class Combine>
SR_INLINE T sr_reduce_blocks(const T* partials, T value, Combine combine) {
    for (unsigned block = threadIdx.x; block < gridDim.x; block += SR_BLOCK)
        value = combine(value, partials[block]);
    return sr_reduce(sr_team_of(SR_BLOCK), value, combine);
}

// The team of a cooperative launch, whose blocks all run at once. `meeting` starts as zeros. It has
// a count of arrivals, and from the next cache line two sets of 16 bytes for each block.
struct sr_grid { int width, lane, set; sr_uint* meeting; sr_uint expected; };

SR_INLINE sr_grid sr_grid_of(sr_uint* meeting) {
    return {(int)sr_threads(), (int)sr_thread(), 0, meeting, 0};
}

SR_INLINE void sr_sync(sr_grid& grid) {
    grid.expected += gridDim.x;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(grid.meeting, 1ull);
        while (*(volatile sr_uint*)grid.meeting < grid.expected) {}
        __threadfence();
    }
    __syncthreads();
}

// The sets take turns, because a block may start the next reduction while others still read this.
template <class T, class Combine>
SR_INLINE T sr_reduce(sr_grid& grid, T value, T start, Combine combine) {
    T* partials = (T*)(grid.meeting + 16 + grid.set * 2 * gridDim.x);
    grid.set = 1 - grid.set;
    value = sr_reduce(sr_team_of(SR_BLOCK), value, combine);
    if (threadIdx.x == 0) partials[blockIdx.x] = value;
    sr_sync(grid);
    return sr_reduce_blocks(partials, start, combine);
}

SR_INLINE bool sr_any(sr_grid& grid, bool flag) {
    return sr_reduce(grid, (int)flag, 0, [](int a, int b) { return a | b; });
}

// A team's own `bytes`: in `spill` if the host passed one, else in shared memory.
SR_INLINE char* sr_workspace(sr_team team, unsigned char* spill, sr_int bytes) {
    extern __shared__ __align__(16) char sr_shared[];
    if (SR_MAY_SPILL && spill) return (char*)spill + sr_team_number(team) * bytes;
    return sr_shared + sr_place(team) * bytes;
}

SR_INLINE void sr_atomic_add(float* at, float value) { atomicAdd(at, value); }
SR_INLINE void sr_atomic_add(double* at, double value) { atomicAdd(at, value); }
SR_INLINE void sr_atomic_add(int* at, int value) { atomicAdd(at, value); }
SR_INLINE void sr_atomic_add(sr_int* at, sr_int value) {
    atomicAdd((unsigned long long*)at, (unsigned long long)value);
}
template <class Complex> SR_INLINE void sr_atomic_add(Complex* at, Complex value) {
    atomicAdd(&at->re, value.re);
    atomicAdd(&at->im, value.im);
}

// A block's own sums for a small array, whose few addresses all blocks would otherwise queue for.
template <class T> struct sr_bins { T item[4096 / sizeof(T)]; };

template <class T> SR_INLINE bool sr_open_bins(sr_bins<T>& bins, sr_int size) {
    if (size > (sr_int)(sizeof bins / sizeof(T))) return false;
    for (int k = threadIdx.x; k < size; k += SR_BLOCK) bins.item[k] = 0;
    __syncthreads();
    return true;
}

template <class T> SR_INLINE void sr_empty_bins(sr_bins<T>& bins, T* array, sr_int size) {
    __syncthreads();
    for (int k = threadIdx.x; k < size; k += SR_BLOCK)
        if (bins.item[k] != 0) sr_atomic_add(array + k, bins.item[k]);
}

template <int Bytes> struct sr_unsigned { typedef unsigned type; };
template <> struct sr_unsigned<8> { typedef unsigned long long type; };

// Any other combination, for types of four or eight bytes. It starts by guessing a zero.
template <class T, class Combine> SR_INLINE void sr_atomic(T* at, T value, Combine combine) {
    typedef typename sr_unsigned<sizeof(T)>::type Bits;
    union { Bits bits; T value; } old = {0}, updated;
    for (;;) {
        updated.value = combine(old.value, value);
        Bits found = atomicCAS((Bits*)at, old.bits, updated.bits);
        if (found == old.bits) return;
        old.bits = found;
    }
}

// Neighbouring elements that one thread moves in a single access where the address allows it.
template <class T, int N> struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) sr_pack {
    T item[N];
};

// Items `first` to `last` - 1 of the pack at `at`. The others are zero, and their memory is not read.
template <int N, bool Whole, class T>
SR_INLINE sr_pack<T, N> sr_load(const T* at, sr_int first, sr_int last) {
    if (Whole || (first <= 0 && last >= N && (size_t)at % alignof(sr_pack<T, N>) == 0))
        return *(const sr_pack<T, N>*)at;
    sr_pack<T, N> pack = {};
#pragma unroll
    for (int k = 0; k < N; k++)
        if (k >= first && k < last) pack.item[k] = at[k];
    return pack;
}

template <bool Whole, class T, int N>
SR_INLINE void sr_store(T* at, sr_pack<T, N> pack, sr_int last) {
    if (Whole || (last >= N && (size_t)at % alignof(sr_pack<T, N>) == 0)) {
        *(sr_pack<T, N>*)at = pack;
        return;
    }
#pragma unroll
    for (int k = 0; k < N; k++)
        if (k < last) at[k] = pack.item[k];
}
