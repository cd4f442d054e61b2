#include "quant/histogram.h"

#include <float.h>
#include <math.h>

enum { BINS = KILN_HISTOGRAM_BINS, LEAST_EXPONENT = -100, ENTROPY_STRIDE = 16 };

static float greatest_magnitude(const kiln_histogram *h) {
    return fmaxf(-h->low, h->high);
}

static void double_span(kiln_histogram *h) {
    for (size_t i = 0; i < BINS; i++) {
        h->bins[i] = i < BINS / 2 ? h->bins[2 * i] + h->bins[2 * i + 1] : 0;
    }
    h->exponent++;
}

bool kiln_histogram_add(kiln_histogram *h, const float *values, int64_t count) {
    float low = h->low, high = h->high;
    bool is_finite = true;
    for (int64_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        is_finite &= fabsf(values[i]) <= FLT_MAX;
    }
    if (!is_finite) return false;
    if (greatest_magnitude(h) == 0) h->exponent = LEAST_EXPONENT;
    h->low = low;
    h->high = high;
    while (greatest_magnitude(h) >= ldexp(1, h->exponent)) double_span(h);
    const float bins_per_unit = ldexpf(BINS, -h->exponent);
    for (int64_t i = 0; i < count; i++) {
        h->bins[(int)(fabsf(values[i]) * bins_per_unit)] += values[i] != 0;
    }
    return true;
}

static double count_between(const kiln_histogram *h, int first, int end) {
    uint64_t count = 0;
    for (int i = first; i < end; i++) count += h->bins[i];
    return (double)count;
}

static int bins_for_percentile(const kiln_histogram *h, double percentile) {
    double spare = count_between(h, 0, BINS) * (100 - percentile) / 100;
    int kept = BINS;
    while (kept > 1 && (spare -= (double)h->bins[kept - 1]) >= 0) kept--;
    return kept;
}

/* Kullback-Leibler divergence between the magnitudes clipped to `kept` bins, and those that needed
 * no clipping spread evenly over the occupied bins of each of `levels` codes. */
static double divergence(const kiln_histogram *h, int kept, int levels) {
    const double inside = count_between(h, 0, kept), clipped = count_between(h, kept, BINS);
    if (inside == 0) return INFINITY;
    double sum = 0;
    for (int level = 0; level < levels; level++) {
        int first = level * kept / levels, end = (level + 1) * kept / levels, occupied = 0;
        for (int i = first; i < end; i++) occupied += h->bins[i] > 0;
        double spread = (occupied ? count_between(h, first, end) / occupied : 0.5) / inside;
        for (int i = first; i < end; i++) {
            double share =
                ((double)h->bins[i] + (i == kept - 1 ? clipped : 0)) / (inside + clipped);
            if (share > 0) sum += share * log(share / spread);
        }
    }
    return sum;
}

/* Values that repeat, as a plain background gives them, make spikes that any coarse code smears.
 * Divergence alone would then clip most of the tensor, so it may clip only the last of it. */
static int bins_for_entropy(const kiln_histogram *h) {
    const double least_percentile = 99.9;
    const int levels = h->low < 0 && h->high > 0 ? INT8_MAX + 1 : UINT8_MAX + 1;
    const int fewest = bins_for_percentile(h, least_percentile);
    int best = bins_for_percentile(h, 100);
    double least = INFINITY;
    for (int kept = best; kept >= levels && kept >= fewest; kept -= ENTROPY_STRIDE) {
        double loss = divergence(h, kept, levels);
        if (loss >= least) continue;
        least = loss;
        best = kept;
    }
    return best;
}

double kiln_histogram_reach(const kiln_histogram *h, kiln_calibration_method method,
                            double percentile) {
    int kept = method == KILN_CALIBRATE_PERCENTILE ? bins_for_percentile(h, percentile)
               : method == KILN_CALIBRATE_ENTROPY  ? bins_for_entropy(h)
                                                   : BINS;
    return fmin(ldexp((double)kept / BINS, h->exponent), greatest_magnitude(h));
}
