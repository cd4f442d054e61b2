#include "cuda/formula/chain.h"

#include <string.h>

#include "cuda/plain/plain.h"
#include "ops/ops.h"

/* A step that has several readers is computed anew for each, so the code can double with a step. */
enum { MOST_EVALUATIONS = 256, MOST_OPERANDS = 16, RUN_BYTES = 16 };
/* Each thread of a row reduces all of it, so the row must be short. */
enum { MOST_REDUCED_RUNS = 8 };

int kiln_chain_operand_count(const kiln_step *step) {
    switch (step->node->op->id) {
    case KILN_OP_IOTA: return 0;
    case KILN_OP_REDUCE:
    case KILN_OP_TRANSPOSE:
    case KILN_OP_EXPAND:
    case KILN_OP_SLICE: return 1;
    case KILN_OP_ELEMENTWISE:
        return kiln_fn_arity(((const kiln_elementwise_attrs *)step->node->attrs)->fn);
    case KILN_OP_POINTWISE:
    case KILN_OP_CONCAT: return step->node->input_count;
    default: return -1;
    }
}

int64_t kiln_last_size(const kiln_slot *slot) {
    return slot->view.shape.rank ? slot->view.shape.dims[slot->view.shape.rank - 1] : 1;
}

static bool has_short_indices(const kiln_slot *slot) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t lines = shape->rank ? kiln_shape_product(shape, 0, shape->rank - 1) : 1;
    return lines * kiln_cuda_pitch(slot) <= INT32_MAX / 2;
}

static bool reduces_short_rows(const kiln_step *step, int64_t longest) {
    const kiln_ints *axes = &((const kiln_reduce_attrs *)step->node->attrs)->axes;
    const kiln_type *type = &step->node->inputs[0]->type;
    int64_t length = kiln_last_size(step->inputs[0]);
    return axes->count == 1 && axes->at[0] == type->rank - 1 && kiln_is_float(type->dtype) &&
           kiln_dim_is_constant(type->dims[type->rank - 1]) && length > 1 && length <= longest;
}

static bool can_join(const kiln_step *step, int64_t longest_reduction) {
    if (step->node->op->id == KILN_OP_REDUCE && !reduces_short_rows(step, longest_reduction))
        return false;
    int count = kiln_chain_operand_count(step);
    for (int i = 0; i < count; i++) {
        if (!has_short_indices(step->inputs[i])) return false;
    }
    return count >= 0 && count <= MOST_OPERANDS && has_short_indices(step->outputs[0]);
}

static const kiln_slot *viewed(const kiln_slot *slot) {
    return slot->producer ? NULL : slot->parent;
}

static const kiln_step *origin_of(const kiln_slot *slot) {
    while (viewed(slot)) slot = viewed(slot);
    return slot->producer;
}

int kiln_chain_find(const kiln_chain *chain, const kiln_slot *slot) {
    const kiln_step *origin = origin_of(slot);
    for (int i = 0; i < chain->count; i++) {
        if (chain->steps[i] == origin) return i;
    }
    return -1;
}

/* Each view is a use of what it views. So the chain is all that reads a step if its reads, with
 * the views that they pass through, add up to the uses of all those slots. */
static bool is_only_reader(const kiln_chain *chain, const kiln_step *step) {
    const kiln_slot *met[KILN_CHAIN_STEPS];
    int met_count = 0, uses = 0, reads = 0;
    for (int s = 0; s < chain->count; s++) {
        for (int i = 0; i < kiln_chain_operand_count(chain->steps[s]); i++) {
            const kiln_slot *slot = chain->steps[s]->inputs[i];
            if (origin_of(slot) != step) continue;
            for (; slot; slot = viewed(slot)) {
                int place = 0;
                while (place < met_count && met[place] != slot) place++;
                reads++;
                if (place < met_count) break;
                if (met_count == KILN_CHAIN_STEPS) return false;
                met[met_count++] = slot;
                uses += slot->use_count;
            }
        }
    }
    return uses == reads;
}

/* The last step before `index` whose result the chain reads. */
static const kiln_step *next_source(const kiln_chain *chain, int index) {
    const kiln_step *latest = NULL;
    for (int s = 0; s < chain->count; s++) {
        for (int i = 0; i < kiln_chain_operand_count(chain->steps[s]); i++) {
            const kiln_step *step = origin_of(chain->steps[s]->inputs[i]);
            if (step && step->index < index && (!latest || step->index > latest->index)) {
                latest = step;
            }
        }
    }
    return latest;
}

static int reads_of(const kiln_step *reader, const kiln_step *step) {
    int count = 0;
    for (int i = 0; i < kiln_chain_operand_count(reader); i++) {
        count += origin_of(reader->inputs[i]) == step;
    }
    return count;
}

