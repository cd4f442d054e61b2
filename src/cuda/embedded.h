/* The .cuh files below src/cuda, which build.cmake compiles in as text. */
#ifndef KILN_CUDA_EMBEDDED_H
#define KILN_CUDA_EMBEDDED_H

extern const int kiln_cuda_file_count;
extern const char *const kiln_cuda_file_names[]; /* Such as "kernels/prelude.cuh". */
extern const char *const kiln_cuda_file_texts[];
/* Changes with any of the texts, and so tells whether stored code came from them. */
extern const char kiln_cuda_files_digest[];

#endif
