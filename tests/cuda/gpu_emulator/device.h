// What NVRTC gives a kernel with no #include, for the host compiler. See runtime.cpp.
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A module's thread-local block is its shared memory: the runtime can find and poison it.
#define __shared__ static thread_local

typedef __SIZE_TYPE__ size_t;

extern "C" {
unsigned emulator_coordinate(int which);
int emulator_sync_block(int line, bool vote);
char* emulator_dynamic_shared();
void emulator_sync_warp(unsigned mask);
unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int lane);
void emulator_fence();
void emulator_atomic(void* address, size_t size);
}

struct Coordinate { unsigned x; };  // grids and blocks are one-dimensional
#define threadIdx (Coordinate{emulator_coordinate(0)})
#define blockIdx (Coordinate{emulator_coordinate(1)})
#define blockDim (Coordinate{emulator_coordinate(2)})
#define gridDim (Coordinate{emulator_coordinate(3)})
#define __syncthreads() (void)emulator_sync_block(__LINE__, false)
#define __syncthreads_or(vote) emulator_sync_block(__LINE__, vote)
#define UNCHECKED __attribute__((no_sanitize_thread))

inline void __syncwarp(unsigned mask = ~0u) { emulator_sync_warp(mask); }
inline void __threadfence() { emulator_fence(); }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }

template <class To, class From> UNCHECKED To emulator_bits(From value) {
    To result = 0;
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}
inline double __longlong_as_double(long long x) { return emulator_bits<double>(x); }
inline long long __double_as_longlong(double x) { return emulator_bits<long long>(x); }
inline float __int_as_float(int x) { return emulator_bits<float>(x); }
inline int __float_as_int(float x) { return emulator_bits<int>(x); }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

#define SHUFFLES(T)                                                                            \
    inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {                   \
        int source = (threadIdx.x & 31 & -width) | (lane & (width - 1));                       \
        auto bits = emulator_bits<unsigned long long>(value);                                  \
        return emulator_bits<T>(emulator_exchange(mask, bits, source));                        \
    }                                                                                          \
    inline T __shfl_xor_sync(unsigned mask, T value, int flip) {                               \
        return __shfl_sync(mask, value, threadIdx.x ^ flip);                                   \
    }                                                                                          \
    inline T __shfl_down_sync(unsigned mask, T value, unsigned delta) {                        \
        unsigned lane = threadIdx.x & 31;                                                      \
        return __shfl_sync(mask, value, lane + delta < 32 ? lane + delta : lane);              \
    }
SHUFFLES(int) SHUFFLES(unsigned) SHUFFLES(long long) SHUFFLES(unsigned long long)
SHUFFLES(float) SHUFFLES(double)

inline int __any_sync(unsigned mask, int vote) {
    int any = 0;
    for (int lane = 0; lane < 32; lane++)
        if (mask >> lane & 1) any |= __shfl_sync(mask, vote, lane);
    return any != 0;
}

#define ATOMIC(name, T, updated)                                                               \
    UNCHECKED inline T name(T* address, T value) {                                             \
        emulator_atomic(address, sizeof(T));                                                   \
        T old = *address;                                                                      \
        *address = updated;                                                                    \
        return old;                                                                            \
    }
#define INTEGER_ATOMICS(T)                                                                     \
    ATOMIC(atomicAdd, T, old + value) ATOMIC(atomicExch, T, value)                             \
    ATOMIC(atomicOr, T, old | value)                                                           \
    ATOMIC(atomicMax, T, old > value ? old : value)                                            \
    ATOMIC(atomicMin, T, old < value ? old : value)                                            \
    UNCHECKED inline T atomicCAS(T* address, T expected, T value) {                            \
        emulator_atomic(address, sizeof(T));                                                   \
        T old = *address;                                                                      \
        if (old == expected) *address = value;                                                 \
        return old;                                                                            \
    }
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicAdd, float, old + value) ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)

#define MATH1(name)                                                                            \
    extern "C" double name(double);                                                            \
    extern "C" float name##f(float);                                                           \
    inline float name(float x) { return name##f(x); }
#define MATH2(name)                                                                            \
    extern "C" double name(double, double);                                                    \
    extern "C" float name##f(float, float);                                                    \
    inline float name(float x, float y) { return name##f(x, y); }
MATH1(sin) MATH1(cos) MATH1(tan) MATH1(asin) MATH1(acos) MATH1(atan) MATH1(sinh) MATH1(cosh)
MATH1(tanh) MATH1(asinh) MATH1(acosh) MATH1(atanh) MATH1(exp) MATH1(exp2) MATH1(exp10)
MATH1(expm1) MATH1(log) MATH1(log2) MATH1(log10) MATH1(log1p) MATH1(sqrt) MATH1(cbrt)
MATH1(fabs) MATH1(floor) MATH1(ceil) MATH1(trunc) MATH1(rint) MATH1(nearbyint) MATH1(round)
MATH1(erf) MATH1(erfc) MATH1(lgamma) MATH1(tgamma) MATH1(j0) MATH1(j1) MATH1(y0) MATH1(y1)
MATH2(pow) MATH2(atan2) MATH2(hypot) MATH2(fmod) MATH2(fmax) MATH2(fmin) MATH2(copysign)
MATH2(nextafter) MATH2(remainder)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
extern "C" double ldexp(double, int);
extern "C" float ldexpf(float, int);
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// A kernel's parameters as NumPy's kind and size, after `*` for a pointer.
template <class T> struct Described {
    static constexpr bool pointer = false;
    static constexpr int size = sizeof(T);
    static constexpr char kind = [] {
        if constexpr (__is_class(T)) return 'c';  // the only structs are complex numbers
        else return __is_same(T, bool) ? 'b' : T(0.5) != 0 ? 'f' : T(-1) < 0 ? 'i' : 'u';
    }();
};
template <class T> struct Described<const T> : Described<T> {};
template <class T> struct Described<T*> : Described<T> { static constexpr bool pointer = true; };

template <class T> UNCHECKED void emulator_describe_one(char*& text) {
    if (Described<T>::pointer) *text++ = '*';
    *text++ = Described<T>::kind;
    if (Described<T>::size > 9) *text++ = '0' + Described<T>::size / 10;
    *text++ = '0' + Described<T>::size % 10;
    *text++ = ' ';
}
template <class... T> UNCHECKED void emulator_describe(void (*)(T...), char* text) {
    (emulator_describe_one<T>(text), ...);
}

// Arguments arrive in 16-byte slots. A braced list is evaluated from left to right.
template <class... T> struct Call {
    UNCHECKED Call(void (*kernel)(T...), T... values) { kernel(values...); }
};
template <class... T> UNCHECKED void emulator_call(void (*kernel)(T...), __int128* slots) {
    Call<T...>{kernel, *(T*)slots++...};
}

#define EMULATE(kernel)                                                                        \
    extern "C" void describe_##kernel(char* text) { emulator_describe(kernel, text); }         \
    extern "C" void call_##kernel(__int128* slots) { emulator_call(kernel, slots); }

__shared__ volatile char emulator_anchor;
extern "C" UNCHECKED const volatile void* emulator_shared_address() { return &emulator_anchor; }
