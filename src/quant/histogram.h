/* The magnitudes that a tensor has taken, in fixed memory, and the range to quantise it to. */
#ifndef KILN_QUANT_HISTOGRAM_H
#define KILN_QUANT_HISTOGRAM_H

#include "kiln/builder.h"

enum { KILN_HISTOGRAM_BINS = 4096 };

/* Zero is empty. The bins span 0 to a power of two, and merge in pairs when that has to grow, so
 * the result does not depend on the order of the samples. */
typedef struct kiln_histogram {
    float low, high; /* They include 0. */
    int exponent;
    uint64_t bins[KILN_HISTOGRAM_BINS]; /* Exact zeroes are left out: every range holds them. */
} kiln_histogram;

/* False, with nothing added, if some value is not finite. */
bool kiln_histogram_add(kiln_histogram *histogram, const float *values, int64_t count);

/* The greatest magnitude that is worth a code. */
double kiln_histogram_reach(const kiln_histogram *histogram, kiln_calibration_method method,
                            double percentile);

#endif
