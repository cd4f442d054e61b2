/* Ranks the Hopper product's variants, so that only the likely ones are compiled and timed. */
#include <math.h>

#include "base/integer.h"
#include "cuda/matrix/hopper.h"

static double estimate(const kiln_cuda_target *target, const kiln_hopper_layout *layout,
                       kiln_variant variant) {
    double rows = layout->rows, columns = layout->tile.columns, depth = layout->depth;
    double math = fmax(rows * columns * depth / 2048, rows / 64 * (64 + columns) * depth / 60);
    double load = (rows + columns / layout->pair) * depth * 2 / 45;
    double step = fmax(math, load);
    int64_t blocks = layout->tiles * layout->split * layout->pair;
    double waves = (double)kiln_ceil_div(blocks, target->multiprocessors);
    double main = step * (double)kiln_ceil_div(layout->steps, layout->split);
    double finish = 300 + rows * columns / (layout->is_staged ? 14 : 6);
    bool overlaps = layout->tile.teams > 1 || variant.blocks > 1;
    double tile = overlaps ? fmax(main, finish) : main + finish;
    return (waves - 1) * tile + main + finish + (layout->split > 1 ? 500 : 0) + 2000;
}

static void offer_tile(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                       kiln_variant variant, kiln_shortlist *out) {
    for (variant.blocks = 1; variant.blocks <= 3; variant.blocks++) {
        kiln_hopper_layout layout;
        if (!kiln_hopper_lay_out(target, problem, variant, &layout)) continue;
        if (layout.split > 1 &&
            (layout.grid > 2 * target->multiprocessors || layout.steps < 2 * layout.split))
            return;
        if (layout.pair > 1 && (layout.rows * layout.tile.columns < 128 * 128 || layout.steps < 4))
            return;
        if (variant.flags & KILN_HOPPER_DIRECT && layout.rows * layout.tile.columns > 64 * 64 &&
            kiln_hopper_can_stage(problem))
            return;
        if (layout.tile.teams > 1 && layout.tiles * layout.pair <= target->multiprocessors) return;
        kiln_shortlist_offer(out, variant, estimate(target, &layout, variant));
        if (layout.shared_bytes < target->shared_per_multiprocessor / (variant.blocks + 1) - 1024 &&
            layout.grid == layout.tiles * layout.split * layout.pair)
            return;
    }
}

static void offer_all(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                      uint8_t fold, kiln_shortlist *out) {
    for (int i = 0; i < kiln_hopper_tile_count; i++) {
        uint8_t tile = (uint8_t)i;
        offer_tile(target, problem, (kiln_variant){tile, 1, 0, fold}, out);
        offer_tile(target, problem, (kiln_variant){tile, 1, 0, fold | KILN_HOPPER_PAIR}, out);
        offer_tile(target, problem, (kiln_variant){tile, 1, 0, fold | KILN_HOPPER_DIRECT}, out);
        for (uint8_t split = 2; split <= 8; split *= 2) {
            offer_tile(target, problem, (kiln_variant){tile, split, 0, fold}, out);
        }
    }
}

void kiln_hopper_list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    kiln_hopper_problem problem;
    if (!kiln_hopper_problem_of(target, step, &problem)) return;
    const kiln_product *product = &problem.product;
    if (product->groups > 1 && product->channels == 1 && product->filters == product->groups)
        return;
    offer_all(target, &problem, 0, out);
    if (!problem.shortcut_step || !out->count) return;

    /* Folding nearly always wins, so it gets all the trials but one. */
    kiln_variant unfolded = out->at[0].variant;
    out->count = 0;
    offer_all(target, &problem, KILN_HOPPER_FOLD, out);
    kiln_shortlist_offer(out, unfolded, out->count ? out->at[0].cost : 0);
}
