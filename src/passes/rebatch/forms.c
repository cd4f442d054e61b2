/* The stacked and joined forms of batched values. */
#include "ops/rules.h"
#include "passes/rebatch/batcher.h"

kiln_error *kiln_batcher_init(kiln_batcher *bt, kiln_builder *b, const kiln_batch_survey *survey,
                              const kiln_graph *source) {
    *bt = (kiln_batcher){.b = b,
                         .survey = survey,
                         .values = KILN_NEW(survey->arena, kiln_value *, source->value_count),
                         .in_loop = KILN_NEW(survey->arena, kiln_value *, source->value_count),
                         .forms = KILN_NEW(survey->arena, kiln_batch_form, source->value_count)};
    return bt->values && bt->in_loop && bt->forms ? NULL : kiln_out_of_memory();
}

kiln_value *kiln_batch_as_is(kiln_batcher *bt, kiln_value *source) {
    if (!source) return NULL;
    if (bt->b->error) return kiln_builder_fail(bt->b, NULL);
    return bt->values[source->id] = kiln_mapped_value(bt->b, source, bt->values);
}

kiln_type kiln_batch_sample_type(kiln_batcher *bt, kiln_value *source) {
    const kiln_type *type = &kiln_batch_as_is(bt, source)->type;
    kiln_type sample = kiln_type_like(type, type->dtype);
    if (bt->b->error || !kiln_varies(bt->survey, source)) return sample;
    const kiln_batch_form *form = &bt->forms[source->id];
    if (!form->is_joined) return kiln_tensor_type(type->dtype, type->dims + 1, type->rank - 1);
    sample.dims[0] = form->rows;
    return sample;
}

static kiln_dim size_of_symbol(const kiln_symbol *symbol, void *batcher) {
    return kiln_batch_sample_type(batcher, symbol->origin).dims[symbol->axis];
}

kiln_dim kiln_batch_dim(kiln_batcher *bt, kiln_dim source) {
    return kiln_dim_substitute(source, size_of_symbol, bt);
}

kiln_value *kiln_batch_reshape(kiln_batcher *bt, kiln_value *value, const kiln_type *sample,
                               bool is_joined) {
    kiln_type whole = {.rank = 1, .dims = {bt->samples}};
    if (is_joined) whole.dims[0] = kiln_dim_mul(bt->samples, sample->dims[0]);
    kiln_builder_fail(bt->b,
                      kiln_type_append(&whole, sample->dims + is_joined, sample->rank - is_joined));
    return kiln_emit_reshape(bt->b, value, whole.dims, whole.rank);
}

static kiln_value *repeat(kiln_batcher *bt, kiln_value *shared, bool is_joined) {
    kiln_dim dims[KILN_MAX_RANK + 1] = {bt->samples};
    int rank = shared->type.rank + !(is_joined && kiln_batch_has_one_row(&shared->type));
    for (int i = 1; i < rank; i++) dims[i] = kiln_dim_of(1);
    return kiln_emit_expand(bt->b, shared, dims, rank);
}

static kiln_value *in_form(kiln_batcher *bt, kiln_value *source, bool is_joined) {
    kiln_value *value = kiln_batch_as_is(bt, source);
    if (!source || source->type.is_list || bt->b->error) return value;
    if (!kiln_varies(bt->survey, source)) {
        value = repeat(bt, value, is_joined);
    } else if (bt->forms[source->id].is_joined == is_joined) {
        return value;
    }
    kiln_type sample = kiln_batch_sample_type(bt, source);
    return kiln_batch_reshape(bt, value, &sample, is_joined);
}

kiln_value *kiln_batch_stacked(kiln_batcher *bt, kiln_value *source) {
    return in_form(bt, source, false);
}

kiln_value *kiln_batch_joined(kiln_batcher *bt, kiln_value *source) {
    return in_form(bt, source, true);
}

static void stand_for(kiln_batcher *bt, const kiln_value *source, kiln_value *value) {
    bt->values[source->id] = value;
    if (source->label && !kiln_value_label(value, source->label)) {
        kiln_builder_fail(bt->b, kiln_out_of_memory());
    }
}

void kiln_batch_set_joined(kiln_batcher *bt, const kiln_value *source, kiln_value *value,
                           kiln_dim rows) {
    stand_for(bt, source, value);
    bt->forms[source->id] = (kiln_batch_form){true, rows};
}

void kiln_batch_set_stacked(kiln_batcher *bt, const kiln_value *source, kiln_value *value) {
    stand_for(bt, source, value);
    bt->forms[source->id] = (kiln_batch_form){0};
}

bool kiln_batch_has_one_row(const kiln_type *type) {
    return !type->is_list && type->rank > 0 && kiln_dim_is(type->dims[0], 1);
}

kiln_value *kiln_batch_send(kiln_batcher *bt, kiln_value *source, const kiln_value *receiver) {
    if (!kiln_varies(bt->survey, receiver)) return kiln_batch_as_is(bt, source);
    return in_form(bt, source, kiln_batch_has_one_row(&receiver->type));
}

void kiln_batch_receive(kiln_batcher *bt, const kiln_value *receiver, kiln_value *value) {
    bt->values[receiver->id] = value;
    bt->forms[receiver->id] =
        (kiln_batch_form){kiln_batch_has_one_row(&receiver->type), kiln_dim_of(1)};
}
