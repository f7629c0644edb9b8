/* Whether this processor has the extensions that the library was compiled to use. */

#ifdef __x86_64__
/* A macro that is defined is spelled "1", and one that is not is spelled as its name. */
#define SR_SPELLED(macro) #macro
#define SR_NEEDS(macro, feature) (sizeof SR_SPELLED(macro) > 2 || __builtin_cpu_supports(feature))

SR_EXPORT __attribute__((target("arch=x86-64"))) int srcad_suits_processor(void) {
    return SR_NEEDS(__SSE3__, "sse3") &&
           SR_NEEDS(__SSSE3__, "ssse3") &&
           SR_NEEDS(__SSE4_1__, "sse4.1") &&
           SR_NEEDS(__SSE4_2__, "sse4.2") &&
           SR_NEEDS(__SSE4A__, "sse4a") &&
           SR_NEEDS(__POPCNT__, "popcnt") &&
           SR_NEEDS(__AVX__, "avx") &&
           SR_NEEDS(__AVX2__, "avx2") &&
           SR_NEEDS(__FMA__, "fma") &&
           SR_NEEDS(__BMI__, "bmi") &&
           SR_NEEDS(__BMI2__, "bmi2") &&
           SR_NEEDS(__GFNI__, "gfni") &&
           SR_NEEDS(__AVX512F__, "avx512f") &&
           SR_NEEDS(__AVX512VL__, "avx512vl") &&
           SR_NEEDS(__AVX512BW__, "avx512bw") &&
           SR_NEEDS(__AVX512DQ__, "avx512dq") &&
           SR_NEEDS(__AVX512CD__, "avx512cd") &&
           SR_NEEDS(__AVX512VBMI__, "avx512vbmi") &&
           SR_NEEDS(__AVX512VBMI2__, "avx512vbmi2") &&
           SR_NEEDS(__AVX512VNNI__, "avx512vnni") &&
           SR_NEEDS(__AVX512BITALG__, "avx512bitalg") &&
           SR_NEEDS(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
}
#else
SR_EXPORT int srcad_suits_processor(void) { return 1; }
#endif
