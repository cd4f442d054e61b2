#include "passes/preprocess/recipe.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph.h"

#define MISTAKE(...) kiln_errorf(KILN_INVALID_ARGUMENT, __VA_ARGS__)
#define IMAGENET_VALUES "range=1,mean=0.485:0.456:0.406,std=0.229:0.224:0.225"

enum { LONGEST_SIDE = 1 << 16 };

/* The keys before SIZE always have a value. */
enum {
    FIT,
    CROP,
    FILL,
    ANTIALIAS,
    FRAME_ORDER,
    MODEL_ORDER,
    RANGE,
    MEAN,
    STD,
    SIZE,
    FRAME,
    INPUT,
    KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {"fit",         "crop",        "fill",  "antialias",
                                                 "frame_order", "model_order", "range", "mean",
                                                 "std",         "size",        "frame", "input"};

static const char defaults[] = "fit=stretch,crop=1,fill=114,antialias=true,frame_order=rgb,"
                               "model_order=rgb,range=255,mean=0,std=1";

static const struct {
    const char *name, *settings;
} presets[] = {
    {"imagenet", "fit=crop,crop=0.875," IMAGENET_VALUES},
    {"inception", "fit=crop,crop=0.875,range=1,mean=0.5,std=0.5"},
    {"caffe", "fit=crop,crop=0.875,model_order=bgr,mean=103.939:116.779:123.68"},
    {"segmentation", IMAGENET_VALUES},
    {"yolo", "fit=letterbox,antialias=false,range=1"},
    {"unit", "range=1"},
    {"raw", "range=255"},
};

typedef struct parser {
    kiln_arena *arena;
    locale_t locale;
    const char *values[KEY_COUNT];
} parser;

static kiln_error *set_key(const char *word, size_t key_length, const char **values) {
    for (int key = 0; key < KEY_COUNT; key++) {
        if (strlen(key_names[key]) != key_length) continue;
        if (strncmp(word, key_names[key], key_length) != 0) continue;
        if (values[key]) return MISTAKE("%s is given more than once", key_names[key]);
        values[key] = word + key_length + 1;
        return NULL;
    }
    kiln_label key = {""};
    kiln_label_printf(&key, "%.*s", (int)key_length, word);
    return kiln_unknown_name("key", key.text, key_names, KEY_COUNT);
}

static kiln_error *choose_preset(const char *name, const char **settings) {
    const char *names[KILN_COUNT_OF(presets)];
    for (size_t i = 0; i < KILN_COUNT_OF(presets); i++) {
        names[i] = presets[i].name;
        if (strcmp(name, names[i]) != 0) continue;
        if (*settings) return MISTAKE("'%s' is a second preset; keep one", name);
        *settings = presets[i].settings;
        return NULL;
    }
    return kiln_unknown_name("preset", name, names, KILN_COUNT_OF(presets));
}

/* Takes the values in `text` for the keys that have none yet. */
static kiln_error *read_words(parser *p, const char *text, const char **out_preset) {
    const char *values[KEY_COUNT] = {0};
    char *rest = kiln_arena_string(p->arena, text, strlen(text));
    if (!rest) return kiln_out_of_memory();
    kiln_error *mistakes = NULL;
    while (rest) {
        const char *word = strsep(&rest, ",");
        word += strspn(word, " ");
        size_t length = strcspn(word, "=");
        mistakes = kiln_error_join(mistakes, word[length] ? set_key(word, length, values)
                                                          : choose_preset(word, out_preset));
    }
    for (int key = 0; key < KEY_COUNT; key++) {
        if (!p->values[key]) p->values[key] = values[key];
    }
    return mistakes;
}

static kiln_error *wrong_value(const parser *p, int key, const char *wanted) {
    return MISTAKE("%s=%s: give %s", key_names[key], p->values[key], wanted);
}

/* Reads up to `most` finite numbers joined by `separator`. Returns their count, or 0. */
static int read_numbers(const parser *p, int key, char separator, int most, double *out) {
    const char *cursor = p->values[key];
    for (int count = 0; count < most; count++) {
        char *end;
        out[count] = strtod_l(cursor, &end, p->locale);
        if (end == cursor || !isfinite((float)out[count])) break;
        if (!*end) return count + 1;
        if (*end != separator) break;
        cursor = end + 1;
    }
    return 0;
}

static kiln_error *read_number(const parser *p, int key, double least, double most,
                               const char *wanted, double *out) {
    bool is_valid = read_numbers(p, key, 0, 1, out) && *out >= least && *out <= most;
    return is_valid ? NULL : wrong_value(p, key, wanted);
}

static kiln_error *read_channels(const parser *p, int key, double *out) {
    int count = read_numbers(p, key, ':', 3, out);
    if (count == 1) out[1] = out[2] = out[0];
    if (count % 2 == 0) return wrong_value(p, key, "one number, or three joined by ':'");
    bool divides_by_zero = key == STD && !(out[0] > 0 && out[1] > 0 && out[2] > 0);
    return divides_by_zero ? wrong_value(p, key, "positive numbers") : NULL;
}

static kiln_error *read_size(const parser *p, int key, kiln_picture_size *out) {
    if (!p->values[key]) return NULL;
    double sides[2];
    int count = read_numbers(p, key, 'x', 2, sides);
    if (count == 1) sides[1] = sides[0];
    for (int i = 0; i < 2; i++) {
        if (!count || sides[i] < 1 || sides[i] > LONGEST_SIDE || sides[i] != floor(sides[i])) {
            return wrong_value(p, key, "a width and a height in pixels, such as 640x480");
        }
    }
    *out = (kiln_picture_size){(int64_t)sides[0], (int64_t)sides[1]};
    return NULL;
}

static kiln_error *read_switch(const parser *p, int key, const char *off, const char *on,
                               bool *out) {
    *out = !strcmp(p->values[key], on);
    if (*out || !strcmp(p->values[key], off)) return NULL;
    return MISTAKE("%s=%s: give %s or %s", key_names[key], p->values[key], off, on);
}

static kiln_error *read_fit(const parser *p, kiln_fit *out) {
    static const char *const names[] = {"stretch", "crop", "letterbox"};
    for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
        *out = (kiln_fit)i;
        if (!strcmp(p->values[FIT], names[i])) return NULL;
    }
    return wrong_value(p, FIT, "stretch, crop or letterbox");
}

