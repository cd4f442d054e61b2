#include "cuda/cover.h"

#include "base/integer.h"
#include "cuda/plain/plain.h"
#include "cuda/select.h"
#include "ir/constant.h"
#include "ir/infer.h"

/* Above 1, so that no broadcast vanishes, and multiples of what strides and vectors divide by. */
enum { MADE_UP_BATCH = 8, MADE_UP_SIZE = 128 };

static kiln_dim made_up_size(const kiln_symbol *symbol, void *user) {
    (void)user;
    return kiln_dim_of(symbol->axis ? MADE_UP_SIZE : MADE_UP_BATCH);
}

static int64_t made_up_value(kiln_dim dim) {
    dim = kiln_dim_substitute(dim, made_up_size, NULL);
    return kiln_dim_is_constant(dim) ? dim.value : 1;
}

static kiln_shape made_up_shape(const kiln_type *type) {
    kiln_shape shape = {type->rank};
    for (int i = 0; i < type->rank; i++) {
        kiln_dim dim = type->dims[i];
        shape.dims[i] = kiln_dim_is_constant(dim) ? dim.value : kiln_max(1, made_up_value(dim));
    }
    for (int i = 0; i < type->rank && !kiln_shape_is_valid(&shape); i++) shape.dims[i] = 1;
    return shape;
}

/* NULL if memory ran out. */
static kiln_slot *made_up_slot(kiln_arena *arena, const kiln_value *value, bool is_planned) {
    kiln_slot *slot = KILN_NEW(arena, kiln_slot, 1);
    if (!slot) return NULL;
    slot->view = (kiln_view){value->type.dtype, made_up_shape(&value->type)};
    slot->size = kiln_view_size(&slot->view);
    slot->use_count = 1;
    if (kiln_is_constant(value)) {
        slot->storage = KILN_STORAGE_CONSTANT;
        slot->constant = value;
        slot->view = kiln_constant_view(value);
    } else if (is_planned) {
        slot->storage = KILN_STORAGE_PLANNED;
        slot->view.data = KILN_NEW(arena, char, slot->size);
        if (!slot->view.data) return NULL;
        for (int64_t i = 0; i < kiln_shape_count(&slot->view.shape); i++) {
            int64_t element = made_up_value(kiln_type_element(&value->type, i));
            kiln_store_int(slot->view.dtype, slot->view.data, i, element ? element : 1);
        }
    }
    return slot;
}

static kiln_error *make_lone_step(kiln_arena *arena, const kiln_node *node, kiln_step *out) {
    *out = (kiln_step){.node = node,
                       .inputs = KILN_NEW(arena, kiln_slot *, (size_t)node->input_count),
                       .outputs = KILN_NEW(arena, kiln_slot *, (size_t)node->output_count)};
    if (!out->inputs || !out->outputs) return kiln_out_of_memory();
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        bool is_planned = i < 32 && node->op->planned_inputs >> i & 1;
        out->inputs[i] = made_up_slot(arena, node->inputs[i], is_planned);
        if (!out->inputs[i]) return kiln_out_of_memory();
    }
    for (int i = 0; i < node->output_count; i++) {
        out->outputs[i] = made_up_slot(arena, node->outputs[i], false);
        if (!out->outputs[i]) return kiln_out_of_memory();
        out->outputs[i]->producer = out;
    }
    return NULL;
}

static bool has_elements(const kiln_step *step) {
    for (int i = 0; i < step->node->output_count; i++) {
        if (step->outputs[i]->size) return true;
    }
    return false;
}

static bool has_open_sizes(const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !kiln_type_is_static(&node->inputs[i]->type, NULL)) return true;
    }
    return !kiln_type_is_static(&node->outputs[0]->type, NULL);
}

static kiln_error *cover_node(kiln_device *device, kiln_arena *arena, const kiln_node *node) {
    kiln_cuda_library *library = &device->library;
    kiln_step step;
    KILN_TRY(make_lone_step(arena, node, &step));
    if (!has_elements(&step)) return NULL;

    kiln_cuda_choice generic = {KILN_CUDA_FROM_GENERIC};
    KILN_TRY(kiln_cuda_describe(device, &step, arena, &generic));
    KILN_TRY(kiln_cuda_library_keep(library, &generic.recipe));
    KILN_TRY(kiln_cuda_library_request(library, &generic.recipe, node, KILN_CUDA_PORTABLE, true));
    if (has_open_sizes(node)) {
        KILN_TRY(kiln_cuda_library_request(library, &generic.recipe, node, KILN_CUDA_NATIVE, true));
    }
    /* Made-up sizes may pass a limit that the real ones keep. */
    if (generic.recipe.is_declined) return NULL;
    kiln_cuda_choice best;
    KILN_TRY(kiln_cuda_choose(device, &step, arena, &best));
    return kiln_cuda_library_keep(library, &best.recipe);
}

kiln_error *kiln_cuda_cover_nodes(kiln_device *device) {
    for (size_t i = 0; i < device->tactics.nodes.count; i++) {
        const kiln_node *node = device->tactics.nodes.at[i].node;
        if (!kiln_cuda_has_plain_kernel(node)) continue;
        kiln_arena arena = {0};
        kiln_error *error = cover_node(device, &arena, node);
        kiln_arena_free(&arena);
        KILN_TRY(kiln_error_at_node(error, node));
    }
    return kiln_cuda_library_compile(&device->library);
}
