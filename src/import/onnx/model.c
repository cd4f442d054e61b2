/* Reading ONNX's protobuf messages. Field numbers are those of onnx.proto. */
#include "import/onnx/model.h"

#include <string.h>

#include "base/protobuf.h"
#include "ir/limits.h"

/* Keeps its first error, after which no more fields are read. */
typedef struct parser {
    kiln_arena *arena;
    kiln_error *error;
    int nesting;
} parser;

typedef struct message {
    kiln_pb_cursor cursor;
    kiln_pb_field field;
    const char *kind;
} message;

kiln_error *kiln_onnx_damaged(const char *message_kind) {
    return kiln_errorf(KILN_INVALID_MODEL,
                       "the ONNX file is cut short or damaged, in %s; copy or export it again",
                       message_kind);
}

static void check_memory(parser *p, bool succeeded) {
    if (!succeeded && !p->error) p->error = kiln_out_of_memory();
}

static bool next_field(parser *p, message *m) {
    if (p->error) return false;
    if (kiln_pb_next(&m->cursor, &m->field)) return true;
    if (m->cursor.damaged) p->error = kiln_onnx_damaged(m->kind);
    return false;
}

#define EACH_FIELD(p, m, bytes, what)                                                              \
    for (message m = {.cursor = {bytes}, .kind = (what)}; next_field((p), &(m));)
#define APPEND(p, vec, ...) check_memory((p), KILN_PUSH((p)->arena, vec, __VA_ARGS__))

static const char *text(parser *p, kiln_bytes bytes) {
    const char *copy = kiln_arena_string(p->arena, (const char *)bytes.data, bytes.size);
    check_memory(p, copy);
    return copy ? copy : "";
}

static bool is_default_domain(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

static const char *qualified(parser *p, const char *domain, const char *op) {
    if (is_default_domain(domain)) return op;
    const char *name = kiln_arena_printf(p->arena, "%s.%s", domain, op);
    check_memory(p, name);
    return name ? name : "";
}

const char *kiln_onnx_function_key(kiln_arena *arena, const char *op, const char *overload) {
    return *overload ? kiln_arena_printf(arena, "%s:%s", op, overload) : op;
}

/* The last field with this number; empty if there is none. */
static kiln_bytes find_field(parser *p, kiln_bytes bytes, uint32_t number, const char *kind) {
    kiln_bytes found = {bytes.data, 0};
    EACH_FIELD(p, m, bytes, kind) {
        if (m.field.number == number) found = m.field.bytes;
    }
    return found;
}

static kiln_onnx_entry parse_entry(parser *p, kiln_bytes bytes) {
    enum { KEY = 1, VALUE = 2 };
    return (kiln_onnx_entry){text(p, find_field(p, bytes, KEY, "a property")),
                             text(p, find_field(p, bytes, VALUE, "a property"))};
}

kiln_error *kiln_onnx_parse_entry(kiln_arena *arena, kiln_bytes bytes, kiln_onnx_entry *out_entry) {
    parser p = {.arena = arena};
    *out_entry = parse_entry(&p, bytes);
    return p.error;
}

static void parse_shape(parser *p, kiln_bytes bytes, kiln_onnx_value_info *info) {
    enum { DIM = 1, DIM_VALUE = 1, DIM_PARAM = 2 };
    info->has_shape = true;
    EACH_FIELD(p, m, bytes, "a shape") {
        if (m.field.number != DIM) continue;
        if (info->shape.rank == KILN_MAX_RANK) {
            info->has_too_many_axes = true;
            return;
        }
        int axis = info->shape.rank++;
        info->shape.dims[axis] = -1;
        EACH_FIELD(p, dim, m.field.bytes, "a shape") {
            if (dim.field.number == DIM_PARAM) info->dim_names[axis] = text(p, dim.field.bytes);
            if (dim.field.number == DIM_VALUE && dim.field.bits <= INT64_MAX) {
                info->shape.dims[axis] = (int64_t)dim.field.bits;
            }
        }
    }
}

static void parse_type(parser *p, kiln_bytes bytes, kiln_onnx_value_info *info) {
    enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, SPARSE = 8, OPTIONAL = 9, ELEMENT = 1, SHAPE = 2 };
    kiln_bytes optional = find_field(p, bytes, OPTIONAL, "a type");
    if (optional.size) bytes = find_field(p, optional, ELEMENT, "a type");
    EACH_FIELD(p, m, bytes, "a type") {
        if (m.field.number == SEQUENCE) info->container = "sequence";
        if (m.field.number == MAP) info->container = "map";
        if (m.field.number == SPARSE) info->container = "sparse tensor";
        if (m.field.number != TENSOR) continue;
        EACH_FIELD(p, tensor, m.field.bytes, "a type") {
            if (tensor.field.number == ELEMENT) info->element_type = (int64_t)tensor.field.bits;
            if (tensor.field.number == SHAPE) parse_shape(p, tensor.field.bytes, info);
        }
    }
}

