/* Named ranges for Nsight and other NVTX profilers. They nest, within one thread. Without such a
 * profiler or NVIDIA's NVTX library they do nothing. */
#ifndef KILN_BASE_NVTX_H
#define KILN_BASE_NVTX_H

void kiln_nvtx_begin(const char *name);
void kiln_nvtx_end(void);

#endif
