/* TensorRT's calibration cache: a heading, then lines of "NAME: the bits of a float, in hex". */
#ifndef KILN_QUANT_CACHE_H
#define KILN_QUANT_CACHE_H

#include "base/map.h"
#include "base/text.h"
#include "kiln/builder.h"

void kiln_cache_write_heading(kiln_text *out, kiln_calibration_method method);
/* Ends a line whose name has been written. */
void kiln_cache_write_number(kiln_text *out, double number);

/* Maps each name to its float. Lines whose number is not finite are left out. */
KILN_MUST_USE kiln_error *kiln_cache_read(kiln_arena *arena, const char *text, kiln_map *out);

#endif
