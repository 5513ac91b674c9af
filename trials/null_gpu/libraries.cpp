// cuBLAS, cuDNN, NVRTC and NCCL.
// cuDNN asks for no workspace here, where the real library often does.
#include <cstdint>
#include <cstring>

#include "null_gpu.h"

namespace {
// The names are those of cudnnConvolutionFwdAlgoPerf_t.
struct Algorithm {
  int algo, status;
  float time;
  size_t memory;
  int determinism, mathType, reserved[3];
};

int one_algorithm(int* count, Algorithm* found) {
  *count = 1;
  *found = {.algo = 1, .determinism = 1};
  return 0;
}

int no_bytes(size_t* out) {
  *out = 0;
  return 0;
}
using P = void*;
}  // namespace

extern "C" {
int cublasCreate_v2(P out) { return new_handle(out); }
int cublasLtCreate(P out) { return new_handle(out); }

int cublasLtMatmulAlgoGetHeuristic(P, P, P, P, P, P, P, int, P, int* count) {
  *count = 1;
  return 0;
}

int cudnnCreate(P out) { return new_handle(out); }
int cudnnCreateTensorDescriptor(P out) { return new_handle(out); }
int cudnnCreateFilterDescriptor(P out) { return new_handle(out); }
int cudnnCreateConvolutionDescriptor(P out) { return new_handle(out); }
const char* cudnnGetErrorString() { return "the null GPU has no such part of cuDNN"; }

int cudnnGetConvolutionForwardAlgorithm_v7(P, P, P, P, P, int, int* count, Algorithm* found) {
  return one_algorithm(count, found);
}

int cudnnGetConvolutionBackwardDataAlgorithm_v7(P, P, P, P, P, int, int* count, Algorithm* found) {
  return one_algorithm(count, found);
}

int cudnnGetConvolutionBackwardFilterAlgorithm_v7(P, P, P, P, P, int, int* count,
                                                  Algorithm* found) {
  return one_algorithm(count, found);
}

int cudnnGetConvolutionForwardWorkspaceSize(P, P, P, P, P, int, size_t* out) {
  return no_bytes(out);
}

int cudnnGetConvolutionBackwardDataWorkspaceSize(P, P, P, P, P, int, size_t* out) {
  return no_bytes(out);
}

int cudnnGetConvolutionBackwardFilterWorkspaceSize(P, P, P, P, P, int, size_t* out) {
  return no_bytes(out);
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(P, int, int, P, P, P, P, P,
                                                             size_t* out) {
  return no_bytes(out);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(P, int, int, P, P, P, P, P, P, P,
                                                      size_t* out) {
  return no_bytes(out);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(P, int, int, P, P, size_t* out) {
  return no_bytes(out);
}

int nvrtcGetCUBINSize(P, size_t* out) { return no_bytes(out); }
int nvrtcGetPTXSize(P, size_t* out) { return no_bytes(out); }

int nvrtcVersion(int* major, int* minor) {
  *major = CUDART_VERSION / 1000;
  *minor = 0;
  return 0;
}

int ncclCommInitRank(P out) { return new_handle(out); }
int ncclCommInitRankConfig(P out) { return new_handle(out); }
const char* ncclGetErrorString() { return "error on the null GPU"; }
const char* ncclGetLastError() { return ""; }

int ncclGetVersion(int* out) {
  *out = 23007;
  return 0;
}

int ncclCommGetAsyncError(P, int* error) {
  *error = 0;
  return 0;
}
}
