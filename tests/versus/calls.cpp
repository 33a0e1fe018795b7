// What the C++ API, asynchronous calls and groups cost or save, beside blocking C calls on the same communicator.
// The ways being compared take turns. A figure is the median over turns of the slower rank's time.
#include <oneapi/ccl.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>

using Nanoseconds = std::chrono::duration<double, std::nano>;
using Way = std::function<double()>;

static void ok(onecclResult_t result) {
  if (result != onecclSuccess) throw std::runtime_error(onecclGetLastError(nullptr));
}

template <class Work> static double timed(Work work) {
  const auto begin = std::chrono::steady_clock::now();
  work();
  return Nanoseconds(std::chrono::steady_clock::now() - begin).count();
}

struct Bench {
  ccl::communicator comm = ccl::preview::create_communicator();
  onecclComm_t handle = comm.get_native();
  std::vector<float> in, out;
  bool has_missed = false;

  std::vector<double> compare(size_t elements, int turns, const std::vector<Way>& ways) {
    in.assign(elements, comm.rank() + 1.0f);
    std::vector<std::vector<double>> times(ways.size());
    for (int turn = 0; turn < turns; turn++) {
      for (size_t way = 0; way < ways.size(); way++) {
        out.assign(elements, 0);
        ok(onecclBarrier(handle, nullptr));
        times[way].push_back(ways[way]());
        const float sum = comm.size() * (comm.size() + 1) / 2;
        if (size_t(std::count(out.begin(), out.end(), sum)) != elements) throw std::runtime_error("a wrong result");
      }
    }
    std::vector<double> medians;
    for (auto& it : times) {
      ccl::allreduce(it.data(), it.data(), it.size(), ccl::reduction::max, comm).wait();
      std::sort(it.begin(), it.end());
      medians.push_back(it[turns / 2]);
    }
    return medians;
  }

  template <class... Values> void report(bool is_met, const char* format, Values... values) {
    has_missed |= !is_met;
    if (comm.rank() == 0) printf(format, values...), puts(is_met ? "" : "  MISSED");
  }

  void in_c(size_t start, size_t count) {
    ok(onecclAllReduce(&in[start], &out[start], count, onecclFloat32, onecclSum, handle, nullptr));
  }

  ccl::event in_cpp(size_t start, size_t count) {
    return ccl::allreduce(&in[start], &out[start], count, ccl::reduction::sum, comm);
  }

  void cpp() {
    constexpr int kCalls = 100;
    report(true, "%s", "Target: ccl::allreduce(...).wait() within 100 ns of the blocking C call");
    for (const size_t count : {2, 64, 1024, 8192}) {
      const auto each = [](auto call) {
        return [=] { return timed([&] { for (int i = 0; i < kCalls; i++) call(); }) / kCalls; };
      };
      const auto ns = compare(count, 301, {each([&] { in_c(0, count); }), each([&] { in_cpp(0, count).wait(); })});
      report(ns[1] - ns[0] <= 100, "%9zu bytes: C %6.0f ns, C++ %6.0f ns, %+5.0f ns", 4 * count, ns[0], ns[1],
             ns[1] - ns[0]);
    }
  }

  void overlap() {
    report(true, "%s", "Target: 90% of an asynchronous allreduce is hidden while the caller sleeps");
    for (const size_t count : {4 << 20, 16 << 20}) {
      double alone = 0;
      const Way blocking = [&] { return alone = timed([&] { in_c(0, count); }); };
      const Way asleep = [&] {
        ccl::event event;
        const double starting = timed([&] { event = in_cpp(0, count); });
        std::this_thread::sleep_for(Nanoseconds(2 * alone));
        return starting + timed([&] { event.wait(); });
      };
      const auto ns = compare(count, 21, {blocking, asleep});
      const double hidden = 100 * (1 - ns[1] / ns[0]);
      report(hidden >= 90, "%9zu bytes: blocking %6.0f us, in start and wait %6.0f us, %5.1f%% hidden", 4 * count,
             ns[0] / 1000, ns[1] / 1000, hidden);
    }
  }

  void group() {
    constexpr size_t kCalls = 200;
    report(true, "%s", "Target: a group of 200 small allreduces is 3x faster than 200 calls");
    for (const size_t count : {1, 4, 16, 64}) {
      const auto all = [&](bool is_grouped, auto call) {
        return [=] {
          return timed([&] {
            if (is_grouped) ccl::group_start();
            for (size_t i = 0; i < kCalls; i++) call(i * count);
            if (is_grouped) ccl::group_end();
          });
        };
      };
      const auto c = [&](size_t start) { in_c(start, count); };
      const auto cpp = [&](size_t start) { in_cpp(start, count); };
      const auto ns = compare(kCalls * count, 1001, {all(false, c), all(true, c), all(true, cpp)});
      report(ns[0] >= 3 * std::max(ns[1], ns[2]),
             "%9zu bytes: calls %5.1f us, group in C %5.1f us (%.2fx), in C++ %5.1f us (%.2fx)", 4 * count,
             ns[0] / 1000, ns[1] / 1000, ns[0] / ns[1], ns[2] / 1000, ns[0] / ns[2]);
    }
  }
};

int main(int argc, char** argv) {
  const std::map<std::string, void (Bench::*)()> parts = {
      {"cpp", &Bench::cpp}, {"overlap", &Bench::overlap}, {"group", &Bench::group}};
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names = {"cpp", "overlap", "group"};
  Bench bench;
  for (const auto& name : names) {
    if (!parts.count(name)) return fprintf(stderr, "%s is not cpp, overlap or group\n", name.c_str()), 2;
    (bench.*parts.at(name))();
  }
  // The launcher ends the others when a rank fails, so all wait until the figures are out.
  fflush(stdout);
  ccl::barrier(bench.comm).wait();
  return bench.has_missed;
}
