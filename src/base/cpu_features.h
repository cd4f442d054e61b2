/* What the processor can do, and how much of it this process may use. */
#ifndef KILN_BASE_CPU_FEATURES_H
#define KILN_BASE_CPU_FEATURES_H

enum {
    KILN_ISA_AVX2 = 1 << 0,   /* With FMA and F16C. */
    KILN_ISA_AVX512 = 1 << 1, /* F, BW, DQ and VL. */
    KILN_ISA_AVX512_BF16 = 1 << 2,
    KILN_ISA_AVX512_VNNI = 1 << 3,
    KILN_ISA_NEON = 1 << 4,
    KILN_ISA_NEON_DOT = 1 << 5
};

/* The KILN_ISA_ bits that both the processor and the operating system support. Thread-safe. */
unsigned kiln_cpu_features(void);

/* As many threads as the affinity mask and the cgroup's CPU quota allow; at least 1. */
int kiln_available_threads(void);

/* The tightest CPU quota, in whole processors rounded up, on the groups that the file `membership`
 * lists (as /proc/self/cgroup does) and their ancestors under `mount`. 0 if there is none. */
int kiln_cgroup_cpu_limit(const char *mount, const char *membership);

#endif
