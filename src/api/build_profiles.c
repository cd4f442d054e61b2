/* Recording the profiles that follow a build's first. */

#include "api/build.h"

static kiln_error *apply_shape(kiln_graph *graph, size_t profile, const kiln_shape_request *shape) {
    size_t index;
    KILN_TRY(kiln_find_port(graph->inputs.at, graph->inputs.count, "input", shape->name, &index));
    const kiln_type *type = &graph->main->params.at[index]->type;
    bool fits = shape->rank == type->rank;
    for (int axis = 0; fits && axis < type->rank; axis++) {
        kiln_size_range range = shape->sizes[axis];
        kiln_dim dim = type->dims[axis];
        fits = !kiln_dim_is_constant(dim) || range.min < 0 ||
               (range.min == dim.value && range.max == dim.value);
        graph->inputs.at[index].later_tuning.at[profile * (size_t)type->rank + (size_t)axis] =
            range;
    }
    if (fits) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "%s=%s does not fit the input, which is %s",
                       shape->name, shape->spec, kiln_type_label(type).text);
}

static kiln_error *add_profile(kiln_graph *graph, kiln_strings shapes) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        for (int axis = 0; axis < graph->main->params.at[i]->type.rank; axis++) {
            KILN_TRY_PUSH(&graph->arena, &graph->inputs.at[i].later_tuning,
                          (kiln_size_range){-1, -1, -1});
        }
    }
    kiln_import_request request;
    kiln_error *error = kiln_import_request_init(&request, &(kiln_build_options){.shapes = shapes});
    for (size_t i = 0; i < request.shapes.count; i++) {
        error = kiln_error_join(
            error, apply_shape(graph, graph->later_profile_count, &request.shapes.at[i]));
    }
    kiln_import_request_free(&request);
    graph->later_profile_count++;
    return error;
}

kiln_error *kiln_add_profiles(kiln_graph *graph, const kiln_build_options *options) {
    if (options->more_profile_count && !options->more_profiles) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "more_profiles is NULL");
    }
    for (size_t i = 0; i < options->more_profile_count; i++) {
        KILN_TRY_NOTE(add_profile(graph, options->more_profiles[i]), "profile %zu", i + 1);
    }
    return NULL;
}
