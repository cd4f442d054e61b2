#include "ops/plugin.h"

#include <string.h>

#include "ops/ops.h"

_Static_assert((int)KILN_PLUGIN_MAX_OUTPUTS == (int)KILN_MAX_OUTPUTS &&
                   (int)KILN_PLUGIN_MAX_RANK == (int)KILN_MAX_RANK,
               "the public limits are the core's");

/* `record` is a list of entries: the plugin's name as a text, and then its attributes. An entry is
 * a kind, a count, the length of a name, the name and the values. The last two each end with a NUL
 * and fill whole words. */
typedef struct plugin_attrs {
    int32_t version;
    kiln_words record;
} plugin_attrs;

enum { WORD = sizeof(int64_t), HEAD_WORDS = 3, MOST_ENTRIES = 1 + KILN_PLUGIN_MAX_ATTRIBUTES };

/* The bytes of one of an attribute's values. 0 for a kind that a plugin cannot get. */
static size_t unit_of(kiln_attribute_kind kind) {
    switch (kind) {
    case KILN_ATTRIBUTE_INT:
    case KILN_ATTRIBUTE_INTS: return sizeof(int64_t);
    case KILN_ATTRIBUTE_FLOAT:
    case KILN_ATTRIBUTE_FLOATS: return sizeof(float);
    case KILN_ATTRIBUTE_TEXT: return 1;
    default: return 0;
    }
}

static void write_padded(kiln_text *out, const void *data, size_t size) {
    kiln_text_append(out, data, size);
    kiln_text_append(out, &(int64_t){0}, WORD - size % WORD);
}

static void write_entry(kiln_text *out, const kiln_attribute *entry) {
    int64_t head[HEAD_WORDS] = {entry->kind, (int64_t)entry->count, (int64_t)strlen(entry->name)};
    kiln_text_append(out, head, sizeof head);
    write_padded(out, entry->name, strlen(entry->name));
    write_padded(out, entry->count ? entry->values : "", entry->count * unit_of(entry->kind));
}

/* NULL if the words are malformed. */
static const void *read_padded(kiln_words *in, uint64_t count, size_t unit) {
    const char *start = (const char *)in->at;
    if (!unit || !in->count || count > (in->count * WORD - 1) / unit) return NULL;
    size_t words = count * unit / WORD + 1;
    *in = (kiln_words){in->count - words, in->at + words};
    return start[count * unit] ? NULL : start;
}

static bool read_entry(kiln_words *in, kiln_attribute *out) {
    if (in->count < HEAD_WORDS) return false;
    const int64_t *head = in->at;
    *in = (kiln_words){in->count - HEAD_WORDS, head + HEAD_WORDS};
    out->kind = (kiln_attribute_kind)head[0];
    out->count = (size_t)head[1];
    out->name = read_padded(in, (uint64_t)head[2], 1);
    out->values = read_padded(in, out->count, unit_of(out->kind));
    bool is_single = out->kind == KILN_ATTRIBUTE_INT || out->kind == KILN_ATTRIBUTE_FLOAT;
    return out->name && out->values && (!is_single || out->count == 1);
}

/* A call in the plugin's terms, and all that it points to. */
typedef struct invocation {
    const kiln_plugin *plugin;
    kiln_plugin_call call;
    kiln_attribute entries[MOST_ENTRIES];
    kiln_tensor inputs[KILN_PLUGIN_MAX_INPUTS], outputs[KILN_MAX_OUTPUTS];
} invocation;

static kiln_error *start(invocation *v, const plugin_attrs *attrs, int input_count) {
    size_t count = 0;
    kiln_words rest = attrs->record;
    do {
        if (count == MOST_ENTRIES || !read_entry(&rest, &v->entries[count++])) {
            return kiln_errorf(KILN_INVALID_MODEL, "its attributes are malformed");
        }
    } while (rest.count);
    if (input_count > KILN_PLUGIN_MAX_INPUTS) {
        return kiln_errorf(KILN_UNSUPPORTED, "a plugin takes at most %d inputs",
                           KILN_PLUGIN_MAX_INPUTS);
    }
    const char *name = v->entries[0].values;
    v->plugin = kiln_plugin_find(name, attrs->version);
    if (!v->plugin) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "it needs the plugin '%s' (version %d); load the library that has it "
                           "with --plugin",
                           name, (int)attrs->version);
    }
    v->call = (kiln_plugin_call){v->plugin->user, v->entries + 1, count - 1, v->inputs,
                                 (size_t)input_count};
    return NULL;
}

static kiln_error *reported(const invocation *v, kiln_status status, const char *message) {
    return message ? kiln_errorf(status, "plugin '%s': %s", v->plugin->name, message) : NULL;
}

/* The number that stands for an open size. Arithmetic on one is unlikely to give another. */
static int64_t token(int input, int axis) {
    enum { SPACING = 4099 };
    return -((int64_t)1 << 40) - (int64_t)SPACING * (input * KILN_MAX_RANK + axis);
}

