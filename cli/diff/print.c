#include "diff/print.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_WIDTH = 110, KIND_WIDTH = 12, MOST_SCOPES = 12, MOST_CHANGED_LINES = 6 };

static const char *const kind_names[CLI_CHANGE_KIND_COUNT] = {
    "changed", "replaced", "removed", "added", "rewired", "stated", "weights"};

static const char *name_of(const cli_change *change) {
    return change->nodes[1] ? change->nodes[1] : change->nodes[0] ? change->nodes[0] : "";
}

/* Like changes in one scope. */
typedef struct group {
    const cli_change *first;
    size_t count;
    double distance;
    bool varies;
} group;

/* Scopes whose names differ only in their numbers are one. */
typedef struct scope {
    const char *name, *pattern;
    size_t change_count;
    KILN_VEC(group) groups[CLI_CHANGE_KIND_COUNT];
} scope;

typedef struct summary {
    kiln_arena *arena;
    kiln_map scope_sizes; /* Counts of nodes, by the starts of names that end in a slash. */
    size_t node_count;
    kiln_map by_pattern;
    KILN_VEC(scope *) scopes;
} summary;

static kiln_error *count_scopes(summary *s, const kiln_outline *outline) {
    s->node_count += outline->nodes.count;
    for (size_t i = 0; i < outline->nodes.count; i++) {
        const char *name = outline->nodes.at[i]->name;
        for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
            void **size = kiln_map_entry(s->arena, &s->scope_sizes, name, (size_t)(slash - name));
            if (size && !*size) *size = KILN_NEW(s->arena, size_t, 1);
            if (!size || !*size) return kiln_out_of_memory();
            ++*(size_t *)*size;
        }
    }
    return NULL;
}

/* The outermost scope that says something: one that holds nearly the whole model does not. */
static size_t scope_length(const summary *s, const char *name) {
    size_t length = 0;
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        length = (size_t)(slash - name);
        const size_t *size = kiln_map_get(&s->scope_sizes, name, length);
        if (length && (!size || *size < s->node_count * 3 / 4)) break;
    }
    return length;
}

static void star_numbers(char *text) {
    char *to = text;
    for (const char *from = text; *from;) {
        size_t digits = strspn(from, "0123456789");
        *to++ = digits ? '*' : *from;
        from += digits ? digits : 1;
    }
    *to = 0;
}

static kiln_error *find_scope(summary *s, const char *node_name, scope **out_scope) {
    char *name = kiln_arena_string(s->arena, node_name, scope_length(s, node_name));
    char *pattern = name ? kiln_arena_string(s->arena, name, strlen(name)) : NULL;
    if (!pattern) return kiln_out_of_memory();
    star_numbers(pattern);
    void **entry = kiln_map_entry(s->arena, &s->by_pattern, pattern, strlen(pattern));
    if (entry && !*entry) {
        *entry = kiln_arena_copy(s->arena, &(scope){name, pattern}, sizeof(scope));
        KILN_TRY_PUSH(s->arena, &s->scopes, *entry);
    }
    if (!entry || !*entry) return kiln_out_of_memory();
    *out_scope = *entry;
    if (strcmp((*out_scope)->name, name) != 0) (*out_scope)->name = pattern;
    return NULL;
}

static kiln_error *add_change(summary *s, const cli_change *change) {
    scope *found;
    KILN_TRY(find_scope(s, name_of(change), &found));
    found->change_count++;
    size_t i = 0, count = found->groups[change->kind].count;
    for (; i < count; i++) {
        const char *subject = found->groups[change->kind].at[i].first->subject;
        if (change->kind == CLI_WEIGHTS || !strcmp(subject, change->subject)) break;
    }
    if (i == count) KILN_TRY_PUSH(s->arena, &found->groups[change->kind], (group){change});
    group *like = &found->groups[change->kind].at[i];
    like->count++;
    like->distance = fmax(like->distance, change->distance);
    like->varies |= change->before && (strcmp(change->before, like->first->before) != 0 ||
                                       strcmp(change->after, like->first->after) != 0);
    return NULL;
}

static void start_line(cli_change_kind kind, bool is_first, kiln_text *out) {
    kiln_text_printf(out, "  %-*s", KIND_WIDTH - 2, is_first ? kind_names[kind] : "");
}

/* One on each line, with an example. */
static void print_examples(cli_change_kind kind, const group *groups, size_t count,
                           kiln_text *out) {
    for (size_t i = 0; i < count && i < MOST_CHANGED_LINES; i++) {
        const cli_change *first = groups[i].first;
        start_line(kind, !i, out);
        if (kind == CLI_WEIGHTS) {
            kiln_text_printf(out, "%zu tensor%s, by up to %.3g", groups[i].count,
                             groups[i].count > 1 ? "s" : "", groups[i].distance);
        } else {
            kiln_text_printf(out, "%zu %s%s %s -> %s", groups[i].count, first->subject,
                             groups[i].varies ? ", such as" : ":", first->before, first->after);
        }
        if (*name_of(first)) {
            kiln_text_printf(out, "  (%s%s)", name_of(first), groups[i].count > 1 ? ", ..." : "");
        }
        kiln_text_puts(out, "\n");
    }
    if (count <= MOST_CHANGED_LINES) return;
    start_line(kind, false, out);
    kiln_text_printf(out, "and %zu other kinds of change\n", count - MOST_CHANGED_LINES);
}