static kiln_error *read_values(const parser *p, kiln_picture_recipe *r) {
    kiln_error *errors[] = {
        read_fit(p, &r->fit),
        read_number(p, CROP, 0.01, 1, "a share of the picture, such as 0.875", &r->crop_share),
        read_number(p, FILL, 0, 255, "a grey level from 0 to 255", &r->fill),
        read_switch(p, ANTIALIAS, "false", "true", &r->antialias),
        read_switch(p, FRAME_ORDER, "rgb", "bgr", &r->frames_are_bgr),
        read_switch(p, MODEL_ORDER, "rgb", "bgr", &r->model_is_bgr),
        read_number(p, RANGE, 1e-6, 1e6, "the value of white, such as 1 or 255", &r->range),
        read_channels(p, MEAN, r->mean),
        read_channels(p, STD, r->deviation),
        read_size(p, SIZE, &r->size),
        read_size(p, FRAME, &r->frame),
    };
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < KILN_COUNT_OF(errors); i++) {
        mistakes = kiln_error_join(mistakes, errors[i]);
    }
    return mistakes;
}

/* `given` holds only the user's own keys. */
static kiln_error *check_intent(const parser *given, const char *preset,
                                const kiln_picture_recipe *r) {
    if (given->values[CROP] && r->fit != KILN_FIT_CROP) return MISTAKE("crop needs fit=crop");
    if (given->values[FILL] && r->fit != KILN_FIT_LETTERBOX) {
        return MISTAKE("fill needs fit=letterbox");
    }
    if (!preset && !given->values[RANGE] && r->deviation[0] < 1) {
        return MISTAKE(
            "std=%s suits pixels from 0 to 1: add range=1, or range=255 if you mean that",
            given->values[STD]);
    }
    return NULL;
}

static kiln_error *write_settings(const parser *p, kiln_picture_recipe *r) {
    kiln_text text = {0};
    for (int key = 0; key < SIZE; key++) {
        if (key == CROP && r->fit != KILN_FIT_CROP) continue;
        if (key == FILL && r->fit != KILN_FIT_LETTERBOX) continue;
        kiln_text_printf(&text, "%s%s=%s", key ? "," : "", key_names[key], p->values[key]);
    }
    r->settings = text.failed ? NULL : kiln_arena_string(p->arena, text.data, text.size);
    kiln_text_free(&text);
    return r->settings ? NULL : kiln_out_of_memory();
}

static kiln_error *add_recipe(parser p, const char *text, kiln_picture_recipes *out) {
    const char *preset = NULL;
    kiln_error *mistakes = read_words(&p, text, &preset);
    const parser given = p;
    if (preset) mistakes = kiln_error_join(mistakes, read_words(&p, preset, &preset));
    kiln_error *failure = read_words(&p, defaults, &preset);
    if (failure) return kiln_error_join(mistakes, failure);
    kiln_picture_recipe recipe = {.input = p.values[INPUT]};
    KILN_TRY(kiln_error_join(mistakes, read_values(&p, &recipe)));
    KILN_TRY(check_intent(&given, preset, &recipe));
    KILN_TRY(write_settings(&p, &recipe));
    KILN_TRY_PUSH(p.arena, out, recipe);
    return NULL;
}

kiln_error *kiln_parse_picture_recipes(kiln_arena *arena, kiln_strings texts,
                                       kiln_picture_recipes *out) {
    *out = (kiln_picture_recipes){0};
    if (!texts.count) return NULL;
    const parser fresh = {arena, newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (!fresh.locale) return kiln_out_of_memory();
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < texts.count; i++) {
        kiln_error *error = add_recipe(fresh, texts.at[i] ? texts.at[i] : "", out);
        mistakes = kiln_error_join(mistakes, kiln_error_note(error, "--preprocess"));
    }
    freelocale(fresh.locale);
    return mistakes;
}