static kiln_dim dim_for(const kiln_inference *in, int64_t size) {
    if (size >= 0) return kiln_dim_of(size);
    for (int i = 0; i < in->input_count; i++) {
        for (int axis = 0; axis < in->inputs[i]->rank; axis++) {
            if (token(i, axis) == size) return in->inputs[i]->dims[axis];
        }
    }
    return kiln_dim_unknown();
}

static kiln_error *infer_plugin(const kiln_inference *in) {
    invocation v;
    int64_t shapes[KILN_PLUGIN_MAX_INPUTS][KILN_MAX_RANK];
    KILN_TRY(start(&v, in->attrs, in->input_count));
    for (int i = 0; i < in->input_count; i++) {
        const kiln_type *type = in->inputs[i];
        for (int axis = 0; axis < type->rank; axis++) {
            kiln_dim dim = type->dims[axis];
            shapes[i][axis] = kiln_dim_is_constant(dim) ? dim.value : token(i, axis);
        }
        v.inputs[i] = (kiln_tensor){.shape = shapes[i], .rank = type->rank, .dtype = type->dtype};
    }
    kiln_plugin_type types[KILN_MAX_OUTPUTS] = {0};
    KILN_TRY(reported(&v, KILN_INVALID_MODEL, v.plugin->infer(&v.call, types)));
    for (int i = 0; i < KILN_MAX_OUTPUTS; i++) {
        kiln_plugin_type type = types[i];
        if (i >= v.plugin->output_count) type = (kiln_plugin_type){KILN_U8, 1, {0}};
        if (!kiln_dtype_size(type.dtype) || type.rank < 0 || type.rank > KILN_MAX_RANK) {
            return reported(&v, KILN_INVALID_MODEL, "its shape rule gave no valid type");
        }
        in->outputs[i] = (kiln_type){.dtype = type.dtype, .rank = type.rank};
        for (int axis = 0; axis < type.rank; axis++) {
            in->outputs[i].dims[axis] = dim_for(in, type.shape[axis]);
        }
    }
    return NULL;
}

static void describe(const kiln_view *views, int count, kiln_memory memory, kiln_tensor *out) {
    for (int i = 0; i < count; i++) {
        const kiln_view *view = &views[i];
        out[i] = (kiln_tensor){NULL,        view->data, view->shape.dims, view->shape.rank,
                               view->dtype, memory};
    }
}

static kiln_error *run(const kiln_call *call, kiln_memory memory, void *stream) {
    invocation v;
    KILN_TRY(start(&v, call->attrs, call->input_count));
    describe(call->inputs, call->input_count, memory, v.inputs);
    describe(call->outputs, v.plugin->output_count, memory, v.outputs);
    v.call.outputs = v.outputs;
    v.call.stream = stream;
    if (memory == KILN_MEMORY_CUDA) {
        return reported(&v, KILN_DEVICE_ERROR, v.plugin->launch_cuda(&v.call));
    }
    return reported(&v, KILN_INVALID_ARGUMENT, v.plugin->run_cpu(&v.call));
}

static kiln_error *plugin_reference(const kiln_call *call) {
    return run(call, KILN_MEMORY_HOST, NULL);
}

kiln_error *kiln_plugin_launch(const kiln_call *call, void *stream) {
    return run(call, KILN_MEMORY_CUDA, stream);
}

const kiln_plugin *kiln_plugin_of(const void *attrs) {
    invocation v = {0};
    kiln_error_free(start(&v, attrs, 0));
    return v.plugin;
}

void kiln_emit_plugin(kiln_builder *b, const kiln_plugin *plugin, const kiln_attribute *attributes,
                      size_t attribute_count, kiln_value *const *inputs, int input_count,
                      kiln_value **out_values) {
    kiln_text record = {0};
    write_entry(&record,
                &(kiln_attribute){"", KILN_ATTRIBUTE_TEXT, plugin->name, strlen(plugin->name)});
    for (size_t i = 0; i < attribute_count; i++) write_entry(&record, &attributes[i]);
    if (record.failed) kiln_builder_fail(b, kiln_out_of_memory());
    if (attribute_count > KILN_PLUGIN_MAX_ATTRIBUTES) {
        kiln_builder_fail(b, kiln_errorf(KILN_UNSUPPORTED, "a plugin takes at most %d attributes",
                                         KILN_PLUGIN_MAX_ATTRIBUTES));
    }
    plugin_attrs attrs = {plugin->version, {record.size / WORD, (const void *)record.data}};
    kiln_emit_node(b, &kiln_op_plugin, &attrs, inputs, input_count, out_values);
    kiln_text_free(&record);
}

static const kiln_attr_field fields[] = {KILN_ATTR_IN(INT, plugin_attrs, version, 1, INT32_MAX),
                                         KILN_ATTR(WORDS, plugin_attrs, record)};

const kiln_op_def kiln_op_plugin = {
    .id = KILN_OP_PLUGIN,
    .name = "Plugin",
    .inputs = {.max = KILN_ANY_COUNT},
    .output_count = KILN_MAX_OUTPUTS,
    .attrs = KILN_ATTRS(plugin_attrs, fields),
    .infer = infer_plugin,
    .reference = plugin_reference,
};
