#include "trtexec/log.h"

#include <string.h>
#include <time.h>

#include "console.h"

static bool is_verbose;

void trt_log_be_verbose(void) {
    is_verbose = true;
}

void trt_log(char severity, const char *format, ...) {
    if (severity == 'V' && !is_verbose) return;
    kiln_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&message, format, arguments);
    va_end(arguments);

    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &(struct tm){0}));
    FILE *out = severity == 'V' || severity == 'I' ? stdout : stderr;
    const char *line = kiln_text_string(&message);
    do {
        size_t length = strcspn(line, "\n");
        fprintf(out, "[%s] [%c] ", stamp, severity);
        cli_put_visibly(out, line, length);
        fputc('\n', out);
        line += length + (line[length] == '\n');
    } while (*line);
    fflush(out);
    kiln_text_free(&message);
}

void trt_log_library(void *user, kiln_log_level level, const char *message) {
    (void)user;
    static const char severities[] = {
        [KILN_LOG_NOTICE] = 'W', [KILN_LOG_INFO] = 'I', [KILN_LOG_PROGRESS] = 'V'};
    trt_log(severities[level], "[Kiln] %s", message);
}
