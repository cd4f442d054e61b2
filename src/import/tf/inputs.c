/* Making the graph's inputs from placeholders. */
#include <string.h>

#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

/* Before this version of GraphDef, an empty shape meant an unknown one. */
enum { FIRST_PRODUCER_WITH_SCALARS = 22 };
enum { MAX_HINT_NODES = 64, NO_HINT = -1 };

/* The rank that `user` demands of its first input. */
static int rank_demanded_by(const kiln_tf_node *user) {
    static const struct {
        const char *op;
        int rank;
    } demands[] = {{"Conv2D", 4},
                   {"DepthwiseConv2dNative", 4},
                   {"MaxPool", 4},
                   {"AvgPool", 4},
                   {"ResizeBilinear", 4},
                   {"ResizeBicubic", 4},
                   {"ResizeArea", 4},
                   {"ScaleAndTranslate", 4},
                   {"ResizeNearestNeighbor", 4},
                   {"CropAndResize", 4},
                   {"LRN", 4},
                   {"FusedBatchNorm", 4},
                   {"Conv3D", 5},
                   {"MatMul", 2}};
    for (size_t i = 0; i < KILN_COUNT_OF(demands); i++) {
        if (kiln_tf_is(user, demands[i].op)) return demands[i].rank;
    }
    return NO_HINT;
}

static bool is_flat_constant(const kiln_tf_node *node) {
    enum { TENSOR_SHAPE = 2, SHAPE_DIM = 2 };
    kiln_bytes shape =
        kiln_pb_first(kiln_tf_attr(node->proto, "value", KILN_TF_ATTR_TENSOR), TENSOR_SHAPE);
    return node->role == KILN_TF_CONSTANT && !kiln_pb_nth(shape, SHAPE_DIM, 1).data;
}

/* True if `user`'s result has the rank of `node`'s, taking that to be at least 1. */
static bool keeps_rank(const kiln_tf_node *user, const kiln_tf_node *node) {
    if (user->role == KILN_TF_SWITCH) return user->inputs.at[0].node == node;
    if (user->role == KILN_TF_IDENTITY || user->role == KILN_TF_ENTER) return true;
    if (!kiln_tf_is_elementwise(user->rule)) return false;
    for (size_t i = 0; i < user->inputs.count; i++) {
        kiln_tf_tensor other = user->inputs.at[i];
        if (other.node != node && !is_flat_constant(kiln_tf_origin(other).node)) return false;
    }
    return true;
}

/* The rank of an input, going by its uses. One that only scales or offsets other tensors, as
 * keep_prob does, is taken for a scalar, which `out_is_guess` tells. */
static int rank_from_uses(const kiln_tf_node *input, bool *out_is_guess) {
    const kiln_tf_node *same_rank[MAX_HINT_NODES] = {input};
    bool is_combined = false, has_other_use = false;
    for (int next = 0, count = 1; next < count; next++) {
        const kiln_tf_node *node = same_rank[next];
        for (size_t i = 0; i < node->users.count; i++) {
            const kiln_tf_node *user = node->users.at[i];
            if (!user->is.is_reached || !user->rule) continue;
            if (user->role == KILN_TF_SWITCH && user->inputs.at[1].node == node) return 0;
            if (kiln_tf_is(user, "ToBool") || kiln_tf_is(user, "_CaseTest")) return 0;
            if (user->inputs.at[0].node == node && rank_demanded_by(user) != NO_HINT)
                return rank_demanded_by(user);
            if (count < MAX_HINT_NODES && keeps_rank(user, node)) {
                same_rank[count++] = user;
            } else if (kiln_tf_is_elementwise(user->rule)) {
                is_combined = true;
            } else if (user->is.is_needed) {
                has_other_use = true;
            }
        }
    }
    *out_is_guess = is_combined && !has_other_use;
    return *out_is_guess ? 0 : KILN_RANK_UNSET;
}

static bool has_shape_request(const kiln_import_request *request,
                              const kiln_input_declaration *input) {
    kiln_import_request shapes_only = {0};
    shapes_only.shapes = request->shapes;
    return kiln_import_mentions_input(&shapes_only, input);
}

static kiln_error *declared_type(const kiln_tf_node *node, kiln_type *out) {
    if (node->cut_type) {
        *out = *node->cut_type;
        return NULL;
    }
    kiln_shape shape;
    KILN_TRY(kiln_tf_dtype(kiln_tf_attr_int(node->proto, "dtype", 0), &out->dtype));
    KILN_TRY(kiln_tf_shape(kiln_tf_attr(node->proto, "shape", KILN_TF_ATTR_SHAPE), &shape));
    if (shape.rank <= 0 && node->signature_shape.size)
        KILN_TRY(kiln_tf_shape(node->signature_shape, &shape));
    out->rank = shape.rank;
    for (int i = 0; i < shape.rank; i++) {
        out->dims[i] = shape.dims[i] < 0 ? kiln_dim_unknown() : kiln_dim_of(shape.dims[i]);
    }
    return NULL;
}

