#include "quant/calibrator.h"

#include <math.h>
#include <string.h>

#include "passes/int8/sites.h"
#include "quant/cache.h"

typedef struct kiln_measured_tensor {
    const char *name;
    bool feeds_conv, is_input;
    int64_t rows, samples;
    kiln_histogram histogram;
    int64_t channels;
    float *lows, *highs; /* By channel. */
    double *sums;
} measured_tensor;

static kiln_error *add_tensor(kiln_arena *arena, const kiln_site *site, kiln_calibrator *c) {
    measured_tensor *t = KILN_NEW(arena, measured_tensor, 1);
    float *bounds = KILN_NEW(arena, float, 2 * (size_t)site->channels);
    if (!t || !bounds) return kiln_out_of_memory();
    t->name = site->name;
    t->feeds_conv = site->feeds_conv;
    t->is_input = !site->value->producer;
    t->channels = site->channels;
    t->sums = KILN_NEW(arena, double, (size_t)t->channels);
    if (!t->sums) return kiln_out_of_memory();
    t->lows = bounds;
    t->highs = bounds + t->channels;
    for (int64_t i = 0; i < t->channels; i++) {
        t->lows[i] = INFINITY;
        t->highs[i] = -INFINITY;
    }
    KILN_TRY_PUSH(arena, &c->tensors, t);
    return NULL;
}

kiln_error *kiln_calibrator_attach(kiln_arena *arena, kiln_graph *graph, kiln_calibrator *out) {
    *out = (kiln_calibrator){.first_output = graph->outputs.count};
    kiln_sites sites;
    KILN_TRY(kiln_find_sites(arena, graph, &sites));
    const char **names = KILN_NEW(arena, const char *, out->first_output + sites.count);
    kiln_value **results = KILN_NEW(arena, kiln_value *, out->first_output + sites.count);
    if (!names || !results) return kiln_out_of_memory();
    size_t count = 0;
    for (; count < out->first_output; count++) {
        names[count] = graph->outputs.at[count].name;
        results[count] = graph->main->last->inputs[count];
    }
    kiln_builder b = kiln_builder_before(graph->main->last);
    for (size_t n = 0; n < sites.count; n++) {
        const kiln_site *site = &sites.at[n];
        if (site->is_repeat) continue;
        KILN_TRY(add_tensor(arena, site, out));
        names[count] = kiln_arena_printf(arena, "%s (measured)", site->name);
        if (!names[count]) return kiln_out_of_memory();
        results[count++] = kiln_emit_cast(&b, site->value, KILN_F32);
    }
    KILN_TRY(kiln_builder_take_error(&b));
    kiln_node_remove(graph->main->last);
    graph->outputs.count = 0;
    return kiln_graph_set_outputs(graph, names, results, count);
}

static void measure_channels(measured_tensor *t, const float *values, int64_t count) {
    t->samples++;
    for (const float *row = values; t->channels && row < values + count; row += t->channels) {
        t->rows++;
        for (int64_t c = 0; c < t->channels; c++) {
            t->lows[c] = row[c] < t->lows[c] ? row[c] : t->lows[c];
            t->sums[c] += row[c];
            t->highs[c] = row[c] > t->highs[c] ? row[c] : t->highs[c];
        }
    }
}

kiln_error *kiln_calibrator_add(const kiln_calibrator *c, const kiln_context *context) {
    for (size_t i = 0; i < c->tensors.count; i++) {
        measured_tensor *t = c->tensors.at[i];
        const kiln_tensor *result = kiln_context_output(context, c->first_output + i);
        int64_t count = 1;
        for (int axis = 0; axis < result->rank; axis++) count *= result->shape[axis];
        if (!count) continue;
        if (!kiln_histogram_add(&t->histogram, result->data, count)) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "it puts a NaN or an infinity into tensor '%s', even in FP32; leave "
                               "the sample out",
                               t->name);
        }
        measure_channels(t, result->data, count);
    }
    return NULL;
}

static void write_bounds(kiln_text *out, const char *name, const char *channel, double low,
                         double high) {
    kiln_text_printf(out, "%s" KILN_LOW_SUFFIX "%s", name, channel);
    kiln_cache_write_number(out, low);
    kiln_text_printf(out, "%s" KILN_HIGH_SUFFIX "%s", name, channel);
    kiln_cache_write_number(out, high);
}

/* Deep, rectified features stay near 0 until their object comes, and bounds from samples without it
 * would clip them. In ResNet-50 that outweighs the gain on maps smaller than 56 x 56. */
static bool knows_channels(const measured_tensor *t) {
    enum { LEAST_PIXELS = 2048 };
    bool is_rectified = !t->is_input && -t->histogram.low < t->histogram.high / 4;
    return t->feeds_conv ? t->rows >= LEAST_PIXELS * t->samples
                         : t->rows > t->samples || !is_rectified;
}

/* A tensor that was never anything but zero gets no line, and so stays in floats. */
static void write_tensor(const measured_tensor *t, double reach, kiln_text *out) {
    if (reach == 0) return;
    kiln_text_puts(out, t->name);
    kiln_cache_write_number(out, reach / INT8_MAX);
    write_bounds(out, t->name, "", fmax(t->histogram.low / reach, -1),
                 fmin(t->histogram.high / reach, 1));
    for (int64_t c = 0; c < t->channels && knows_channels(t); c++) {
        kiln_label channel = {{0}};
        kiln_label_printf(&channel, "%lld", (long long)c);
        write_bounds(out, t->name, channel.text, t->lows[c] / reach, t->highs[c] / reach);
        kiln_text_printf(out, "%s" KILN_MEAN_SUFFIX "%s", t->name, channel.text);
        kiln_cache_write_number(out, t->sums[c] / (double)t->rows / reach);
    }
}

void kiln_calibrator_write_cache(const kiln_calibrator *c, kiln_calibration_method method,
                                 double percentile, kiln_text *out) {
    kiln_cache_write_heading(out, method);
    for (size_t i = 0; i < c->tensors.count; i++) {
        const measured_tensor *t = c->tensors.at[i];
        write_tensor(t, kiln_histogram_reach(&t->histogram, method, percentile), out);
    }
}
