#include "runtime/placement.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

/* Placing the largest first packs best, but takes quadratic time. Longer plans are placed in step
 * order, where only the blocks that are alive need be looked at. */
enum { MOST_BLOCKS_PLACED_BY_SIZE = 1500 };

typedef struct block {
    size_t size;
    int first, last;
    size_t *offset;
    size_t order;
} block;

static void touch(kiln_slot *slot, int index) {
    if (!slot) return;
    kiln_slot *root = kiln_slot_root(slot, NULL);
    if (root->first_step < 0 || root->first_step > index) root->first_step = index;
    if (root->last_step < index) root->last_step = index;
}

static void touch_in_step(kiln_slot *slot, const kiln_step *step, int index) {
    touch(slot, index);
    if (!slot || !step->loop_first || kiln_slot_root(slot, NULL)->is_per_round) return;
    touch(slot, step->loop_first->index);
    touch(slot, step->loop_last->index);
}

void kiln_plan_find_lifetimes(kiln_plan *plan) {
    for (size_t i = 0; i < plan->steps.count; i++) plan->steps.at[i]->index = (int)i;
    for (size_t i = 0; i < plan->slots.count; i++) {
        plan->slots.at[i]->first_step = plan->slots.at[i]->last_step = -1;
    }
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        int index = kiln_running_step(step)->index;
        for (int i = 0; i < step->node->input_count; i++)
            touch_in_step(step->inputs[i], step, index);
        for (int i = 0; i < step->node->output_count; i++)
            touch_in_step(step->outputs[i], step, index);
    }
    for (size_t i = 0; i < plan->slots.count; i++) {
        kiln_slot *slot = plan->slots.at[i];
        bool stays_in_kernel = slot->storage == KILN_STORAGE_ARENA && slot->use_count &&
                               slot->producer && slot->producer->merged_into &&
                               slot->first_step == slot->last_step;
        if (stays_in_kernel) slot->first_step = slot->last_step = -1;
    }
    for (size_t i = 0; i < plan->slots.count; i++) {
        kiln_slot *slot = plan->slots.at[i];
        slot->first_step = kiln_slot_root(slot, NULL)->first_step;
        slot->last_step = kiln_slot_root(slot, NULL)->last_step;
    }
}

static size_t list_blocks(const kiln_plan *plan, block *blocks) {
    size_t count = 0;
    for (size_t i = 0; i < plan->slots.count; i++) {
        kiln_slot *slot = plan->slots.at[i];
        if (slot->storage != KILN_STORAGE_ARENA || slot->first_step < 0 || !slot->size) continue;
        blocks[count++] = (block){slot->size, slot->first_step, slot->last_step, &slot->offset};
    }
    for (size_t i = 0; i < plan->steps.count; i++) {
        kiln_step *step = plan->steps.at[i];
        int index = kiln_running_step(step)->index;
        if (!step->scratch_size) continue;
        blocks[count++] = (block){step->scratch_size, index, index, &step->scratch_offset};
    }
    for (size_t i = 0; i < count; i++) {
        blocks[i].size = kiln_round_up(blocks[i].size, KILN_SLOT_ALIGNMENT);
        blocks[i].last += plan->reuse_delay;
        blocks[i].order = i;
    }
    return count;
}

static int by_start(const void *a, const void *b) {
    const block *first = a, *second = b;
    if (first->first != second->first) return first->first < second->first ? -1 : 1;
    return first->order < second->order ? -1 : 1;
}

static int by_falling_size(const void *a, const void *b) {
    const block *first = a, *second = b;
    if (first->size != second->size) return first->size > second->size ? -1 : 1;
    return by_start(a, b);
}

/* The tightest gap among the blocks, sorted by offset, that are alive along with `wanted`. */
static size_t find_gap(const block *const *placed, size_t count, const block *wanted) {
    size_t end = 0, best = SIZE_MAX, best_size = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        const block *other = placed[i];
        if (other->last < wanted->first || other->first > wanted->last) continue;
        size_t start = *other->offset;
        if (start >= end + wanted->size && start - end < best_size) {
            best = end;
            best_size = start - end;
        }
        if (end < start + other->size) end = start + other->size;
    }
    return best == SIZE_MAX ? end : best;
}

static size_t drop_ended(const block **placed, size_t count, int step) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (placed[i]->last >= step) placed[kept++] = placed[i];
    }
    return kept;
}

static kiln_error *place_blocks(kiln_plan *plan, block *blocks, const block **placed) {
    size_t count = list_blocks(plan, blocks), placed_count = 0;
    bool goes_by_size = count <= MOST_BLOCKS_PLACED_BY_SIZE;
    qsort(blocks, count, sizeof *blocks, goes_by_size ? by_falling_size : by_start);
    plan->arena_size = 0;
    for (const block *next = blocks; next != blocks + count; next++) {
        if (!goes_by_size) placed_count = drop_ended(placed, placed_count, next->first);
        size_t offset = *next->offset = find_gap(placed, placed_count, next);
        if (next->size > SIZE_MAX / 4 || offset > SIZE_MAX / 4) return kiln_out_of_memory();
        if (plan->arena_size < offset + next->size) plan->arena_size = offset + next->size;
        size_t at = placed_count++;
        for (; at && *placed[at - 1]->offset > offset; at--) placed[at] = placed[at - 1];
        placed[at] = next;
    }
    return NULL;
}

kiln_error *kiln_plan_place(kiln_plan *plan) {
    kiln_plan_find_lifetimes(plan);
    size_t most = plan->slots.count + plan->steps.count + 1;
    block *blocks = calloc(most, sizeof *blocks);
    const block **placed = calloc(most, sizeof(const block *));
    kiln_error *error =
        blocks && placed ? place_blocks(plan, blocks, placed) : kiln_out_of_memory();
    free(placed);
    free(blocks);
    return error;
}
