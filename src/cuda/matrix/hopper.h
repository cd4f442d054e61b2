/* The Hopper product (hopper_product.cuh): what hopper.c launches and hopper_choice.c ranks. */
#ifndef KILN_CUDA_MATRIX_HOPPER_H
#define KILN_CUDA_MATRIX_HOPPER_H

#include "cuda/matrix/cells.h"
#include "cuda/matrix/epilogue.h"
#include "cuda/matrix/families.h"

typedef struct kiln_hopper_tile {
    int warpgroups, teams, slabs, columns;
} kiln_hopper_tile;

extern const kiln_hopper_tile kiln_hopper_tiles[];
extern const int kiln_hopper_tile_count;

/* A variant's flags. */
enum {
    KILN_HOPPER_DIRECT = 1,  /* Results leave from the registers, not through TMA. */
    KILN_HOPPER_PAIR = 2,    /* Two blocks share their weights. */
    KILN_HOPPER_FOLD = 4,    /* The shortcut convolution is another term. */
    KILN_HOPPER_PATCHES = 8, /* Squares of pixels read one patch for all taps. */
    KILN_HOPPER_CHAIN = 16   /* The layer before is the term, and its results stay in registers. */
};

/* One convolution or matrix product whose sums the kernel adds up. */
typedef struct kiln_hopper_term {
    kiln_product product;
    kiln_cells cells;
    int64_t width; /* The channels that a tile reads: for groups, all those its filters touch. */
    int64_t steps_per_tap;
} kiln_hopper_term;

/* A step as TMA sees it, whatever the variant. */
typedef struct kiln_hopper_problem {
    kiln_product product, shortcut, inner;
    kiln_step *shortcut_step, *inner_step; /* NULL if there is none to fold, or to chain. */
    kiln_cells cells;
} kiln_hopper_problem;

typedef struct kiln_hopper_layout {
    kiln_hopper_tile tile;
    kiln_hopper_term terms[2];
    kiln_epilogue epilogue;
    int term_count, rows, depth, split, pair, stages, box_columns;
    int input_size, result_size; /* Of an element, in bytes. */
    int most_blocks;             /* That the registers allow on a multiprocessor. */
    int parts, part_columns;     /* Of a tile's results. */
    bool is_staged, uses_patches, is_chained;
    bool requantises;   /* The first term is a layer of bytes, with an epilogue of its own. */
    int patch[2];       /* Pixels down and across. */
    int64_t squares[2]; /* Of one image, likewise. */
    int64_t padded_rows;
    int64_t steps, column_tiles, tiles, grid;
    int result_bytes, shared_bytes;
} kiln_hopper_layout;

bool kiln_hopper_problem_of(const kiln_cuda_target *target, const kiln_step *step,
                            kiln_hopper_problem *out);
/* True if TMA can take the results away. */
bool kiln_hopper_can_stage(const kiln_hopper_problem *problem);
/* False if the variant does not fit. The layout points into `problem`. */
bool kiln_hopper_lay_out(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                         kiln_variant variant, kiln_hopper_layout *out);

void kiln_hopper_list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out);
void kiln_hopper_list_chained(const kiln_cuda_target *target, const kiln_step *step,
                              kiln_shortlist *out);
void kiln_hopper_list_folded_bytes(const kiln_cuda_target *target, const kiln_step *step,
                                   kiln_shortlist *out);

#endif
