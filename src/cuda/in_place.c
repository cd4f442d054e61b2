#include "cuda/in_place.h"

#include "cuda/plain/plain.h"
#include "cuda/select.h"
#include "ops/ops.h"

enum { VECTOR_BYTES = 16 };

typedef struct slot_user {
    const kiln_step *step;
    struct slot_user *next;
} slot_user;

typedef struct embedder {
    const kiln_device *device;
    kiln_arena arena;
    kiln_map users; /* From a slot's address to its list. */
} embedder;

static kiln_error *list_users(embedder *e, const kiln_plan *plan) {
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        for (int i = 0; i < step->node->input_count; i++) {
            void **list = kiln_map_entry(&e->arena, &e->users, &step->inputs[i], sizeof(void *));
            slot_user *user = KILN_NEW(&e->arena, slot_user, 1);
            if (!list || !user) return kiln_out_of_memory();
            *user = (slot_user){step, *list};
            *list = user;
        }
    }
    return NULL;
}

static bool step_takes_pitch(const kiln_device *device, const kiln_step *step,
                             const kiln_slot *slot) {
    if (!kiln_cuda_plain_takes_pitch(step, slot)) return false;
    kiln_cuda_tactic tactics[KILN_CUDA_MAX_TACTICS];
    return !kiln_cuda_list_tactics(device, step, tactics) ||
           device->provider->takes_pitch(&device->target, step, slot);
}

static bool all_take_pitch(const embedder *e, const kiln_slot *slot) {
    int uses = 0;
    for (const slot_user *user = kiln_map_get(&e->users, &slot, sizeof(void *)); user;
         user = user->next) {
        if (!step_takes_pitch(e->device, user->step, slot)) return false;
        uses++;
    }
    return uses == slot->use_count && step_takes_pitch(e->device, slot->producer, slot);
}

static bool is_in_arena(const kiln_slot *slot) {
    return kiln_slot_root(slot, NULL)->storage == KILN_STORAGE_ARENA;
}

static void try_embed(const embedder *e, kiln_slot *part, kiln_slot *whole, size_t offset,
                      int64_t pitch) {
    if (part->storage != KILN_STORAGE_ARENA || !part->producer || !part->size) return;
    if (!is_in_arena(whole) || kiln_slot_root(whole, NULL) == part) return;
    size_t pitch_bytes = (size_t)pitch * kiln_dtype_size(part->view.dtype);
    if ((offset | pitch_bytes) % VECTOR_BYTES) return;
    if (!pitch || all_take_pitch(e, part)) kiln_slot_embed(part, whole, offset, pitch);
}

/* The bytes from one position along `axis` to the next, in a dense tensor. */
static size_t axis_bytes(const kiln_slot *slot, int axis) {
    const kiln_shape *shape = &slot->view.shape;
    return (size_t)kiln_shape_product(shape, axis + 1, shape->rank) *
           kiln_dtype_size(slot->view.dtype);
}

/* The pitch that a range along `axis` of `whole` has: 0 if it is dense, -1 if no pitch gives it. */
static int64_t pitch_of_range(const kiln_slot *whole, int axis) {
    const kiln_shape *shape = &whole->view.shape;
    if (!whole->pitch && kiln_shape_product(shape, 0, axis) == 1) return 0;
    return axis == shape->rank - 1 ? kiln_cuda_pitch(whole) : -1;
}

/* Densely connected blocks join the same parts again and again. Once the last Concat holds them,
 * each earlier one is a window on it. */
static void try_window(const embedder *e, const kiln_step *step, int axis) {
    const kiln_slot *first = step->inputs[0];
    if (!first->pitch || axis != first->view.shape.rank - 1) return;
    size_t start = 0;
    kiln_slot *root = kiln_slot_root(first, &start);
    size_t next = start;
    for (int i = 0; i < step->node->input_count; i++) {
        const kiln_slot *part = step->inputs[i];
        if (!kiln_cuda_lies_at(part, root, next) || part->pitch != first->pitch) return;
        next += (size_t)part->view.shape.dims[axis] * axis_bytes(part, axis);
    }
    try_embed(e, step->outputs[0], root, start, first->pitch);
}

static void embed_concat(const embedder *e, const kiln_step *step) {
    int axis = ((const kiln_axis_attrs *)step->node->attrs)->axis;
    kiln_slot *whole = step->outputs[0];
    try_window(e, step, axis);
    int64_t pitch = pitch_of_range(whole, axis);
    size_t offset = 0;
    for (int i = 0; pitch >= 0 && i < step->node->input_count; i++) {
        kiln_slot *part = step->inputs[i], *root = kiln_slot_root(part, NULL);
        size_t size = (size_t)part->view.shape.dims[axis] * axis_bytes(part, axis);
        bool is_view_of_all = !pitch && !part->pitch && root->size == part->size;
        try_embed(e, is_view_of_all ? root : part, whole, offset, pitch);
        offset += size;
    }
}

static void embed_slice(const embedder *e, const kiln_step *step) {
    kiln_slot *whole = step->inputs[0], *part = step->outputs[0];
    int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK];
    kiln_cuda_slice_bounds(step, starts, steps);
    int cut = -1;
    for (int axis = 0; axis < whole->view.shape.rank; axis++) {
        if (steps[axis] != 1) return;
        if (part->view.shape.dims[axis] == whole->view.shape.dims[axis]) continue;
        if (cut >= 0) return;
        cut = axis;
    }
    int64_t pitch = cut < 0 ? whole->pitch : pitch_of_range(whole, cut);
    size_t offset = cut < 0 ? 0 : (size_t)starts[cut] * axis_bytes(whole, cut);
    if (pitch >= 0) try_embed(e, part, whole, offset, pitch);
}

static bool is_op(const kiln_step *step, int id) {
    return step->node->op->id == id;
}

kiln_error *kiln_cuda_embed_slots(const kiln_device *device, kiln_plan *plan) {
    kiln_step *const *steps = plan->steps.at;
    bool has_work = false;
    for (size_t s = 0; s < plan->steps.count; s++) {
        has_work |= is_op(steps[s], KILN_OP_CONCAT) || is_op(steps[s], KILN_OP_SLICE);
    }
    if (!has_work) return NULL;
    embedder e = {.device = device};
    kiln_error *error = list_users(&e, plan);
    /* Each order gives a slot its pitch before any other slot is put inside it. */
    for (size_t s = plan->steps.count; !error && s-- > 0;) {
        if (is_op(steps[s], KILN_OP_CONCAT)) embed_concat(&e, steps[s]);
    }
    for (size_t s = 0; !error && s < plan->steps.count; s++) {
        if (is_op(steps[s], KILN_OP_SLICE)) embed_slice(&e, steps[s]);
    }
    kiln_arena_free(&e.arena);
    return error;
}
