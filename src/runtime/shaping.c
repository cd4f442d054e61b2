#include "runtime/shaping.h"

#include "ir/infer.h"
#include "runtime/roles.h"

enum { MOST_PLANNED_INPUTS = 4 };

kiln_error *kiln_shaper_init(kiln_shaper *shaper, kiln_arena *arena, size_t input_count) {
    *shaper = (kiln_shaper){KILN_NEW(arena, kiln_view, input_count),
                            KILN_NEW(arena, kiln_type, input_count),
                            KILN_NEW(arena, const kiln_type *, input_count)};
    return shaper->inputs && shaper->types && shaper->present ? NULL : kiln_out_of_memory();
}

kiln_error *kiln_shape_node(const kiln_shaper *shaper, const kiln_node *node,
                            kiln_view *out_outputs) {
    kiln_dim contents[MOST_PLANNED_INPUTS][KILN_SMALL_COUNT];
    int planned_count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_view *input = &shaper->inputs[i];
        kiln_type *type = &shaper->types[i];
        shaper->present[i] = node->inputs[i] ? type : NULL;
        if (!node->inputs[i]) continue;
        *type = kiln_type_of(input->dtype, &input->shape);
        if (!kiln_is_planned_input(node, i) || !kiln_type_tracks_contents(type) ||
            planned_count == MOST_PLANNED_INPUTS) {
            continue;
        }
        for (int64_t j = kiln_shape_count(&input->shape); j-- > 0;) {
            contents[planned_count][j] = kiln_dim_of(kiln_load_int(input->dtype, input->data, j));
        }
        type->contents = contents[planned_count++];
    }
    kiln_type outputs[KILN_MAX_OUTPUTS];
    kiln_inference in = {node->attrs, shaper->present, node->input_count, outputs};
    KILN_TRY(kiln_error_reclassify(kiln_infer_outputs(node->op, &in), KILN_INVALID_ARGUMENT));
    for (int i = 0; i < node->output_count; i++) {
        const kiln_type *declared = &node->outputs[i]->type;
        out_outputs[i] = (kiln_view){outputs[i].dtype};
        if (!kiln_type_is_static(&outputs[i], &out_outputs[i].shape) ||
            outputs[i].dtype != declared->dtype || outputs[i].rank != declared->rank) {
            return kiln_errorf(KILN_INVALID_ARGUMENT, "its result would be %s, which is impossible",
                               kiln_type_label(&outputs[i]).text);
        }
    }
    return NULL;
}

bool kiln_any_has_elements(const kiln_view *views, int count) {
    for (int i = 0; i < count; i++) {
        if (kiln_shape_count(&views[i].shape)) return true;
    }
    return false;
}
