#include "passes/preprocess/preprocess.h"

#include <math.h>

#include "ops/emit.h"

#define MISTAKE(...) kiln_errorf(KILN_INVALID_ARGUMENT, __VA_ARGS__)

/* Where a model's input keeps a picture's axes. Any axes before `first` are the batch. */
typedef struct picture_layout {
    int first, down, across;
    int64_t channels;
    bool channels_first;
} picture_layout;

/* The model's size for an axis, else the one to tune for, else -1. */
static int64_t known_size(const kiln_graph *graph, size_t input, int axis) {
    kiln_dim dim = graph->main->params.at[input]->type.dims[axis];
    return kiln_dim_is_constant(dim) ? dim.value : graph->inputs.at[input].tuning[axis].best;
}

static bool find_layout(const kiln_graph *graph, size_t input, picture_layout *out) {
    const kiln_type *type = &graph->main->params.at[input]->type;
    if (type->rank != 3 && type->rank != 4) return false;
    if (!kiln_is_float(type->dtype) && type->dtype != KILN_U8) return false;
    int first = type->rank - 3;
    for (int leads = 0; leads < 2; leads++) {
        int64_t channels = known_size(graph, input, leads ? first : first + 2);
        *out = (picture_layout){first, first + leads, first + leads + 1, channels, leads};
        if (channels == 1 || channels == 3) return true;
    }
    return false;
}

static kiln_error *find_input(const kiln_graph *graph, const char *name, size_t *out_index) {
    if (name)
        return kiln_find_port(graph->inputs.at, graph->inputs.count, "input", name, out_index);
    size_t found = 0;
    *out_index = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        picture_layout layout;
        if (find_layout(graph, i, &layout) && !found++) *out_index = i;
    }
    if (found == 1 || graph->inputs.count == 1) return NULL;
    if (!found) return MISTAKE("no input of the model is a picture with 1 or 3 channels");
    return MISTAKE("%zu inputs are pictures: choose one, as in input=%s", found,
                   graph->inputs.at[*out_index].name);
}

/* The size of the picture that the model gets; none if it gets each frame as large as it is. */
static kiln_error *choose_size(const kiln_graph *graph, size_t input, const picture_layout *layout,
                               const kiln_picture_recipe *recipe, kiln_picture_size *out) {
    const kiln_type *type = &graph->main->params.at[input]->type;
    kiln_dim width = type->dims[layout->across], height = type->dims[layout->down];
    *out = recipe->size;
    if (out->width) {
        if ((kiln_dim_is_constant(width) && width.value != out->width) ||
            (kiln_dim_is_constant(height) && height.value != out->height)) {
            return MISTAKE("it is %s, so it takes no other size", kiln_type_label(type).text);
        }
        return NULL;
    }
    *out = (kiln_picture_size){known_size(graph, input, layout->across),
                               known_size(graph, input, layout->down)};
    if (out->width > 0 && out->height > 0) return NULL;
    *out = (kiln_picture_size){0};
    if (recipe->fit == KILN_FIT_STRETCH && !kiln_dim_is_constant(width) &&
        !kiln_dim_is_constant(height)) {
        return NULL;
    }
    return MISTAKE("the model leaves its size open: add one, as in size=224x224");
}

static kiln_dim times(kiln_dim dim, int64_t factor) {
    return kiln_dim_mul(dim, kiln_dim_of(factor));
}

static kiln_dim half(kiln_dim dim) {
    return kiln_dim_floor_div(dim, kiln_dim_of(2));
}

/* What the frame's `side` is resized to, where the model wants `wanted` for it and `other_wanted`
 * for the frame's `other` side. A crop rounds down, as torchvision does; a letterbox to nearest. */
static kiln_dim resized_side(const kiln_picture_recipe *recipe, kiln_dim side, kiln_dim other,
                             int64_t wanted, int64_t other_wanted) {
    const kiln_dim one = kiln_dim_of(1);
    other = kiln_dim_max(other, one);
    if (recipe->fit == KILN_FIT_CROP) {
        int64_t least = (int64_t)floor((double)wanted / recipe->crop_share);
        int64_t other_least = (int64_t)floor((double)other_wanted / recipe->crop_share);
        return kiln_dim_max(kiln_dim_floor_div(times(side, other_least), other),
                            kiln_dim_of(least));
    }
    if (recipe->fit == KILN_FIT_STRETCH) return kiln_dim_of(wanted);
    kiln_dim doubled = kiln_dim_floor_div(times(side, 2 * other_wanted), other);
    return kiln_dim_min(kiln_dim_max(half(kiln_dim_add(doubled, one)), one), kiln_dim_of(wanted));
}

