/* The surest evidence goes first: equal results, equal structure, equal weights. Pairs then spread
 * to their neighbours. Names only break ties and bridge what is left, since exporters renumber. */
#include "diff/match.h"

#include <string.h>

static const kiln_outline_node *input_of(const cli_diff_node *node, size_t index) {
    return index < node->source->inputs.count ? node->source->inputs.at[index].node : NULL;
}

const kiln_outline_node *cli_constant(const cli_diff_node *node, size_t index) {
    const kiln_outline_node *input = input_of(node, index);
    return input && input->role == KILN_OUTLINE_CONSTANT ? input : NULL;
}

cli_diff_node *cli_producer(const cli_diff_node *node, size_t index) {
    const kiln_outline_node *input = input_of(node, index);
    return input && input->role != KILN_OUTLINE_CONSTANT ? &node->side->nodes[input->id] : NULL;
}

bool cli_is_weight(const kiln_outline_node *constant) {
    if (!constant->value) return false;
    const kiln_type *type = &constant->value->type;
    return kiln_is_float(type->dtype) ? type->rank > 0 : !kiln_type_is_small(type);
}

static uint64_t mix(uint64_t hash, uint64_t more) {
    return kiln_hash(&more, sizeof more, hash);
}

static uint64_t hash_text(const char *text, uint64_t seed) {
    return kiln_hash(text, strlen(text), seed);
}

/* "GatherV2" is a Gather. */
static uint64_t hash_family(const char *op) {
    size_t length = strlen(op);
    bool has_version = length > 2 && op[length - 2] == 'V' && strchr("23456789", op[length - 1]);
    return kiln_hash(op, has_version ? length - 2 : length, 0);
}

/* In any order. */
static uint64_t hash_attributes(const kiln_outline_node *node) {
    uint64_t sum = 0;
    for (size_t i = 0; i < node->attributes.count; i++) {
        sum += hash_text(node->attributes.at[i].value, hash_text(node->attributes.at[i].key, 0));
    }
    return sum;
}

static void hash_constant(cli_diff_node *node, const kiln_outline_node *constant) {
    const kiln_value *value = constant->value;
    if (!value) {
        node->form = mix(node->form, hash_attributes(constant));
        return;
    }
    node->form = hash_text(kiln_type_label(&value->type).text, node->form);
    uint64_t *hash = cli_is_weight(constant) ? &node->weights : &node->form;
    *hash = mix(*hash, value->id);
}

static kiln_error *link_node(kiln_arena *arena, cli_diff_node *node) {
    const kiln_outline_node *source = node->source;
    node->family = hash_family(source->op);
    node->form = hash_text(source->op, hash_attributes(source));
    uint64_t structure = 0, value = 0;
    for (size_t i = 0; i < source->inputs.count; i++) {
        const kiln_outline_node *constant = cli_constant(node, i);
        cli_diff_node *producer = cli_producer(node, i);
        node->form = mix(node->form, constant ? 0 : 1 + (uint64_t)source->inputs.at[i].output);
        if (constant) hash_constant(node, constant);
        if (!producer) continue;
        KILN_TRY_PUSH(arena, &producer->readers, (cli_reader){node, i});
        if (producer->source->role == KILN_OUTLINE_FEEDBACK) continue;
        structure = mix(structure, producer->structure);
        value = mix(value, producer->value);
    }
    node->structure = mix(structure, node->form);
    node->value = mix(mix(value, node->form), node->weights);
    return NULL;
}

static size_t count_inputs(const kiln_outline *outline) {
    size_t count = 0;
    while (count < outline->nodes.count && outline->nodes.at[count]->role == KILN_OUTLINE_INPUT) {
        count++;
    }
    return count;
}

/* What tells an input from the others, best first. */
typedef enum identity { BY_NAME, BY_TYPE, BY_PLACE } identity;

static uint64_t identify_input(const kiln_outline *outline, size_t index, identity by) {
    if (by == BY_NAME) return hash_text(outline->nodes.at[index]->name, 0);
    if (by == BY_PLACE) return mix(0, index);
    uint64_t type = hash_attributes(outline->nodes.at[index]), place = 0;
    for (size_t i = 0; i < index; i++) place += hash_attributes(outline->nodes.at[i]) == type;
    return mix(type, place);
}

