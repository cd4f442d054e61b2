/* What the processor can do. */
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

#endif
