// Memory is really handed out and counted. Its pages cost nothing until they are written.
#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

#include "null_gpu.h"

namespace {
constexpr size_t kPage = 2 * kMiB;
constexpr size_t kLargestCopy = kMiB;  // a larger copy is skipped, so that it writes no page
using Ranges = std::map<char*, size_t>;

std::mutex lock;
Ranges on_device, pinned;
size_t used = 0;

char* map_pages(void* where, size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return static_cast<char*>(mmap(where, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
}

// Addresses only go up. The allocator breaks ties by address, so runs then repeat.
char* device_addresses(size_t bytes) {
  static char* next = reinterpret_cast<char*>(0x200000000000);
  char* start = map_pages(next, bytes);
  next += (bytes + kPage - 1) / kPage * kPage;
  on_device[start] = bytes;
  return start;
}

bool contains(const Ranges& ranges, const void* address) {
  auto after = ranges.upper_bound((char*)address);
  return after != ranges.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

bool take(size_t bytes) {
  if (bytes > capacity() - used) return false;
  used += bytes;
  return true;
}

cudaError_t copy(void* to, const void* from, size_t bytes) {
  if (bytes <= kLargestCopy) memmove(to, from, bytes);
  return cudaSuccess;
}
}  // namespace

extern "C" {
cudaError_t cudaMalloc(void** out, size_t bytes) {
  std::lock_guard guard(lock);
  has_context = true;
  if (!take(bytes)) return last_error = cudaErrorMemoryAllocation;
  *out = device_addresses(bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  std::lock_guard guard(lock);
  if (auto range = on_device.extract(static_cast<char*>(address))) {
    munmap(address, range.mapped());
    used -= range.mapped();
  }
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** out, size_t bytes, unsigned) {
  std::lock_guard guard(lock);
  char* start = map_pages(nullptr, bytes + 1);
  pinned[start] = bytes;
  *out = start;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* address) {
  std::lock_guard guard(lock);
  *out = {};
  if (contains(on_device, address)) out->type = cudaMemoryTypeDevice;
  if (contains(pinned, address)) out->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = capacity();
  *free = capacity() - used;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  log_call("cudaMemcpy");
  return copy(to, from, bytes);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  bool is_pinned;
  {
    std::lock_guard guard(lock);
    is_pinned = contains(pinned, to) || contains(pinned, from);
  }
  const char* name = "copy on the device";
  if (kind == cudaMemcpyHostToDevice) name = is_pinned ? "pinned upload" : "pageable upload";
  if (kind == cudaMemcpyDeviceToHost) name = is_pinned ? "pinned download" : "pageable download";
  log_call(name, stream);
  return copy(to, from, bytes);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  log_call("kernel", stream);
  if (bytes <= kLargestCopy) memset(to, value, bytes);
  return cudaSuccess;
}

// Expandable segments use the driver's virtual memory, which comes out of the same capacity.
int cuMemAddressReserve(char** out, size_t bytes) {
  std::lock_guard guard(lock);
  *out = device_addresses(bytes);
  return 0;
}

int cuMemCreate(uint64_t* handle, size_t bytes) {
  std::lock_guard guard(lock);
  *handle = bytes;
  return take(bytes) ? 0 : cudaErrorMemoryAllocation;
}

int cuMemRelease(uint64_t handle) {
  std::lock_guard guard(lock);
  used -= handle;
  return 0;
}

int cuMemGetAllocationGranularity(size_t* out) {
  *out = kPage;
  return 0;
}
}