static void complete_rank(const kiln_tf_importer *im, const kiln_tf_node *node,
                          kiln_input_declaration *input) {
    kiln_type *type = &input->type;
    bool may_be_scalar =
        type->rank == 0 && !node->cut_type && im->source->producer < FIRST_PRODUCER_WITH_SCALARS;
    if (type->rank != KILN_RANK_UNSET && !may_be_scalar) return;
    if (has_shape_request(im->request, input)) {
        type->rank = KILN_RANK_UNSET;
        return;
    }
    if (kiln_import_mentions_input(im->request, input)) return;
    bool is_guess = false;
    int rank = rank_from_uses(node, &is_guess);
    is_guess |= rank == KILN_RANK_UNSET && type->dtype == KILN_BOOL;
    if (rank == KILN_RANK_UNSET && node->is.is_needed && !is_guess) return;
    type->rank = rank > 0 ? rank : 0;
    for (int i = 0; i < rank; i++) type->dims[i] = kiln_dim_unknown();
    if (is_guess && !may_be_scalar) {
        kiln_logf(
            &im->request->log, KILN_LOG_INFO,
            "input '%s' declares no shape and is taken for a scalar; --shape gives it another",
            input->name);
    }
}

static kiln_error *declare(kiln_tf_importer *im, kiln_tf_node *node) {
    const char *aliases[] = {node->name, kiln_arena_printf(im->arena, "%s:0", node->name)};
    if (!aliases[1]) return kiln_out_of_memory();
    kiln_input_declaration input = {node->signature_key ? node->signature_key : node->name,
                                    {aliases, 2}};
    if (strcmp(input.name, node->name) == 0) input.aliases = (kiln_strings){aliases + 1, 1};
    if (node->role == KILN_TF_DEFAULTED_INPUT && !node->signature_key &&
        !kiln_import_mentions_input(im->request, &input)) {
        if (!node->is.is_needed) return NULL;
        im->has_fixed_inputs = true;
        kiln_logf(
            &im->request->log, KILN_LOG_INFO,
            "'%s' keeps its default; --const fixes another value, and --cut makes it an input",
            input.name);
        return NULL;
    }
    KILN_TRY_NOTE(declared_type(node, &input.type), "input '%s'", input.name);
    complete_rank(im, node, &input);
    kiln_value *value;
    KILN_TRY(kiln_import_input(im->request, im->builder.graph, &input, &value));
    if (kiln_is_constant(value)) {
        im->has_fixed_inputs = true;
    } else {
        KILN_TRY_PUSH(im->arena, &im->inputs, node);
    }
    return kiln_tf_bind(im, node, value);
}

static bool is_wanted(const kiln_tf_importer *im, const kiln_tf_node *node,
                      bool with_control_inputs) {
    if (node->role != KILN_TF_INPUT && node->role != KILN_TF_DEFAULTED_INPUT) return false;
    if (node->is.is_needed) return true;
    /* Callers feed what TensorFlow would ask for, though it may only reach an Assert. */
    bool is_fed = node->is.is_reached || (node->signature_key && !im->request->outputs.count);
    return with_control_inputs && is_fed &&
           kiln_tf_attr_int(node->proto, "dtype", 0) != KILN_TF_STRING;
}

void kiln_tf_declare_inputs(kiln_tf_importer *im, bool with_control_inputs) {
    for (size_t i = 0; i < im->source->nodes.count; i++) {
        kiln_tf_node *node = im->source->nodes.at[i];
        if (is_wanted(im, node, with_control_inputs)) node->is.input_error = declare(im, node);
    }
}

static void remove_input(kiln_tf_importer *im, size_t index) {
    kiln_graph *graph = im->builder.graph;
    kiln_logf(&im->request->log, KILN_LOG_INFO,
              "input '%s' is left out: only branches that are never taken read it",
              graph->inputs.at[index].name);
    graph->main->params.count--;
    for (size_t i = index; i < graph->main->params.count; i++) {
        graph->inputs.at[i] = graph->inputs.at[i + 1];
        graph->main->params.at[i] = graph->main->params.at[i + 1];
        graph->main->params.at[i]->index = (int)i;
    }
    graph->inputs.count--;
    size_t kept = 0, *rebatched = im->request->rebatched_inputs.at;
    for (size_t i = 0; i < im->request->rebatched_inputs.count; i++) {
        if (rebatched[i] != index) rebatched[kept++] = rebatched[i] - (rebatched[i] > index);
    }
    im->request->rebatched_inputs.count = kept;
}

kiln_error *kiln_tf_settle_inputs(kiln_tf_importer *im, kiln_error *error) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < im->source->nodes.count; i++) {
        kiln_tf_analysis *is = &im->source->nodes.at[i]->is;
        /* An input that no emitted node reads may be of any type and rank. */
        bool matters = error || strncmp(kiln_error_message(is->input_error), "--", 2) == 0;
        if (matters && kiln_error_status(is->input_error) == KILN_INVALID_ARGUMENT) {
            mistakes = kiln_error_join(mistakes, is->input_error);
        } else {
            kiln_error_free(is->input_error);
        }
        is->input_error = NULL;
    }
    mistakes = kiln_error_join(mistakes, kiln_import_check_names(im->request));
    if (mistakes) {
        kiln_error_free(error);
        return mistakes;
    }
    for (size_t i = im->inputs.count; !error && im->has_fixed_inputs && i-- > 0;) {
        const kiln_tf_node *node = im->inputs.at[i];
        if (node->is.is_needed && !node->is.is_read) remove_input(im, i);
    }
    return error;
}
