/* CRC-32C (Castagnoli). */
#ifndef KILN_BASE_CRC32C_H
#define KILN_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Start with `crc` 0; pass a result back in to continue over more bytes. Thread-safe. */
uint32_t kiln_crc32c(uint32_t crc, const void *data, size_t size);

#endif
