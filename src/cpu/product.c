#include "cpu/product.h"

/* Whole segments, or a part of one. */
typedef struct slab {
    kiln_range segments, depth;
    int64_t start; /* Along b's depth. */
} slab;

typedef struct slabs {
    int64_t across, along; /* Groups of segments, and parts of each. */
} slabs;

static slabs cut_depth(const kiln_cpu_product *p) {
    if (p->segments == 0 || kiln_is_byte(p->a_dtype)) return (slabs){1, 1};
    if (p->depth > KILN_CPU_BLOCK_DEPTH || p->segment_starts) {
        return (slabs){p->segments, kiln_ceil_div(p->depth, KILN_CPU_BLOCK_DEPTH)};
    }
    return (slabs){kiln_ceil_div(p->segments, KILN_CPU_BLOCK_DEPTH / p->depth), 1};
}

static slab slab_at(const kiln_cpu_product *p, slabs cut, int64_t index) {
    slab s = {kiln_cpu_share(p->segments, 1, cut.across, index / cut.along),
              kiln_cpu_share(p->depth, 1, cut.along, index % cut.along)};
    bool is_listed = p->segment_starts && p->segments;
    s.start = s.depth.first +
              (is_listed ? p->segment_starts[s.segments.first] : s.segments.first * p->depth);
    return s;
}

static int word_length(const kiln_cpu_product *p) {
    return p->multiplier ? p->multiplier->word_length : 1;
}

/* `depth` counts words. */
static const char *packed_address(const kiln_cpu_product *p, int64_t column, int64_t depth) {
    const kiln_cpu_matrix *b = &p->b;
    depth *= word_length(p);
    return kiln_cpu_element(b->dtype, b->data,
                            b->packing == KILN_PACKING_WORDS16
                                ? kiln_cpu_word_index(b, column, depth)
                                : kiln_cpu_packed_index(b, column, depth));
}

static int64_t panel_bytes(const kiln_cpu_product *p) {
    return packed_address(p, KILN_PANEL, 0) - (const char *)p->b.data;
}

kiln_lookahead kiln_cpu_look_at(const kiln_cpu_product *p, int64_t column, int64_t depth,
                                int runs) {
    if (p->b.packing == KILN_PACKING_PLAIN) return (kiln_lookahead){0};
    return (kiln_lookahead){packed_address(p, column - column % KILN_PANEL, depth), panel_bytes(p),
                            runs, KILN_PANEL * word_length(p) * (int)kiln_dtype_size(p->b.dtype)};
}

/* A strip that starts inside a panel has to end with it. */
static bool reads_in_place(const kiln_cpu_product *p, kiln_range columns) {
    if (p->multiplier) return p->b.packing == p->multiplier->weights_in_place;
    if (kiln_is_byte(p->a_dtype)) return true;
    const int64_t lane = columns.first % KILN_PANEL;
    return p->b.packing == KILN_PACKING_PANEL16 && p->b.dtype == KILN_F32 &&
           (!lane ||
            (lane % p->kernels->lanes == 0 && columns.end - columns.first <= KILN_PANEL - lane));
}

static void fill_buffer(const kiln_cpu_product *p, kiln_range columns, kiln_range words) {
    if (!p->multiplier) {
        kiln_cpu_pack(p->kernels, &p->b, columns, words, p->buffer);
        return;
    }
    const int64_t depth =
        kiln_min(words.end * word_length(p), p->b.column_stride) - words.first * word_length(p);
    uint32_t *to = p->buffer;
    for (int64_t column = columns.first; column < columns.end; column += KILN_PANEL) {
        p->multiplier->encode_weights(packed_address(p, column, words.first), to, depth);
        to += (words.end - words.first) * KILN_PANEL;
    }
}

const void *kiln_cpu_panels_of(const kiln_cpu_product *p, kiln_range columns, kiln_range words,
                               int64_t *out_stride) {
    if (reads_in_place(p, columns)) {
        *out_stride = panel_bytes(p) / (int64_t)sizeof(float);
        return packed_address(p, columns.first, words.first);
    }
    fill_buffer(p, columns, words);
    *out_stride = (words.end - words.first) * KILN_PANEL;
    return p->buffer;
}

