// Managed memory, for paged optimizers. A driver can move it to the host, so it takes no room here.
#include <sys/mman.h>

#include "null_gpu.h"

extern "C" {
cudaError_t cudaMallocManaged(void** out, size_t bytes, unsigned) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *out = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  return cudaSuccess;
}

cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t) {
  return cudaSuccess;
}
}
