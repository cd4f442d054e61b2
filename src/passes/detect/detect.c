/* Replaces NMS for each class, with all the filtering, sorting and padding around it, by Detect. */
#include "base/integer.h"
#include "ir/infer.h"
#include "passes/detect/trace.h"
#include "passes/rules.h"

/* Detect compares a candidate with the kept boxes one by one, which suits a short result. */
enum { MOST_DETECTIONS = 4096 };

typedef struct replacement {
    kiln_trace trace;
    kiln_region *region;
    kiln_box_list *list;
    bool *is_needed;                /* By node id, once the results come from Detect. */
    KILN_VEC(kiln_value *) results; /* Last first. */
} replacement;

static int64_t most_detections(const kiln_box_list *list) {
    int64_t per_class = kiln_min(list->limit_per_class, kiln_dim_ceiling(list->box_count));
    return kiln_min(list->limit, per_class * list->class_count);
}

/* The list that Detect would have to make for this value, or NULL. */
static kiln_box_list *detectable_list(const kiln_meaning *meaning) {
    const kiln_column *column = &meaning->column;
    if (meaning->kind != KILN_MEANS_COLUMN || !column->field->is_computable) return NULL;
    kiln_box_list *list = column->list;
    if (list->unpadded) {
        if (column->filler.state != KILN_FILLER_KNOWN || !kiln_dim_is_constant(list->length)) {
            return NULL;
        }
        list = list->unpadded;
    }
    bool is_plain = list->is_sorted && !list->has_filler && !list->hides_boxes;
    return is_plain && list->boxes->is_computable && list->scores->is_computable &&
                   list->eligible->is_computable && list->visible->is_computable &&
                   most_detections(list) > 0 && most_detections(list) <= MOST_DETECTIONS
               ? list
               : NULL;
}

static bool is_length_of(const kiln_amount *amount, const kiln_box_list *list) {
    const kiln_amount *cut = &list->cut;
    if (!amount->mask.list) return kiln_dim_equal(amount->most, list->length);
    return amount->mask.list == cut->mask.list && amount->mask.field == cut->mask.field &&
           amount->mask.filler.state == cut->mask.filler.state &&
           amount->mask.filler.value == cut->mask.filler.value &&
           kiln_dim_equal(amount->most, cut->most);
}

static bool is_result(const replacement *r, const kiln_value *value) {
    const kiln_meaning *meaning = &r->trace.meanings[value->id];
    return meaning->kind == KILN_MEANS_AMOUNT ? is_length_of(&meaning->amount, r->list)
                                              : detectable_list(meaning) == r->list;
}

static bool is_read(const replacement *r, const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        if (use->node->parent != r->region || r->is_needed[use->node->id]) return true;
    }
    return false;
}

/* Lists the values to replace. Gives the NMS nodes that nothing would need afterwards. */
static kiln_error *find_results(replacement *r, int *out_freed) {
    r->results.count = 0;
    *out_freed = 0;
    for (kiln_node *node = r->region->last; node; node = node->previous) {
        bool is_needed = !node->output_count;
        for (int i = node->output_count; i--;) {
            kiln_value *output = node->outputs[i];
            if (!is_read(r, output)) continue;
            if (is_result(r, output)) {
                KILN_TRY_PUSH(&r->trace.fields.arena, &r->results, output);
            } else {
                is_needed = true;
            }
        }
        r->is_needed[node->id] = is_needed;
        *out_freed += !is_needed && node->op == &kiln_op_nms;
    }
    return NULL;
}

/* [1, boxes, classes or 1, width], or with `rank` 3 and a width of 1, without that axis. */
static kiln_value *emit_operand(const kiln_field_emitter *e, kiln_field *field, int64_t classes,
                                int rank) {
    if (kiln_field_is_true(field)) return NULL;
    const kiln_dim dims[] = {kiln_dim_of(1), e->box_count, kiln_dim_of(classes),
                             kiln_dim_of(field->width)};
    kiln_value *all = kiln_emit_expand(e->b, kiln_emit_for_all(e, field), dims, 4);
    return rank == 4 ? all : kiln_emit_squeeze(e->b, all, 3);
}

