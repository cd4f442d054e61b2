#include "base/cpu_features.h"

#include <sys/auxv.h>

unsigned kiln_cpu_features(void) {
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C, for which older compilers have no name. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
        return KILN_ISA_AVX2;
    }
    return KILN_ISA_AVX2 | KILN_ISA_AVX512 |
           (__builtin_cpu_supports("avx512vnni") ? KILN_ISA_AVX512_VNNI : 0) |
           (__builtin_cpu_supports("avx512bf16") ? KILN_ISA_AVX512_BF16 : 0);
#elif defined(__aarch64__)
    return KILN_ISA_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? KILN_ISA_NEON_DOT : 0);
#else
    return 0;
#endif
}
