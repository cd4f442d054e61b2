#include "ir/print.h"

#include "ir/constant.h"

static void print_constant(const kiln_value *value, kiln_text *out) {
    enum { MOST_SHOWN = 8 };
    int64_t count = kiln_type_count(&value->type);
    kiln_text_puts(out, kiln_type_label(&value->type).text);
    if (count > MOST_SHOWN || value->packing != KILN_PACKING_PLAIN) {
        kiln_text_printf(out, "#%u%s", value->weight->id, value->packing ? " packed" : "");
        return;
    }
    kiln_text_puts(out, "{");
    for (int64_t i = 0; i < count; i++) {
        kiln_text_printf(out, "%s%g", i ? "," : "",
                         kiln_load_float(value->type.dtype, value->weight->data, i));
    }
    kiln_text_puts(out, "}");
}

static void print_definitions(kiln_value *const *values, size_t count, kiln_text *out) {
    for (size_t i = 0; i < count; i++) {
        kiln_text_printf(out, "%s%%%u: %s", i ? ", " : "", values[i]->id,
                         kiln_type_label(&values[i]->type).text);
    }
}

static void print_node(const kiln_node *node, kiln_text *out) {
    print_definitions(node->outputs, (size_t)node->output_count, out);
    kiln_text_printf(out, "%s%s(", node->output_count ? " = " : "", node->op->name);
    int count = node->input_count;
    while (count && !node->inputs[count - 1]) count--;
    for (int i = 0; i < count; i++) {
        const kiln_value *input = node->inputs[i];
        if (i) kiln_text_puts(out, ", ");
        if (!input) {
            kiln_text_puts(out, "-");
        } else if (input->weight) {
            print_constant(input, out);
        } else {
            kiln_text_printf(out, "%%%u", input->id);
        }
    }
    kiln_text_puts(out, ")");
    kiln_attrs_print(node->op, node->attrs, out);
    if (*node->name) {
        kiln_text_puts(out, "  ");
        kiln_text_json_string(out, node->name);
    }
    kiln_text_puts(out, "\n");
}

static void print_region(const kiln_region *region, kiln_text *out) {
    int indent = 4 * region->depth;
    kiln_text_printf(out, "%*sregion(", indent, "");
    print_definitions(region->params.at, region->params.count, out);
    kiln_text_puts(out, ")\n");
    KILN_EACH_NODE (node, region) {
        kiln_text_printf(out, "%*s", indent + 2, "");
        print_node(node, out);
        for (int i = 0; i < node->region_count; i++) print_region(node->regions[i], out);
    }
}

void kiln_graph_print(const kiln_graph *graph, kiln_text *out) {
    print_region(graph->main, out);
}
