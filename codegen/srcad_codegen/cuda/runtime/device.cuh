// Device helpers for every generated kernel. NVRTC has no standard headers, so there are none.

// The launcher compiles a large launch's kernel again, with what it then knows in these.
#ifndef SR_STEP
#define SR_STEP sr_uint  // counts the steps of a loop whose length the host knows
#define SR_WHOLE false  // arrays are aligned, and their rows hold whole packs
#define SR_WIDTH(width) width  // of every team
#define SR_MAY_SPILL true  // workspaces, from shared memory to global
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

// How many steps of `length` cover `count` iterations, which may be negative.
SR_INLINE sr_int sr_steps(sr_int count, int length) {
    return count > 0 ? ((sr_uint)count + length - 1) / length : 0;
}

SR_INLINE void sr_sync(sr_team team) {
    if (team.width > 32) __syncthreads();
    else __syncwarp(team.mask);
}

template <class T> union sr_words { T value; unsigned word[(sizeof(T) + 3) / 4]; };

template <class T> SR_INLINE T sr_shuffle(unsigned mask, T value, int lane) {
    sr_words<T> bits = {value};
    for (int k = 0; k < (sizeof(T) + 3) / 4; k++) bits.word[k] = __shfl_sync(mask, bits.word[k], lane);
    return bits.value;
}

// Combines the lanes' values. Every lane gets the same bits, so later branches stay uniform.
template <class T, class Combine> SR_INLINE T sr_reduce(sr_team team, T value, Combine combine) {
    int lane = threadIdx.x & 31, lanes = team.width < 32 ? team.width : 32;
    for (int flip = lanes / 2; flip; flip /= 2)
        value = combine(value, sr_shuffle(team.mask, value, lane ^ flip));
    if (team.width <= 32) return sr_shuffle(team.mask, value, lane & -lanes);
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

// A team's own `bytes`: in `spill` if the host passed one, else in shared memory.
SR_INLINE char* sr_workspace(sr_team team, unsigned char* spill, sr_int bytes) {
    extern __shared__ __align__(16) char sr_shared[];
    if (SR_MAY_SPILL && spill) return (char*)spill + sr_thread() / team.width * bytes;
    return sr_shared + threadIdx.x / team.width * bytes;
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
