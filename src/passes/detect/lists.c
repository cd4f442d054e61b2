#include "passes/detect/lists.h"

#include <math.h>

#include "base/integer.h"
#include "passes/match.h"

/* Negative, so that no key equals a field's. */
enum { ALL = -1, FILTER = -2, SUPPRESS = -3, PAD = -4, JOIN = -5, SORT = -6, CUT = -7 };

typedef struct step {
    int64_t kind;
    const void *from, *with;
    int64_t number;
} step;

static kiln_box_list *intern(kiln_fields *fields, const void *key, size_t key_size,
                             const kiln_box_list *made) {
    if (!made->eligible || !made->visible) return NULL;
    kiln_box_list *list = kiln_intern(fields, key, key_size, sizeof *list);
    if (!list || list->eligible) return list;
    *list = *made;
    if (!list->members) list->members = list;
    return list;
}

static kiln_box_list *finish(kiln_fields *fields, step key, const kiln_box_list *made) {
    return intern(fields, &key, sizeof key, made);
}

static kiln_box_list follow(const kiln_box_list *list, kiln_dim length, bool keeps_members) {
    kiln_box_list next = *list;
    next.length = length;
    next.classes = NULL;
    next.unpadded = NULL;
    if (!keeps_members) next.members = NULL;
    return next;
}

int64_t kiln_dim_ceiling(kiln_dim dim) {
    kiln_dim guess = kiln_dim_assuming(dim, 1 << 24);
    bool holds = kiln_dim_is_constant(guess) && kiln_dim_less_equal(dim, guess);
    return holds ? guess.value : INT64_MAX;
}

/* The constant that takes as many of `length` rows as `count` does, or -1. */
static int64_t limit_like(kiln_dim count, kiln_dim length) {
    int64_t limit = kiln_dim_ceiling(count);
    kiln_dim taken = limit == INT64_MAX ? length : kiln_dim_min(length, kiln_dim_of(limit));
    return kiln_dim_less_equal(taken, count) ? limit : -1;
}

static bool is_cut(const kiln_box_list *list) {
    return list->limit != INT64_MAX || list->cut.mask.list;
}

static bool is_false_in_filler(const kiln_column *mask) {
    return !mask->list->has_filler ||
           (mask->filler.state == KILN_FILLER_KNOWN && mask->filler.value == 0);
}

kiln_box_list *kiln_list_of_all(kiln_fields *fields, kiln_dim box_count) {
    kiln_field *always = kiln_field_number(fields, KILN_BOOL, 1);
    const kiln_box_list all = {box_count,         box_count,        always,
                               .visible = always, .class_count = 1, .limit = INT64_MAX};
    return finish(fields, (step){ALL, box_count.expr, NULL, box_count.value}, &all);
}

bool kiln_list_is_whole(const kiln_box_list *list) {
    return !list->scores && kiln_field_is_true(list->eligible);
}

kiln_box_list *kiln_list_filter(kiln_fields *fields, const kiln_column *mask, kiln_dim length) {
    if (!mask->list || !mask->field || is_cut(mask->list)) return NULL;
    kiln_box_list next = follow(mask->list, length, false);
    kiln_field **condition = next.scores ? &next.visible : &next.eligible;
    *condition = kiln_field_both(fields, *condition, mask->field);
    next.has_filler = !is_false_in_filler(mask);
    /* Unknown filler could pass one mask and fail another of the same field. */
    const void *with = next.has_filler ? (const void *)mask : mask->field;
    return finish(fields, (step){FILTER, mask->list, with}, &next);
}

/* Takes each "number < score" out of `condition`, raising the list's threshold instead. */
static kiln_field *absorb_thresholds(kiln_fields *fields, kiln_box_list *list,
                                     kiln_field *condition) {
    if (kiln_field_applies(condition, KILN_FN_AND)) {
        kiln_field *first = absorb_thresholds(fields, list, condition->args[0]);
        return kiln_field_both(fields, first, absorb_thresholds(fields, list, condition->args[1]));
    }
    if (!kiln_field_applies(condition, KILN_FN_LESS) || condition->args[1] != list->scores ||
        condition->args[0]->kind != KILN_FIELD_NUMBER || isnan(condition->args[0]->number)) {
        return condition;
    }
    list->min_score = fmaxf(list->min_score, (float)condition->args[0]->number);
    return kiln_field_number(fields, KILN_BOOL, 1);
}

kiln_box_list *kiln_list_suppress(kiln_fields *fields, const kiln_node *nms, kiln_column boxes,
                                  kiln_column scores, kiln_dim limit, kiln_dim length) {
    enum { IOU = 3, MIN_SCORE = 4, SIGMA = 5 };
    kiln_value *const *inputs = nms->inputs;
    double iou, min_score = -INFINITY, sigma = 0;
    if (!boxes.list || !boxes.field || !scores.field || boxes.field->dtype != KILN_F32 ||
        scores.field->dtype != KILN_F32 || !kiln_constant_scalar(inputs[IOU], &iou) ||
        (inputs[MIN_SCORE] && !kiln_constant_scalar(inputs[MIN_SCORE], &min_score)) ||
        (inputs[SIGMA] && !kiln_constant_scalar(inputs[SIGMA], &sigma)) || sigma != 0 ||
        isnan(min_score)) {
        return NULL;
    }
    kiln_box_list next = follow(boxes.list, length, false);
    next.boxes = boxes.field;
    next.scores = scores.field;
    next.iou = (float)iou;
    next.min_score = (float)min_score;
    next.limit_per_class = kiln_min(limit_like(limit, boxes.list->length), INT32_MAX);
    next.eligible = absorb_thresholds(fields, &next, next.eligible);
    next.is_sorted = true;
    /* With no threshold at all, NMS keeps a score of minus infinity, which Detect never does. */
    if (next.limit_per_class < 0 || (!inputs[MIN_SCORE] && next.min_score == -INFINITY))
        return NULL;
    return finish(fields, (step){SUPPRESS, nms}, &next);
}

