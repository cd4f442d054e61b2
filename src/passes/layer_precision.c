#include "passes/layer_precision.h"

#include <string.h>
#include <strings.h>

#include "engine/file.h"
#include "lower/program.h"
#include "lower/retype.h"

/* Smaller products are geometry: the expectation of a box side, or angles from positions. */
enum { LEAST_LAYER_WEIGHTS = 17, LEAST_LAYER_DEPTH = 5 };

bool kiln_is_layer(const kiln_node *node) {
    if (node->op->id == KILN_OP_ATTENTION || node->op->id == KILN_OP_RNN) return true;
    if (!kiln_epilogue_of(node)) return false;
    const kiln_type *weights = &node->inputs[1]->type;
    int64_t count = kiln_type_count(weights);
    if (count >= 0 && count < LEAST_LAYER_WEIGHTS) return false;
    if (node->op->id != KILN_OP_MATMUL) return true;
    bool is_transposed = ((const kiln_matmul_attrs *)node->attrs)->transpose_b;
    return !kiln_dim_less(weights->dims[weights->rank - 2 + is_transposed],
                          kiln_dim_of(LEAST_LAYER_DEPTH));
}

bool kiln_chooses_precision(const kiln_node *node) {
    return kiln_is_layer(node) ||
           (kiln_output_is_free(node) && kiln_is_float(node->outputs[0]->type.dtype));
}

kiln_error *kiln_parse_precision(const char *name, kiln_precision *out) {
    for (*out = KILN_PRECISION_FP32; *out <= KILN_PRECISION_INT8; ++*out) {
        if (!strcasecmp(name, kiln_precision_name(*out))) return NULL;
    }
    *out = KILN_PRECISION_FP32;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "'%s' is no precision: use fp32, fp16, bf16 or int8",
                       name);
}

static kiln_error *parse_rule(kiln_arena *arena, const char *text, kiln_precisions *out) {
    const char *sign = strrchr(text, '=');
    if (!sign || sign == text) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "write PATTERN=TYPE, such as 'head*=fp32'");
    }
    kiln_precision_rule rule = {kiln_arena_string(arena, text, (size_t)(sign - text))};
    if (!rule.pattern) return kiln_out_of_memory();
    KILN_TRY(kiln_parse_precision(sign + 1, &rule.precision));
    KILN_TRY_PUSH(arena, &out->rules, rule);
    return NULL;
}

kiln_error *kiln_parse_precision_rules(kiln_arena *arena, kiln_strings texts,
                                       kiln_precisions *out) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.at && texts.at[i] ? texts.at[i] : "";
        mistakes = kiln_error_join(mistakes, kiln_error_note(parse_rule(arena, text, out),
                                                             "--layer-precision '%s'", text));
    }
    return mistakes;
}

/* Not fnmatch(): names hold brackets and backslashes, and must match themselves. */
static bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *resumed = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            resumed = name;
        } else if (*pattern == '?' || *pattern == *name) {
            pattern++, name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++resumed;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

static bool rule_matches(const kiln_precision_rule *rule, const kiln_node *node) {
    for (const kiln_source *source = node->merged; source; source = source->next) {
        if (matches(rule->pattern, source->name)) return true;
    }
    return matches(rule->pattern, node->name);
}

static kiln_error *check_rule(const kiln_precision_rule *rule, const kiln_graph *graph) {
    kiln_arena arena = {0};
    KILN_VEC(const char *) layers = {0};
    const kiln_node *node = graph->main->first;
    for (; node && !rule_matches(rule, node); node = kiln_graph_walk_next(node)) {
        if (kiln_is_layer(node) && !KILN_PUSH(&arena, &layers, node->name)) break;
    }
    kiln_error *error = NULL;
    if (!node) {
        error = kiln_error_note(kiln_unknown_name("layer", rule->pattern, layers.at, layers.count),
                                "--layer-precision");
    }
    kiln_arena_free(&arena);
    return error;
}

kiln_error *kiln_check_precision_rules(const kiln_precisions *precisions, const kiln_graph *graph) {
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < precisions->rules.count; i++) {
        mistakes = kiln_error_join(mistakes, check_rule(&precisions->rules.at[i], graph));
    }
    return mistakes;
}

const kiln_precision_rule *kiln_rule_for(const kiln_precisions *precisions, const kiln_node *node) {
    for (size_t i = precisions->rules.count; i-- > 0;) {
        if (rule_matches(&precisions->rules.at[i], node)) return &precisions->rules.at[i];
    }
    return NULL;
}

kiln_precision kiln_precision_of(const kiln_precisions *precisions, const kiln_node *node) {
    const kiln_precision_rule *rule = kiln_rule_for(precisions, node);
    if (rule) return rule->precision;
    const kiln_precision *raised =
        kiln_map_get(&precisions->raised, node->name, strlen(node->name));
    return raised ? *raised : precisions->base;
}

bool kiln_asks_for(const kiln_precisions *precisions, kiln_precision precision) {
    for (size_t i = 0; i < precisions->rules.count; i++) {
        if (precisions->rules.at[i].precision == precision) return true;
    }
    return precisions->base == precision;
}
