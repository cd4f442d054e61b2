/* Standing between the library and a function that the linker was told to --wrap. */
#ifndef KILN_TESTS_WRAP_H
#define KILN_TESTS_WRAP_H

/* Starts the definition of the stand-in, in which REAL(name) is the function itself. */
#define WRAP(result, name, parameters)                                                             \
    __typeof__(name) __real_##name, __wrap_##name;                                                 \
    result __wrap_##name parameters
#define REAL(name) __real_##name

#endif
