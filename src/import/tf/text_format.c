#include "import/tf/text_format.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/serial.h"
#include "import/tf/proto.h"

enum { MAX_DEPTH = 64, END_OF_TEXT = -1 };
/* A length is written before it is known, so it is padded to a fixed number of varint bytes. */
enum { LENGTH_SIZE = 7 };

typedef struct parser {
    const uint8_t *start, *at, *end;
    kiln_text *out;
    locale_t c_locale;
    int depth;
} parser;

static parser parser_over(kiln_bytes text) {
    parser p = {text.data, text.data, text.data + text.size};
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0) p.at += 3;
    return p;
}

static kiln_error *expected(const parser *p, const char *what) {
    size_t line = 1;
    for (const uint8_t *c = p->start; c < p->at; c++) line += *c == '\n';
    return kiln_errorf(KILN_INVALID_MODEL, "line %zu: expected %s%s", line, what,
                       p->at == p->end ? ", but the file ends; it is cut short" : "");
}

/* Skips space and comments. */
static int peek(parser *p) {
    bool in_comment = false;
    for (; p->at < p->end; p->at++) {
        uint8_t c = *p->at;
        in_comment = c == '#' || (in_comment && c != '\n');
        if (!in_comment && c != ' ' && (c < '\t' || c > '\r')) return c;
    }
    return END_OF_TEXT;
}

static bool take(parser *p, int c) {
    if (peek(p) != c) return false;
    p->at++;
    return true;
}

static int digit_value(uint8_t c) {
    if (c >= '0' && c <= '9') return c - '0';
    int letter = (c | 0x20) - 'a';
    return letter >= 0 && letter < 26 ? 10 + letter : -1;
}

/* A name or a number. */
static kiln_bytes take_word(parser *p) {
    peek(p);
    const uint8_t *first = p->at;
    while (p->at < p->end && (digit_value(*p->at) >= 0 || (*p->at && strchr("_.+-", *p->at)))) {
        p->at++;
    }
    return (kiln_bytes){first, (size_t)(p->at - first)};
}

static const kiln_text_field *find_field(const kiln_text_field *message, kiln_bytes name) {
    for (; message && message->name; message++) {
        if (kiln_tf_bytes_are(name, message->name)) return message;
    }
    return NULL;
}

static void write_key(parser *p, const kiln_text_field *field, kiln_pb_wire wire) {
    kiln_write_varint(p->out, (uint64_t)field->number << 3 | wire);
}

/* Returns where the payload starts. A NULL field is being skipped, and writes nothing. */
static size_t begin_bytes(parser *p, const kiln_text_field *field) {
    static const char room[LENGTH_SIZE];
    if (field) {
        write_key(p, field, KILN_PB_BYTES);
        kiln_text_append(p->out, room, sizeof room);
    }
    return p->out->size;
}

static void end_bytes(parser *p, const kiln_text_field *field, size_t start) {
    if (!field || p->out->failed) return;
    uint64_t length = p->out->size - start;
    for (int i = 0; i < LENGTH_SIZE; i++, length >>= 7) {
        p->out->data[start - LENGTH_SIZE + i] =
            (char)((length & 0x7f) | (i < LENGTH_SIZE - 1) << 7);
    }
}

static uint8_t take_digits(parser *p, int base, int most) {
    int value = 0;
    for (; most > 0 && p->at < p->end; most--, p->at++) {
        int digit = digit_value(*p->at);
        if (digit < 0 || digit >= base) break;
        value = value * base + digit;
    }
    return (uint8_t)value;
}

/* What follows a backslash. */
static uint8_t take_escape(parser *p) {
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    if (*p->at >= '0' && *p->at <= '7') return take_digits(p, 8, 3);
    uint8_t c = *p->at++;
    if (c == 'x' || c == 'X') return take_digits(p, 16, 2);
    const char *letter = c ? strchr(letters, c) : NULL;
    return letter ? (uint8_t)meanings[letter - letters] : c;
}

static kiln_error *parse_quoted(parser *p, bool keep) {
    uint8_t quote = *p->at++, chunk[512];
    while (p->at < p->end && *p->at != quote && *p->at != '\n') {
        size_t count = 0;
        while (count < sizeof chunk && p->at < p->end && *p->at != quote && *p->at != '\n') {
            uint8_t c = *p->at++;
            chunk[count++] = c == '\\' && p->at < p->end ? take_escape(p) : c;
        }
        if (keep) kiln_text_append(p->out, chunk, count);
    }
    if (p->at == p->end || *p->at != quote) return expected(p, "a closing quote");
    p->at++;
    return NULL;
}

static kiln_error *parse_string(parser *p, const kiln_text_field *field) {
    if (field && field->kind != KILN_TEXT_STRING) return expected(p, "no string here");
    size_t start = begin_bytes(p, field);
    while (peek(p) == '"' || peek(p) == '\'') KILN_TRY(parse_quoted(p, field != NULL));
    end_bytes(p, field, start);
    return NULL;
}

