/* Stores each weight in the packing that all its users want, or else plain. */
#include <stdlib.h>

#include "ir/constant.h"
#include "lower/lower.h"

enum { FREE_PADDING_BYTES = 384 * 1024, BYTES_PER_FREE_PADDING_BYTE = 100 };

static int64_t row_count(const kiln_value *constant) {
    return constant->type.rank ? constant->type.dims[0].value : 1;
}

/* Views of one weight share its packed bytes only if they agree on its type and rows. */
static kiln_packing agreed_packing(const kiln_weight *weight, const kiln_target *target) {
    const kiln_value *first = NULL;
    kiln_packing agreed = KILN_PACKING_PLAIN;
    for (const kiln_value *view = weight->values; view && target->packing; view = view->next_view) {
        KILN_EACH_USE (use, view) {
            kiln_packing wanted = target->packing(use->node, use->index);
            if (!first) {
                first = view;
                agreed = wanted;
            }
            if (wanted != agreed || view->type.dtype != first->type.dtype ||
                row_count(view) != row_count(first)) {
                return KILN_PACKING_PLAIN;
            }
        }
    }
    return agreed;
}

bool kiln_has_foreign_packing(const kiln_graph *graph, const kiln_target *target) {
    for (const kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        for (const kiln_value *view = weight->values; view; view = view->next_view) {
            if (view->packing == KILN_PACKING_PLAIN) continue;
            KILN_EACH_USE (use, view) {
                if (!target->packing || target->packing(use->node, use->index) != view->packing)
                    return true;
            }
        }
    }
    return false;
}

static kiln_error *repack(kiln_graph *graph, kiln_value *constant, kiln_packing packing) {
    kiln_view plain = kiln_constant_view(constant);
    kiln_ownership ownership = KILN_BORROW;
    if (constant->packing != KILN_PACKING_PLAIN) {
        plain.data = kiln_aligned_alloc(kiln_view_size(&plain));
        if (!plain.data) return kiln_out_of_memory();
        kiln_unpack(constant->packing, constant->weight->data, &plain);
        ownership = KILN_TAKE;
    }
    kiln_view result = plain;
    if (packing != KILN_PACKING_PLAIN) {
        result.data = kiln_aligned_alloc(kiln_packed_size(packing, plain.dtype, &plain.shape));
        if (result.data) kiln_pack(packing, &plain, result.data);
        if (ownership == KILN_TAKE) free(plain.data);
        if (!result.data) return kiln_out_of_memory();
    }
    kiln_value *packed;
    KILN_TRY(kiln_graph_constant(graph, &result, packing, KILN_TAKE, &packed));
    kiln_value_replace_uses(constant, packed);
    return NULL;
}

kiln_error *kiln_pack_weights(kiln_graph *graph, const kiln_target *target) {
    size_t spare_bytes = FREE_PADDING_BYTES;
    for (const kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        spare_bytes += weight->size / BYTES_PER_FREE_PADDING_BYTE;
    }
    /* New weights go to the front of the list, and a released one keeps its link. */
    for (kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        kiln_packing packing = agreed_packing(weight, target);
        for (kiln_value *view = weight->values; view; view = view->next_view) {
            if (!view->use_count || view->packing == packing) continue;
            kiln_view plain = kiln_constant_view(view);
            size_t size = kiln_view_size(&plain);
            size_t padding = kiln_packed_size(packing, plain.dtype, &plain.shape) - size;
            if (padding <= spare_bytes && size) {
                spare_bytes -= padding;
                KILN_TRY(repack(graph, view, packing));
            } else if (view->packing != KILN_PACKING_PLAIN) {
                KILN_TRY(repack(graph, view, KILN_PACKING_PLAIN));
            } else {
                break;
            }
        }
        kiln_graph_release_weight(graph, weight);
    }
    return NULL;
}
