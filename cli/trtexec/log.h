/* trtexec's log lines, each with the time and a severity. */
#ifndef KILN_CLI_TRTEXEC_LOG_H
#define KILN_CLI_TRTEXEC_LOG_H

#include "base/text.h"

/* `severity` is 'V' or 'I', which go to stdout, or 'W' or 'E'. Each line gets the prefix. */
KILN_PRINTF(2, 3) void trt_log(char severity, const char *format, ...);
void trt_log_be_verbose(void);
/* For the library's options. */
kiln_log_fn trt_log_library;

#endif