static bool write_float(parser *p, const kiln_text_field *field, const char *word) {
    char *end;
    double wide = strtod_l(word, &end, p->c_locale);
    float narrow = (float)wide;
    bool is_double = field->kind == KILN_TEXT_DOUBLE;
    write_key(p, field, is_double ? KILN_PB_FIXED64 : KILN_PB_FIXED32);
    kiln_text_append(p->out, is_double ? (void *)&wide : &narrow, is_double ? 8 : 4);
    return end != word && (!*end || ((*end | 0x20) == 'f' && !end[1]));
}

static bool write_int(parser *p, const kiln_text_field *field, const char *word) {
    write_key(p, field, KILN_PB_VARINT);
    bool is_true = !strcmp(word, "true") || !strcmp(word, "True") || !strcmp(word, "t");
    if (is_true || !strcmp(word, "false") || !strcmp(word, "False") || !strcmp(word, "f")) {
        kiln_write_varint(p->out, is_true);
        return true;
    }
    char *end;
    errno = 0;
    uint64_t value = strtoull(word, &end, 0);
    bool is_valid = end != word && !*end && !errno;
    kiln_write_varint(p->out, value);
    return is_valid;
}

static kiln_error *parse_scalar(parser *p, const kiln_text_field *field) {
    kiln_bytes word = take_word(p);
    if (!word.size) return expected(p, "a value");
    if (!field) return NULL;
    if (field->kind == KILN_TEXT_MESSAGE) return expected(p, "'{'");
    if (field->kind == KILN_TEXT_STRING) return expected(p, "a string in quotes");
    if (field->kind == KILN_TEXT_DATA_TYPE && word.data[0] == 'D') {
        write_key(p, field, KILN_PB_VARINT);
        kiln_write_varint(p->out, (uint64_t)kiln_tf_data_type_by_name(word));
        return NULL;
    }
    char text[128] = "";
    if (word.size < sizeof text) memcpy(text, word.data, word.size);
    bool is_float = field->kind == KILN_TEXT_FLOAT || field->kind == KILN_TEXT_DOUBLE;
    if (is_float ? write_float(p, field, text) : write_int(p, field, text)) return NULL;
    return expected(p, "a number");
}

static kiln_error *parse_fields(parser *p, const kiln_text_field *message, int closer);

static kiln_error *parse_value(parser *p, const kiln_text_field *field) {
    int c = peek(p);
    if (c == '"' || c == '\'') return parse_string(p, field);
    if (c != '{' && c != '<') return parse_scalar(p, field);
    if (field && field->kind != KILN_TEXT_MESSAGE) return expected(p, "a value, not a message");
    if (++p->depth > MAX_DEPTH) return expected(p, "less deeply nested messages");
    p->at++;
    size_t start = begin_bytes(p, field);
    KILN_TRY(parse_fields(p, field ? field->message : NULL, c == '{' ? '}' : '>'));
    end_bytes(p, field, start);
    p->at++;
    p->depth--;
    return NULL;
}

static kiln_error *parse_values(parser *p, const kiln_text_field *field) {
    if (!take(p, '[')) return parse_value(p, field);
    if (take(p, ']')) return NULL;
    do {
        KILN_TRY(parse_value(p, field));
    } while (take(p, ','));
    return take(p, ']') ? NULL : expected(p, "']'");
}

/* Stops at `closer`, which it leaves. */
static kiln_error *parse_fields(parser *p, const kiln_text_field *message, int closer) {
    while (peek(p) != closer) {
        const kiln_text_field *field = NULL;
        if (take(p, '[')) { /* An extension, or the type of an Any. */
            while (p->at < p->end && *p->at++ != ']') continue;
        } else {
            kiln_bytes name = take_word(p);
            if (!name.size) return expected(p, "a field's name");
            field = find_field(message, name);
        }
        take(p, ':');
        KILN_TRY(parse_values(p, field));
        if (!take(p, ',')) take(p, ';');
    }
    return NULL;
}

bool kiln_text_format_matches(kiln_bytes text, const kiln_text_field *message) {
    parser p = parser_over(text);
    return find_field(message, take_word(&p)) && (take(&p, ':') || take(&p, '{') || take(&p, '<'));
}

kiln_error *kiln_text_format_convert(kiln_bytes text, const kiln_text_field *message,
                                     kiln_text *out) {
    parser p = parser_over(text);
    p.out = out;
    p.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!p.c_locale) return kiln_out_of_memory();
    kiln_error *error = parse_fields(&p, message, END_OF_TEXT);
    freelocale(p.c_locale);
    return !error && out->failed ? kiln_out_of_memory() : error;
}
