/* Finding a custom operator by name, and reading its fields. */
#include <string.h>

#include "import/custom/builtin.h"
#include "ops/plugin.h"

typedef struct builtin {
    const char *name;
    kiln_custom_fn *emit;
    int output_count; /* 0: one for each layer of anchors. */
    bool variant;
} builtin;

static const builtin builtins[] = {
    {"GridAnchor_TRT", kiln_custom_grid_anchor},
    {"GridAnchorRect_TRT", kiln_custom_grid_anchor, 0, true},
    {"FlattenConcat_TRT", kiln_custom_flatten_concat, 1},
    {"NMS_TRT", kiln_custom_nms, 2},
    {"BatchedNMS_TRT", kiln_custom_batched_nms, 4},
    {"BatchedNMSDynamic_TRT", kiln_custom_batched_nms, 4, true},
    {"EfficientNMS_TRT", kiln_custom_efficient_nms, 4},
};

static const char *without_domain(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static const builtin *find_builtin(const char *name) {
    for (size_t i = 0; i < KILN_COUNT_OF(builtins); i++) {
        if (!strcmp(builtins[i].name, without_domain(name))) return &builtins[i];
    }
    return NULL;
}

static const kiln_plugin *find_plugin(const char *name) {
    const kiln_plugin *plugin = kiln_plugin_find(name, 0);
    return plugin ? plugin : kiln_plugin_find(without_domain(name), 0);
}

bool kiln_custom_exists(const char *name) {
    return find_plugin(name) || find_builtin(name);
}

void kiln_custom_emit(const char *name, kiln_custom_call *c) {
    const kiln_plugin *plugin = find_plugin(name);
    if (plugin) {
        kiln_emit_plugin(c->b, plugin, c->attributes, c->attribute_count, c->inputs, c->input_count,
                         c->outputs);
        c->output_count = plugin->output_count;
    } else {
        const builtin *found = find_builtin(name);
        c->output_count = found->emit(c, found->variant);
    }
}

static const kiln_attribute *find_field(const kiln_custom_call *c, const char *name) {
    for (size_t i = 0; i < c->attribute_count; i++) {
        const kiln_attribute *field = &c->attributes[i];
        if (field->kind != KILN_ATTRIBUTE_TEXT && !strcmp(field->name, name)) return field;
    }
    return NULL;
}

size_t kiln_custom_length(const kiln_custom_call *c, const char *name) {
    const kiln_attribute *field = find_field(c, name);
    return field ? field->count : 0;
}

double kiln_custom_element(const kiln_custom_call *c, const char *name, size_t index,
                           double absent) {
    const kiln_attribute *field = find_field(c, name);
    if (field && index < field->count) {
        bool is_float = field->kind == KILN_ATTRIBUTE_FLOAT || field->kind == KILN_ATTRIBUTE_FLOATS;
        return kiln_load_float(is_float ? KILN_F32 : KILN_I64, field->values, (int64_t)index);
    }
    if (!isnan(absent)) return absent;
    if (!field) return KILN_CUSTOM_INVALID(c, "it needs the field '%s'", name);
    return KILN_CUSTOM_INVALID(c, "its field '%s' needs at least %zu numbers", name, index + 1);
}

int32_t kiln_custom_whole(const kiln_custom_call *c, const char *name, size_t index, double absent,
                          int32_t lowest) {
    double value = kiln_custom_element(c, name, index, absent);
    if (value >= lowest && value <= INT32_MAX && value == floor(value)) return (int32_t)value;
    return lowest +
           KILN_CUSTOM_INVALID(c, "its field '%s' is %g, but must be a whole number from %d on",
                               name, value, (int)lowest);
}

int kiln_custom_output_count(const char *name, const kiln_attribute *attributes, size_t count) {
    const kiln_plugin *plugin = find_plugin(name);
    if (plugin) return plugin->output_count;
    if (find_builtin(name)->output_count) return find_builtin(name)->output_count;
    kiln_custom_call call = {.attributes = attributes, .attribute_count = count};
    double layers = kiln_custom_number(&call, "numLayers", KILN_USUAL_ANCHOR_LAYERS);
    return (int)fmin(fmax(layers, 1), KILN_CUSTOM_MAX_OUTPUTS);
}
