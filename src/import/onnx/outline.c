/* An ONNX model's outline. The nodes of a subgraph or a function are listed once, and its results
 * count as further inputs of the nodes that use it. */
#include "import/outline.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/importer.h"

typedef struct scope {
    kiln_onnx_importer *importer;
    kiln_outline *outline;
    const kiln_onnx_graph *graph;
    struct scope *parent;
    kiln_map *functions; /* The scope of each that has been listed. */
    kiln_map edges;      /* By tensor name. */
    int depth;
} scope;

static kiln_error *list_graph(scope *s);

static kiln_error *define(scope *s, const char *name, kiln_outline_edge edge) {
    kiln_outline_edge *copy = kiln_arena_copy(&s->importer->arena, &edge, sizeof edge);
    if (!copy) return kiln_out_of_memory();
    return *name ? kiln_map_put(&s->importer->arena, &s->edges, name, strlen(name), copy) : NULL;
}

/* A tensor of a type that Kiln lacks is known by its bytes. */
static kiln_error *read_tensor(scope *s, kiln_bytes message, bool is_sparse,
                               const kiln_value **out_value, kiln_text *out_text) {
    kiln_value *value = NULL;
    kiln_error *error = kiln_onnx_read_tensor(&s->importer->tensors, message, is_sparse, &value);
    *out_value = error ? NULL : value;
    if (kiln_error_status(error) != KILN_UNSUPPORTED) return error;
    kiln_error_free(error);
    kiln_text_printf(out_text, "%s #%016" PRIx64,
                     kiln_onnx_element_of(kiln_onnx_tensor_type(message))->name,
                     kiln_hash(message.data, message.size, 0));
    return NULL;
}

static kiln_error *set_value(scope *s, kiln_outline_node *node, kiln_bytes message,
                             bool is_sparse) {
    kiln_text text = {0};
    KILN_TRY_NOTE(read_tensor(s, message, is_sparse, &node->value, &text), "tensor '%s'",
                  node->name);
    return node->value ? NULL : kiln_outline_set(s->outline, node, "value", &text);
}

/* Initializers are listed when they are first read. An undefined name gives an absent input. */
static kiln_error *connect(scope *s, kiln_outline_node *node, const char *name) {
    kiln_outline_edge edge = {0};
    for (scope *around = s; around && *name && !edge.node; around = around->parent) {
        const kiln_outline_edge *known = kiln_map_get(&around->edges, name, strlen(name));
        const kiln_onnx_initializer *stored =
            kiln_map_get(&around->graph->initializers, name, strlen(name));
        if (known) {
            edge = *known;
        } else if (stored) {
            KILN_TRY(
                kiln_outline_add(s->outline, KILN_OUTLINE_CONSTANT, name, "Constant", &edge.node));
            KILN_TRY(set_value(s, edge.node, stored->message, stored->is_sparse));
            KILN_TRY(define(around, name, edge));
        }
    }
    return kiln_outline_connect(s->outline, node, edge);
}

static kiln_error *connect_results(scope *inner, kiln_outline_node *node) {
    for (size_t i = 0; i < inner->graph->outputs.count; i++) {
        KILN_TRY(connect(inner, node, inner->graph->outputs.at[i].name));
    }
    return NULL;
}

static scope inner_scope(scope *s, const kiln_onnx_graph *graph, scope *parent) {
    return (scope){s->importer, s->outline, graph, parent, s->functions, .depth = s->depth + 1};
}

static void print_attribute(const kiln_onnx_attribute *a, kiln_text *out) {
    if (a->reference) {
        kiln_text_printf(out, "@%s", a->reference);
    } else if (a->kind == KILN_ONNX_FLOAT) {
        kiln_text_printf(out, "%.9g", a->real);
    } else if (a->kind == KILN_ONNX_INT) {
        kiln_text_printf(out, "%" PRId64, a->integer);
    } else if (a->kind == KILN_ONNX_STRING) {
        kiln_text_puts(out, a->string);
    } else {
        kiln_text_puts(out, "[");
        for (size_t i = 0; i < a->ints.count; i++) {
            kiln_text_printf(out, "%s%" PRId64, i ? "," : "", a->ints.at[i]);
        }
        for (size_t i = 0; i < a->floats.count; i++) {
            kiln_text_printf(out, "%s%.9g", i ? "," : "", a->floats.at[i]);
        }
        for (size_t i = 0; i < a->strings.count; i++) {
            kiln_text_printf(out, "%s%s", i ? "," : "", a->strings.at[i]);
        }
        kiln_text_puts(out, "]");
    }
}

static kiln_error *add_attribute(scope *s, kiln_outline_node *node, const kiln_onnx_attribute *a) {
    if (a->graph) return NULL;
    bool is_sparse = a->kind == KILN_ONNX_SPARSE_TENSOR;
    kiln_text text = {0};
    if (!a->tensor.data) {
        print_attribute(a, &text);
    } else if (node->role == KILN_OUTLINE_CONSTANT) {
        return set_value(s, node, a->tensor, is_sparse);
    } else {
        const kiln_value *value;
        KILN_TRY(read_tensor(s, a->tensor, is_sparse, &value, &text));
        if (value) kiln_text_puts(&text, kiln_outline_value_label(value).text);
    }
    return kiln_outline_set(s->outline, node,
                            node->role == KILN_OUTLINE_CONSTANT ? "value" : a->name, &text);
}

