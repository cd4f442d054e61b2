/* The stand-in for NVRTC gives a kernel's whole source in place of its code: after this mark and
 * the target's number, and for a cubin after the four bytes that start an ELF file. */
#ifndef KILN_TESTS_STAND_IN_IMAGE_H
#define KILN_TESTS_STAND_IN_IMAGE_H

#define SOURCE_MARK "// stand-in source for sm_"

#endif
