#include "import/onnx/rule.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/onnx.h"

#define FAMILY_RULES(family) kiln_onnx_##family##_rules,
static const kiln_onnx_rule *const families[] = {KILN_ONNX_FAMILIES(FAMILY_RULES)};

const kiln_onnx_rule *kiln_onnx_find_rule(const char *name) {
    for (size_t i = 0; i < KILN_COUNT_OF(families); i++) {
        for (const kiln_onnx_rule *rule = families[i]; rule->name; rule++) {
            if (rule->name[0] == name[0] && strcmp(rule->name, name) == 0) return rule;
        }
    }
    return kiln_onnx_find_custom_rule(name);
}

bool kiln_onnx_supports(const char *name) {
    return kiln_onnx_find_rule(name) != NULL;
}

bool kiln_onnx_check_rank(const kiln_onnx_call *c, int input, int lowest, int highest) {
    const kiln_type *type = &c->inputs[input]->type;
    if (type->rank >= lowest && type->rank <= highest) return true;
    const char *bound = lowest == highest ? "" : type->rank < lowest ? "at least " : "at most ";
    KILN_ONNX_INVALID(c, "input %d is %s, but must have %s%d axes", input,
                      kiln_type_label(type).text, bound, type->rank < lowest ? lowest : highest);
    return false;
}

bool kiln_onnx_vector_length(const kiln_onnx_call *c, const kiln_value *vector, int capacity,
                             int *out_length) {
    int64_t count = kiln_type_count(&vector->type);
    if (kiln_is_integer(vector->type.dtype) && rank_of(vector) <= 1 && count >= 0 &&
        count <= capacity) {
        *out_length = (int)count;
        return true;
    }
    KILN_ONNX_UNSUPPORTED(c, "a list of at most %d integers, of a fixed length, is needed, not %s",
                          capacity, kiln_type_label(&vector->type).text);
    return false;
}

void *kiln_onnx_scratch(const kiln_onnx_call *c, size_t count, size_t size) {
    void *memory = kiln_arena_array(&c->scope->importer->arena, count, size);
    if (!memory) kiln_builder_fail(c->b, kiln_out_of_memory());
    return memory;
}

static const kiln_onnx_attribute *find_in(const kiln_onnx_attributes *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->at[i].name, name) == 0) return &list->at[i];
    }
    return NULL;
}

static const kiln_onnx_attribute *resolve(const kiln_onnx_call *c, const char *name) {
    const kiln_onnx_attribute *found = find_in(&c->node->attributes, name);
    if (found && found->reference) {
        found = c->scope->caller ? resolve(c->scope->caller, found->reference) : NULL;
    }
    return found || !c->node->function ? found : find_in(&c->node->function->defaults, name);
}

const kiln_onnx_attribute *kiln_onnx_attr(const kiln_onnx_call *c, const char *name,
                                          kiln_onnx_attribute_kind kind) {
    const kiln_onnx_attribute *found = resolve(c, name);
    if (!found || found->kind == kind || found->kind == KILN_ONNX_UNTYPED) return found;
    KILN_ONNX_INVALID(c, "attribute '%s' has the wrong type", name);
    return NULL;
}

int64_t kiln_onnx_int(const kiln_onnx_call *c, const char *name, int64_t absent) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, KILN_ONNX_INT);
    return found ? found->integer : absent;
}

float kiln_onnx_float(const kiln_onnx_call *c, const char *name, float absent) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, KILN_ONNX_FLOAT);
    return found ? found->real : absent;
}

const char *kiln_onnx_string(const kiln_onnx_call *c, const char *name, const char *absent) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, KILN_ONNX_STRING);
    return found ? found->string : absent;
}

static bool check_range(const kiln_onnx_call *c, const char *name, int64_t value, int64_t lowest) {
    if (value >= lowest && value <= INT32_MAX) return true;
    KILN_ONNX_INVALID(c, "attribute '%s' is missing or out of range: %" PRId64, name, value);
    return false;
}

