// What the parts of the null GPU share. A function that no part defines only returns 0, which
// means success: on_null_gpu.py generates those.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdlib>

constexpr size_t kMiB = 1 << 20;

extern bool has_context;
extern thread_local cudaError_t last_error;

size_t capacity();
// Keeps one line about a call on a stream or an event, while a program has asked for the log.
void log_call(const char* name, const void* stream = nullptr, const void* event = nullptr);

inline int new_handle(void* out) {
  *static_cast<void**>(out) = calloc(1, 64);
  return 0;
}
