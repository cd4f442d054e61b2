/* Reading an outline for display. A run-only library keeps this file, as descriptions call it. */
#include <string.h>

#include "import/outline.h"
#include "ir/constant.h"

const char *kiln_outline_attribute(const kiln_outline_node *node, const char *name) {
    for (size_t i = 0; i < node->attributes.count; i++) {
        if (!strcmp(node->attributes.at[i].key, name)) return node->attributes.at[i].value;
    }
    return NULL;
}

kiln_label kiln_outline_value_label(const kiln_value *value) {
    enum { MOST_ELEMENTS = 8 };
    const kiln_type *type = &value->type;
    int64_t count = kiln_type_count(type);
    if (count > MOST_ELEMENTS || (type->rank > 1 && count != 1)) return kiln_type_label(type);
    kiln_label label = {{type->rank ? '[' : 0}};
    for (int64_t i = 0; i < count; i++) {
        if (i) kiln_label_printf(&label, ",");
        if (kiln_is_float(type->dtype)) {
            kiln_label_printf(&label, "%.7g", kiln_load_float(type->dtype, value->weight->data, i));
        } else {
            long long element = kiln_load_int(type->dtype, value->weight->data, i);
            kiln_label_printf(&label, "%lld", element);
        }
    }
    if (type->rank) kiln_label_printf(&label, "]");
    return label;
}

kiln_label kiln_outline_constant_label(const kiln_outline_node *constant) {
    if (constant->value) return kiln_outline_value_label(constant->value);
    const char *text = kiln_outline_attribute(constant, "value");
    kiln_label label = {{0}};
    kiln_label_printf(&label, "%s", text ? text : "?");
    return label;
}
