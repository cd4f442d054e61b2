#include "samples.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/build_precision.h"
#include "base/file.h"
#include "console.h"
#include "folder.h"
#include "inputs.h"
#include "npy.h"
#include "source.h"

typedef struct listing {
    const char *folder;
    cli_words names;
} listing;

typedef struct sample_folder {
    const char *path;
    kiln_arena arena, sample_arena;
    listing *listings; /* One for each input. */
    size_t next;
    bool has_converted;
    kiln_error *error;
} sample_folder;

static bool is_folder(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

/* Hidden files include the "._" twins that macOS adds. */
static int is_sample(const struct dirent *entry) {
    const char *ending = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && ending && !strcasecmp(ending, ".npy");
}

static kiln_error *list_samples(kiln_arena *arena, listing *out) {
    struct dirent **entries;
    int count = scandir(out->folder, &entries, is_sample, alphasort);
    if (count < 0) return kiln_file_error("open", out->folder);
    bool has_memory = true;
    for (int i = 0; i < count; i++) {
        const char *name = kiln_arena_printf(arena, "%s", entries[i]->d_name);
        has_memory &= name && KILN_PUSH(arena, &out->names, name);
        free(entries[i]);
    }
    free(entries);
    if (!has_memory) return kiln_out_of_memory();
    return count ? NULL
                 : CLI_MISTAKE("'%s' holds no .npy files; for pictures, use `kiln calibrate`",
                               out->folder);
}

static kiln_error *find_folder(sample_folder *f, const kiln_port *port, bool is_alone,
                               listing *out) {
    out->folder = cli_path_for(&f->arena, f->path, port->name, "");
    if (!out->folder) return kiln_out_of_memory();
    if (is_folder(out->folder)) return NULL;
    if (!is_alone) {
        return CLI_MISTAKE("the model has several inputs, so the samples of '%s' belong in '%s'",
                           port->name, out->folder);
    }
    out->folder = f->path;
    return NULL;
}

static kiln_error *list_inputs(sample_folder *f, const kiln_port *const *inputs, size_t count) {
    if (!count) return CLI_MISTAKE("the model has no inputs");
    f->listings = KILN_NEW(&f->arena, listing, count);
    if (!f->listings) return kiln_out_of_memory();
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < count; i++) {
        listing *first = f->listings, *files = first + i;
        kiln_error *error = find_folder(f, inputs[i], count == 1, files);
        if (!error) error = list_samples(&f->arena, files);
        if (!error && !mistakes && files->names.count != first->names.count) {
            error = CLI_MISTAKE(
                "'%s' holds %zu samples, but '%s' %zu; files pair up in the order of their names",
                first->folder, first->names.count, files->folder, files->names.count);
        }
        mistakes = kiln_error_join(mistakes, error);
    }
    return mistakes;
}

static kiln_error *read_tensor(sample_folder *f, const listing *files, const kiln_port *port,
                               kiln_tensor *out) {
    kiln_arena *arena = &f->sample_arena;
    kiln_view *array = KILN_NEW(arena, kiln_view, 1);
    const char *path = kiln_arena_printf(arena, "%s/%s", files->folder, files->names.at[f->next]);
    if (!array || !path) return kiln_out_of_memory();
    KILN_TRY(cli_npy_read(arena, path, array));
    kiln_dtype stored = array->dtype;
    KILN_TRY_NOTE(
        cli_convert_input(arena, port, f->has_converted ? &(kiln_log){0} : &cli_log, array), "%s",
        path);
    f->has_converted |= array->dtype != stored;
    *out = (kiln_tensor){NULL, array->data, array->shape.dims, array->shape.rank, array->dtype};
    return NULL;
}

