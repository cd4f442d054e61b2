/* Guessing what a misspelt name was meant to be. */
#ifndef KILN_BASE_SPELLING_H
#define KILN_BASE_SPELLING_H

#include <stddef.h>

/* The candidate that `word` most likely misspells, or NULL if none is close. */
const char *kiln_nearest_word(const char *word, const char *const *candidates, size_t count);

#endif