int32_t kiln_onnx_positive(const kiln_onnx_call *c, const char *name, int32_t absent) {
    int64_t value = kiln_onnx_int(c, name, absent);
    return check_range(c, name, value, 1) ? (int32_t)value : 1;
}

int kiln_onnx_axis(const kiln_onnx_call *c, const char *name, int64_t absent, int rank) {
    return kiln_emit_axis(c->b, kiln_onnx_int(c, name, absent), rank);
}

kiln_ints kiln_onnx_ints(const kiln_onnx_call *c, const char *name) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, KILN_ONNX_INTS);
    kiln_ints ints = {0};
    if (found && found->ints.count > KILN_MAX_RANK) {
        KILN_ONNX_UNSUPPORTED(c, "attribute '%s' has more than %d elements", name, KILN_MAX_RANK);
    } else if (found) {
        for (size_t i = 0; i < found->ints.count; i++) ints.at[ints.count++] = found->ints.at[i];
    }
    return ints;
}

kiln_ints kiln_onnx_sized_ints(const kiln_onnx_call *c, const char *name, int count, int64_t lowest,
                               int64_t absent) {
    kiln_ints ints = kiln_onnx_ints(c, name);
    if (ints.count && ints.count != count) {
        KILN_ONNX_INVALID(c, "attribute '%s' has %d elements, not %d", name, ints.count, count);
    }
    bool is_usable = ints.count == count;
    for (int i = 0; i < ints.count; i++) is_usable &= check_range(c, name, ints.at[i], lowest);
    if (is_usable) return ints;
    for (ints.count = 0; ints.count < count; ints.count++) ints.at[ints.count] = absent;
    return ints;
}

int kiln_onnx_choice(const kiln_onnx_call *c, const char *name, const char *const *choices) {
    const char *given = kiln_onnx_string(c, name, "");
    kiln_label known = {{0}};
    for (int i = 0; choices[i]; i++) {
        if (!*given || strcmp(choices[i], given) == 0) return i;
        kiln_label_printf(&known, "%s%s", i ? ", " : "", choices[i]);
    }
    KILN_ONNX_UNSUPPORTED(c, "attribute '%s' is '%s', not one of %s", name, given, known.text);
    return 0;
}

kiln_dtype kiln_onnx_dtype_attr(const kiln_onnx_call *c, const char *name, kiln_dtype absent) {
    int64_t code = kiln_onnx_int(c, name, 0);
    if (!code && absent) return absent;
    kiln_dtype dtype;
    kiln_error *error = kiln_onnx_dtype(code, &dtype);
    if (!error) return dtype;
    return kiln_builder_fail(c->b, kiln_error_note(error, "attribute '%s'", name))->type.dtype;
}

const kiln_onnx_graph *kiln_onnx_graph_attr(const kiln_onnx_call *c, const char *name,
                                            int input_count, int output_count) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, KILN_ONNX_GRAPH);
    const kiln_onnx_graph *graph = found ? found->graph : NULL;
    if (graph && graph->inputs.count >= (size_t)input_count &&
        graph->results.count == (size_t)output_count) {
        return graph;
    }
    KILN_ONNX_INVALID(c, "attribute '%s' must be a graph with %d inputs and %d outputs", name,
                      input_count, output_count);
    return NULL;
}

kiln_value *kiln_onnx_vector(const kiln_onnx_call *c, int index, const char *attribute) {
    kiln_value *given = input(c, index);
    if (given) return as_int64(c->b, rank_of(given) == 0 ? flatten(c->b, given) : given);
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, attribute, KILN_ONNX_INTS);
    if (!found) return NULL;
    kiln_view view = {KILN_I64, {1, {(int64_t)found->ints.count}}, found->ints.at};
    return kiln_emit_constant(c->b, &view, KILN_COPY);
}