/* The first by which one model has all of the other's inputs. */
static kiln_error *choose_identity(kiln_arena *arena, const cli_diff_side sides[2], identity *out) {
    const size_t counts[] = {count_inputs(&sides[0].outline), count_inputs(&sides[1].outline)};
    for (*out = BY_NAME; *out < BY_PLACE; ++*out) {
        kiln_map keys = {0};
        for (int s = 0; s < 2; s++) {
            for (size_t i = 0; i < counts[s]; i++) {
                uint64_t key = identify_input(&sides[s].outline, i, *out);
                KILN_TRY(kiln_map_put(arena, &keys, &key, sizeof key, out));
            }
        }
        if (keys.count == counts[0] || keys.count == counts[1]) break;
    }
    return NULL;
}

/* Only an input's identity reaches later nodes, so that a new type for it unpairs nothing. */
static kiln_error *link_side(kiln_arena *arena, cli_diff_side *side, identity inputs_by) {
    const kiln_outline_nodes *sources = &side->outline.nodes;
    side->nodes = KILN_NEW(arena, cli_diff_node, sources->count);
    if (!side->nodes) return kiln_out_of_memory();
    for (size_t i = 0; i < sources->count; i++) {
        side->nodes[i] = (cli_diff_node){sources->at[i], side};
    }
    for (size_t i = 0; i < sources->count; i++) {
        cli_diff_node *node = &side->nodes[i];
        KILN_TRY(link_node(arena, node));
        if (node->source->role != KILN_OUTLINE_INPUT) continue;
        node->structure = node->value = identify_input(&side->outline, i, inputs_by);
    }
    return NULL;
}

typedef struct matcher {
    kiln_arena *arena;
    cli_diff_side *sides;
    KILN_VEC(cli_diff_node *) paired; /* Those of the first model, in the order of pairing. */
} matcher;

static kiln_error *pair(matcher *m, cli_diff_node *a, cli_diff_node *b) {
    a->partner = b;
    b->partner = a;
    KILN_TRY_PUSH(m->arena, &m->paired, a);
    return NULL;
}

/* Gives 0 for a node that has no such key. */
typedef uint64_t key_fn(const cli_diff_node *node);

static uint64_t by_value(const cli_diff_node *node) {
    return node->value;
}

static uint64_t by_value_and_name(const cli_diff_node *node) {
    return hash_text(node->source->name, node->value);
}

static uint64_t by_structure(const cli_diff_node *node) {
    return node->structure;
}

static uint64_t by_weights(const cli_diff_node *node) {
    return node->weights ? mix(node->family, node->weights) : 0;
}

static uint64_t by_form(const cli_diff_node *node) {
    return node->form;
}

static uint64_t by_family(const cli_diff_node *node) {
    return node->family;
}

static uint64_t by_name(const cli_diff_node *node) {
    return hash_text(node->source->name, node->family);
}

/* The unpaired nodes that have one key, on each side. */
typedef struct bucket {
    cli_diff_node *first[2];
} bucket;

static kiln_error *drop_in_bucket(kiln_arena *arena, kiln_map *buckets, uint64_t key, int side,
                                  cli_diff_node *node, bucket **out_bucket) {
    void **entry = kiln_map_entry(arena, buckets, &key, sizeof key);
    if (entry && !*entry) *entry = KILN_NEW(arena, bucket, 1);
    if (!entry || !*entry) return kiln_out_of_memory();
    *out_bucket = *entry;
    node->next_with_key = (*out_bucket)->first[side];
    (*out_bucket)->first[side] = node;
    return NULL;
}

static kiln_error *pair_bucket(matcher *m, bucket *found, bool takes_ties) {
    cli_diff_node *a = found->first[0], *b = found->first[1];
    *found = (bucket){0};
    if (!a || !b || (!takes_ties && (a->next_with_key || b->next_with_key))) return NULL;
    for (; a && b; a = a->next_with_key, b = b->next_with_key) KILN_TRY(pair(m, a, b));
    return NULL;
}

