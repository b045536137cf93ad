// This file is a libcuda.so.1 for tests, which runs the kernels' own source on the CPU. It implements only the calls
// that Assay makes. Fresh device memory is filled with NaN, and lies between guard pages.

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <set>

#include "settings.h"
#include "threads.h"

#include "kernels.cu"

struct CUctx_st {
  CUresult failure;  // once set, every later call fails with it, as on a real device
  size_t usedBytes;
};
struct CUmod_st {
  std::string ptx;
};
struct CUfunc_st {
  std::string name;
  void (*kernel)(void *);
};

namespace {

constexpr size_t page = 4096;

struct Allocation {
  size_t bytes;
  CUcontext owner;
};

std::mutex turn;  // lets only one driver call run at a time
CUctx_st contexts[16];
thread_local CUcontext current;
std::map<CUdeviceptr, Allocation> allocations;

#define IN_CONTEXT                                   \
  std::lock_guard<std::mutex> held(turn);            \
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;   \
  if (current->failure) return current->failure

size_t totalBytes() { return setting("memory_mib", 1024) << 20; }
size_t wholePages(size_t bytes) { return (bytes + page - 1) / page * page; }

// mapGuarded allocates memory between two guard pages. The memory ends as close to the second guard page as an
// alignment of 16 bytes allows.
char *mapGuarded(size_t bytes) {
  void *mapping = mmap(nullptr, wholePages(bytes) + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *start = static_cast<char *>(mapping) + page;
  mprotect(start, wholePages(bytes), PROT_READ | PROT_WRITE);
  memset(start, 0xff, wholePages(bytes));
  return start + (wholePages(bytes) - bytes) / 16 * 16;
}

void unmapGuarded(size_t address, size_t bytes) {
  munmap(reinterpret_cast<void *>(address / page * page - page), wholePages(bytes) + 2 * page);
}

bool isOwn(CUdeviceptr at, size_t bytes) {
  auto after = allocations.upper_bound(at);
  if (after == allocations.begin()) return false;
  auto &[start, allocation] = *--after;
  return allocation.owner == current && at + bytes <= start + allocation.bytes;
}

// record creates a file whose name says that the current device has run the kernel.
void record(const std::string &kernel) {
  static std::set<std::string> seen;
  std::string name = "ran-" + std::to_string(current - contexts) + "-" + kernel;
  if (seen.insert(name).second) std::ofstream{settingPath(name)};
}

}  // namespace

CUresult cuInit(unsigned) { return setting("devices", 2) > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int *version) { return *version = 12000, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = setting("devices", 2), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int id) {
  *device = id;
  return id < setting("devices", 2) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return strncpy(name, "Stand-in", size), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return *bytes = totalBytes(), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return *uuid = {}, uuid->bytes[15] = device, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = &contexts[device];
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }

// The devices report different numbers of multiprocessors, so that the launch code chooses different tiles and splits
// for them.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = setting("capability", 75) / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = setting("capability", 75) % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = device % 2 ? 132 : 2, CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  IN_CONTEXT;
  return *module = new CUmod_st{static_cast<const char *>(image)}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  IN_CONTEXT;
  void *kernel = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  bool inPTX = module->ptx.find(std::string(".entry ") + name + "(") != std::string::npos;
  if (!kernel || !inPTX) return CUDA_ERROR_NOT_FOUND;
  return *function = new CUfunc_st{name, reinterpret_cast<void (*)(void *)>(kernel)}, CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  IN_CONTEXT;
  *total = totalBytes();
  return *free = *total - min(*total, current->usedBytes), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) {
  IN_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (current->usedBytes + bytes > totalBytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  *at = reinterpret_cast<CUdeviceptr>(mapGuarded(bytes));
  allocations[*at] = {bytes, current};
  return current->usedBytes += bytes, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr at) {
  IN_CONTEXT;
  if (!allocations.count(at) || !isOwn(at, 1)) abort();
  unmapGuarded(at, allocations[at].bytes);
  current->usedBytes -= allocations[at].bytes;
  return allocations.erase(at), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  IN_CONTEXT;
  if (!isOwn(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return memcpy(reinterpret_cast<void *>(to), from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  IN_CONTEXT;
  if (!isOwn(to, bytes) || !isOwn(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  IN_CONTEXT;
  if (!isOwn(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  memcpy(to, reinterpret_cast<void *>(from), bytes);
  static_cast<char *>(to)[2] ^= setting("flip_bits", 0);
  return CUDA_SUCCESS;
}

// As on a real device, a kernel's failure is reported by a later call.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned gridY, unsigned gridZ, unsigned threads,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream, void **arguments, void **) {
  IN_CONTEXT;
  CUdeviceptr description = *static_cast<CUdeviceptr *>(arguments[0]);
  if (blocks == 0 || threads == 0 || threads > block::maxThreads || gridY * gridZ * blockY * blockZ != 1 ||
      sharedBytes > 48 << 10 || !isOwn(description, 1)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  record(function->name);
  if (setting("fail", 0)) current->failure = CUDA_ERROR_ILLEGAL_ADDRESS;
  block::kernel = function->kernel, block::argument = reinterpret_cast<void *>(description);
  gridDim.x = blocks, blockDim.x = threads;
  dynamicShared = reinterpret_cast<float4 *>(mapGuarded(sharedBytes));
  for (unsigned left = blocks; left > 0 && !current->failure; left--) {
    blockIdx.x = left - 1;
    if (!block::run(sharedBytes)) current->failure = CUDA_ERROR_LAUNCH_FAILED;
  }
  unmapGuarded(reinterpret_cast<size_t>(dynamicShared), sharedBytes);
  return CUDA_SUCCESS;
}