kiln_box_list *kiln_list_pad(kiln_fields *fields, kiln_box_list *list, kiln_dim length) {
    if (!list || !list->scores || list->has_filler || kiln_dim_is_unknown(length)) return NULL;
    kiln_box_list next = follow(list, length, false);
    next.has_filler = true;
    next.unpadded = list;
    next.key = (kiln_column){.field = list->key.field};
    return finish(fields, (step){PAD, list, length.expr, length.value}, &next);
}

static bool can_join(const kiln_box_list *part, const kiln_box_list *first) {
    return part->scores && part->class_count == 1 && !is_cut(part) && !part->hides_boxes &&
           part->iou == first->iou && part->min_score == first->min_score &&
           part->limit_per_class == first->limit_per_class &&
           kiln_dim_equal(part->box_count, first->box_count);
}

kiln_box_list *kiln_list_join(kiln_fields *fields, kiln_box_list **parts, int count,
                              kiln_dim length) {
    enum { MEMBERS = 4 };
    size_t size = (size_t)count;
    kiln_box_list next = follow(parts[0], length, false);
    kiln_field **across = KILN_NEW(&fields->arena, kiln_field *, MEMBERS * size);
    int64_t *key = KILN_NEW(&fields->arena, int64_t, 1 + size);
    fields->failed |= !across || !key;
    if (!across || !key) return NULL;
    key[0] = JOIN;
    for (size_t c = 0; c < size; c++) {
        const kiln_box_list *part = parts[c];
        if (!can_join(part, parts[0])) return NULL;
        kiln_field *own[MEMBERS] = {part->boxes, part->scores, part->eligible, part->visible};
        for (size_t m = 0; m < MEMBERS; m++) across[m * size + c] = own[m];
        key[1 + c] = (intptr_t)part;
        next.has_filler |= part->has_filler;
    }
    kiln_field **joined[MEMBERS] = {&next.boxes, &next.scores, &next.eligible, &next.visible};
    for (size_t m = 0; m < MEMBERS; m++) {
        *joined[m] = kiln_field_by_class(fields, across + m * size, count);
        if (!*joined[m]) return NULL;
    }
    next.class_count = count;
    next.classes = parts;
    next.is_sorted = false;
    next.key = (kiln_column){0};
    return intern(fields, key, (1 + size) * sizeof *key, &next);
}

kiln_box_list *kiln_list_sort(kiln_fields *fields, const kiln_column *key) {
    const kiln_box_list *list = key->list;
    if (!list || !list->scores || is_cut(list) || list->hides_boxes) return NULL;
    kiln_box_list next = follow(list, list->length, true);
    next.is_sorted = true;
    next.key = *key;
    next.hides_boxes = key->field != list->scores;
    if (next.hides_boxes &&
        (!kiln_field_applies(key->field, KILN_FN_SELECT) || key->field->args[1] != list->scores ||
         key->field->args[2]->kind != KILN_FIELD_NUMBER)) {
        return NULL;
    }
    return finish(fields, (step){SORT, list, key}, &next);
}

/* Taking as many rows as have a key that reaches a number takes exactly those rows. */
static bool keep_reaching(kiln_fields *fields, kiln_box_list *next, const kiln_column *mask) {
    kiln_field *test = mask->field, *key = next->key.field;
    if (mask->list->members != next->members || is_cut(mask->list) || !is_false_in_filler(mask) ||
        !kiln_field_applies(test, KILN_FN_LESS_EQUAL) || test->args[1] != key ||
        test->args[0]->kind != KILN_FIELD_NUMBER) {
        return false;
    }
    double least = test->args[0]->number;
    const kiln_filler *filler = &next->key.filler;
    if (next->has_filler && !(filler->state == KILN_FILLER_KNOWN && filler->value < least)) {
        return false;
    }
    if (next->hides_boxes) {
        if (!(key->args[2]->number < least)) return false;
        next->visible = kiln_field_both(fields, next->visible, key->args[0]);
    }
    if (least > next->min_score) {
        kiln_field *args[] = {test->args[0], next->scores};
        test = kiln_field_apply(fields, KILN_FN_LESS_EQUAL, KILN_BOOL, args);
        next->visible = kiln_field_both(fields, next->visible, test);
    }
    next->has_filler = next->hides_boxes = false;
    return true;
}

kiln_box_list *kiln_list_cut(kiln_fields *fields, kiln_box_list *list, const kiln_amount *amount,
                             kiln_dim length) {
    const kiln_column *mask = amount->mask.list ? &amount->mask : NULL;
    if (!list || (!mask && kiln_dim_less_equal(list->length, amount->most))) return list;
    int64_t limit = limit_like(amount->most, list->length);
    if (!list->is_sorted || limit < 0) return NULL;
    if (!mask) length = list->length;
    if (limit != INT64_MAX) length = kiln_dim_min(length, kiln_dim_of(limit));
    kiln_box_list next = follow(list, length, true);
    next.limit = kiln_min(limit, list->limit);
    next.cut = limit <= list->limit && !list->cut.mask.list ? *amount : (kiln_amount){length};
    if (mask && !keep_reaching(fields, &next, mask)) return NULL;
    if (!mask && list->cut.mask.list) next.cut.mask = list->cut.mask;
    return finish(fields, (step){CUT, list, mask ? mask->field : NULL, limit}, &next);
}
