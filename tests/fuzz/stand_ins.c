/* What the linker puts in place of the library's own functions (--wrap). */
#include <stdlib.h>
#include <string.h>

#include "../c/check.h"
#include "../faults/wrap.h"
#include "base/arena.h"
#include "base/crc32c.h"
#include "base/file.h"

/* Every checksum is 0, as in the seeds, so that a changed file gets past them. */
WRAP(uint32_t, kiln_crc32c, (uint32_t crc, const void *data, size_t size)) {
    (void)crc;
    if (size) (void)((const volatile char *)data)[0], (void)((const volatile char *)data)[size - 1];
    return 0;
}

WRAP(void, kiln_file_unmap, (kiln_bytes mapping)) {
    if (mapping.size) free((void *)mapping.data);
}

/* ASan sees a read past the end of a file only if the file is on the heap. */
WRAP(kiln_error *, kiln_file_map, (const char *path, kiln_bytes *out_mapping)) {
    KILN_TRY(REAL(kiln_file_map)(path, out_mapping));
    if (!out_mapping->size) return NULL;
    uint8_t *copy = kiln_aligned_alloc(out_mapping->size);
    CHECK(copy);
    memcpy(copy, out_mapping->data, out_mapping->size);
    REAL(kiln_file_unmap)(*out_mapping);
    out_mapping->data = copy;
    return NULL;
}

WRAP(void, kiln_file_evict, (kiln_bytes part)) {
    (void)part;
}
