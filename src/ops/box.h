/* Boxes and their overlap, computed in float32 as the frameworks do. */
#ifndef KILN_OPS_BOX_H
#define KILN_OPS_BOX_H

#include <stdbool.h>

typedef struct kiln_box {
    float low[2], high[2], area;
} kiln_box;

/* From any two opposite corners. */
static inline kiln_box kiln_box_of(const float *corners) {
    kiln_box box;
    for (int i = 0; i < 2; i++) {
        bool is_ordered = corners[i] <= corners[2 + i];
        box.low[i] = corners[is_ordered ? i : 2 + i];
        box.high[i] = corners[is_ordered ? 2 + i : i];
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
}

/* Intersection over union. */
static inline float kiln_box_overlap(const kiln_box *a, const kiln_box *b) {
    if (!(a->area > 0 && b->area > 0)) return 0;
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
        float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
        if (high <= low) return 0;
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared);
}

#endif
