#include "console.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

static struct {
    bool is_quiet, shows_progress, has_progress_line;
    double start;
} console;

const kiln_log cli_log = {cli_write_log, NULL};

void cli_console_start(bool quiet) {
    const char *terminal = getenv("TERM");
    console.is_quiet = quiet;
    console.shows_progress =
        !quiet && isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
    console.start = kiln_seconds();
}

void cli_put_visibly(FILE *out, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c < ' ' && c != '\n' && c != '\t') {
            fprintf(out, "\\x%02x", c);
        } else {
            fputc(c, out);
        }
    }
}

static void erase_progress(void) {
    if (console.has_progress_line) fputs("\r\033[K", stderr);
    console.has_progress_line = false;
}

static void show_progress(const char *stage) {
    struct winsize window;
    int width = !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col ? window.ws_col : 80;
    erase_progress();
    int room = width - 1 - fprintf(stderr, "[%5.1f s] ", kiln_seconds() - console.start);
    size_t length = strcspn(stage, "\n");
    if (room > 0) cli_put_visibly(stderr, stage, length < (size_t)room ? length : (size_t)room);
    console.has_progress_line = true;
}

/* An indented line goes on with the one before it. */
static void print_lines(const char *prefix, const char *message) {
    erase_progress();
    while (*message) {
        size_t length = strcspn(message, "\n");
        if (*message != ' ') fputs(prefix, stderr);
        cli_put_visibly(stderr, message, length);
        fputc('\n', stderr);
        message += length + (message[length] == '\n');
    }
}

void cli_write_log(void *user, kiln_log_level level, const char *message) {
    (void)user;
    if (level == KILN_LOG_NOTICE) print_lines("kiln: notice: ", message);
    if (level == KILN_LOG_INFO && !console.is_quiet) print_lines("kiln: ", message);
    if (level == KILN_LOG_PROGRESS && console.shows_progress) show_progress(message);
}

void cli_report(kiln_error *error) {
    print_lines("kiln: error: ", kiln_error_message(error));
    kiln_error_free(error);
}

void cli_print(const char *text) {
    erase_progress();
    cli_put_visibly(stdout, text, strlen(text));
}

kiln_error *cli_print_text(kiln_text *text) {
    kiln_error *error = text->failed ? kiln_out_of_memory() : NULL;
    if (!error) cli_print(kiln_text_string(text));
    kiln_text_free(text);
    return error;
}

kiln_error *cli_save_text(kiln_text *text, const char *path) {
    kiln_bytes bytes = {(const uint8_t *)text->data, text->size};
    kiln_error *error = text->failed ? kiln_out_of_memory() : kiln_file_write(path, &bytes, 1);
    kiln_text_free(text);
    return error;
}
