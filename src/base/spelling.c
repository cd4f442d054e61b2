#include "base/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/integer.h"

enum { LONGEST_WORD = 255 };

/* Insertions, deletions, substitutions and swaps of neighbours, ignoring case. */
static int64_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    int64_t rows[3][LONGEST_WORD + 1] = {{0}};
    for (size_t j = 0; j <= b_length; j++) rows[0][j] = (int64_t)j;
    for (size_t i = 1; i <= a_length; i++) {
        int64_t *row = rows[i % 3];
        const int64_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = (int64_t)i;
        for (size_t j = 1; j <= b_length; j++) {
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            row[j] = kiln_min(above[j - 1] + differ, kiln_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = kiln_min(row[j], two_above[j - 2] + 1);
            }
        }
    }
    return rows[a_length % 3][b_length];
}

const char *kiln_nearest_word(const char *word, const char *const *candidates, size_t count) {
    size_t length = strlen(word);
    const char *nearest = NULL;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < count && length <= LONGEST_WORD; i++) {
        size_t other = strlen(candidates[i]);
        if (other > LONGEST_WORD) continue;
        int64_t distance = edit_distance(word, length, candidates[i], other);
        bool is_start = length >= 4 && !strncmp(word, candidates[i], length);
        if (distance < least && (is_start || distance <= kiln_max(1, (int64_t)length / 3))) {
            least = distance;
            nearest = candidates[i];
        }
    }
    return nearest;
}
