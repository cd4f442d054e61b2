#include "passes/int8/sites.h"

#include <ctype.h>
#include <string.h>

#include "lower/program.h"

typedef struct finder {
    kiln_arena *arena;
    const kiln_graph *graph;
    bool *leads_to_conv; /* By value id: directly, or through nodes that move it. */
    bool *has_run;       /* By node id, during the walk that lists the sites. */
    const char **names;  /* By the id of a value before any reordering. */
    kiln_map taken_names;
    kiln_sites *sites;
} finder;

bool kiln_tolerates_bytes(const kiln_node *reader) {
    int id = reader->op->id;
    return id == KILN_OP_ELEMENTWISE || id == KILN_OP_POOL || id == KILN_OP_REDUCE ||
           id == KILN_OP_RESIZE;
}

static bool is_layer_input(const kiln_use *use) {
    return use->index == 0 && !use->node->parent->parent && kiln_suits_bytes(use->node, false);
}

static void trace_convs(const finder *f) {
    for (const kiln_node *node = f->graph->main->last; node; node = node->previous) {
        if (node->op->id == KILN_OP_CONV) f->leads_to_conv[node->inputs[0]->id] = true;
        for (int i = 0; i < kiln_moved_input_count(node); i++) {
            f->leads_to_conv[node->inputs[i]->id] |= f->leads_to_conv[node->outputs[0]->id];
        }
    }
}

/* A scale for each channel folds into a product's own weights, or a depthwise layer's epilogue. */
static bool takes_channel_scales(const kiln_node *layer) {
    return kiln_is_depthwise(layer) ||
           (!kiln_has_groups(layer) && kiln_is_private_constant(layer->inputs[1]));
}

static bool is_shortcut(const finder *f, const kiln_value *value) {
    const kiln_node *sum = kiln_next_in_chain(value);
    if (!kiln_producer_if(value, KILN_OP_CONV) || kiln_fn_of(sum) != KILN_FN_ADD) return false;
    const kiln_value *other = kiln_other_operand(sum, value);
    return kiln_producer_if(other, KILN_OP_CONV) && !f->has_run[other->producer->id] &&
           kiln_type_same_shape(&other->type, &value->type);
}

/* Names are lines of a text file, and stand for one tensor each. */
static const char *unique_name(finder *f, const kiln_value *value) {
    const char *given = !value->producer ? f->graph->inputs.at[value->index].name
                        : value->label   ? value->label
                                         : value->producer->name;
    char *plain = kiln_arena_string(f->arena, given, strlen(given)), *name = plain;
    for (char *c = plain; c && *c; c++) {
        if (iscntrl((unsigned char)*c)) *c = '_';
    }
    for (int copy = 2; name && kiln_map_get(&f->taken_names, name, strlen(name)); copy++) {
        name = kiln_arena_printf(f->arena, "%s#%d", plain, copy);
    }
    void **entry = name ? kiln_map_entry(f->arena, &f->taken_names, name, strlen(name)) : NULL;
    return entry ? *entry = name : NULL;
}

static kiln_error *consider(finder *f, kiln_value *value) {
    kiln_value *root = kiln_value_before_reordering(value);
    if (!kiln_computes_as_f32(value->type.dtype) || value->type.is_list || kiln_is_constant(root))
        return NULL;
    kiln_site site = {value, .is_shortcut = is_shortcut(f, value)};
    bool is_site = site.is_shortcut, has_channels = true, has_other_reader = false;
    KILN_EACH_USE (use, value) {
        if (is_layer_input(use)) {
            has_channels &= takes_channel_scales(use->node);
            site.feeds_conv |= use->node->op->id == KILN_OP_CONV && !kiln_is_depthwise(use->node);
            site.channels = value->type.dims[value->type.rank - 1].value;
            is_site = site.is_layer_input = true;
        } else {
            has_other_reader = true;
            is_site |= f->leads_to_conv[value->id] && !kiln_moved_input_count(use->node) &&
                       kiln_tolerates_bytes(use->node);
        }
    }
    if (!is_site) return NULL;
    /* A residual keeps one scale, which its readers' epilogues take fastest. So does a picture. */
    if (site.feeds_conv && (has_other_reader || !root->producer)) has_channels = false;
    site.is_repeat = f->names[root->id] != NULL;
    if (!has_channels || site.is_repeat || !site.channels ||
        !kiln_dim_is_constant(value->type.dims[value->type.rank - 1])) {
        site.channels = 0;
    }
    if (!site.is_repeat) f->names[root->id] = unique_name(f, root);
    site.name = f->names[root->id];
    if (!site.name) return kiln_out_of_memory();
    KILN_TRY_PUSH(f->arena, f->sites, site);
    return NULL;
}

kiln_error *kiln_find_sites(kiln_arena *arena, const kiln_graph *graph, kiln_sites *out) {
    *out = (kiln_sites){0};
    finder f = {arena,
                graph,
                KILN_NEW(arena, bool, graph->value_count),
                KILN_NEW(arena, bool, graph->node_count),
                KILN_NEW(arena, const char *, graph->value_count),
                .sites = out};
    if (!f.leads_to_conv || !f.has_run || !f.names) return kiln_out_of_memory();
    trace_convs(&f);
    for (size_t i = 0; i < graph->inputs.count; i++)
        KILN_TRY(consider(&f, graph->main->params.at[i]));
    KILN_EACH_NODE (node, graph->main) {
        f.has_run[node->id] = true;
        for (int i = 0; i < node->output_count; i++) KILN_TRY(consider(&f, node->outputs[i]));
    }
    return NULL;
}