/* Half of `margin`. A crop rounds a half to even, as torchvision does. */
static kiln_dim front_share(kiln_fit fit, kiln_dim margin) {
    if (fit != KILN_FIT_CROP) return half(margin);
    kiln_dim is_odd = kiln_dim_sub(half(margin), times(half(half(margin)), 2));
    return half(kiln_dim_add(margin, is_odd));
}

/* `x` is float32 [batch?, height, width, channels]. */
static kiln_value *emit_fit(kiln_builder *b, const kiln_picture_recipe *recipe, kiln_value *x,
                            kiln_picture_size size) {
    const int rank = x->type.rank, down = rank - 3;
    const int64_t wanted[2] = {size.height, size.width};
    const kiln_dim *sides = &x->type.dims[down];
    kiln_dim resized[2], pads[2 * KILN_MAX_RANK] = {0};
    for (int i = 0; i < 2; i++) {
        resized[i] = resized_side(recipe, sides[i], sides[!i], wanted[i], wanted[!i]);
        kiln_dim gap = kiln_dim_sub(kiln_dim_of(wanted[i]), resized[i]);
        int sign = recipe->fit == KILN_FIT_CROP ? -1 : 1;
        pads[down + i] = times(front_share(recipe->fit, times(gap, sign)), sign);
        pads[rank + down + i] = kiln_dim_sub(gap, pads[down + i]);
    }
    const kiln_resize_attrs bilinear = {.axes = {2, {down, down + 1}},
                                        .interpolation = KILN_LINEAR,
                                        .exclude_outside = recipe->antialias,
                                        .antialias = recipe->antialias};
    x = KILN_EMIT(b, &kiln_op_resize, &bilinear, x, kiln_emit_dims(b, resized, 2));
    if (recipe->fit == KILN_FIT_STRETCH) return x;
    return KILN_EMIT(b, &kiln_op_pad, NULL, x, kiln_emit_dims(b, pads, 2 * rank),
                     kiln_emit_scalar(b, KILN_F32, recipe->fill));
}

static kiln_value *emit_reversed_channels(kiln_builder *b, kiln_value *x) {
    const kiln_slice_attrs last_axis = {{1, {x->type.rank - 1}}};
    kiln_value *minus_one = kiln_emit_ints(b, (int64_t[]){-1}, 1);
    return KILN_EMIT(b, &kiln_op_slice, &last_axis, x, minus_one,
                     kiln_emit_ints(b, (int64_t[]){-4}, 1), minus_one);
}

static kiln_value *emit_by_channel(kiln_builder *b, kiln_fn fn, kiln_value *x, float *values,
                                   int64_t channels) {
    kiln_view view = {.dtype = KILN_F32, .shape = {1, {channels}}, .data = values};
    return kiln_emit_binary(b, fn, x, kiln_emit_constant(b, &view, KILN_COPY));
}

static bool changes_values(const kiln_picture_recipe *recipe) {
    bool changes = recipe->range != 255;
    for (int c = 0; c < 3; c++) changes |= recipe->mean[c] != 0 || recipe->deviation[c] != 1;
    return changes;
}

static double average(const double *three) {
    return (three[0] + three[1] + three[2]) / 3;
}

static kiln_value *emit_values(kiln_builder *b, const kiln_picture_recipe *recipe, kiln_value *x,
                               int64_t channels) {
    float scales[3], shifts[3];
    for (int c = 0; c < channels; c++) {
        double mean = channels == 1 ? average(recipe->mean) : recipe->mean[c];
        double deviation = channels == 1 ? average(recipe->deviation) : recipe->deviation[c];
        scales[c] = (float)(recipe->range / 255 / deviation);
        shifts[c] = (float)(-mean / deviation);
    }
    x = emit_by_channel(b, KILN_FN_MUL, x, scales, channels);
    return emit_by_channel(b, KILN_FN_ADD, x, shifts, channels);
}

static kiln_value *emit_steps(kiln_builder *b, const kiln_picture_recipe *recipe,
                              const picture_layout *layout, kiln_picture_size size, kiln_value *x,
                              kiln_dtype dtype) {
    b->name = "preprocess";
    if (size.width) x = emit_fit(b, recipe, kiln_emit_cast(b, x, KILN_F32), size);
    if (size.width && dtype == KILN_U8) x = kiln_emit_unary(b, KILN_FN_ROUND, x);
    if (layout->channels == 3 && recipe->frames_are_bgr != recipe->model_is_bgr && !b->error) {
        x = emit_reversed_channels(b, x);
    }
    if (changes_values(recipe)) {
        x = emit_values(b, recipe, kiln_emit_cast(b, x, KILN_F32), layout->channels);
    }
    x = kiln_emit_cast(b, x, dtype);
    return layout->channels_first ? kiln_emit_move_axis(b, x, -1, layout->first) : x;
}