void kiln_cpu_find_results(const kiln_cpu_product *p, int64_t column, kiln_cpu_results *out) {
    const kiln_cpu_target *target = p->target;
    const bool of_bytes = kiln_is_byte(p->a_dtype);
    out->sums = of_bytes ? NULL : target->sums + p->rows.first * target->pitch + column;
    out->finish = kiln_cpu_finish_at(target, p->rows.first, column);
    if (of_bytes) out->rescaling = kiln_cpu_rescaling_at(target, p->rows.first, column);
}

static void multiply_slab(const kiln_cpu_product *p, const slab *s, kiln_range columns,
                          kiln_gemm_block *block) {
    block->a = p->a + s->segments.first * block->a_stride;
    block->a_offset = s->depth.first;
    block->segments = s->segments.end - s->segments.first;
    block->depth = s->depth.end - s->depth.first;
    const kiln_range words = {s->start, s->start + block->segments * block->depth};
    block->b = kiln_cpu_panels_of(p, columns, words, &block->panel_stride);
    (p->multiplier ? p->multiplier->gemm : p->kernels->gemm)(block);
}

static void multiply_strip(const kiln_cpu_product *p, slabs cut, kiln_range columns) {
    kiln_cpu_results to;
    kiln_cpu_find_results(p, columns.first, &to);
    kiln_gemm_block block = {.a_stride = p->rows.end - p->rows.first,
                             .padding = p->padding,
                             .c = to.sums,
                             .c_pitch = p->target->pitch,
                             .rows = p->rows.end - p->rows.first,
                             .columns = columns.end - columns.first,
                             .rescaling = &to.rescaling,
                             .a_dtype = p->a_dtype};
    const int panels = (int)kiln_ceil_div(block.columns, KILN_PANEL);
    const int64_t count = cut.across * cut.along;
    slab next = slab_at(p, cut, 0);
    for (int64_t i = 0; i < count; i++) {
        const slab current = next;
        const bool is_last = i == count - 1;
        if (count > 1) next = slab_at(p, cut, is_last ? 0 : i + 1);
        block.accumulates = i > 0;
        /* The residual comes first, since the sums may be in its place. */
        block.finish = kiln_cpu_finish_of_pass(to.finish, NULL, 0, i == 0, is_last);
        if (!p->has_b_cached)
            block.lookahead =
                kiln_cpu_look_at(p, is_last ? columns.end : columns.first, next.start, panels);
        multiply_slab(p, &current, columns, &block);
    }
    kiln_cpu_complete(p->target, p->rows, columns);
}

void kiln_cpu_multiply(const kiln_cpu_product *product) {
    const slabs cut = cut_depth(product);
    kiln_range columns = product->columns;
    const kiln_range head = {columns.first,
                             kiln_min(kiln_cpu_whole_panels(columns.first), columns.end)};
    if (head.first < head.end && reads_in_place(product, head)) {
        multiply_strip(product, cut, head);
        columns.first = head.end;
    }
    const int64_t strips = kiln_ceil_div(columns.end - columns.first, KILN_STRIP);
    for (int64_t i = 0; i < strips; i++)
        multiply_strip(product, cut, kiln_cpu_strip_at(columns, strips, i));
}

size_t kiln_cpu_reserve_buffer(kiln_cpu_job *job, int64_t depth, int64_t group_size) {
    const kiln_slot *weights = job->step->inputs[1];
    bool is_in_place = kiln_cpu_packing(weights) == KILN_PACKING_PANEL16 &&
                       weights->view.dtype == KILN_F32 &&
                       kiln_cpu_groups_start_panels(job, group_size);
    int64_t width = kiln_min(kiln_cpu_whole_panels(group_size), KILN_STRIP);
    return kiln_cpu_reserve_private(
        job, is_in_place ? 0 : width * kiln_min(depth, KILN_CPU_BLOCK_DEPTH), sizeof(float));
}
