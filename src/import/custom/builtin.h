/* The built-in custom operators, and how they read their fields. */
#ifndef KILN_IMPORT_CUSTOM_BUILTIN_H
#define KILN_IMPORT_CUSTOM_BUILTIN_H

#include <math.h>

#include "import/custom/custom.h"
#include "import/shorthand.h"

enum { KILN_USUAL_ANCHOR_LAYERS = 6 };

/* Each returns the number of outputs that it set. */
typedef int kiln_custom_fn(kiln_custom_call *c, bool variant);
kiln_custom_fn kiln_custom_grid_anchor, kiln_custom_flatten_concat;                 /* anchors.c */
kiln_custom_fn kiln_custom_nms, kiln_custom_batched_nms, kiln_custom_efficient_nms; /* nms.c */

/* Fields are numbers, whichever kind of attribute holds them. 0 if the field is absent. */
size_t kiln_custom_length(const kiln_custom_call *c, const char *name);
/* Element `index`, or `absent`. An `absent` of NAN makes it required; failure gives 0. */
double kiln_custom_element(const kiln_custom_call *c, const char *name, size_t index,
                           double absent);
/* A whole number from `lowest` to INT32_MAX; `lowest` on failure. */
int32_t kiln_custom_whole(const kiln_custom_call *c, const char *name, size_t index, double absent,
                          int32_t lowest);

static inline double kiln_custom_number(const kiln_custom_call *c, const char *name,
                                        double absent) {
    return kiln_custom_element(c, name, 0, absent);
}

/* Fails the builder, and is 0. */
#define KILN_CUSTOM_INVALID(c, ...)                                                                \
    (kiln_builder_fail((c)->b, kiln_errorf(KILN_INVALID_MODEL, __VA_ARGS__)), 0)

#endif
