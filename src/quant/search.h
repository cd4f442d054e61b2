/* Finding the fewest layers that must keep a higher precision. */
#ifndef KILN_QUANT_SEARCH_H
#define KILN_QUANT_SEARCH_H

#include "base/error.h"
#include "kiln/builder.h"

typedef struct kiln_search {
    size_t count;
    kiln_precision *layers; /* The search sets these before each trial, and leaves its result. */
    kiln_precision low;
    kiln_precision middle; /* Preferred to FP32 where it is enough. May be FP32. */
    double tolerance;      /* FP32 throughout must meet it. */
    /* Gives the error with the layers as they are now; infinity in place of NaN. One that
     * `only_ranks` is compared with others of its kind, and any other only with the tolerance. */
    kiln_error *(*trial)(void *user, bool only_ranks, double *out_error);
    void *user;
} kiln_search;

/* Afterwards the tolerance holds, and held with none of the raised layers lower. */
KILN_MUST_USE kiln_error *kiln_search_precisions(const kiln_search *search);

#endif
