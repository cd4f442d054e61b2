/* The samples of --calibration: .npy files, or a subfolder of them for each input. */
#ifndef KILN_CLI_SAMPLES_H
#define KILN_CLI_SAMPLES_H

#include "options.h"

/* Builds from `path` with the options' samples and calibration cache. A cache file that is not
 * there yet is written. */
KILN_MUST_USE kiln_error *cli_build_with_samples(const char *path, const cli_options *options,
                                                 kiln_engine **out_engine);
/* The mistakes in the flags for precision that show before the build. */
KILN_MUST_USE kiln_error *cli_check_samples(const cli_options *options);

#endif
