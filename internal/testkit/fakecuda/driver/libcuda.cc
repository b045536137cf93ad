// This file is a libcuda.so.1 for tests, which runs the kernels' own source on the CPU. It implements only the calls
// that Assay makes. Fresh device memory is filled with NaN, and lies between guard pages.

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <deque>
#include <functional>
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
  const Entry *kernel;
};

// A graph's node is a launch, with a copy of its arguments.
struct CUgraphNode_st {
  CUfunction function;
  unsigned firstBlock, blocks, threads, sharedBytes;
  std::vector<float4> description;
  std::vector<CUgraphNode> after;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::vector<CUgraphNode_st> launches;
};

// A stream's work waits in a queue until the host waits for it, so that reusing pinned memory too early shows.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  size_t done;
};
struct CUevent_st {
  CUstream stream;
  size_t position;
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
std::map<CUcontext, std::set<CUstream>> streams;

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

// count appends a line to the file "traffic", which says what has crossed the bus, or how many kernels were launched.
void count(const char *what, size_t amount) {
  static std::ofstream traffic(settingPath("traffic"), std::ios::app);
  traffic << what + (" " + std::to_string(amount) + "\n") << std::flush;
}

void runUntil(CUstream stream, size_t position) {
  for (; stream->done < position; stream->done++, stream->queue.pop_front()) stream->queue.front()();
}

void drain(CUstream stream) { runUntil(stream, stream->done + stream->queue.size()); }

// describe checks a launch's settings, and copies its arguments.
bool describe(CUgraphNode_st &launch, const CUDA_KERNEL_NODE_PARAMS &p) {
  const Entry &kernel = *p.func->kernel;
  launch = {p.func, *static_cast<unsigned *>(p.kernelParams[1]), p.gridDimX, p.blockDimX, p.sharedMemBytes};
  launch.description.resize(kernel.descriptionBytes / sizeof(float4) + 1);
  memcpy(launch.description.data(), p.kernelParams[0], kernel.descriptionBytes);
  return p.gridDimX > 0 && p.blockDimX > 0 && p.blockDimX <= kernel.mostThreads && p.sharedMemBytes <= 48 << 10 &&
         p.gridDimY * p.gridDimZ * p.blockDimY * p.blockDimZ == 1;
}

// execute runs a launch. As on a real device, a kernel's failure is reported by a later call.
void execute(const CUgraphNode_st &launch) {
  record(launch.function->name);
  block::kernel = launch.function->kernel, block::description = launch.description.data();
  block::firstBlock = launch.firstBlock, gridDim.x = launch.blocks, blockDim.x = launch.threads;
  dynamicShared = reinterpret_cast<float4 *>(mapGuarded(launch.sharedBytes));
  for (unsigned left = launch.blocks; left > 0 && !current->failure; left--) {
    blockIdx.x = left - 1;
    if (!block::run(launch.sharedBytes)) current->failure = CUDA_ERROR_LAUNCH_FAILED;
  }
  unmapGuarded(reinterpret_cast<size_t>(dynamicShared), launch.sharedBytes);
  if (setting("fail", 0)) current->failure = CUDA_ERROR_ILLEGAL_ADDRESS;
}

// schedule appends a node to the launches, after the nodes that it waits for.
void schedule(CUgraphNode node, std::set<CUgraphNode> &scheduled, std::vector<CUgraphNode_st> &launches) {
  if (!scheduled.insert(node).second) return;
  for (CUgraphNode earlier : node->after) schedule(earlier, scheduled, launches);
  launches.push_back(*node);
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
  return *function = new CUfunc_st{name, static_cast<const Entry *>(kernel)}, CUDA_SUCCESS;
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
  for (CUstream stream : streams[current]) drain(stream);
  if (!allocations.count(at) || !isOwn(at, 1)) abort();
  unmapGuarded(at, allocations[at].bytes);
  current->usedBytes -= allocations[at].bytes;
  return allocations.erase(at), CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **at, size_t bytes) { return *at = malloc(bytes), CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *at) { return free(at), CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  IN_CONTEXT;
  return streams[current].insert(*stream = new CUstream_st{}), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  IN_CONTEXT;
  return streams[current].erase(stream), delete stream, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) { return *event = new CUevent_st{}, CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float *milliseconds, CUevent, CUevent) { return *milliseconds = 1, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  IN_CONTEXT;
  return *event = {stream, stream->done + stream->queue.size()}, CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  IN_CONTEXT;
  return event->stream && event->stream->done < event->position ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  IN_CONTEXT;
  if (event->stream) runUntil(event->stream, event->position);
  return current->failure;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  IN_CONTEXT;
  return stream->queue.push_back([awaited = *event] { runUntil(awaited.stream, awaited.position); }), CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t words, CUstream stream) {
  IN_CONTEXT;
  if (!isOwn(to, 4 * words)) return CUDA_ERROR_INVALID_VALUE;
  return stream->queue.push_back([=] { std::fill_n(reinterpret_cast<unsigned *>(to), words, word); }), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  if (!isOwn(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
  count("up", bytes);
  return stream->queue.push_back([=] { memcpy(reinterpret_cast<void *>(to), from, bytes); }), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  if (!isOwn(to, bytes) || !isOwn(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  stream->queue.push_back([=] { memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  if (!isOwn(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  count("down", bytes);
  stream->queue.push_back([=] {
    memcpy(to, reinterpret_cast<void *>(from), bytes);
    static_cast<char *>(to)[2] ^= setting("flip_bits", 0);
  });
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned gridY, unsigned gridZ, unsigned threads,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void **arguments,
                        void **) {
  IN_CONTEXT;
  CUgraphNode_st launch;
  if (!describe(launch, {function, blocks, gridY, gridZ, threads, blockY, blockZ, sharedBytes, arguments})) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  count("launches", 1);
  return stream->queue.push_back([=] { execute(launch); }), CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) { return *graph = new CUgraph_st, CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *launch) {
  *node = &graph->nodes.emplace_back();
  if (!describe(**node, *launch)) return CUDA_ERROR_INVALID_VALUE;
  return (*node)->after.assign(after, after + count), CUDA_SUCCESS;
}

// Every node runs as late as the graph allows, so that a missing dependency shows.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) {
  std::set<CUgraphNode> scheduled;
  *ready = new CUgraphExec_st;
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); node++) {
    schedule(&*node, scheduled, (*ready)->launches);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  IN_CONTEXT;
  count("launches", ready->launches.size());
  stream->queue.push_back([=] { std::for_each(ready->launches.begin(), ready->launches.end(), execute); });
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  IN_CONTEXT;
  for (CUstream stream : streams[current]) drain(stream);
  return delete ready, CUDA_SUCCESS;
}
