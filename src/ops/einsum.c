/* Einsum as transposes, sums and matrix products, from left to right. */
#include <string.h>

#include "ops/emit.h"
#include "ops/rules.h"

/* A label is a bit's position. The axes under "..." come first, aligned at their end, then the
 * letters in ASCII order, which is that of an implicit output. */
enum { LETTERS = 26, FIRST_LETTER = KILN_MAX_RANK, LABEL_COUNT = FIRST_LETTER + 2 * LETTERS };
enum { MOST_OPERANDS = 32 };
typedef uint64_t label_set;

typedef struct term {
    kiln_value *value;
    kiln_ints labels; /* One for each axis. */
} term;

static label_set set_of(const kiln_ints *labels) {
    label_set set = 0;
    for (int i = 0; i < labels->count; i++) set |= (label_set)1 << labels->at[i];
    return set;
}

static int axis_of(const kiln_ints *labels, int64_t label) {
    for (int i = 0; i < labels->count; i++) {
        if (labels->at[i] == label) return i;
    }
    return -1;
}

static kiln_error *append_label(kiln_ints *labels, int64_t label) {
    KILN_REQUIRE(labels->count < KILN_MAX_RANK, "a term has more than %d axes", KILN_MAX_RANK);
    labels->at[labels->count++] = label;
    return NULL;
}

/* Appends those of `from` that are in `set`, in their order. */
static kiln_error *append_labels(kiln_ints *labels, const kiln_ints *from, label_set set) {
    for (int i = 0; i < from->count; i++) {
        if (set >> from->at[i] & 1) KILN_TRY(append_label(labels, from->at[i]));
    }
    return NULL;
}

static int label_of(char letter) {
    if (letter >= 'A' && letter <= 'Z') return FIRST_LETTER + (letter - 'A');
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + LETTERS + (letter - 'a') : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length; i++) count += label_of(text[i]) >= 0;
    return count;
}

/* "..." stands for `hidden` axes. */
static kiln_error *parse_term(const char *text, size_t length, int hidden, kiln_ints *out) {
    *out = (kiln_ints){0};
    for (size_t i = 0; i < length; i++) {
        if (i + 3 <= length && !strncmp(text + i, "...", 3)) {
            for (; hidden > 0; hidden--) KILN_TRY(append_label(out, FIRST_LETTER - hidden));
            i += 2;
        } else if (text[i] != ' ') {
            KILN_REQUIRE(label_of(text[i]) >= 0, "only letters and \"...\" can name axes");
            KILN_TRY(append_label(out, label_of(text[i])));
        }
    }
    return NULL;
}

static kiln_error *parse_output(const char *text, label_set seen, label_set repeated,
                                kiln_ints *out) {
    const label_set hidden = seen & (((label_set)1 << FIRST_LETTER) - 1);
    if (!*text) {
        for (int label = 0; label < LABEL_COUNT; label++) {
            if ((hidden | (seen & ~repeated)) >> label & 1) KILN_TRY(append_label(out, label));
        }
        return NULL;
    }
    KILN_REQUIRE(!strncmp(text, "->", 2), "it has more terms than operands, or a broken \"->\"");
    KILN_TRY(parse_term(text + 2, strlen(text + 2), __builtin_popcountll(hidden), out));
    KILN_REQUIRE(!(set_of(out) & ~seen) && __builtin_popcountll(set_of(out)) == out->count,
                 "each letter of the output must be an operand's, and appear once");
    return NULL;
}

static kiln_error *parse(const char *text, term *terms, int count, kiln_ints *out_labels) {
    label_set seen = 0, repeated = 0;
    for (int t = 0; t < count; t++) {
        KILN_REQUIRE(!t || *text++ == ',', "it has fewer terms than operands");
        size_t length = strcspn(text, ",-");
        const kiln_type *type = &terms[t].value->type;
        kiln_ints *labels = &terms[t].labels;
        KILN_TRY(parse_term(text, length, type->rank - count_letters(text, length), labels));
        KILN_REQUIRE(labels->count == type->rank, "term %d does not fit %s", t + 1,
                     kiln_type_label(type).text);
        for (int i = 0; i < labels->count; i++) {
            repeated |= seen & (label_set)1 << labels->at[i];
            seen |= (label_set)1 << labels->at[i];
        }
        text += length;
    }
    return parse_output(text, seen, repeated, out_labels);
}

static void remove_label(kiln_ints *labels, int axis) {
    labels->count--;
    for (int i = axis; i < labels->count; i++) labels->at[i] = labels->at[i + 1];
}

/* Keeps the diagonal of two axes, as the last axis: every (size + 1)th of their elements. */
static void take_diagonal(kiln_builder *b, term *t, int first, int second) {
    int last = t->labels.count - 2;
    kiln_dim size = t->value->type.dims[first];
    kiln_dim cells = kiln_dim_mul(size, size), step = kiln_dim_add(size, kiln_dim_of(1));
    kiln_value *x = kiln_emit_move_axis(b, kiln_emit_move_axis(b, t->value, second, -1), first, -1);
    kiln_value *places = KILN_EMIT(b, &kiln_op_iota, NULL, kiln_emit_dim(b, size));
    places = kiln_emit_binary(b, KILN_FN_MUL, places, kiln_emit_dim(b, step));
    t->value = kiln_emit_gather(b, kiln_emit_splice_dims(b, x, last, 2, &cells, 1), places, last);
    int64_t label = t->labels.at[first];
    remove_label(&t->labels, second);
    remove_label(&t->labels, first);
    t->labels.at[t->labels.count++] = label;
}

