/* A TensorFlow graph's outline, with functions inlined and variables frozen. */
#include "import/outline.h"

#include <inttypes.h>
#include <string.h>

#include "import/tf/importer.h"

typedef struct lister {
    kiln_tf_importer *im;
    kiln_outline *outline;
    bool *is_needed;            /* By node id. */
    kiln_outline_node **listed; /* By node id. */
} lister;

static kiln_outline_role role_of(const kiln_tf_node *node) {
    if (kiln_tf_is(node, "ReadVariableOp")) return KILN_OUTLINE_ALIAS;
    switch (node->role) {
    case KILN_TF_CONSTANT:
    case KILN_TF_VARIABLE: return KILN_OUTLINE_CONSTANT;
    case KILN_TF_INPUT: return KILN_OUTLINE_INPUT;
    case KILN_TF_IDENTITY: return KILN_OUTLINE_ALIAS;
    case KILN_TF_NEXT_ITERATION: return KILN_OUTLINE_FEEDBACK;
    default: return KILN_OUTLINE_OPERATION;
    }
}

/* An IdentityN, which every inlined call leaves, joins tensors that have nothing else in common. */
static kiln_tf_tensor skip_bundles(kiln_tf_tensor tensor) {
    enum { MOST_STEPS = 256 };
    for (int i = 0; i < MOST_STEPS && tensor.node->role == KILN_TF_IDENTITY_N; i++) {
        if ((size_t)tensor.index >= tensor.node->inputs.count) break;
        tensor = tensor.node->inputs.at[tensor.index];
    }
    return tensor;
}

static kiln_error *mark_needed(lister *l, const kiln_tf_outputs *outputs) {
    kiln_tf_tensors work = {0};
    for (size_t i = 0; i < outputs->count; i++)
        KILN_TRY_PUSH(l->im->arena, &work, outputs->at[i].tensor);
    while (work.count) {
        const kiln_tf_node *node = skip_bundles(work.at[--work.count]).node;
        if (l->is_needed[node->id]) continue;
        l->is_needed[node->id] = true;
        for (size_t i = 0; i < node->inputs.count; i++)
            KILN_TRY_PUSH(l->im->arena, &work, node->inputs.at[i]);
    }
    return NULL;
}

static void print_type(uint64_t data_type, kiln_text *out) {
    kiln_dtype dtype;
    kiln_error *error = kiln_tf_dtype((int64_t)data_type, &dtype);
    if (!error) {
        kiln_text_puts(out, kiln_dtype_name(dtype));
    } else {
        kiln_text_printf(out, data_type == KILN_TF_STRING ? "string" : "DataType %" PRIu64,
                         data_type);
    }
    kiln_error_free(error);
}

static void print_shape(kiln_bytes proto, kiln_text *out) {
    kiln_shape shape;
    kiln_error *error = kiln_tf_shape(proto, &shape);
    kiln_text_puts(out, error || shape.rank < 0 ? "[...]" : kiln_shape_label(&shape).text);
    kiln_error_free(error);
}

static void print_digest(kiln_bytes bytes, kiln_text *out) {
    kiln_text_printf(out, "#%016" PRIx64, kiln_hash(bytes.data, bytes.size, 0));
}

/* One field of an AttrValue or of its list, in which numbers may be packed. */
static void print_field(const kiln_pb_field *field, kiln_text *out) {
    if (field->number == KILN_TF_ATTR_STRING) {
        kiln_text_append(out, field->bytes.data, field->bytes.size);
    } else if (field->number == KILN_TF_ATTR_SHAPE) {
        print_shape(field->bytes, out);
    } else if (field->number > KILN_TF_ATTR_SHAPE) {
        print_digest(field->bytes, out);
    } else {
        kiln_pb_cursor numbers = {field->bytes};
        kiln_pb_wire wire = field->number == KILN_TF_ATTR_FLOAT ? KILN_PB_FIXED32 : KILN_PB_VARINT;
        uint64_t bits;
        for (int i = 0; kiln_pb_next_scalar(&numbers, wire, &bits); i++) {
            if (i) kiln_text_puts(out, ",");
            switch (field->number) {
            case KILN_TF_ATTR_FLOAT: kiln_text_printf(out, "%.9g", kiln_pb_float(bits)); break;
            case KILN_TF_ATTR_BOOL: kiln_text_puts(out, bits ? "true" : "false"); break;
            case KILN_TF_ATTR_TYPE: print_type(bits, out); break;
            default: kiln_text_printf(out, "%" PRId64, (int64_t)bits);
            }
        }
    }
}

static void print_attribute(kiln_bytes value, kiln_text *out) {
    kiln_pb_field field;
    if (!kiln_pb_next(&(kiln_pb_cursor){value}, &field)) return;
    if (field.number != KILN_TF_ATTR_LIST) {
        print_field(&field, out);
        return;
    }
    kiln_pb_cursor list = {field.bytes};
    kiln_text_puts(out, "[");
    for (int i = 0; kiln_pb_next(&list, &field); i++) {
        if (i) kiln_text_puts(out, ",");
        print_field(&field, out);
    }
    kiln_text_puts(out, "]");
}

