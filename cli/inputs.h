/* An engine's inputs, read from --input files or made up. */
#ifndef KILN_CLI_INPUTS_H
#define KILN_CLI_INPUTS_H

#include "base/shape.h"
#include "options.h"

/* One array for each of the engine's inputs. KILN_DTYPE_NONE marks one that is not there yet. */
typedef struct cli_inputs {
    kiln_arena arena;
    const kiln_engine *engine;
    kiln_view *arrays;
    size_t count;
} cli_inputs;

/* The files of --input that cannot be opened. */
KILN_MUST_USE kiln_error *cli_check_input_files(const cli_options *options);

/* Reads the --input files. With `needs_all`, an input without one is a mistake. Reports all
 * mistakes together. The caller frees the arena, on failure too. */
KILN_MUST_USE kiln_error *cli_read_inputs(const cli_options *options, const kiln_engine *engine,
                                          bool needs_all, cli_inputs *out);
/* Converts float64 and int64, which NumPy makes unless told otherwise. Any other mismatch, such as
 * uint8 pixels for a float input, is likely to be missing preprocessing, and is left for the run to
 * refuse. */
KILN_MUST_USE kiln_error *cli_convert_input(kiln_arena *arena, const kiln_port *port,
                                            const kiln_log *log, kiln_view *array);
/* Gives each missing input seeded data, at its --shape or else the size that it was tuned for. */
KILN_MUST_USE kiln_error *cli_invent_inputs(const cli_options *options, cli_inputs *inputs);
/* A copy in which every open first axis has the size `batch`, filled by repeating the samples. */
KILN_MUST_USE kiln_error *cli_rebatch_inputs(const cli_inputs *inputs, int64_t batch,
                                             cli_inputs *out);

/* The arrays as the library takes them, in the inputs' arena. NULL if memory ran out. */
kiln_tensor *cli_input_tensors(cli_inputs *inputs);
kiln_shape cli_shape_of(const int64_t *sizes, int32_t rank);
kiln_view cli_output_view(const kiln_context *context, size_t index);

#endif
