// What the CUDA runtime costs for the cases of the runtime benchmark. The workloads are those of
// ../common/workloads.rs.
// Usage: nvcc -O2 -arch=native cuda_runtime.cu -o cuda_runtime && ./cuda_runtime
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define CUDA(call)                                                        \
  do {                                                                    \
    if (cudaError_t error = (call)) {                                     \
      std::fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error)); \
      std::exit(1);                                                       \
    }                                                                     \
  } while (0)

using Words = std::vector<uint32_t>;

constexpr size_t RANGE = 256;  // Words that one block of `increment` touches.
constexpr size_t TRANSFER = 1 << 30;
constexpr int LAUNCHES = 10000;
constexpr int RUNS = 10;  // Of a dispatch case. The first is not timed.
constexpr int ROUND_TRIPS = 1000;

static cudaStream_t stream;

__global__ void increment(uint32_t *counters) { counters[threadIdx.x + blockIdx.x * blockDim.x] += 1; }

static void finish() { CUDA(cudaStreamSynchronize(stream)); }

static void copy(void *to, const void *from, size_t bytes) {
  CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

static void report(const char *name, bool right, double value, const char *unit) {
  if (!right) {
    std::fprintf(stderr, "%s: wrong result\n", name);
    std::exit(1);
  }
  std::printf("%s %.3f %s\n", name, value, unit);
}

// The median wall time of `work`, which runs `repeats + 1` times.
template <class Work> static double median_seconds(int repeats, Work work) {
  std::vector<double> times;
  work();
  for (int i = 0; i < repeats; i++) {
    auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

template <class Launch> static void time_launches(const char *name, uint32_t *device, Launch launch) {
  CUDA(cudaMemsetAsync(device, 0, 4 * RANGE, stream));
  double seconds = median_seconds(RUNS - 1, [&] {
    launch();
    finish();
  });
  Words counters(RANGE);
  copy(counters.data(), device, 4 * RANGE);
  finish();
  report(name, counters == Words(RANGE, RUNS * LAUNCHES), 1e6 * seconds / LAUNCHES, "us/launch");
}

static void chains(uint32_t *device) {
  auto chain = [&] {
    for (int i = 0; i < LAUNCHES; i++) increment<<<1, RANGE, 0, stream>>>(device);
  };
  time_launches("chain", device, chain);

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  chain();
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&replay, graph));
  time_launches("chain_replay", device, [&] { CUDA(cudaGraphLaunch(replay, stream)); });
}

static Words pattern(size_t words, uint32_t seed) {
  Words data(words);
  std::iota(data.begin(), data.end(), seed);
  return data;
}

static void round_trip(uint32_t *device) {
  Words message = pattern(4 * RANGE, 0);
  double seconds = median_seconds(ROUND_TRIPS, [&] {
    copy(device, message.data(), 4 * message.size());
    increment<<<4, RANGE, 0, stream>>>(device);
    copy(message.data(), device, 4 * message.size());
    finish();
  });
  report("round_trip", message == pattern(message.size(), ROUND_TRIPS + 1), 1e6 * seconds, "us");
}

static void transfers(const char *upload, const char *download, uint32_t *device, uint32_t *host, uint32_t seed) {
  auto rate = [](void *to, const void *from) {
    return TRANSFER / 1e9 / median_seconds(5, [&] {
      copy(to, from, TRANSFER);
      finish();
    });
  };
  uint32_t *end = host + TRANSFER / 4;
  std::iota(host, end, seed);
  double up = rate(device, host);
  std::fill(host, end, 0);
  double down = rate(host, device);
  bool right = true;
  for (size_t i = 0; i < TRANSFER / 4; i++) right &= host[i] == seed + i;
  report(upload, right, up, "GB/s");
  report(download, right, down, "GB/s");
}

// Keeps 256 buffers of 1 KiB to 4 MiB alive, and times replacing random ones.
static void alloc_free() {
  struct Buffer {
    uint32_t *start;
    size_t words;
  };
  uint64_t state = 1;
  auto random = [&] { return (state = state * 6364136223846793005u + 1) >> 33; };
  auto allocate = [&](Buffer &buffer) {
    buffer.words = RANGE + random() % (1 << 20);
    CUDA(cudaMallocAsync(&buffer.start, 4 * buffer.words, stream));
  };
  std::vector<Buffer> live(256);
  std::for_each(live.begin(), live.end(), allocate);
  double seconds = median_seconds(5, [&] {
    for (int i = 0; i < LAUNCHES; i++) {
      Buffer &buffer = live[random() % 256];
      CUDA(cudaFreeAsync(buffer.start, stream));
      allocate(buffer);
    }
  });

  // Both ends of every buffer must hold what is written there.
  Words marks = pattern(2 * live.size(), 1), found(marks.size());
  auto end = [&](size_t i) { return live[i / 2].start + i % 2 * (live[i / 2].words - 1); };
  for (size_t i = 0; i < marks.size(); i++) copy(end(i), &marks[i], 4);
  for (size_t i = 0; i < marks.size(); i++) copy(&found[i], end(i), 4);
  finish();
  report("alloc_free", found == marks, 1e9 * seconds / LAUNCHES, "ns");
}

int main() {
  uint32_t *device, *pinned;
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaMalloc(&device, TRANSFER));
  CUDA(cudaMallocHost(&pinned, TRANSFER));
  Words pageable(TRANSFER / 4);

  chains(device);
  round_trip(device);
  transfers("upload_pageable", "download_pageable", device, pageable.data(), 1);
  transfers("upload_pinned", "download_pinned", device, pinned, 2);
  alloc_free();
}