static void print_counts(cli_change_kind kind, const group *groups, size_t count, kiln_text *out) {
    size_t line_start = out->size;
    for (size_t i = 0; i < count; i++) {
        const cli_change *first = groups[i].first;
        kiln_label item = {{0}};
        kiln_label_printf(&item, "%zu %s", groups[i].count, first->subject);
        if (kind == CLI_REPLACED) kiln_label_printf(&item, " -> %s", first->after);
        if (count == 1 && groups[i].count == 1) kiln_label_printf(&item, "  (%s)", name_of(first));
        if (i && out->size - line_start + strlen(item.text) + 3 > LINE_WIDTH) {
            kiln_text_puts(out, ",\n");
            line_start = out->size;
        }
        if (out->size == line_start) {
            start_line(kind, !i, out);
        } else {
            kiln_text_puts(out, ", ");
        }
        kiln_text_puts(out, item.text);
    }
    if (count) kiln_text_puts(out, "\n");
}

static int commonest_first(const void *a, const void *b) {
    const group *x = a, *y = b;
    return (x->count == y->count ? x->first > y->first : x->count < y->count) ? 1 : -1;
}

static void print_scope(scope *shown, kiln_text *out) {
    kiln_text_printf(out, "%s\n", *shown->name ? shown->name : "(outside any scope)");
    for (cli_change_kind kind = 0; kind < CLI_CHANGE_KIND_COUNT; kind++) {
        group *groups = shown->groups[kind].at;
        size_t count = shown->groups[kind].count;
        if (count) qsort(groups, count, sizeof *groups, commonest_first);
        bool needs_examples = kind == CLI_CHANGED || kind == CLI_WEIGHTS ||
                              (count == 1 && (kind == CLI_STATED || kind == CLI_REWIRED));
        (needs_examples ? print_examples : print_counts)(kind, groups, count, out);
    }
}

kiln_error *cli_print_changes_by_scope(kiln_arena *arena, const cli_diff_side sides[2],
                                       const cli_changes *changes, kiln_text *out) {
    summary s = {arena};
    for (int side = 0; side < 2; side++) KILN_TRY(count_scopes(&s, &sides[side].outline));
    for (size_t i = 0; i < changes->all.count; i++) KILN_TRY(add_change(&s, &changes->all.at[i]));
    size_t left_out = 0;
    for (size_t i = 0; i < s.scopes.count; i++) {
        if (i < MOST_SCOPES) print_scope(s.scopes.at[i], out);
        if (i >= MOST_SCOPES) left_out += s.scopes.at[i]->change_count;
    }
    if (left_out) {
        kiln_text_printf(out, "and %zu changes in %zu more scopes\n", left_out,
                         s.scopes.count - MOST_SCOPES);
    }
    return NULL;
}

void cli_print_all_changes(const cli_changes *changes, kiln_text *out) {
    for (size_t i = 0; i < changes->all.count; i++) {
        const cli_change *change = &changes->all.at[i];
        kiln_text_printf(out, "%-9s %s: %s", kind_names[change->kind], name_of(change),
                         change->subject);
        if (change->before) kiln_text_printf(out, ": %s -> %s", change->before, change->after);
        if (change->kind == CLI_WEIGHTS) kiln_text_printf(out, ": by up to %.3g", change->distance);
        kiln_text_puts(out, "\n");
    }
}

static void print_member(const char *name, const char *value, kiln_text *out) {
    if (!value) return;
    kiln_text_printf(out, ", \"%s\": ", name);
    kiln_text_json_string(out, value);
}

void cli_print_changes_json(const cli_changes *changes, kiln_text *out) {
    kiln_text_puts(out, "[");
    for (size_t i = 0; i < changes->all.count; i++) {
        const cli_change *change = &changes->all.at[i];
        kiln_text_printf(out, "%s\n    {\"kind\": \"%s\"", i ? "," : "", kind_names[change->kind]);
        print_member("subject", change->subject, out);
        print_member("node_a", change->nodes[0], out);
        print_member("node_b", change->nodes[1], out);
        print_member("before", change->before, out);
        print_member("after", change->after, out);
        if (change->kind == CLI_WEIGHTS && isfinite(change->distance)) {
            kiln_text_printf(out, ", \"distance\": %.9g", change->distance);
        }
        kiln_text_puts(out, "}");
    }
    kiln_text_puts(out, "]");
}
