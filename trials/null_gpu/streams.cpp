// Streams and events do nothing. A program can ask for a log of torch's calls on them.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "null_gpu.h"

namespace {
std::mutex lock;
std::string calls;
std::atomic<bool> is_logging = false, is_busy = false;

struct Launch {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};
thread_local Launch next_launch;

cudaError_t logged(const char* name, const void* stream = nullptr, const void* event = nullptr) {
  log_call(name, stream, event);
  return cudaSuccess;
}
}  // namespace

void log_call(const char* name, const void* stream, const void* event) {
  if (!is_logging) return;
  std::lock_guard guard(lock);
  calls += std::string(name) + "," + std::to_string((size_t)stream) + "," +
           std::to_string((size_t)event) + "\n";
}

extern "C" {
void null_gpu_start_log() {
  std::lock_guard guard(lock);
  calls.clear();
  is_logging = true;
}

// One line for each call: its name, its stream and its event.
const char* null_gpu_stop_log() {
  is_logging = false;
  return calls.c_str();
}

// While the GPU is busy, every query says that the work has not finished.
void null_gpu_set_busy(bool busy) { is_busy = busy; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* out, unsigned flags) {
  has_context = true;
  new_handle(out);
  *reinterpret_cast<unsigned*>(*out) = flags;
  return cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* out) {
  *out = stream ? *reinterpret_cast<unsigned*>(stream) : cudaStreamDefault;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned flags, int) {
  return cudaStreamCreateWithFlags(out, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned) {
  return static_cast<cudaError_t>(new_handle(out));
}

cudaError_t cudaEventCreate(cudaEvent_t* out) { return cudaEventCreateWithFlags(out, 0); }

cudaError_t cudaDeviceSynchronize() { return logged(__func__); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return logged(__func__, stream); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return logged(__func__, nullptr, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return logged(__func__, stream, event);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return logged(__func__, stream, event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  log_call(__func__, nullptr, event);
  return is_busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  log_call(__func__, stream);
  return is_busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  *milliseconds = 50;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* out) {
  *out = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* out,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, out);
}

// `kernel<<<...>>>` pushes its configuration, pops it, and then launches.
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  next_launch = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  *grid = next_launch.grid;
  *block = next_launch.block;
  *shared = next_launch.shared;
  *stream = next_launch.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return logged("kernel", stream);
}

cudaError_t __cudaLaunchKernel(void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return logged("kernel", stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void*, void**) {
  return logged("kernel", launch->stream);
}

// The null GPU does not copy these bytes. It only logs whether the host would wait for them.
cudaError_t cudaMemcpy2DAsync(void* to, size_t, const void*, size_t, size_t, size_t,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(to, to, 0, kind, stream);
}

cudaError_t cudaMemcpyToSymbol(const void*, const void*, size_t, size_t, cudaMemcpyKind) {
  return logged("cudaMemcpy");
}
}
