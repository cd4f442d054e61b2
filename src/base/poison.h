/* Lets AddressSanitizer see overruns inside memory that Kiln hands out itself. Without it, these
 * do nothing. */
#ifndef KILN_BASE_POISON_H
#define KILN_BASE_POISON_H

#include <stddef.h>

#ifdef KILN_SANITIZE
#include <sanitizer/asan_interface.h>
enum { KILN_POISON_GAP = 16 };
#define kiln_poison __asan_poison_memory_region
#define kiln_unpoison __asan_unpoison_memory_region
#else
enum { KILN_POISON_GAP = 0 };
#define kiln_poison(memory, size) ((void)(memory), (void)(size))
#define kiln_unpoison kiln_poison
#endif

#endif
