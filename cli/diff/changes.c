#include "diff/changes.h"

#include <math.h>
#include <string.h>

typedef struct lister {
    kiln_arena *arena;
    cli_changes *changes;
    const cli_diff_node *a, *b; /* The pair in hand. One may be NULL. */
    kiln_map operators[2];      /* Those that each model uses. */
} lister;

static const char *name_of(const cli_diff_node *node) {
    return node ? node->source->name : NULL;
}

/* The subject is the operator, followed by `part` if there is one. Copies the strings. */
static kiln_error *note(lister *l, cli_change_kind kind, const char *part, const char *before,
                        const char *after) {
    const cli_diff_node *node = l->a ? l->a : l->b;
    cli_change change = {
        kind,
        {name_of(l->a), name_of(l->b)},
        kiln_arena_printf(l->arena, "%s%s%s", node ? node->source->op : "Model", part ? " " : "",
                          part ? part : ""),
        before ? kiln_arena_printf(l->arena, "%s", before) : NULL,
        after ? kiln_arena_printf(l->arena, "%s", after) : NULL,
    };
    if (!change.subject || (before && (!change.before || !change.after)))
        return kiln_out_of_memory();
    const kiln_map *others = &l->operators[l->a != NULL];
    change.stands_out = node && ((part && !strcmp(part, "target")) ||
                                 !kiln_map_get(others, node->source->op, strlen(node->source->op)));
    KILN_TRY_PUSH(l->arena, &l->changes->all, change);
    l->changes->counts[kind]++;
    return NULL;
}

static kiln_error *compare_attributes(lister *l, bool is_same_op) {
    const kiln_outline_node *a = l->a->source, *b = l->b->source;
    for (size_t i = 0; i < a->attributes.count; i++) {
        kiln_metadata old = a->attributes.at[i];
        const char *new_value = kiln_outline_attribute(b, old.key);
        if (new_value ? !strcmp(old.value, new_value) : !is_same_op) continue;
        KILN_TRY(note(l, new_value ? CLI_CHANGED : CLI_STATED, old.key, old.value,
                      new_value ? new_value : "unstated"));
    }
    for (size_t i = 0; is_same_op && i < b->attributes.count; i++) {
        kiln_metadata added = b->attributes.at[i];
        if (kiln_outline_attribute(a, added.key)) continue;
        KILN_TRY(note(l, CLI_STATED, added.key, "unstated", added.value));
    }
    return NULL;
}

static kiln_label operand_label(const cli_diff_node *node, size_t index) {
    if (cli_constant(node, index)) return kiln_outline_constant_label(cli_constant(node, index));
    kiln_label label = {{0}};
    const cli_diff_node *producer = cli_producer(node, index);
    kiln_label_printf(&label, "%s", producer ? producer->source->name : "none");
    int output = producer ? node->source->inputs.at[index].output : 0;
    if (output) kiln_label_printf(&label, ":%d", output);
    return label;
}

/* True for a Pack or a Concat that only lists the sizes for Reshapes. */
static bool is_reshape_target(const cli_diff_node *node) {
    if (strcmp(node->source->op, "Pack") != 0 && strcmp(node->source->op, "Concat") != 0)
        return false;
    for (size_t i = 0; i < node->readers.count; i++) {
        cli_reader reader = node->readers.at[i];
        if (reader.index != 1 || strcmp(reader.node->source->op, "Reshape") != 0) return false;
    }
    return true;
}

/* Such as "[?,300,4]", where "?" is computed. */
static kiln_label target_label(const cli_diff_node *reshape) {
    if (cli_constant(reshape, 1)) return operand_label(reshape, 1);
    const cli_diff_node *list = cli_producer(reshape, 1);
    if (!list || !is_reshape_target(list)) return (kiln_label){"computed"};
    kiln_label label = {"["};
    for (size_t i = 0; i < list->source->inputs.count; i++) {
        kiln_label size = cli_constant(list, i) ? operand_label(list, i) : (kiln_label){"?"};
        const char *bare = size.text + (size.text[0] == '[');
        kiln_label_printf(&label, "%s%.*s", i ? "," : "", (int)strcspn(bare, "]"), bare);
    }
    kiln_label_printf(&label, "]");
    return label;
}

static double greatest_difference(const kiln_value *a, const kiln_value *b) {
    double greatest = 0;
    for (int64_t i = 0, count = kiln_type_count(&a->type); i < count; i++) {
        double x = kiln_load_float(a->type.dtype, a->weight->data, i);
        double y = kiln_load_float(b->type.dtype, b->weight->data, i);
        if (!isnan(x) != !isnan(y)) return INFINITY;
        greatest = fmax(greatest, fabs(x - y));
    }
    return greatest;
}

