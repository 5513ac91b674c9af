// What the runtime says about the card. NULL_GPU_SM and NULL_GPU_MIB choose the card.
#include <cstring>
#include <map>

#include "null_gpu.h"

bool has_context = false;
thread_local cudaError_t last_error = cudaSuccess;

namespace {
struct Architecture {
  int processors, threads_each, blocks_each;
  size_t shared_each;
};

// A T4, an A100, an A10G, an L4, an H100 and an RTX 5090.
const std::map<int, Architecture> kArchitectures = {
    {75, {40, 1024, 16, 65536}},  {80, {108, 2048, 32, 167936}}, {86, {80, 1536, 16, 102400}},
    {89, {58, 1536, 24, 102400}}, {90, {132, 2048, 32, 233472}}, {120, {170, 1536, 24, 102400}},
};

int sm() { return atoi(getenv("NULL_GPU_SM")); }
}  // namespace

size_t capacity() { return atol(getenv("NULL_GPU_MIB")) * kMiB; }

extern "C" {
cudaError_t cudaGetDeviceCount(int* out) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  *out = !visible || (*visible && *visible != '-');
  return *out ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  const Architecture& architecture = kArchitectures.at(sm());
  *card = {};
  strcpy(card->name, "Null GPU");
  card->major = sm() / 10;
  card->minor = sm() % 10;
  card->totalGlobalMem = capacity();
  card->multiProcessorCount = architecture.processors;
  card->maxThreadsPerMultiProcessor = architecture.threads_each;
  card->maxBlocksPerMultiProcessor = architecture.blocks_each;
  card->sharedMemPerMultiprocessor = architecture.shared_each;
  card->sharedMemPerBlockOptin = architecture.shared_each - (sm() >= 80 ? 1024 : 0);
  card->sharedMemPerBlock = 49152;
  card->warpSize = 32;
  card->maxThreadsPerBlock = card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024;
  card->maxThreadsDim[2] = 64;
  card->maxGridSize[0] = 2147483647;
  card->maxGridSize[1] = card->maxGridSize[2] = 65535;
  card->regsPerBlock = card->regsPerMultiprocessor = 65536;
  card->l2CacheSize = 40 * kMiB;
  card->unifiedAddressing = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* out, cudaDeviceAttr attribute, int) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  *out = std::map<cudaDeviceAttr, int>{
      {cudaDevAttrMultiProcessorCount, card.multiProcessorCount},
      {cudaDevAttrComputeCapabilityMajor, card.major},
      {cudaDevAttrComputeCapabilityMinor, card.minor},
      {cudaDevAttrMaxGridDimX, card.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, card.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, card.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, card.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.sharedMemPerMultiprocessor},
      {cudaDevAttrWarpSize, card.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, card.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, card.maxThreadsPerMultiProcessor},
  }[attribute];
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void*) {
  *out = {};
  out->ptxVersion = out->binaryVersion = sm() == 89 ? 86 : sm();  // torch has no code for 89
  out->maxThreadsPerBlock = 1024;
  out->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out, const void*, int,
                                                                   size_t, unsigned) {
  *out = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* out, const void*, int, size_t) {
  *out = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* out) {
  *out = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int) {
  has_context = true;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* out) {
  *out = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* out) { return cudaDriverGetVersion(out); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorString(cudaError_t) { return "error on the null GPU"; }
const char* cudaGetErrorName(cudaError_t) { return "error on the null GPU"; }

void** __cudaRegisterFatBinary(void*) {
  static void* binary;
  return &binary;
}
}