static kiln_sample_status next_sample(void *user, const kiln_port *const *inputs, size_t count,
                                      const kiln_tensor **out_tensors, size_t *out_count) {
    sample_folder *f = user;
    kiln_arena_free(&f->sample_arena);
    if (!f->listings) f->error = list_inputs(f, inputs, count);
    if (f->error) return KILN_SAMPLE_FAILED;
    if (f->next == f->listings->names.count) return KILN_SAMPLE_END;
    kiln_tensor *tensors = KILN_NEW(&f->sample_arena, kiln_tensor, count);
    if (!tensors) f->error = kiln_out_of_memory();
    for (size_t i = 0; tensors && i < count && !f->error; i++) {
        f->error = read_tensor(f, &f->listings[i], inputs[i], &tensors[i]);
    }
    f->next++;
    *out_tensors = tensors;
    *out_count = count;
    return f->error ? KILN_SAMPLE_FAILED : KILN_SAMPLE_GIVEN;
}

static kiln_error *check_files(const cli_options *options) {
    const char *cache = options->calibration_cache;
    if (options->calibration && !is_folder(options->calibration)) {
        return CLI_MISTAKE("--calibration: '%s' is no folder; it should hold .npy files, and a "
                           "cache goes to --calibration-cache",
                           options->calibration);
    }
    if (!cache || options->calibration || !access(cache, R_OK)) return NULL;
    return kiln_error_note(kiln_file_error("open", cache), "--calibration-cache");
}

kiln_error *cli_check_samples(const cli_options *options) {
    kiln_build_options build = cli_build_options(options);
    if (options->calibration) build.next_sample = next_sample;
    if (options->calibration_cache) build.calibration_cache = "";
    return kiln_error_join(kiln_check_precision_options(&build), check_files(options));
}

static kiln_error *read_cache(sample_folder *f, const char *path, kiln_build_options *build) {
    kiln_bytes file;
    KILN_TRY(kiln_file_map(path, &file));
    build->calibration_cache = kiln_arena_string(&f->arena, (const char *)file.data, file.size);
    kiln_file_unmap(file);
    if (f->path) {
        kiln_logf(&cli_log, KILN_LOG_NOTICE,
                  "the ranges come from '%s', and the samples only check them; delete it to "
                  "calibrate again",
                  path);
    }
    return build->calibration_cache ? NULL : kiln_out_of_memory();
}

static kiln_error *write_cache(const kiln_engine *engine, const char *path) {
    const char *text = kiln_engine_calibration_cache(engine);
    if (text) return kiln_file_write(path, &(kiln_bytes){(const uint8_t *)text, strlen(text)}, 1);
    kiln_logf(&cli_log, KILN_LOG_NOTICE, "nothing was calibrated, so '%s' is not written", path);
    return NULL;
}

/* The library knows a sample only by its number. */
static kiln_error *explain(sample_folder *f, kiln_error *error) {
    if (f->error) {
        kiln_error_free(error);
        return kiln_error_note(f->error, "--calibration");
    }
    if (!error || !f->next || !strstr(kiln_error_message(error), "calibration sample"))
        return error;
    return kiln_error_join(error, CLI_MISTAKE("that sample is '%s/%s'", f->listings->folder,
                                              f->listings->names.at[f->next - 1]));
}

kiln_error *cli_build_with_samples(const char *path, const cli_options *options,
                                   kiln_engine **out_engine) {
    kiln_build_options build = cli_build_options(options);
    sample_folder f = {options->calibration};
    const char *cache = options->calibration_cache;
    bool has_cache = cache && !access(cache, F_OK);
    if (f.path) {
        build.next_sample = next_sample;
        build.sample_user = &f;
    }
    *out_engine = NULL;
    kiln_error *error = has_cache ? read_cache(&f, cache, &build) : NULL;
    if (!error) error = explain(&f, kiln_build(path, &build, out_engine));
    if (!error && cache && !has_cache) error = write_cache(*out_engine, cache);
    if (error) {
        kiln_engine_release(*out_engine);
        *out_engine = NULL;
    }
    kiln_arena_free(&f.sample_arena);
    kiln_arena_free(&f.arena);
    return error;
}
