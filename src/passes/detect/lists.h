/* Box lists: which boxes a tensor's rows stand for, and in which order.
 *
 * A list is described by what the Detect operator would need to make it. A step that leads outside
 * what Detect can do gives NULL, as does a NULL argument. Equal steps give one object. */
#ifndef KILN_PASSES_DETECT_LISTS_H
#define KILN_PASSES_DETECT_LISTS_H

#include "passes/detect/fields.h"

/* Exporters pad lists with filler rows, which they mark by a low score and cut off later. */
typedef struct kiln_filler {
    enum { KILN_FILLER_UNKNOWN, KILN_FILLER_KNOWN, KILN_FILLER_POSITIONS } state;
    double value; /* What a tensor holds in each of those rows, if that is known. */
} kiln_filler;

/* A tensor with one row for each entry of a list. */
typedef struct kiln_column {
    struct kiln_box_list *list;
    kiln_field *field;
    kiln_filler filler;
} kiln_column;

/* An integer: `most`, or the number of rows in which `mask` is true if there is one and it is less.
 */
typedef struct kiln_amount {
    kiln_dim most;
    kiln_column mask;
} kiln_amount;

typedef struct kiln_box_list {
    kiln_dim length;
    kiln_dim box_count; /* Before any step. */

    kiln_field *eligible;
    kiln_field *boxes, *scores; /* NULL before NMS. */
    kiln_field *visible;
    float iou, min_score;
    int64_t limit_per_class;
    int class_count;
    struct kiln_box_list **classes; /* The lists that this very step joined. */

    bool has_filler;
    struct kiln_box_list *unpadded; /* Set if the filler is all at the end. */

    bool is_sorted;                /* Equal keys are in the order of class, then of NMS. */
    kiln_column key;               /* The score, or select(condition, score, number). */
    bool hides_boxes;              /* Those for which that condition fails are still listed. */
    struct kiln_box_list *members; /* The same boxes, before any sort or cut. */
    int64_t limit;                 /* INT64_MAX if it was never cut. */
    kiln_amount cut;
} kiln_box_list;

kiln_box_list *kiln_list_of_all(kiln_fields *fields, kiln_dim box_count);
bool kiln_list_is_whole(const kiln_box_list *list);

/* These take the length that the graph gives the result. */
kiln_box_list *kiln_list_filter(kiln_fields *fields, const kiln_column *mask, kiln_dim length);
kiln_box_list *kiln_list_suppress(kiln_fields *fields, const kiln_node *nms, kiln_column boxes,
                                  kiln_column scores, kiln_dim limit, kiln_dim length);
kiln_box_list *kiln_list_pad(kiln_fields *fields, kiln_box_list *list, kiln_dim length);
kiln_box_list *kiln_list_join(kiln_fields *fields, kiln_box_list **parts, int count,
                              kiln_dim length);
kiln_box_list *kiln_list_sort(kiln_fields *fields, const kiln_column *key);
kiln_box_list *kiln_list_cut(kiln_fields *fields, kiln_box_list *list, const kiln_amount *amount,
                             kiln_dim length);

/* The least constant that provably bounds `dim`, or INT64_MAX. */
int64_t kiln_dim_ceiling(kiln_dim dim);

#endif