static kiln_onnx_value_info parse_value_info(parser *p, kiln_bytes bytes) {
    enum { NAME = 1, TYPE = 2 };
    kiln_onnx_value_info info = {.name = text(p, find_field(p, bytes, NAME, "a declaration"))};
    parse_type(p, find_field(p, bytes, TYPE, "a declaration"), &info);
    return info;
}

static void parse_numbers(parser *p, kiln_bytes bytes, kiln_pb_wire wire, kiln_onnx_attribute *a) {
    kiln_pb_cursor cursor = {bytes};
    uint64_t bits;
    while (kiln_pb_next_scalar(&cursor, wire, &bits)) {
        if (wire == KILN_PB_VARINT) APPEND(p, &a->ints, (int64_t)bits);
        if (wire == KILN_PB_FIXED32) APPEND(p, &a->floats, kiln_pb_float(bits));
    }
    if (cursor.damaged && !p->error) p->error = kiln_onnx_damaged("an attribute");
}

static void parse_graph(parser *p, kiln_bytes bytes, kiln_onnx_graph *graph);

static kiln_onnx_graph *parse_inner_graph(parser *p, kiln_bytes bytes) {
    p->error = kiln_check_nesting(&(kiln_limits){.nesting = KILN_MOST_NESTING}, p->nesting + 1);
    if (p->error) return NULL;
    kiln_onnx_graph *graph = KILN_NEW(p->arena, kiln_onnx_graph, 1);
    check_memory(p, graph);
    p->nesting++;
    if (graph) parse_graph(p, bytes, graph);
    p->nesting--;
    return graph;
}

static kiln_onnx_attribute parse_attribute(parser *p, kiln_bytes bytes) {
    enum { NAME = 1, F, I, S, T, G, FLOATS, INTS, STRINGS, TYPE = 20, REFERENCE, SPARSE };
    kiln_onnx_attribute a = {.name = "", .string = ""};
    EACH_FIELD(p, m, bytes, "an attribute") {
        switch (m.field.number) {
        case NAME: a.name = text(p, m.field.bytes); break;
        case F: a.real = kiln_pb_float(m.field.bits); break;
        case I: a.integer = (int64_t)m.field.bits; break;
        case S: a.string = text(p, m.field.bytes); break;
        case T:
        case SPARSE: a.tensor = m.field.bytes; break;
        case G: a.graph = parse_inner_graph(p, m.field.bytes); break;
        case FLOATS: parse_numbers(p, m.field.bytes, KILN_PB_FIXED32, &a); break;
        case INTS: parse_numbers(p, m.field.bytes, KILN_PB_VARINT, &a); break;
        case STRINGS: APPEND(p, &a.strings, text(p, m.field.bytes)); break;
        case TYPE: a.kind = m.field.bits; break;
        case REFERENCE: a.reference = m.field.bytes.size ? text(p, m.field.bytes) : NULL; break;
        default: break;
        }
    }
    return a;
}

static kiln_onnx_node parse_node(parser *p, kiln_bytes bytes) {
    enum { INPUT = 1, OUTPUT, NAME, OP_TYPE, ATTRIBUTE, DOMAIN = 7, OVERLOAD };
    kiln_onnx_node node = {.name = "", .op = "", .overload = ""};
    const char *domain = "";
    EACH_FIELD(p, m, bytes, "a node") {
        switch (m.field.number) {
        case INPUT: APPEND(p, &node.inputs, text(p, m.field.bytes)); break;
        case OUTPUT: APPEND(p, &node.outputs, text(p, m.field.bytes)); break;
        case NAME: node.name = text(p, m.field.bytes); break;
        case OP_TYPE: node.op = text(p, m.field.bytes); break;
        case ATTRIBUTE: APPEND(p, &node.attributes, parse_attribute(p, m.field.bytes)); break;
        case DOMAIN: domain = text(p, m.field.bytes); break;
        case OVERLOAD: node.overload = text(p, m.field.bytes); break;
        default: break;
        }
    }
    if (strcmp(domain, KILN_ONNX_LAYER_DOMAIN) == 0) node.opset = KILN_ONNX_LAYER_OPSET;
    if (!node.opset) node.op = qualified(p, domain, node.op);
    for (size_t i = 0; i < node.outputs.count && !*node.name; i++) node.name = node.outputs.at[i];
    return node;
}

static void put(parser *p, kiln_map *map, const char *key, void *value) {
    check_memory(p, key && value);
    if (!p->error) p->error = kiln_map_put(p->arena, map, key, strlen(key), value);
}

