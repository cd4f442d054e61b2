/* Moving blocks of pixels to the batch or the channels, and back. */
#include "import/tf/rules/rules.h"

enum { MAX_BLOCK_SIZE = 1 << 16 };

/* The sizes of a block, for a tensor that has room for an axis more for each. */
static bool read_block(kiln_tf_call *c, bool is_operand, kiln_ints *out) {
    int64_t size = int_attr(c, "block_size", 0);
    *out = is_operand ? kiln_tf_input_ints(c, 1) : (kiln_ints){2, {size, size}};
    for (int i = 0; i < out->count; i++) {
        if (out->at[i] < 1 || out->at[i] > MAX_BLOCK_SIZE)
            kiln_tf_fail(c, KILN_INVALID_MODEL, "a block's size is out of range");
    }
    return kiln_tf_has_rank(c, c->in[0], 1 + out->count, KILN_MAX_RANK - out->count);
}

/* The variant tells whether the block's sizes are an operand. */
static kiln_value *space_to_batch(kiln_tf_call *c) {
    kiln_ints block;
    if (!read_block(c, c->variant, &block)) return NULL;
    int count = block.count;
    kiln_value *table = c->in[1 + c->variant];
    kiln_value *x = kiln_tf_pad_axes(c, c->in[0], 1, count, kiln_tf_pad_column(c, table, 0),
                                     kiln_tf_pad_column(c, table, 1));
    kiln_type joined = x->type;
    kiln_dim split[KILN_MAX_RANK] = {joined.dims[0]};
    kiln_ints perm = {joined.rank + count};
    for (int i = 0; i < count; i++) {
        kiln_dim size = split[2 + 2 * i] = kiln_dim_of(block.at[i]);
        joined.dims[1 + i] = split[1 + 2 * i] = kiln_dim_floor_div(joined.dims[1 + i], size);
        joined.dims[0] = kiln_dim_mul(joined.dims[0], size);
        perm.at[i] = 2 + 2 * i;
        perm.at[count + 1 + i] = 1 + 2 * i;
    }
    for (int i = 1 + 2 * count; i < perm.count; i++) {
        split[i] = joined.dims[i - count];
        perm.at[i] = i;
    }
    x = kiln_emit_transpose(c->b, kiln_emit_reshape(c->b, x, split, perm.count), &perm);
    return kiln_emit_reshape(c->b, x, joined.dims, joined.rank);
}

static kiln_value *batch_to_space(kiln_tf_call *c) {
    kiln_value *dilated = c->variant ? kiln_tf_dilated_conv(c) : NULL;
    kiln_ints block;
    if (dilated || !read_block(c, c->variant, &block)) return dilated;
    int count = block.count;
    kiln_type joined = c->in[0]->type;
    kiln_dim split[KILN_MAX_RANK];
    kiln_ints perm = {joined.rank + count, {count}};
    for (int i = count; i < perm.count; i++) split[i] = joined.dims[i - count];
    for (int i = 1 + 2 * count; i < perm.count; i++) perm.at[i] = i;
    for (int i = 0; i < count; i++) {
        split[i] = kiln_dim_of(block.at[i]);
        joined.dims[0] = split[count] = kiln_dim_floor_div(joined.dims[0], split[i]);
        joined.dims[1 + i] = kiln_dim_mul(joined.dims[1 + i], split[i]);
        perm.at[1 + 2 * i] = count + 1 + i;
        perm.at[2 + 2 * i] = i;
    }
    kiln_value *x =
        kiln_emit_transpose(c->b, kiln_emit_reshape(c->b, c->in[0], split, perm.count), &perm);
    kiln_value *table = UNARY(NEG, c->in[1 + c->variant]);
    return kiln_tf_pad_axes(c, kiln_emit_reshape(c->b, x, joined.dims, joined.rank), 1, count,
                            kiln_tf_pad_column(c, table, 0), kiln_tf_pad_column(c, table, 1));
}

/* The variant tells whether blocks go to the channels. */
static kiln_value *move_depth(kiln_tf_call *c) {
    kiln_ints block;
    if (!read_block(c, false, &block) || !kiln_tf_has_rank(c, c->in[0], 4, 4)) return NULL;
    kiln_value *x = kiln_tf_to_channels_last(c, c->in[0]);
    kiln_dim size = kiln_dim_of(block.at[0]), area = kiln_dim_mul(size, size);
    kiln_dim batch = x->type.dims[0], rows = x->type.dims[1], columns = x->type.dims[2],
             depth = x->type.dims[3];
    if (c->variant) {
        rows = kiln_dim_floor_div(rows, size);
        columns = kiln_dim_floor_div(columns, size);
        x = kiln_emit_reshape(c->b, x, DIMS(batch, rows, size, columns, kiln_dim_mul(size, depth)));
        depth = kiln_dim_mul(depth, area);
    } else {
        depth = kiln_dim_floor_div(depth, area);
        x = kiln_emit_reshape(c->b, x, DIMS(batch, rows, columns, size, kiln_dim_mul(size, depth)));
        rows = kiln_dim_mul(rows, size);
        columns = kiln_dim_mul(columns, size);
    }
    x = kiln_emit_reshape(c->b, kiln_emit_move_axis(c->b, x, 3, 2),
                          DIMS(batch, rows, columns, depth));
    return kiln_tf_from_channels_last(c, x);
}

const kiln_tf_rule kiln_tf_block_rules[] = {
    {"SpaceToBatch", 2, space_to_batch, false},
    {"SpaceToBatchND", 3, space_to_batch, true},
    {"BatchToSpace", 2, batch_to_space, false},
    {"BatchToSpaceND", 3, batch_to_space, true},
    {"SpaceToDepth", 1, move_depth, true},
    {"DepthToSpace", 1, move_depth, false},
    {NULL},
};