static kiln_error *compare_constants(lister *l, const char *part, const kiln_outline_node *a,
                                     const kiln_outline_node *b) {
    if (a->value && a->value == b->value) return NULL;
    kiln_label before = kiln_outline_constant_label(a), after = kiln_outline_constant_label(b);
    if (!a->value || !b->value) {
        return strcmp(before.text, after.text) ? note(l, CLI_CHANGED, part, before.text, after.text)
                                               : NULL;
    }
    const kiln_type *x = &a->value->type, *y = &b->value->type;
    bool is_same_type = x->dtype == y->dtype && kiln_type_same_shape(x, y);
    if (is_same_type && (cli_is_weight(a) || !strcmp(before.text, after.text))) {
        KILN_TRY(note(l, CLI_WEIGHTS, part, NULL, NULL));
        l->changes->all.at[l->changes->all.count - 1].distance =
            greatest_difference(a->value, b->value);
        return NULL;
    }
    if (!is_same_type && (cli_is_weight(a) || !strcmp(before.text, after.text))) {
        before = kiln_type_label(x);
        after = kiln_type_label(y);
    }
    return note(l, CLI_CHANGED, part, before.text, after.text);
}

/* A node that was added or removed next to this one explains its new input well enough. */
static kiln_error *compare_input(lister *l, size_t index) {
    kiln_label part = {{0}};
    kiln_label_printf(&part, "input %zu", index);
    const kiln_outline_node *old = cli_constant(l->a, index), *now = cli_constant(l->b, index);
    if (old && now) return compare_constants(l, part.text, old, now);
    const cli_diff_node *x = cli_producer(l->a, index), *y = cli_producer(l->b, index);
    if ((x && !x->partner) || (y && !y->partner) || !(x || y || old || now)) return NULL;
    bool is_same = x && y && (x->partner == y || x->value == y->value) &&
                   l->a->source->inputs.at[index].output == l->b->source->inputs.at[index].output;
    if (is_same) return NULL;
    return note(l, x || y ? CLI_REWIRED : CLI_CHANGED, part.text, operand_label(l->a, index).text,
                operand_label(l->b, index).text);
}

static kiln_error *compare_pair(lister *l) {
    const kiln_outline_node *a = l->a->source, *b = l->b->source;
    bool is_same_op = !strcmp(a->op, b->op);
    if (!is_same_op) KILN_TRY(note(l, CLI_REPLACED, NULL, a->op, b->op));
    KILN_TRY(compare_attributes(l, is_same_op));

    size_t most = a->inputs.count > b->inputs.count ? a->inputs.count : b->inputs.count;
    size_t count = is_same_op ? most : a->inputs.count + b->inputs.count - most;
    if (!strcmp(a->op, "Reshape")) {
        kiln_label before = target_label(l->a), after = target_label(l->b);
        if (strcmp(before.text, after.text) != 0) {
            KILN_TRY(note(l, CLI_CHANGED, "target", before.text, after.text));
            count = 1;
        }
    }
    bool shows_as_target = is_reshape_target(l->a) && is_reshape_target(l->b);
    for (size_t i = 0; i < count; i++) {
        if (shows_as_target && cli_constant(l->a, i) && cli_constant(l->b, i)) continue;
        KILN_TRY(compare_input(l, i));
    }
    return NULL;
}

kiln_error *cli_list_changes(kiln_arena *arena, const cli_diff_side sides[2], cli_changes *out) {
    lister l = {arena, out};
    for (int s = 0; s < 2; s++) {
        for (size_t i = 0; i < sides[s].outline.nodes.count; i++) {
            const char *op = sides[s].outline.nodes.at[i]->op;
            KILN_TRY(kiln_map_put(arena, &l.operators[s], op, strlen(op), out));
        }
    }
    const char *before = sides[0].outline.dialect, *after = sides[1].outline.dialect;
    if (before && after && strcmp(before, after) != 0) {
        KILN_TRY(note(&l, CLI_CHANGED, NULL, before, after));
    }
    for (size_t i = 0; i < sides[0].outline.nodes.count; i++) {
        l.a = &sides[0].nodes[i];
        l.b = l.a->partner;
        KILN_TRY(l.b ? compare_pair(&l) : note(&l, CLI_REMOVED, NULL, NULL, NULL));
        out->paired += l.b != NULL;
        out->renamed += l.b && strcmp(name_of(l.a), name_of(l.b)) != 0;
    }
    l.a = NULL;
    for (size_t i = 0; i < sides[1].outline.nodes.count; i++) {
        l.b = &sides[1].nodes[i];
        if (!l.b->partner) KILN_TRY(note(&l, CLI_ADDED, NULL, NULL, NULL));
    }
    return NULL;
}