/* Sets the emitter's chosen boxes, and gives their number. */
static kiln_value *emit_detect(kiln_field_emitter *e, const kiln_box_list *list) {
    const kiln_detect_attrs attrs = {(int32_t)most_detections(list), (int32_t)list->limit_per_class,
                                     list->iou, list->min_score};
    kiln_value *inputs[4], *outputs[4];
    inputs[0] = emit_operand(e, list->boxes, 1, 4);
    inputs[1] = emit_operand(e, list->scores, list->class_count, 3);
    inputs[2] = emit_operand(e, list->eligible, 1, 3);
    inputs[3] = emit_operand(e, list->visible, 1, 3);
    kiln_emit_node(e->b, &kiln_op_detect, &attrs, inputs, 4, outputs);
    e->indices = kiln_emit_squeeze(e->b, outputs[0], 0);
    e->classes = kiln_emit_squeeze(e->b, outputs[1], 0);
    const kiln_dim rows[] = {kiln_dim_of(attrs.limit), kiln_dim_of(1), kiln_dim_of(1)};
    list->scores->for_chosen = kiln_emit_reshape(e->b, outputs[2], rows, 3);
    if (list->key.field) list->key.field->for_chosen = list->scores->for_chosen;
    return kiln_emit_squeeze(e->b, outputs[3], 0);
}

/* Detect's own results are 0 past their count. */
static bool is_filled_already(const kiln_column *column) {
    const kiln_field *field = column->field;
    bool is_own = field->for_chosen == column->list->scores->for_chosen ||
                  field->kind == KILN_FIELD_INDEX || kiln_field_is_class(field);
    return is_own && column->filler.value == 0;
}

static kiln_value *emit_padded(kiln_builder *b, kiln_value *rows, kiln_value *count,
                               const kiln_column *column, kiln_dim limit) {
    kiln_value *filler = kiln_emit_scalar(b, column->field->dtype, column->filler.value);
    kiln_value *places = KILN_EMIT(b, &kiln_op_iota, NULL, kiln_emit_dim(b, limit));
    places = kiln_emit_reshape(b, places, (kiln_dim[]){limit, kiln_dim_of(1), kiln_dim_of(1)}, 3);
    if (!is_filled_already(column)) {
        rows = kiln_emit_select(b, kiln_emit_binary(b, KILN_FN_LESS, places, count), rows, filler);
    }
    const int64_t pads[] = {0, 0, 0, column->list->length.value - limit.value, 0, 0};
    return pads[3] ? KILN_EMIT(b, &kiln_op_pad, NULL, rows, kiln_emit_ints(b, pads, 6), filler)
                   : rows;
}

static kiln_value *emit_result(const replacement *r, const kiln_field_emitter *e,
                               const kiln_value *old, kiln_value *count) {
    const kiln_meaning *meaning = &r->trace.meanings[old->id];
    kiln_builder *b = e->b;
    kiln_type type = old->type;
    if (meaning->kind == KILN_MEANS_AMOUNT) {
        return kiln_emit_reshape(b, kiln_emit_cast(b, count, type.dtype), type.dims, type.rank);
    }
    const kiln_column *column = &meaning->column;
    const kiln_dim dims[] = {kiln_dim_of(most_detections(r->list)), kiln_dim_of(1),
                             kiln_dim_of(column->field->width)};
    kiln_value *rows = kiln_emit_expand(b, kiln_emit_for_chosen(e, column->field), dims, 3);
    rows = column->list->unpadded ? emit_padded(b, rows, count, column, dims[0])
                                  : kiln_emit_take_first(b, rows, 0, count);
    type.dims[meaning->axis] = rows->type.dims[0];
    return kiln_emit_reshape(b, rows, type.dims, type.rank);
}