/* Private attributes, and those that only name something, say nothing of the result. */
static bool is_telling(const char *key) {
    size_t length = strlen(key);
    return *key != '_' && !(length > 5 && !strcmp(key + length - 5, "_name"));
}

static kiln_error *add_attributes(lister *l, const kiln_tf_node *source, kiln_outline_node *node) {
    kiln_pb_cursor entries = {source->proto};
    for (kiln_bytes entry; kiln_pb_seek(&entries, KILN_TF_NODE_ATTR, &entry);) {
        const char *key = kiln_tf_string(l->im->arena, kiln_pb_first(entry, KILN_TF_ENTRY_KEY));
        if (!key) return kiln_out_of_memory();
        if (!is_telling(key)) continue;
        kiln_text text = {0};
        print_attribute(kiln_pb_first(entry, KILN_TF_ENTRY_VALUE), &text);
        KILN_TRY(kiln_outline_set(l->outline, node, key, &text));
    }
    return NULL;
}

static kiln_error *set_type(lister *l, const kiln_tf_node *source, kiln_outline_node *node) {
    kiln_text text = {0};
    print_type((uint64_t)kiln_tf_attr_int(source->proto, "dtype", 0), &text);
    print_shape(kiln_tf_attr(source->proto, "shape", KILN_TF_ATTR_SHAPE), &text);
    return kiln_outline_set(l->outline, node, node->role == KILN_OUTLINE_INPUT ? "type" : "value",
                            &text);
}

/* A tensor that Kiln cannot hold is known by its bytes, and a variable with no data by its type. */
static kiln_error *set_value(lister *l, const kiln_tf_node *source, kiln_outline_node *node) {
    kiln_builder *b = &l->im->builder;
    bool is_variable = source->role == KILN_TF_VARIABLE;
    if (is_variable && !l->im->model->bundle_prefix) return set_type(l, source, node);
    kiln_bytes tensor = kiln_tf_attr(source->proto, "value", KILN_TF_ATTR_TENSOR);
    const kiln_value *value = is_variable ? kiln_tf_emit_variable(l->im, source)
                                          : kiln_tf_emit_tensor(b, tensor, l->im->is_mapped);
    kiln_error *error = b->error;
    b->error = NULL;
    if (error && (is_variable || kiln_error_status(error) != KILN_UNSUPPORTED)) {
        return kiln_error_note(error, "node '%s'", source->name);
    }
    kiln_error_free(error);
    if (!error && kiln_is_constant(value)) {
        node->value = value;
        return NULL;
    }
    kiln_text text = {0};
    print_digest(tensor, &text);
    return kiln_outline_set(l->outline, node, "value", &text);
}

static kiln_error *connect(lister *l, kiln_outline_node *node, kiln_tf_tensor tensor) {
    tensor = skip_bundles(tensor);
    return kiln_outline_connect(l->outline, node,
                                (kiln_outline_edge){l->listed[tensor.node->id], tensor.index});
}

static kiln_error *fill_node(lister *l, const kiln_tf_node *source, kiln_outline_node *node) {
    if (node->role == KILN_OUTLINE_CONSTANT) return set_value(l, source, node);
    if (node->role == KILN_OUTLINE_INPUT) return set_type(l, source, node);
    for (size_t i = 0; i < source->inputs.count; i++)
        KILN_TRY(connect(l, node, source->inputs.at[i]));
    return add_attributes(l, source, node);
}

kiln_error *kiln_tf_outline(kiln_tf_importer *im, const kiln_tf_outputs *outputs) {
    const kiln_tf_nodes *nodes = &im->source->nodes;
    lister l = {im, im->request->outline, KILN_NEW(im->arena, bool, nodes->count),
                KILN_NEW(im->arena, kiln_outline_node *, nodes->count)};
    if (!l.is_needed || !l.listed) return kiln_out_of_memory();
    KILN_TRY(mark_needed(&l, outputs));
    for (size_t i = 0; i < nodes->count; i++) {
        const kiln_tf_node *source = nodes->at[i];
        if (!l.is_needed[i]) continue;
        KILN_TRY(
            kiln_outline_add(l.outline, role_of(source), source->name, source->op, &l.listed[i]));
    }
    for (size_t i = 0; i < nodes->count; i++) {
        if (l.listed[i]) KILN_TRY(fill_node(&l, nodes->at[i], l.listed[i]));
    }
    for (size_t i = 0; i < outputs->count; i++) {
        kiln_outline_node *output;
        KILN_TRY(kiln_outline_add(l.outline, KILN_OUTLINE_OUTPUT, outputs->at[i].name, "Output",
                                  &output));
        KILN_TRY(connect(&l, output, outputs->at[i].tensor));
    }
    return NULL;
}