/* An If's branches may be stored in either order. */
static kiln_error *add_subgraphs(scope *s, kiln_outline_node *node, const kiln_onnx_node *source) {
    for (int is_else = 0; is_else < 2; is_else++) {
        for (size_t i = 0; i < source->attributes.count; i++) {
            const kiln_onnx_attribute *a = &source->attributes.at[i];
            if (!a->graph || is_else != !strcmp(a->name, "else_branch")) continue;
            scope inner = inner_scope(s, a->graph, s);
            KILN_TRY(list_graph(&inner));
            KILN_TRY(connect_results(&inner, node));
        }
    }
    return NULL;
}

static kiln_error *add_function(scope *s, kiln_outline_node *node, const kiln_onnx_node *source) {
    kiln_arena *arena = &s->importer->arena;
    const char *key = kiln_onnx_function_key(arena, source->op, source->overload);
    if (!key) return kiln_out_of_memory();
    const kiln_onnx_function *function =
        kiln_map_get(&s->importer->model.functions, key, strlen(key));
    if (!function) return NULL;
    scope *body = kiln_map_get(s->functions, key, strlen(key));
    if (!body) {
        body = KILN_NEW(arena, scope, 1);
        if (!body) return kiln_out_of_memory();
        *body = inner_scope(s, &function->body, NULL);
        KILN_TRY(kiln_map_put(arena, s->functions, key, strlen(key), body));
        KILN_TRY(list_graph(body));
    }
    return connect_results(body, node);
}

static kiln_error *fill_node(scope *s, kiln_outline_node *node, const kiln_onnx_node *source) {
    size_t count = source->inputs.count;
    while (count && !*source->inputs.at[count - 1]) count--;
    for (size_t i = 0; i < count; i++) KILN_TRY(connect(s, node, source->inputs.at[i]));
    for (size_t i = 0; i < source->attributes.count; i++) {
        KILN_TRY(add_attribute(s, node, &source->attributes.at[i]));
    }
    KILN_TRY(add_subgraphs(s, node, source));
    return add_function(s, node, source);
}

static kiln_error *list_input(scope *s, size_t position) {
    const kiln_onnx_value_info *info = &s->graph->inputs.at[position];
    if (kiln_map_get(&s->graph->initializers, info->name, strlen(info->name))) return NULL;
    kiln_outline_node *node;
    KILN_TRY(kiln_outline_add(s->outline, s->depth ? KILN_OUTLINE_OPERATION : KILN_OUTLINE_INPUT,
                              info->name, s->depth ? "Parameter" : "Input", &node));
    kiln_text text = {0};
    if (s->depth) {
        kiln_text_printf(&text, "%zu", position);
    } else {
        const kiln_onnx_element *element = kiln_onnx_element_of(info->element_type);
        kiln_text_printf(&text, "%s%s",
                         info->container  ? info->container
                         : element->dtype ? kiln_dtype_name(element->dtype)
                                          : element->name,
                         info->has_shape ? kiln_shape_label(&info->shape).text : "");
    }
    KILN_TRY(kiln_outline_set(s->outline, node, s->depth ? "position" : "type", &text));
    return define(s, info->name, (kiln_outline_edge){node});
}

static kiln_error *list_graph(scope *s) {
    KILN_TRY(kiln_check_nesting(&(kiln_limits){.nesting = KILN_MOST_NESTING}, s->depth));
    for (size_t i = 0; i < s->graph->inputs.count; i++) KILN_TRY(list_input(s, i));
    size_t first = s->outline->nodes.count;
    for (size_t i = 0; i < s->graph->nodes.count; i++) {
        const kiln_onnx_node *source = &s->graph->nodes.at[i];
        kiln_outline_role role = !strcmp(source->op, "Constant")   ? KILN_OUTLINE_CONSTANT
                                 : !strcmp(source->op, "Identity") ? KILN_OUTLINE_ALIAS
                                                                   : KILN_OUTLINE_OPERATION;
        kiln_outline_node *node;
        KILN_TRY(kiln_outline_add(s->outline, role, source->name, source->op, &node));
        for (size_t output = 0; output < source->outputs.count; output++) {
            KILN_TRY(define(s, source->outputs.at[output], (kiln_outline_edge){node, (int)output}));
        }
    }
    for (size_t i = 0; i < s->graph->nodes.count; i++) {
        KILN_TRY(fill_node(s, s->outline->nodes.at[first + i], &s->graph->nodes.at[i]));
    }
    return NULL;
}

kiln_error *kiln_onnx_outline(kiln_onnx_importer *importer) {
    kiln_outline *outline = importer->request->outline;
    outline->dialect = kiln_arena_printf(&outline->arena, "opset %" PRId64, importer->model.opset);
    if (!outline->dialect) return kiln_out_of_memory();
    kiln_map functions = {0};
    scope s = {importer, outline, &importer->model.graph, .functions = &functions};
    KILN_TRY(list_graph(&s));
    for (size_t i = 0; i < s.graph->results.count; i++) {
        const char *name = s.graph->results.at[i];
        kiln_outline_node *output;
        KILN_TRY(kiln_outline_add(outline, KILN_OUTLINE_OUTPUT, name, "Output", &output));
        KILN_TRY(connect(&s, output, name));
    }
    return NULL;
}
