// The driver and NVML, as far as torch and Triton ask them for answers.
#include <dlfcn.h>

#include <cstdint>

#include "null_gpu.h"

namespace {
int answer(auto* out, auto value) {
  *out = value;
  return 0;
}
}  // namespace

extern "C" {
int cuInit() { return 0; }
int cuDriverGetVersion(int* out) { return answer(out, CUDART_VERSION); }
int cuDeviceGet(int* out) { return answer(out, 0); }
int cuCtxGetDevice(int* out) { return answer(out, 0); }
int cuCtxGetCurrent(intptr_t* out) { return answer(out, has_context); }
int cuModuleLoad(intptr_t* out) { return answer(out, 1); }
int cuModuleLoadData(intptr_t* out) { return answer(out, 1); }
int cuModuleGetFunction(intptr_t* out) { return answer(out, 1); }
int cuPointerGetAttribute(void** out, int, void* address) { return answer(out, address); }
int cuGetErrorString(int, const char** out) { return answer(out, "error on the null GPU"); }

int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) {
  *flags = 0;
  return answer(is_active, has_context);
}

int cuLaunchKernel(void*, int, int, int, int, int, int, int, cudaStream_t stream) {
  log_call("kernel", stream);
  return 0;
}

// The driver numbers its attributes as the runtime does.
int cuDeviceGetAttribute(int* out, cudaDeviceAttr attribute) {
  return cudaDeviceGetAttribute(out, attribute, 0);
}

int cuFuncGetAttribute(int* out, int attribute) {
  constexpr int kMostThreads = 0, kRegisters = 4;
  return answer(out, attribute == kMostThreads ? 1024 : attribute == kRegisters ? 32 : 0);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *out = found ? found : reinterpret_cast<void*>(cuInit);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, out, 0, flags, status);
}

int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2() { return 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return 0; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return 0; }
int nvmlDeviceGetGpuFabricInfoV() { return 3; }  // not supported
int nvmlDeviceGetCount_v2(unsigned* out) { return answer(out, 1); }
int nvmlSystemGetCudaDriverVersion_v2(int* out) { return answer(out, CUDART_VERSION); }
int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count) { return answer(count, 0); }
}
