#include "diff/print.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_WIDTH = 100, KIND_WIDTH = 12, LONGEST_NAME = 36, SCREEN_LINES = 30 };
enum { MOST_SCOPES = 12, MOST_EXAMPLES = 10, FEW_EXAMPLES = 2 };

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
    size_t node_count, group_count;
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
    s->group_count += !like->count++;
    like->distance = fmax(like->distance, change->distance);
    like->varies |= change->before && (strcmp(change->before, like->first->before) != 0 ||
                                       strcmp(change->after, like->first->after) != 0);
    return NULL;
}

static void start_line(cli_change_kind kind, bool is_first, kiln_text *out) {
    kiln_text_printf(out, "  %-*s", KIND_WIDTH - 2, is_first ? kind_names[kind] : "");
}

/* A long name keeps its last parts. */
static void print_place(const group *like, kiln_text *out) {
    const char *name = name_of(like->first), *shown = name;
    while (strlen(shown) > LONGEST_NAME && strchr(shown + 1, '/')) shown = strchr(shown + 1, '/');
    if (!*name) return;
    kiln_text_printf(out, "  (%s%s%s)", shown == name ? "" : "...", shown,
                     like->count > 1 ? ", ..." : "");
}

/* One on each line, with an example. */
static void print_examples(const group *groups, size_t count, size_t limit, kiln_text *out) {
    for (size_t i = 0; i < count && i < limit; i++) {
        const cli_change *first = groups[i].first;
        start_line(first->kind, !i, out);
        if (first->kind == CLI_WEIGHTS) {
            kiln_text_printf(out, "%zu tensor%s, by up to %.3g", groups[i].count,
                             groups[i].count > 1 ? "s" : "", groups[i].distance);
        } else {
            kiln_text_printf(out, "%zu %s%s %s -> %s", groups[i].count, first->subject,
                             groups[i].varies ? ", such as" : ":", first->before, first->after);
        }
        print_place(&groups[i], out);
        if (i + 1 == limit && count > limit) kiln_text_printf(out, " and %zu more", count - limit);
        kiln_text_puts(out, "\n");
    }
}

/* As many as fit on one line. */
static void print_counts(const group *groups, size_t count, kiln_text *out) {
    size_t line_start = out->size, shown = 0;
    start_line(groups->first->kind, true, out);
    for (; shown < count; shown++) {
        const cli_change *first = groups[shown].first;
        kiln_label item = {{0}};
        kiln_label_printf(&item, "%zu %s", groups[shown].count, first->subject);
        if (first->kind == CLI_REPLACED) kiln_label_printf(&item, " -> %s", first->after);
        if (shown && out->size - line_start + strlen(item.text) > LINE_WIDTH) break;
        kiln_text_printf(out, "%s%s", shown ? ", " : "", item.text);
    }
    if (shown < count) kiln_text_printf(out, " and %zu more", count - shown);
    if (count == 1 && groups->count == 1) print_place(groups, out);
    kiln_text_puts(out, "\n");
}

static int most_telling_first(const void *a, const void *b) {
    const group *x = a, *y = b;
    if (x->first->stands_out != y->first->stands_out) return x->first->stands_out ? -1 : 1;
    return (x->count == y->count ? x->first > y->first : x->count < y->count) ? 1 : -1;
}

/* With `is_brief`, what follows from other changes, or may be none, is left to the total. */
static void print_scope(scope *shown, bool is_brief, kiln_text *out) {
    kiln_text_printf(out, "%s\n", *shown->name ? shown->name : "(outside any scope)");
    size_t start = out->size;
    for (cli_change_kind kind = 0; kind < CLI_CHANGE_KIND_COUNT; kind++) {
        group *groups = shown->groups[kind].at;
        size_t count = shown->groups[kind].count;
        bool is_minor = kind == CLI_STATED || kind == CLI_REWIRED;
        if (!count || (is_minor && is_brief && out->size > start)) continue;
        qsort(groups, count, sizeof *groups, most_telling_first);
        if (kind == CLI_CHANGED || kind == CLI_WEIGHTS || (is_minor && !is_brief)) {
            print_examples(groups, count, is_brief ? FEW_EXAMPLES : MOST_EXAMPLES, out);
        } else {
            print_counts(groups, count, out);
        }
    }
}

kiln_error *cli_print_changes_by_scope(kiln_arena *arena, const cli_diff_side sides[2],
                                       const cli_changes *changes, kiln_text *out) {
    summary s = {arena};
    for (int side = 0; side < 2; side++) KILN_TRY(count_scopes(&s, &sides[side].outline));
    for (size_t i = 0; i < changes->all.count; i++) KILN_TRY(add_change(&s, &changes->all.at[i]));
    size_t left_out = 0;
    for (size_t i = 0; i < s.scopes.count; i++) {
        if (i < MOST_SCOPES) print_scope(s.scopes.at[i], s.group_count > SCREEN_LINES, out);
        if (i >= MOST_SCOPES) left_out += s.scopes.at[i]->change_count;
    }
    if (left_out) {
        kiln_text_printf(out, "and %zu changes in %zu more scopes\n", left_out,
                         s.scopes.count - MOST_SCOPES);
    }
    return NULL;
}

void cli_print_change_totals(const cli_changes *changes, kiln_text *out) {
    kiln_text_printf(out, "%zu nodes paired", changes->paired);
    for (cli_change_kind kind = 0; kind < CLI_CHANGE_KIND_COUNT; kind++) {
        size_t count = changes->counts[kind];
        if (count) kiln_text_printf(out, ", %zu %s", count, kind_names[kind]);
    }
    kiln_text_puts(out, ".");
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