static kiln_error *replace_results(replacement *r) {
    kiln_value **fresh = KILN_NEW(&r->trace.fields.arena, kiln_value *, r->results.count);
    if (!fresh) return kiln_out_of_memory();
    kiln_builder b = kiln_builder_before(r->results.at[r->results.count - 1]->producer);
    KILN_EACH_NODE (node, r->region) {
        if (node->op == &kiln_op_nms && !r->is_needed[node->id]) b.name = node->name;
    }
    kiln_field_emitter e = {&b, r->list->box_count};
    kiln_value *count = emit_detect(&e, r->list);
    for (size_t i = r->results.count; i--;) {
        b.position = r->results.at[i]->producer;
        b.name = b.position->name;
        fresh[i] = emit_result(r, &e, r->results.at[i], count);
    }
    KILN_TRY(kiln_builder_take_error(&b));
    for (size_t i = 0; i < r->results.count; i++)
        kiln_value_replace_uses(r->results.at[i], fresh[i]);
    return NULL;
}

static bool leaves_trace(const replacement *r, const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        const kiln_node *user = use->node;
        if (!user->output_count || !r->trace.meanings[user->outputs[0]->id].kind) return true;
    }
    return false;
}

/* Tries the lists whose tensors other nodes read, the latest first. */
static kiln_error *replace_one(replacement *r, bool *out_changed) {
    KILN_TRY(kiln_trace_region(r->region, &r->trace));
    r->is_needed = KILN_NEW(&r->trace.fields.arena, bool, r->region->graph->node_count);
    if (!r->is_needed) return kiln_out_of_memory();
    for (kiln_node *node = r->region->last->previous; node; node = node->previous) {
        const kiln_meaning *meaning = &r->trace.meanings[node->outputs[0]->id];
        kiln_box_list *list = detectable_list(meaning);
        if (!list || list == r->list || !leaves_trace(r, node->outputs[0])) continue;
        /* One NMS with a result of open length gains nothing. */
        if (list->class_count == 1 && !meaning->column.list->unpadded) continue;
        r->list = list;
        int freed;
        KILN_TRY(find_results(r, &freed));
        if (freed < list->class_count) continue;
        *out_changed = true;
        return replace_results(r);
    }
    return NULL;
}

static size_t count_nodes(const kiln_graph *graph, const kiln_op_def *op) {
    size_t count = 0;
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        count += node->op == op;
    }
    return count;
}

kiln_error *kiln_recognise_detection(kiln_graph *graph, bool *out_changed) {
    const kiln_region *tried = NULL;
    *out_changed = false;
    for (kiln_node *node = graph->main->first; node;) {
        bool changed = false;
        if (node->op == &kiln_op_nms && node->parent != tried) {
            replacement r = {.region = node->parent};
            kiln_error *error = replace_one(&r, &changed);
            kiln_arena_free(&r.trace.fields.arena);
            KILN_TRY(error);
            tried = changed ? NULL : r.region;
        }
        if (changed) {
            size_t before = count_nodes(graph, &kiln_op_nms);
            kiln_graph_remove_dead_nodes(graph);
            KILN_TRY(kiln_graph_refresh(graph));
            *out_changed = true;
            if (count_nodes(graph, &kiln_op_nms) == before) break;
        }
        node = changed ? graph->main->first : kiln_graph_walk_next(node);
    }
    return NULL;
}

kiln_error *kiln_record_detection(kiln_graph *graph) {
    size_t fused = count_nodes(graph, &kiln_op_detect), general = count_nodes(graph, &kiln_op_nms);
    if (general) {
        return kiln_graph_add_fact(
            graph, "detector", "general path: %zu NMS %s as the model spells %s", general,
            general == 1 ? "runs" : "operators run", general == 1 ? "it" : "them");
    }
    if (!fused) return NULL;
    const char *form = fused == 1 ? "operator" : "operators";
    if (count_nodes(graph, &kiln_op_top_k)) {
        return kiln_graph_add_fact(graph, "detector",
                                   "general path for sorting; NMS is %zu Detect %s", fused, form);
    }
    return kiln_graph_add_fact(
        graph, "detector", "fast path: NMS, sorting and padding are %zu Detect %s", fused, form);
}
