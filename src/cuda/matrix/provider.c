#include <string.h>

#include "base/integer.h"
#include "cuda/matrix/families.h"
#include "ops/ops.h"

/* The most specialised first. A tactic is an index here and a variant. */
static const kiln_matrix_family *const families[] = {
    &kiln_stem_family,
    &kiln_depthwise_family,
    &kiln_hopper_family,
    &kiln_tiled_family,
    &kiln_attention_family,
    &kiln_bottleneck_family,
    &kiln_formula_family,
    &kiln_norm_family,
    &kiln_hopper_chain_family,
    &kiln_gate_family,
    &kiln_hopper_byte_fold_family,
    &kiln_projected_attention_family,
};

void kiln_shortlist_offer(kiln_shortlist *list, kiln_variant variant, double cost) {
    int place = list->count;
    while (place && list->at[place - 1].cost > cost) place--;
    if (place == KILN_CUDA_MAX_TACTICS) return;
    if (list->count < KILN_CUDA_MAX_TACTICS) list->count++;
    memmove(&list->at[place + 1], &list->at[place],
            (size_t)(list->count - 1 - place) * sizeof list->at[0]);
    list->at[place].variant = variant;
    list->at[place].cost = cost;
}

static kiln_cuda_tactic encode(size_t family, kiln_variant variant) {
    return (uint64_t)family << 32 | (uint32_t)variant.tile << 24 | (uint32_t)variant.split << 16 |
           (uint32_t)variant.blocks << 8 | variant.flags;
}

static int trials_of(const kiln_matrix_family *family, int effort) {
    static const int thirds[] = {0, 1, 3, 9};
    return (int)kiln_max(kiln_ceil_div((int64_t)family->trials * thirds[effort], 3), 1);
}

static int list(const kiln_cuda_target *target, const kiln_step *step, kiln_cuda_tactic *out) {
    if (target->family == KILN_CUDA_GENERIC) return 0;
    int count = 0;
    for (size_t i = 0; i < KILN_COUNT_OF(families); i++) {
        /* The tiled kernels take nearly anything, but lose to any family that fits. */
        if (count && families[i] == &kiln_tiled_family) continue;
        kiln_shortlist shortlist;
        shortlist.count = 0;
        families[i]->list(target, step, &shortlist);
        int64_t taken = kiln_min(shortlist.count, trials_of(families[i], target->effort));
        for (int j = 0; j < taken && count < KILN_CUDA_MAX_TACTICS; j++) {
            out[count++] = encode(i, shortlist.at[j].variant);
        }
    }
    return count;
}

static void describe(const kiln_cuda_target *target, const kiln_step *step, kiln_cuda_tactic tactic,
                     kiln_cuda_recipe *recipe) {
    uint64_t family = tactic >> 32;
    kiln_variant variant = {(uint8_t)(tactic >> 24), (uint8_t)(tactic >> 16),
                            (uint8_t)(tactic >> 8), (uint8_t)tactic};
    if (target->family == KILN_CUDA_GENERIC || family >= KILN_COUNT_OF(families) ||
        !families[family]->describe(target, step, variant, recipe)) {
        recipe->is_declined = true;
    }
}

static bool takes_pitch(const kiln_cuda_target *target, const kiln_step *step,
                        const kiln_slot *slot) {
    (void)target;
    int id = step->node->op->id;
    bool is_convolution = id == KILN_OP_CONV || id == KILN_OP_CONV_TRANSPOSE;
    return !is_convolution || slot != step->inputs[1];
}

const kiln_cuda_provider kiln_cuda_matrix_provider = {list, describe, takes_pitch};
