#include "bench/gpu/timer.h"

#include <algorithm>
#include <map>
#include <memory>

namespace nibblas::bench {
namespace {

using gpu::check;

struct Replay {
  std::shared_ptr<CUgraphExec_st> graph;
  int calls = 0;
  std::vector<double> us;
  double cycles = 0, nanoseconds = 0;
};

std::shared_ptr<CUgraphExec_st> capture(cudaStream_t stream, const Contender& contender, int calls) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
  for (int call = 0; call < calls; ++call) contender.call(call % contender.copies);
  check(cudaStreamEndCapture(stream, &graph), "end a capture");
  const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph), "instantiate a graph");
  check(cudaGraphUpload(replay, stream), "upload a graph");
  return {replay, cudaGraphExecDestroy};
}

// One for the life of the process. With a new stream for each race, a launch that does not start early takes
// 0.2 us or more longer on an H200, which slows the peers and not us.
cudaStream_t stream_of_device(int device) {
  static std::map<int, cudaStream_t> streams;
  cudaStream_t& stream = streams[device];
  if (stream == nullptr) check(cudaStreamCreate(&stream), "create a stream");
  return stream;
}

}  // namespace

Timer::Timer(int device)
    : device_(device), scope_(device), stream_(stream_of_device(device)), stamps_(device, 2 * sizeof(Stamp)) {
  check(cudaEventCreate(&start_), "create an event");
  check(cudaEventCreate(&end_), "create an event");
}

Timer::~Timer() {
  cudaEventDestroy(end_);
  cudaEventDestroy(start_);
}

double Timer::elapsed_us(const std::function<void()>& work) {
  stamp(stamps_.data<Stamp>(), queue());
  check(cudaEventRecord(start_, stream_), "record an event");
  work();
  check(cudaEventRecord(end_, stream_), "record an event");
  stamp(stamps_.data<Stamp>() + 1, queue());
  check(cudaEventSynchronize(end_), "finish the timed work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_, end_), "read an event");
  return 1e3 * milliseconds;
}

std::vector<Timing> Timer::time(const std::vector<Contender>& contenders, Effort effort) {
  std::vector<Replay> replays(contenders.size());
  for (size_t i = 0; i < contenders.size(); ++i) {
    const Contender& contender = contenders[i];
    if (!contender.call) continue;
    for (int call = 0; call < effort.warm_ups; ++call) contender.call(0);
    const double once = elapsed_us([&] { contender.call(0); });
    const int calls =
        static_cast<int>(std::clamp<double>(effort.round_us / once, effort.least_calls, effort.most_calls));
    replays[i].calls = effort.least_calls == effort.most_calls ? calls : round_up(calls, contender.copies);
    replays[i].graph = capture(stream_, contender, replays[i].calls);
  }
  for (int round = 0; round < effort.rounds; ++round) {
    for (size_t turn = 0; turn < replays.size(); ++turn) {
      // The order reverses each round, since a contender inherits the heat of the one before.
      Replay& replay = replays[round % 2 == 0 ? turn : replays.size() - 1 - turn];
      if (!replay.graph) continue;
      replay.us.push_back(
          elapsed_us([&] { check(cudaGraphLaunch(replay.graph.get(), stream_), "replay a graph"); }) /
          replay.calls);
      std::array<Stamp, 2> stamps{};
      stamps_.download(stamps.data());
      replay.cycles += static_cast<double>(stamps[1].cycles - stamps[0].cycles);
      replay.nanoseconds += static_cast<double>(stamps[1].nanoseconds - stamps[0].nanoseconds);
    }
  }
  std::vector<Timing> timings;
  for (size_t i = 0; i < contenders.size(); ++i) {
    Timing& timing = timings.emplace_back(contenders[i].timing);
    std::vector<double>& us = replays[i].us;
    if (us.empty()) continue;
    std::ranges::sort(us);
    timing.median_us = us[us.size() / 2];
    timing.spread = (us.back() - us.front()) / timing.median_us;
    timing.clock_mhz = 1e3 * replays[i].cycles / replays[i].nanoseconds;
  }
  return timings;
}

Contender Timer::quickest(const std::vector<Contender>& contenders) {
  const std::vector<Timing> timings = time(contenders, kBrief);
  return contenders.at(std::ranges::min_element(timings, {}, &Timing::median_us) - timings.begin());
}

int copies_to_outgrow_l2(int64_t bytes, int device) {
  return static_cast<int>(
      std::clamp<int64_t>(ceil_div(3 * gpu::devices().at(device).l2_bytes, bytes), 1, 1024));
}

}  // namespace nibblas::bench
