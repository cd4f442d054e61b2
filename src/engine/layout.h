/* The fixed parts of an engine file. Private to src/engine. They never change. */
#ifndef KILN_ENGINE_LAYOUT_H
#define KILN_ENGINE_LAYOUT_H

#include <stdint.h>

/* A transfer that strips the high bit or converts line ends changes these bytes. */
#define KILN_FILE_MAGIC                                                                            \
    { 0x89, 'K', 'I', 'L', 'N', '\r', '\n', 0x1a }

enum { KILN_FILE_VERSION = 1, KILN_SECTION_VERSION = 1, KILN_SECTION_REQUIRED = 1 };
/* Weights of up to this many bytes hold the shapes that opening reads, so opening checks them. */
enum { KILN_LARGEST_SMALL_WEIGHT = 512 };

typedef struct kiln_file_prefix {
    uint8_t magic[8];
    uint32_t version;
    uint32_t section_count;
    uint64_t file_size;
    uint32_t crc; /* Of the prefix, with 0 here, and the directory after it. */
    uint32_t reserved;
} kiln_file_prefix;

typedef struct kiln_section_entry {
    char tag[4];
    uint16_t version, flags;
    uint32_t crc;
    uint32_t reserved;
    uint64_t offset, size;
} kiln_section_entry;

_Static_assert(sizeof(kiln_file_prefix) == 32 && sizeof(kiln_section_entry) == 32, "no padding");

typedef enum kiln_section {
    KILN_SECTION_TARGET,
    KILN_SECTION_TABLE,
    KILN_SECTION_GRAPH,
    KILN_SECTION_CACHE,
    KILN_SECTION_RECIPE,
    KILN_SECTION_WEIGHTS,
    KILN_SECTION_COUNT
} kiln_section;

static inline const char *kiln_section_tag(kiln_section section) {
    static const char *const tags[] = {"TRGT", "WTAB", "GRPH", "CACH", "RCPE", "WGTS"};
    return tags[section];
}

#endif
