/* One --preprocess, parsed. docs/preprocessing.md gives the keys. */
#ifndef KILN_PASSES_PREPROCESS_RECIPE_H
#define KILN_PASSES_PREPROCESS_RECIPE_H

#include "base/arena.h"
#include "base/text.h"
#include "kiln/builder.h"

typedef enum kiln_fit { KILN_FIT_STRETCH, KILN_FIT_CROP, KILN_FIT_LETTERBOX } kiln_fit;

/* Both are 0 if none was given. */
typedef struct kiln_picture_size {
    int64_t width, height;
} kiln_picture_size;

/* The model sees (pixel / 255 * range - mean) / deviation. */
typedef struct kiln_picture_recipe {
    const char *input;    /* NULL for the model's only picture. */
    const char *settings; /* Every key but `input` and the sizes, in the form that is parsed. */
    kiln_fit fit;
    kiln_picture_size size, frame;
    double crop_share, fill, range;
    double mean[3], deviation[3]; /* In the model's order of channels. */
    bool frames_are_bgr, model_is_bgr, antialias;
} kiln_picture_recipe;

typedef KILN_VEC(kiln_picture_recipe) kiln_picture_recipes;

/* Reports all mistakes together. The recipes live in `arena`. */
KILN_MUST_USE kiln_error *kiln_parse_picture_recipes(kiln_arena *arena, kiln_strings texts,
                                                     kiln_picture_recipes *out);

#endif
