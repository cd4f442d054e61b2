#include "options.h"

#include <string.h>

#include "base/spelling.h"
#include "base/text.h"
#include "flags.h"

static uint64_t bit_of(const cli_flag *flag) {
    return (uint64_t)1 << (flag - cli_flags);
}

static const cli_flag *find_flag(const char *name) {
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (!strcmp(name, flag->name)) return flag;
        if (flag->short_name && !strcmp(name, flag->short_name)) return flag;
    }
    return NULL;
}

bool cli_was_given(const cli_options *options, const char *flag_name) {
    return options->given & bit_of(find_flag(flag_name));
}

kiln_error *cli_refuse_flags(const cli_options *options, unsigned groups, const char *exceptions,
                             const char *reason) {
    kiln_error *mistakes = NULL;
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (!(flag->groups & groups) || !(options->given & bit_of(flag))) continue;
        if (strstr(exceptions, flag->name)) continue;
        mistakes = kiln_error_join(mistakes, CLI_MISTAKE("%s %s", flag->name, reason));
    }
    return mistakes;
}

/* What other tools call the same things. */
static const struct {
    const char *theirs, *ours, *value;
} synonyms[] = {
    {"fp16", "--precision", " fp16"},
    {"half", "--precision", " fp16"},
    {"fp32", "--precision", " fp32"},
    {"bf16", "--precision", " bf16"},
    {"int8", "--precision", " int8"},
    {"calib", "--calibration-cache", " FILE"},
    {"gpu", "--device", " cuda"},
    {"cuda", "--device", " cuda"},
    {"cpu", "--device", " cpu"},
    {"batch", "--shape", " NAME=SPEC"},
    {"batch-size", "--shape", " NAME=SPEC"},
    {"input-shape", "--shape", " NAME=SPEC"},
    {"saveEngine", "--engine", " ENGINE"},
    {"iterations", "--runs", " N"},
};

static const cli_flag *nearest_flag(const char *name, unsigned groups, const char **out_value) {
    const char *bare = name + strspn(name, "-");
    for (size_t i = 0; i < KILN_COUNT_OF(synonyms); i++) {
        const cli_flag *flag = find_flag(synonyms[i].ours);
        if (strcmp(bare, synonyms[i].theirs) != 0 || !(flag->groups & groups)) continue;
        *out_value = synonyms[i].value;
        return flag;
    }
    const char *candidates[64];
    size_t count = 0;
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (flag->groups & groups) candidates[count++] = flag->name + 2;
    }
    const char *nearest = kiln_nearest_word(bare, candidates, count);
    return nearest ? find_flag(nearest - 2) : NULL;
}

typedef struct parser {
    char *const *next, *const *end;
    unsigned groups;
    cli_options *options;
} parser;

static bool looks_like_flag(const char *word) {
    return word[0] == '-' && word[1] && !strchr("0123456789.", word[1]);
}

static const char *take_value(parser *p) {
    return p->next < p->end && !looks_like_flag(*p->next) ? *p->next++ : NULL;
}

/* Skips the value that the flag most likely has, which would else count as a second mistake. */
static kiln_error *refuse_flag(parser *p, const char *name, bool has_value) {
    const char *hint = "";
    const cli_flag *elsewhere = find_flag(name);
    const cli_flag *meant = elsewhere ? elsewhere : nearest_flag(name, p->groups, &hint);
    bool is_switch = meant && (!meant->value_name || (*hint && hint[1] >= 'a'));
    if (!has_value && !is_switch && (meant || p->options->files.count)) take_value(p);
    if (elsewhere) return CLI_MISTAKE("this command does not take %s", name);
    if (!meant) return CLI_MISTAKE("unknown flag %s", name);
    return CLI_MISTAKE("unknown flag %s; did you mean %s%s?", name, meant->name, hint);
}

static kiln_error *parse_flag(parser *p, const char *word) {
    size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    const char *name = kiln_arena_string(&p->options->arena, word, length);
    if (!name) return kiln_out_of_memory();
    const cli_flag *flag = find_flag(name);
    if (!flag || !(flag->groups & p->groups)) return refuse_flag(p, name, value);

    bool is_repeated = p->options->given & bit_of(flag);
    p->options->given |= bit_of(flag);
    void *field = (char *)p->options + flag->offset;
    if (!flag->value_name) {
        *(bool *)field = true;
        return value ? CLI_MISTAKE("%s takes no value", name) : NULL;
    }
    if (!value) value = take_value(p);
    if (!value || !*value) return CLI_MISTAKE("%s needs a value: %s", name, flag->value_name);
    if (is_repeated && flag->store != cli_append_word) {
        return CLI_MISTAKE("%s is given more than once", name);
    }
    return kiln_error_note(flag->store(p->options, value, field), "%s", name);
}

kiln_error *cli_parse(char *const *words, int count, unsigned groups, cli_options *out) {
    parser p = {words, words + count, groups, out};
    kiln_error *mistakes = NULL;
    for (bool has_flags = true; p.next < p.end;) {
        const char *word = *p.next++;
        if (has_flags && !strcmp(word, "--")) {
            has_flags = false;
        } else if (has_flags && looks_like_flag(word)) {
            mistakes = kiln_error_join(mistakes, parse_flag(&p, word));
        } else {
            mistakes = kiln_error_join(mistakes, cli_append_word(out, word, &out->files));
        }
    }
    return mistakes;
}

enum { HELP_COLUMN = 30, HELP_WIDTH = 90 };

void cli_print_wrapped(FILE *out, int column, const char *text) {
    for (const char *word = text; *word;) {
        int length = (int)strcspn(word, " ");
        if (column + 1 + length > HELP_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        int gap = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
        column += fprintf(out, "%*s%.*s", gap, "", length, word);
        word += length + (word[length] == ' ');
    }
    fputc('\n', out);
}

static void print_flag(FILE *out, const cli_flag *flag) {
    int column =
        fprintf(out, "  %s%s%s %s", flag->short_name ? flag->short_name : "",
                flag->short_name ? ", " : "", flag->name, flag->value_name ? flag->value_name : "");
    cli_print_wrapped(out, column, flag->help);
}

static const char *heading_of(const cli_flag *flag) {
    switch (flag->groups & ~CLI_SELECT_FLAGS) {
    case CLI_IMPORT_FLAGS: return "Reading a model (flags with a NAME may repeat)";
    case CLI_OPTIMIZE_FLAGS: return "Building";
    case CLI_DEVICE_FLAGS: return "Device";
    case CLI_OPEN_FLAGS: return "Opening an engine";
    case CLI_COMMON_FLAGS: return "General";
    default: return "Options";
    }
}

void cli_print_flags(FILE *out, unsigned groups) {
    const char *heading = "";
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (!(flag->groups & groups) || !flag->help) continue;
        if (strcmp(heading, heading_of(flag)) != 0) {
            heading = heading_of(flag);
            fprintf(out, "\n%s:\n", heading);
        }
        print_flag(out, flag);
    }
}