static kiln_error *add_frame_input(kiln_graph *graph, const kiln_graph *source, size_t index,
                                   const picture_layout *layout, kiln_picture_size tuned,
                                   kiln_value **out_frames) {
    const kiln_graph_port *from = &source->inputs.at[index];
    const int first = layout->first;
    kiln_type type = source->main->params.at[index]->type;
    const kiln_symbol *batch = kiln_dim_as_symbol(type.dims[0]);
    const char *names[KILN_MAX_RANK] = {first && batch ? batch->name : NULL};
    type.dtype = KILN_U8;
    type.dims[first] = type.dims[first + 1] = kiln_dim_unknown();
    type.dims[first + 2] = kiln_dim_of(layout->channels);
    KILN_TRY(kiln_graph_add_input(graph, from->name, &type, names, out_frames));

    kiln_graph_port *port = &graph->inputs.at[index];
    KILN_TRY(kiln_copy_port(graph, from, port));
    const int64_t sizes[3] = {tuned.height, tuned.width, layout->channels};
    for (int i = 0; i < 3; i++) {
        int64_t size = tuned.width ? sizes[i] : -1;
        port->tuning[first + i] = (kiln_size_range){size, size, size};
    }
    return NULL;
}

typedef struct preprocessing {
    const kiln_graph *source;
    const kiln_picture_recipe **recipes; /* By input; NULL for one that stays as it is. */
    kiln_text fact;
} preprocessing;

static kiln_error *add_input(kiln_builder *b, void *user, size_t index, kiln_value **out_value) {
    preprocessing *p = user;
    const kiln_picture_recipe *recipe = p->recipes[index];
    if (!recipe) return NULL;
    const char *name = p->source->inputs.at[index].name;
    const kiln_type *type = &p->source->main->params.at[index]->type;
    picture_layout layout;
    if (!find_layout(p->source, index, &layout)) {
        return MISTAKE("input '%s' is %s, which is no float or uint8 picture with 1 or 3 channels",
                       name, kiln_type_label(type).text);
    }
    if (type->dtype == KILN_U8 && changes_values(recipe)) {
        return MISTAKE("input '%s' is uint8, so it takes no range, mean or std: use 'raw'", name);
    }
    kiln_picture_size size;
    kiln_value *frames;
    KILN_TRY_NOTE(choose_size(p->source, index, &layout, recipe, &size), "input '%s'", name);
    KILN_TRY(add_frame_input(b->graph, p->source, index, &layout,
                             recipe->frame.width ? recipe->frame : size, &frames));
    *out_value = emit_steps(b, recipe, &layout, size, frames, type->dtype);
    /* It takes the place of the input in a calibration cache too. */
    if (!b->error && !kiln_value_label(*out_value, name)) return kiln_out_of_memory();

    kiln_text_printf(&p->fact, "%s%s", p->fact.size ? "\n" : "", recipe->settings);
    if (size.width) {
        kiln_text_printf(&p->fact, ",size=%lldx%lld", (long long)size.width,
                         (long long)size.height);
    }
    kiln_text_printf(&p->fact, ",input=%s", name);
    return p->fact.failed ? kiln_out_of_memory() : kiln_builder_take_error(b);
}

static kiln_error *make_graph(preprocessing *p, const kiln_picture_recipes *recipes,
                              kiln_graph **out_graph) {
    if (!p->recipes) return kiln_out_of_memory();
    for (size_t i = 0; i < recipes->count; i++) {
        size_t input;
        KILN_TRY(find_input(p->source, recipes->at[i].input, &input));
        if (p->recipes[input]) {
            return MISTAKE("input '%s' is given twice; keep one", p->source->inputs.at[input].name);
        }
        p->recipes[input] = &recipes->at[i];
    }
    KILN_TRY(kiln_graph_clone_with_inputs(p->source, add_input, p, out_graph));
    return kiln_graph_add_fact(*out_graph, "preprocess", "%s", p->fact.data);
}

kiln_error *kiln_preprocess(const kiln_graph *source, const kiln_picture_recipes *recipes,
                            kiln_graph **out_graph) {
    *out_graph = NULL;
    kiln_arena arena = {0};
    preprocessing p = {source,
                       KILN_NEW(&arena, const kiln_picture_recipe *, source->inputs.count + 1)};
    kiln_error *error = make_graph(&p, recipes, out_graph);
    kiln_text_free(&p.fact);
    kiln_arena_free(&arena);
    return kiln_error_note(error, "--preprocess");
}