static void parse_initializer(parser *p, kiln_bytes bytes, bool is_sparse, kiln_onnx_graph *graph) {
    enum { SPARSE_VALUES = 1, TENSOR_NAME = 8 };
    kiln_bytes named = is_sparse ? find_field(p, bytes, SPARSE_VALUES, "a tensor") : bytes;
    kiln_onnx_initializer initializer = {bytes, is_sparse};
    put(p, &graph->initializers, text(p, find_field(p, named, TENSOR_NAME, "a tensor")),
        kiln_arena_copy(p->arena, &initializer, sizeof initializer));
}

static void parse_graph(parser *p, kiln_bytes bytes, kiln_onnx_graph *graph) {
    enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT, VALUE_INFO, SPARSE_INITIALIZER = 15 };
    EACH_FIELD(p, m, bytes, "a graph") {
        kiln_bytes part = m.field.bytes;
        switch (m.field.number) {
        case NODE: APPEND(p, &graph->nodes, parse_node(p, part)); break;
        case INITIALIZER: parse_initializer(p, part, false, graph); break;
        case SPARSE_INITIALIZER: parse_initializer(p, part, true, graph); break;
        case INPUT: APPEND(p, &graph->inputs, parse_value_info(p, part)); break;
        case OUTPUT: APPEND(p, &graph->outputs, parse_value_info(p, part)); break;
        case VALUE_INFO: APPEND(p, &graph->annotations, parse_value_info(p, part)); break;
        default: break;
        }
    }
}

/* Sets *opset only if the import is of the default domain. */
static void parse_opset(parser *p, kiln_bytes bytes, int64_t *opset) {
    enum { DOMAIN = 1, VERSION = 2 };
    if (!is_default_domain(text(p, find_field(p, bytes, DOMAIN, "an opset")))) return;
    EACH_FIELD(p, m, bytes, "an opset") {
        if (m.field.number == VERSION) *opset = (int64_t)m.field.bits;
    }
}

static void parse_function(parser *p, kiln_bytes bytes, kiln_onnx_model *model) {
    enum { NAME = 1, INPUT = 4, OUTPUT, NODE = 7, OPSET = 9, DOMAIN, DEFAULT, OVERLOAD = 13 };
    kiln_onnx_function f = {.size = bytes.size};
    const char *name = "", *domain = "", *overload = "";
    EACH_FIELD(p, m, bytes, "a function") {
        kiln_bytes part = m.field.bytes;
        switch (m.field.number) {
        case NAME: name = text(p, part); break;
        case INPUT: APPEND(p, &f.body.inputs, (kiln_onnx_value_info){text(p, part)}); break;
        case OUTPUT: APPEND(p, &f.body.outputs, (kiln_onnx_value_info){text(p, part)}); break;
        case NODE: APPEND(p, &f.body.nodes, parse_node(p, part)); break;
        case OPSET: parse_opset(p, part, &f.opset); break;
        case DOMAIN: domain = text(p, part); break;
        case DEFAULT: APPEND(p, &f.defaults, parse_attribute(p, part)); break;
        case OVERLOAD: overload = text(p, part); break;
        default: break;
        }
    }
    const char *key = kiln_onnx_function_key(p->arena, qualified(p, domain, name), overload);
    put(p, &model->functions, key, kiln_arena_copy(p->arena, &f, sizeof f));
}

kiln_error *kiln_onnx_parse(kiln_arena *arena, kiln_bytes bytes, kiln_onnx_model *out_model) {
    enum { IR_VERSION = 1, GRAPH = 7, OPSET = 8, METADATA = 14, FUNCTION = 25 };
    enum { FIRST_IR_WITH_OPSETS = 3 };
    parser p = {.arena = arena};
    *out_model = (kiln_onnx_model){0};
    bool has_graph = false, has_opsets = false, needs_opsets = true;
    EACH_FIELD(&p, m, bytes, "the model") {
        has_graph |= m.field.number == GRAPH;
        has_opsets |= m.field.number == OPSET;
        switch (m.field.number) {
        case IR_VERSION: needs_opsets = m.field.bits >= FIRST_IR_WITH_OPSETS; break;
        case GRAPH: parse_graph(&p, m.field.bytes, &out_model->graph); break;
        case OPSET: parse_opset(&p, m.field.bytes, &out_model->opset); break;
        case METADATA: APPEND(&p, &out_model->metadata, parse_entry(&p, m.field.bytes)); break;
        case FUNCTION: parse_function(&p, m.field.bytes, out_model); break;
        default: break;
        }
    }
    if (p.error) return p.error;
    if (!has_graph) return kiln_onnx_damaged("that it has no graph");
    if (needs_opsets && !has_opsets) return kiln_onnx_damaged("that it names no opset");
    if (out_model->opset < 1) out_model->opset = 1;
    return NULL;
}