/* With `takes_ties`, nodes that share their key with others pair in order. */
static kiln_error *pair_by(matcher *m, key_fn *key_of, bool takes_ties) {
    kiln_map buckets = {0};
    KILN_VEC(bucket *) used = {0};
    for (int s = 0; s < 2; s++) {
        for (size_t i = m->sides[s].outline.nodes.count; i-- > 0;) {
            cli_diff_node *node = &m->sides[s].nodes[i];
            uint64_t key = node->partner ? 0 : key_of(node);
            if (!key) continue;
            bucket *found;
            KILN_TRY(drop_in_bucket(m->arena, &buckets, key, s, node, &found));
            KILN_TRY_PUSH(m->arena, &used, found);
        }
    }
    for (size_t i = 0; i < used.count; i++) KILN_TRY(pair_bucket(m, used.at[i], takes_ties));
    return NULL;
}

/* The one unpaired reader of `node` that is like `model`, or NULL. */
static cli_diff_node *only_reader_like(const cli_diff_node *node, cli_reader model,
                                       key_fn *key_of) {
    cli_diff_node *found = NULL;
    for (size_t i = 0; i < node->readers.count; i++) {
        cli_reader reader = node->readers.at[i];
        if (reader.node->partner || reader.index != model.index) continue;
        if (key_of(reader.node) != key_of(model.node)) continue;
        if (found) return NULL;
        found = reader.node;
    }
    return found;
}

static kiln_error *pair_neighbours(matcher *m, const cli_diff_node *a, key_fn *key_of) {
    enum { MOST_READERS = 256 }; /* Comparing them all with each other must stay quick. */
    const cli_diff_node *b = a->partner;
    for (size_t i = 0; i < a->source->inputs.count; i++) {
        cli_diff_node *x = cli_producer(a, i), *y = cli_producer(b, i);
        if (!x || !y || x->partner || y->partner || key_of(x) != key_of(y)) continue;
        KILN_TRY(pair(m, x, y));
    }
    if (a->readers.count > MOST_READERS || b->readers.count > MOST_READERS) return NULL;
    for (size_t i = 0; i < a->readers.count; i++) {
        cli_reader reader = a->readers.at[i];
        if (reader.node->partner || !only_reader_like(a, reader, key_of)) continue;
        cli_diff_node *other = only_reader_like(b, reader, key_of);
        if (other) KILN_TRY(pair(m, reader.node, other));
    }
    return NULL;
}

static kiln_error *spread(matcher *m, key_fn *key_of) {
    for (size_t i = 0; i < m->paired.count; i++) {
        KILN_TRY(pair_neighbours(m, m->paired.at[i], key_of));
    }
    return NULL;
}

kiln_error *cli_match_nodes(kiln_arena *arena, cli_diff_side sides[2]) {
    static const struct {
        key_fn *key_of;
        enum { UNIQUE, TIES, NEIGHBOURS } among;
    } stages[] = {
        {by_value, UNIQUE},      {by_value_and_name, TIES}, {by_value, NEIGHBOURS},
        {by_value, TIES},        {by_weights, UNIQUE},      {by_structure, UNIQUE},
        {by_form, NEIGHBOURS},   {by_name, UNIQUE},         {by_form, NEIGHBOURS},
        {by_structure, TIES},    {by_family, NEIGHBOURS},   {by_family, UNIQUE},
        {by_family, NEIGHBOURS},
    };
    identity inputs_by;
    KILN_TRY(choose_identity(arena, sides, &inputs_by));
    for (int s = 0; s < 2; s++) KILN_TRY(link_side(arena, &sides[s], inputs_by));
    matcher m = {arena, sides};
    for (size_t i = 0; i < KILN_COUNT_OF(stages); i++) {
        KILN_TRY(stages[i].among == NEIGHBOURS
                     ? spread(&m, stages[i].key_of)
                     : pair_by(&m, stages[i].key_of, stages[i].among == TIES));
    }
    return NULL;
}