static void grow(kiln_chain *chain, int64_t longest_reduction) {
    int evaluations[KILN_CHAIN_STEPS] = {1}, total = 1;
    const kiln_step *step = chain->steps[0];
    while (chain->count < KILN_CHAIN_STEPS && (step = next_source(chain, step->index))) {
        if (!can_join(step, longest_reduction) || !is_only_reader(chain, step)) continue;
        int own = 0;
        for (int s = 0; s < chain->count; s++) {
            bool reduces = chain->steps[s]->node->op->id == KILN_OP_REDUCE;
            own += evaluations[s] * reads_of(chain->steps[s], step) *
                   (reduces ? MOST_REDUCED_RUNS : 1);
        }
        if (total + own > MOST_EVALUATIONS) continue;
        total += own;
        evaluations[chain->count] = own;
        chain->steps[chain->count++] = step;
    }
}

/* The operands of a Slice or a Concat that lie in place, and come from outside the chain. */
static int free_operands(const kiln_chain *chain, const kiln_step *step) {
    int id = step->node->op->id, count = 0;
    if (id != KILN_OP_SLICE && id != KILN_OP_CONCAT) return 0;
    const kiln_slot *memory = kiln_slot_root(step->outputs[0], NULL);
    for (int i = 0; i < kiln_chain_operand_count(step); i++) {
        const kiln_slot *input = step->inputs[i];
        count += kiln_slot_root(input, NULL) == memory && kiln_chain_find(chain, input) < 0;
    }
    return count;
}

static bool gather(const kiln_step *last, int64_t longest_reduction, kiln_chain *out) {
    *out = (kiln_chain){{last}, 1};
    grow(out, longest_reduction);
    for (int s = out->count - 1; s > 0; s--) {
        int free_count = free_operands(out, out->steps[s]);
        if (!free_count || free_count < kiln_chain_operand_count(out->steps[s])) continue;
        memmove(&out->steps[s], &out->steps[s + 1], (size_t)(--out->count - s) * sizeof(void *));
    }
    return out->count > 1 && !free_operands(out, last);
}

bool kiln_chain_allows_width(const kiln_chain *chain, int width) {
    for (int s = 0; s < chain->count; s++) {
        const kiln_step *step = chain->steps[s];
        if (step->node->op->id == KILN_OP_REDUCE &&
            kiln_last_size(step->inputs[0]) > (int64_t)MOST_REDUCED_RUNS * width)
            return false;
    }
    return true;
}

bool kiln_chain_of(const kiln_step *last, kiln_chain *out) {
    if (!can_join(last, 0) || !gather(last, (int64_t)MOST_REDUCED_RUNS * RUN_BYTES / 2, out))
        return false;
    return kiln_chain_allows_width(out, kiln_chain_width(out)) || gather(last, 0, out);
}

/* True if the step has one value for each row, with which it can fill a run of any width. */
static bool fills_runs(const kiln_step *step) {
    int id = step->node->op->id;
    return kiln_last_size(step->outputs[0]) == 1 &&
           (id == KILN_OP_REDUCE || id == KILN_OP_POINTWISE || id == KILN_OP_ELEMENTWISE);
}

/* A number that the width must divide. */
static int64_t grain_of(const kiln_slot *slot) {
    size_t size = kiln_dtype_size(slot->view.dtype), alignment = kiln_cuda_alignment(slot);
    return kiln_last_size(slot) | (int64_t)((alignment < RUN_BYTES ? 1 : 2) * alignment / size);
}

int kiln_chain_width(const kiln_chain *chain) {
    int64_t grain = RUN_BYTES / (int64_t)kiln_dtype_size(chain->steps[0]->outputs[0]->view.dtype);
    for (int s = 0; s < chain->count; s++) {
        const kiln_step *step = chain->steps[s];
        int id = step->node->op->id, last = step->outputs[0]->view.shape.rank - 1;
        if (!s || !fills_runs(step)) grain |= grain_of(step->outputs[0]);
        if (grain % 2) return 1;
        for (int i = 0; i < kiln_chain_operand_count(step); i++) {
            const kiln_slot *input = step->inputs[i];
            int member = kiln_chain_find(chain, input);
            bool is_filled = member >= 0 && fills_runs(chain->steps[member]);
            bool is_repeated =
                kiln_last_size(input) == 1 && id != KILN_OP_CONCAT && (member < 0 || is_filled);
            if (!is_repeated) grain |= grain_of(input) | is_filled;
        }
        if (id == KILN_OP_TRANSPOSE) {
            grain |= ((const kiln_transpose_attrs *)step->node->attrs)->perm.at[last] != last;
        } else if (id == KILN_OP_SLICE) {
            int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK];
            kiln_cuda_slice_bounds(step, starts, steps);
            grain |= starts[last] | (steps[last] != 1);
        }
    }
    return (int)(grain & -grain);
}
