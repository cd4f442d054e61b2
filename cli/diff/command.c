/* kiln diff */
#include "command.h"

#include "console.h"
#include "diff/print.h"
#include "source.h"

enum { DIFFERENT = 1, TROUBLE = 2 };

typedef struct comparison {
    kiln_arena arena;
    kiln_graph *constants;
    cli_diff_side sides[2];
    cli_changes changes;
} comparison;

static void print_json(const comparison *c, kiln_text *out) {
    size_t count = c->changes.all.count;
    kiln_text_printf(out,
                     "{\n  \"equal\": %s,\n  \"weights_only\": %s,\n  \"paired\": %zu,\n"
                     "  \"renamed\": %zu,\n  \"changes\": ",
                     count ? "false" : "true",
                     count && count == c->changes.counts[CLI_WEIGHTS] ? "true" : "false",
                     c->changes.paired, c->changes.renamed);
    cli_print_changes_json(&c->changes, out);
    kiln_text_puts(out, "\n}\n");
}

static kiln_error *print_text(comparison *c, const cli_options *options, kiln_text *out) {
    const cli_changes *changes = &c->changes;
    if (!changes->all.count) {
        kiln_text_printf(out, "No differences in %zu nodes", changes->paired);
        if (changes->renamed) kiln_text_printf(out, ", of which %zu are renamed", changes->renamed);
        kiln_text_puts(out, ".\n");
        return NULL;
    }
    for (int s = 0; s < 2; s++) {
        const kiln_outline *outline = &c->sides[s].outline;
        kiln_text_printf(out, "%s %s: %s, %zu nodes\n", s ? "+++" : "---", options->files.at[s],
                         outline->format, outline->nodes.count);
    }
    if (options->all) {
        cli_print_all_changes(changes, out);
    } else {
        KILN_TRY(cli_print_changes_by_scope(&c->arena, c->sides, changes, out));
    }
    if (c->changes.counts[CLI_WEIGHTS] == changes->all.count) {
        kiln_text_puts(out, "Only weights differ: the structure is the same.");
    } else {
        cli_print_change_totals(changes, out);
    }
    kiln_text_puts(out, options->all || changes->all.count == 1 ? "\n" : " --all lists each.\n");
    return NULL;
}

static kiln_error *compare(comparison *c, const cli_options *options, kiln_text *out) {
    kiln_build_options reading = cli_build_options(options);
    KILN_TRY(kiln_graph_create(&c->constants));
    kiln_error *errors = NULL;
    for (int s = 0; s < 2; s++) {
        errors = kiln_error_join(errors, kiln_read_outline(options->files.at[s], &reading,
                                                           c->constants, &c->sides[s].outline));
    }
    KILN_TRY(errors);
    KILN_TRY(cli_match_nodes(&c->arena, c->sides));
    KILN_TRY(cli_list_changes(&c->arena, c->sides, &c->changes));
    if (!options->json) return print_text(c, options, out);
    print_json(c, out);
    return NULL;
}

static kiln_error *diff(const cli_options *options, int *out_status) {
    comparison c = {0};
    kiln_text text = {0};
    kiln_error *error = compare(&c, options, &text);
    if (!error) error = cli_print_text(&text);
    *out_status = c.changes.all.count ? DIFFERENT : 0;
    kiln_text_free(&text);
    for (int s = 0; s < 2; s++) kiln_arena_free(&c.sides[s].outline.arena);
    kiln_graph_destroy(c.constants);
    kiln_arena_free(&c.arena);
    return error;
}

static kiln_error *check_diff(const cli_options *options) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < options->files.count; i++) {
        const char *path = options->files.at[i];
        kiln_error *error = kiln_is_engine_file(path)
                                ? CLI_MISTAKE("'%s' is an engine: compare the models, or check it "
                                              "against its model with `kiln verify`",
                                              path)
                                : cli_check_exists(path);
        mistakes = kiln_error_join(mistakes, error);
    }
    return mistakes;
}

const cli_command cli_diff_command = {
    .name = "diff",
    .usage = "A B [OPTIONS]",
    .purpose = "Compare two models by structure, so that renaming is no difference.",
    .help =
        "Only what the outputs depend on is compared, and Identity nodes do not count. Changes "
        "are\n"
        "grouped by name scope. Exits with 0 if the models are equal, 1 if they differ, and 2 if\n"
        "there is trouble.\n"
        "\nExample:\n"
        "  kiln diff zoo/frozen_inference_graph.pb retrained/frozen_inference_graph.pb\n",
    .flag_groups = CLI_DIFF_FLAGS | CLI_SELECT_FLAGS,
    .file_count = 2,
    .failure_status = TROUBLE,
    .check = check_diff,
    .run = diff,
};
