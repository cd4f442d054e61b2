/* The CPU back end. */
#ifndef KILN_CPU_CPU_H
#define KILN_CPU_CPU_H

#include "runtime/backend.h"

extern const kiln_backend kiln_cpu_backend;

#endif
