/* The per-user cache of compiled kernels and timings. It only saves time, so what cannot be read or
 * written is passed over. Thread-safe, and safe across processes. */
#ifndef KILN_CUDA_DISK_H
#define KILN_CUDA_DISK_H

#include "base/text.h"

/* True, with the entry appended to `out`, if it is there and intact. */
bool kiln_cuda_disk_read(const char *kind, uint64_t key, kiln_text *out);
void kiln_cuda_disk_write(const char *kind, uint64_t key, const kiln_text *contents);

/* Waits until no other thread or process that shares the cache holds `key`. The result is for
 * kiln_cuda_disk_unlock(). */
int kiln_cuda_disk_lock(uint64_t key);
void kiln_cuda_disk_unlock(int lock);

#endif
