/* Ranks the Hopper product's variants, so that only the likely ones are compiled and timed.
 *
 * Estimates are in clocks. The factors were fitted to an H100's times for ResNet-50, MobileNetV2,
 * BERT and ViT layers at batches from 1 to 128, where the best of the first eight variants was on
 * average within 1% of the best of all. */
#include <math.h>

#include "base/integer.h"
#include "cuda/matrix/hopper.h"

/* For costs that overlap, but never perfectly. */
static double soft_max(double a, double b) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

static double step_clocks(const kiln_hopper_layout *l) {
    const kiln_product *product = &l->terms[0].product;
    double rows = l->rows, columns = l->tile.columns;
    double depth = l->depth * l->input_size / 2.0; /* Two bytes cost as much as one float16. */
    double math = 1.04 * rows * depth * fmax(columns / 2048, (64 + columns) / 4096);
    double load = rows * (kiln_product_has_window(product) ? 2.85 : 2.4) + 2.1 * columns / l->pair;
    if (l->uses_patches) {
        math *= (double)product->taps;
        load = 2.4 * rows / 64 * l->patch[0] * l->patch[1];
    }
    return soft_max(soft_max(math, load * (0.54 + 0.46 * depth / 64)), 68);
}

static double estimate(const kiln_cuda_target *target, const kiln_hopper_layout *l, int blocks) {
    /* Large clusters leave some multiprocessors unused. */
    int places = l->split > 2 ? target->multiprocessors * 10 / 11 : target->multiprocessors;
    double waves = (double)kiln_ceil_div(l->tiles * l->split * l->pair, places);
    double residents = fmin(blocks, waves), steps = (double)kiln_ceil_div(l->steps, l->split);
    double stall = l->stages >= steps * waves / residents ? 0 : 700.0 / l->stages / residents;
    double products = steps * soft_max(step_clocks(l), stall) * (l->pair > 1 ? 1.1 : 1);
    double finish = 250 + l->rows * l->parts * l->part_columns * (l->is_staged ? 0.11 : 0.42);
    if (l->tile.warpgroups * l->tile.teams > 3) finish *= 0.85;
    bool overlaps = l->tile.teams > 1 || residents > 1;
    double tile = fmax(products, finish) + fmin(products, finish) * (overlaps ? 0.68 : 1);
    return (waves - 1) * tile + products + finish * (l->tile.teams > 1 ? 1.5 : 1) +
           (l->split > 1 ? 180 : 0);
}

static bool is_sensible(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                        const kiln_hopper_layout *l) {
    int area = l->rows * l->tile.columns;
    if (l->split > 1) return l->grid <= 2L * target->multiprocessors && l->steps >= 2L * l->split;
    if (l->pair > 1 && (area < 128 * 128 || l->steps < 8)) return false;
    if (l->tile.teams > 1 && l->tiles * l->pair <= target->multiprocessors) return false;
    return l->is_staged || !kiln_hopper_can_stage(problem);
}

static void offer(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                  kiln_variant variant, kiln_shortlist *out) {
    kiln_hopper_layout l;
    for (variant.blocks = 1; kiln_hopper_lay_out(target, problem, variant, &l); variant.blocks++) {
        if (!is_sensible(target, problem, &l)) return;
        kiln_shortlist_offer(out, variant, estimate(target, &l, variant.blocks));
        bool is_one_wave = l.grid == l.tiles * l.split * l.pair;
        int next_share = target->shared_per_multiprocessor / (variant.blocks + 1);
        if (is_one_wave && (l.shared_bytes < next_share - 1024 || variant.blocks > 1)) return;
    }
}

static void offer_all(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                      uint8_t merging, kiln_shortlist *out) {
    static const uint8_t forms[] = {0, KILN_HOPPER_PAIR, KILN_HOPPER_DIRECT, KILN_HOPPER_PATCHES,
                                    KILN_HOPPER_PATCHES | KILN_HOPPER_DIRECT};
    for (int i = 0; i < kiln_hopper_tile_count; i++) {
        for (size_t form = 0; form < KILN_COUNT_OF(forms); form++) {
            offer(target, problem, (kiln_variant){(uint8_t)i, 1, 0, merging | forms[form]}, out);
        }
        for (uint8_t split = 2; split <= 8; split *= 2) {
            offer(target, problem, (kiln_variant){(uint8_t)i, split, 0, merging}, out);
        }
    }
}

void kiln_hopper_list_chained(const kiln_cuda_target *target, const kiln_step *step,
                              kiln_shortlist *out) {
    kiln_hopper_problem problem;
    if (kiln_hopper_problem_of(target, step, &problem) && problem.inner_step) {
        offer_all(target, &problem, KILN_HOPPER_CHAIN, out);
    }
}

void kiln_hopper_list_folded_bytes(const kiln_cuda_target *target, const kiln_step *step,
                                   kiln_shortlist *out) {
    kiln_hopper_problem problem;
    if (kiln_hopper_problem_of(target, step, &problem) && problem.shortcut_step &&
        kiln_product_reads_bytes(&problem.product)) {
        offer_all(target, &problem, KILN_HOPPER_FOLD, out);
    }
}

void kiln_hopper_list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    kiln_hopper_problem problem;
    if (!kiln_hopper_problem_of(target, step, &problem)) return;
    if (kiln_product_is_depthwise(&problem.product)) return;
    offer_all(target, &problem, 0, out);
    if (!problem.shortcut_step || !out->count || kiln_product_reads_bytes(&problem.product)) return;

    /* Folding nearly always wins, so it gets all the trials but one. */
    kiln_variant unfolded = out->at[0].variant;
    out->count = 0;
    offer_all(target, &problem, KILN_HOPPER_FOLD, out);
    kiln_shortlist_offer(out, unfolded, out->count ? out->at[0].cost : 0);
}