/* Leaves each label once, and sums over those that are not `needed`. */
static void tidy(kiln_builder *b, term *t, label_set needed) {
    for (int axis = 1; !b->error && axis < t->labels.count; axis++) {
        int first = axis_of(&t->labels, t->labels.at[axis]);
        if (first == axis) continue;
        take_diagonal(b, t, first, axis);
        axis = 0;
    }
    kiln_ints summed = {0};
    for (int axis = t->labels.count; axis-- > 0;) {
        if (needed >> t->labels.at[axis] & 1) continue;
        summed.at[summed.count++] = axis;
        remove_label(&t->labels, axis);
    }
    t->value = kiln_emit_reduce(b, KILN_REDUCE_SUM, t->value, &summed, false);
}

/* The term's axes in the order of `labels`, with size 1 for those that it lacks. */
static kiln_value *arrange(kiln_builder *b, const term *t, const kiln_ints *labels) {
    kiln_ints perm = {0};
    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i < labels->count; i++) {
        int axis = axis_of(&t->labels, labels->at[i]);
        dims[i] = axis < 0 ? kiln_dim_of(1) : t->value->type.dims[axis];
        if (axis >= 0) perm.at[perm.count++] = axis;
    }
    return kiln_emit_reshape(b, kiln_emit_transpose(b, t->value, &perm), dims, labels->count);
}

static label_set labels_of_size_one(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->labels.count; i++) {
        if (kiln_dim_is(t->value->type.dims[i], 1)) set |= (label_set)1 << t->labels.at[i];
    }
    return set;
}

/* The term as [batch..., rows, columns]; the last two each merge one of the lists. */
static kiln_value *as_matrices(kiln_builder *b, const term *t, kiln_ints batch,
                               const kiln_ints *rows, const kiln_ints *columns) {
    int first = batch.count;
    for (int i = 0; i < rows->count; i++) batch.at[batch.count++] = rows->at[i];
    for (int i = 0; i < columns->count; i++) batch.at[batch.count++] = columns->at[i];
    kiln_value *x = arrange(b, t, &batch);
    const kiln_dim sizes[] = {kiln_dim_product(x->type.dims + first, rows->count),
                              kiln_dim_product(x->type.dims + first + rows->count, columns->count)};
    return kiln_emit_splice_dims(b, x, first, batch.count - first, sizes, 2);
}

/* Multiplies `y` into `x`, summing over the labels that are not `needed`. */
static kiln_error *contract(kiln_builder *b, term *x, term *y, label_set needed) {
    /* An axis of size 1 broadcasts, so the other side is simply summed. */
    label_set ones = labels_of_size_one(x) | labels_of_size_one(y);
    tidy(b, x, needed | (set_of(&y->labels) & ~ones));
    tidy(b, y, needed | set_of(&x->labels));
    label_set shared = set_of(&x->labels) & set_of(&y->labels);
    kiln_ints batch = {0}, rows = {0}, depth = {0}, columns = {0};
    KILN_TRY(append_labels(&batch, &x->labels, shared & needed));
    KILN_TRY(append_labels(&rows, &x->labels, ~shared));
    KILN_TRY(append_labels(&depth, &x->labels, shared & ~needed));
    KILN_TRY(append_labels(&columns, &y->labels, ~shared));
    kiln_ints result = batch;
    KILN_TRY(append_labels(&result, &rows, ~shared));
    KILN_TRY(append_labels(&result, &columns, ~shared));
    if (b->error) return NULL;
    if (!depth.count) {
        kiln_value *left = arrange(b, x, &result);
        *x = (term){kiln_emit_binary(b, KILN_FN_MUL, left, arrange(b, y, &result)), result};
        return NULL;
    }
    kiln_dim sizes[KILN_MAX_RANK];
    for (int i = batch.count; i < result.count; i++) {
        const term *owner = i < batch.count + rows.count ? x : y;
        sizes[i - batch.count] = owner->value->type.dims[axis_of(&owner->labels, result.at[i])];
    }
    kiln_value *left = as_matrices(b, x, batch, &rows, &depth);
    kiln_value *product = kiln_emit_matmul(b, left, as_matrices(b, y, batch, &depth, &columns));
    *x =
        (term){kiln_emit_splice_dims(b, product, batch.count, 2, sizes, result.count - batch.count),
               result};
    return NULL;
}

static kiln_error *emit_terms(kiln_builder *b, const char *equation, term *terms, int count) {
    kiln_ints output = {0};
    KILN_TRY(parse(equation, terms, count, &output));
    for (int t = 0; t < count; t++) tidy(b, &terms[t], set_of(&terms[t].labels));
    for (int t = 1; t < count && !b->error; t++) {
        label_set needed = set_of(&output);
        for (int later = t + 1; later < count; later++) needed |= set_of(&terms[later].labels);
        KILN_TRY(contract(b, &terms[0], &terms[t], needed));
    }
    tidy(b, &terms[0], set_of(&output));
    if (!b->error) terms[0].value = arrange(b, &terms[0], &output);
    return NULL;
}

kiln_value *kiln_emit_einsum(kiln_builder *b, const char *equation, kiln_value *const *operands,
                             int count) {
    if (count < 1 || count > MOST_OPERANDS) {
        return kiln_builder_fail(
            b, kiln_errorf(KILN_UNSUPPORTED, "an einsum takes 1 to %d operands", MOST_OPERANDS));
    }
    term terms[MOST_OPERANDS];
    for (int t = 0; t < count; t++) terms[t] = (term){operands[t]};
    kiln_error *error = b->error ? NULL : emit_terms(b, equation, terms, count);
    if (!error && !b->error) return terms[0].value;
    return kiln_builder_fail(b, kiln_error_note(error, "equation '%s'", equation));
}
