// Estimates hpu's speed on more cores than this machine has. It compiles a model for N threads,
// times each task on one core, and replays the pool's schedule for N workers.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <functional>
#include <numeric>
#include <queue>

#include <parton/parton.h>
#include <parton/zoo.h>

namespace {

using namespace parton;

// What the replay assumes. All times in this file are in microseconds.
// To start and end a job, for each doubling of the number of workers.
constexpr double barrier_per_doubling = 0.5;
constexpr double helping_cost = 0.1;  // To take a task from another worker's range.
constexpr double spin_time = 300;     // After this long without a job, a worker sleeps,
constexpr double waking_cost = 50;    // and each level of the tree of wake-ups takes this.

constexpr int rounds = 5;
constexpr double least_time_of_round = 50'000;
constexpr std::size_t listed_kernels = 20;

double wall_time() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(time).count();
}

// This thread's processor time, which leaves out other programs. It is too slow to read for each
// task.
double thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// One parallel_for.
struct Job {
  double serial_before = 0;
  int workers = 1;
  std::vector<double> tasks{};

  double work() const { return std::accumulate(tasks.begin(), tasks.end(), 0.0); }
};

// The last job has no tasks, and holds the serial time at the end of the call.
using Jobs = std::vector<Job>;

void run_in_order(std::int64_t count, int /*workers*/, ParallelTask task) {
  for (std::int64_t index = 0; index < count; ++index) task(index, 0);
}

// Appends to `jobs` as they run.
void record(FunctionRef<void()> call, Jobs& jobs) {
  double mark = wall_time();
  const auto lap = [&] {
    const double start = std::exchange(mark, wall_time());
    return mark - start;
  };
  const auto time_tasks = [&](std::int64_t count, int workers, ParallelTask task) {
    Job& job = jobs.emplace_back(Job{lap(), workers, std::vector<double>(count)});
    // As in the pool, a parallel_for inside a task stays on that task's thread.
    with_scheduler(run_in_order, [&] {
      lap();
      for (std::int64_t index = 0; index < count; ++index) {
        task(index, 0);
        job.tasks[index] = lap();
      }
    });
  };
  with_scheduler(time_tasks, call);
  jobs.push_back({lap()});
}

// The median of each time, scaled so that all add up to `total`: a sum of medians would leave out
// interrupts, which the run on one thread pays for.
Jobs typical_jobs(const std::vector<Jobs>& calls, double total) {
  Jobs typical = calls.front();
  const auto median_of = [&](const auto& time_in) {
    std::vector<double> times(calls.size());
    std::ranges::transform(calls, times.begin(), time_in);
    return median(std::move(times));
  };
  double sum = 0;
  for (std::size_t j = 0; j < typical.size(); ++j) {
    Job& job = typical[j];
    job.serial_before = median_of([&](const Jobs& call) { return call.at(j).serial_before; });
    for (std::size_t t = 0; t < job.tasks.size(); ++t) {
      job.tasks[t] = median_of([&](const Jobs& call) { return call.at(j).tasks.at(t); });
    }
    sum += job.serial_before + job.work();
  }
  for (Job& job : typical) {
    job.serial_before *= total / sum;
    for (double& task : job.tasks) task *= total / sum;
  }
  return typical;
}

// The schedule of src/base/threads.cc: a worker does its own range, and then helps with the next.
class Replay {
 public:
  explicit Replay(int threads) : idle_since_(threads) {}

  double now() const { return now_; }

  void run(const Job& job) {
    now_ += job.serial_before;
    if (job.tasks.empty()) return;
    const auto bound = [&](int worker) { return std::ssize(job.tasks) * worker / job.workers; };
    std::vector<std::int64_t> next(job.workers);
    using Turn = std::pair<double, int>;  // When a worker is free.
    std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
    int sleepers = 0;
    for (int worker = 0; worker < job.workers; ++worker) {
      next[worker] = bound(worker);
      const bool sleeps = worker > 0 && now_ - idle_since_[worker] > spin_time;
      const double levels = sleeps ? std::floor(std::log2(++sleepers + 1)) : 0;
      turns.emplace(now_ + levels * waking_cost, worker);
    }
    while (!turns.empty()) {
      const auto [time, worker] = turns.top();
      turns.pop();
      idle_since_[worker] = time;
      for (int step = 0; step < job.workers; ++step) {
        const int owner = (worker + step) % job.workers;
        if (next[owner] == bound(owner + 1)) continue;
        const double end = time + job.tasks[next[owner]++] + (step > 0 ? helping_cost : 0);
        turns.emplace(end, worker);
        now_ = std::max(now_, end);
        break;
      }
    }
    now_ += barrier_per_doubling * std::log2(job.workers);
  }

 private:
  double now_ = 0;
  std::vector<double> idle_since_;
};

// A real job of two empty tasks on two threads, to compare with the barrier that is assumed.
double measure_hand_over() {
  set_num_threads(2);
  std::vector<double> times;
  for (const double begin = wall_time(); wall_time() - begin < least_time_of_round;) {
    std::atomic<int> arrived = 0;
    const double start = wall_time();
    parallel_for(2, 2, [&](std::int64_t /*index*/, int /*worker*/) {
      for (++arrived; arrived < 2;) continue;
    });
    times.push_back(wall_time() - start);
  }
  return median(std::move(times));
}

struct Model {
  std::shared_ptr<HybridBlock> net;
  std::function<void()> call;
};

Model make_model(const std::string& name) {
  if (name == "prompt") {
    constexpr std::int64_t tokens = 256;
    const auto net = std::make_shared<zoo::Decoder>(zoo::DecoderOptions{});
    net->initialize();
    std::vector<std::int64_t> ids(tokens);
    std::iota(ids.begin(), ids.end(), 0);
    return {net, [net, prompt = Tensor::from(ids, {1, tokens}),
                  cache = std::make_shared<KVCache>(tokens)] {
              cache->clear();
              (*net)(prompt, *cache);
            }};
  }
  const auto net = std::make_shared<zoo::ImageClassifier>(zoo::get_model(name));
  net->initialize();
  return {net, [net, image = random::normal({1, 3, 224, 224})] { (*net)(image); }};
}

// The quickest of a round of calls, compiled for `threads` and run on this one.
double least_time(const Model& model, int threads) {
  set_num_threads(threads);
  double least = INFINITY;
  for (double spent = 0; spent < least_time_of_round;) {
    const double start = thread_time();
    with_scheduler(run_in_order, model.call);
    const double time = thread_time() - start;
    least = std::min(least, time);
    spent += time;
  }
  return least;
}

void print_estimate(const std::string& name, const Model& model, int threads) {
  for (const int count : {1, threads}) least_time(model, count);  // These compile.
  double whole = INFINITY;
  double divided = INFINITY;
  std::vector<Jobs> calls(rounds);
  for (Jobs& call : calls) {
    whole = std::min(whole, least_time(model, 1));
    divided = std::min(divided, least_time(model, threads));
    record(model.call, call);
  }
  const Jobs jobs = typical_jobs(calls, divided);
  Replay replay(threads);
  double serial = 0;
  for (const Job& job : jobs) {
    replay.run(job);
    serial += job.serial_before;
  }
  std::printf("| %s | %d | %.2f | %.2f | %zu | %.3f | %.3f | %.1f |\n", name.c_str(), threads,
              whole / 1e3, divided / 1e3, jobs.size() - 1, serial / 1e3, replay.now() / 1e3,
              whole / replay.now());
  std::fflush(stdout);
}

// Tells a profile which of the recorded jobs belong to each kernel.
class JobCounter final : public profiler::MetricCollector {
 public:
  explicit JobCounter(const Jobs& jobs) : jobs_(jobs) {}

  std::optional<profiler::MetricInfo> add(const std::string& name) override {
    using Kind = profiler::MetricInfo::Kind;
    return profiler::MetricInfo{name == "jobs" ? Kind::counter : Kind::gauge};
  }
  void read(std::span<double> values) override { std::ranges::fill(values, jobs_.size()); }

 private:
  const Jobs& jobs_;
};

struct KernelEstimate {
  std::string name;
  std::string tasks;
  double serial = INFINITY;
  double predicted = INFINITY;
};

// Each kernel is replayed by itself, with all workers awake at its start.
std::vector<KernelEstimate> estimate_kernels(const Model& model, int threads) {
  set_num_threads(threads);
  std::vector<KernelEstimate> kernels;
  for (int round = 0; round < rounds; ++round) {
    Jobs jobs;
    const profiler::ProfileOptions options{
        .warmup = 0,
        .runs = 1,
        .metrics = {"jobs", "jobs_so_far"},
        .collectors = {[&] { return std::make_unique<JobCounter>(jobs); }}};
    profiler::Report report;
    record([&] { report = profiler::profile(model.call, options); }, jobs);
    kernels.resize(report.rows.size());
    for (std::size_t k = 0; k < kernels.size(); ++k) {
      const profiler::Row& row = report.rows[k];
      KernelEstimate& kernel = kernels[k];
      kernel.name = row.name + " | " + row.algorithm + " | " +
                    (row.outputs.empty() ? "" : to_string(row.outputs[0]));
      kernel.tasks.clear();
      const auto metric = [&](const char* name) {
        return static_cast<std::size_t>(row.metrics.at(name).value_or(0));
      };
      Replay replay(threads);
      double undivided = row.mean_us;
      for (Job& job : std::span(jobs).first(metric("jobs_so_far")).last(metric("jobs"))) {
        job.serial_before = 0;
        replay.run(job);
        undivided -= job.work();
        kernel.tasks += (kernel.tasks.empty() ? "" : " + ") + std::to_string(job.tasks.size());
        if (job.workers < threads) kernel.tasks += " on " + std::to_string(job.workers);
      }
      kernel.serial = std::min(kernel.serial, row.mean_us);
      kernel.predicted = std::min(kernel.predicted, undivided + replay.now());
    }
  }
  return kernels;
}

std::string table_of_kernels(const std::string& name, const Model& model, int threads,
                             std::size_t most) {
  std::vector<KernelEstimate> kernels = estimate_kernels(model, threads);
  const auto lost = [&](const KernelEstimate& k) { return k.predicted - k.serial / threads; };
  std::ranges::sort(kernels, std::greater(), lost);
  kernels.resize(std::min(kernels.size(), most));
  const auto cell = [](double time) { return std::to_string(std::lround(time)) + " | "; };
  std::string table = "\n" + name + " on " + std::to_string(threads) + " cores:\n\n" +
                      "| kernel | algorithm | result | tasks | serial, µs | predicted, µs | "
                      "lost, µs |\n| --- | --- | --- | --- | ---: | ---: | ---: |\n";
  for (const KernelEstimate& kernel : kernels) {
    table += "| " + kernel.name + " | " + (kernel.tasks.empty() ? "1" : kernel.tasks) + " | " +
             cell(kernel.serial) + cell(kernel.predicted) + cell(lost(kernel)) + '\n';
  }
  return table;
}

struct Request {
  std::vector<std::string> models;
  std::vector<int> cores;
  std::size_t kernels = 0;
  Options options;
};

Request read_request(const std::vector<std::string>& words) {
  Request request;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (word == "--kernels") {
      request.kernels = listed_kernels;
    } else if (word == "--all-kernels") {
      request.kernels = SIZE_MAX;
    } else if (word.empty() || word.starts_with('-')) {
      throw Error(
          "usage: many_cores [MODEL ...] [CORES ...] [--kernels | --all-kernels] [KEY=VALUE ...]\n"
          "A model is 'prompt' or a name of the zoo, and the keys are hpu's options.");
    } else if (equals != std::string::npos) {
      request.options.set(word.substr(0, equals), word.substr(equals + 1));
    } else if (word[0] >= '0' && word[0] <= '9') {
      request.cores.push_back(Options{{"CORES", word}}.get<int>("CORES"));
    } else {
      request.models.push_back(word);
    }
  }
  if (request.models.empty()) request.models = {"resnet50_v1", "mobilenetv2_1.0", "prompt"};
  if (request.cores.empty()) request.cores = {2, 4, 8, 16, 32, 64};
  return request;
}

void print_estimates(const Request& request) {
  std::printf(
      "This estimate leaves out memory bandwidth and traffic between caches. It assumes a barrier\n"
      "of %g µs for each doubling of workers, %g µs to take another worker's task, and %g µs for\n"
      "each level of waking workers that were idle for %g µs.\n",
      barrier_per_doubling, helping_cost, waking_cost, spin_time);
  // Threads that share a core wait for each other's time slices.
  if (const double barrier = available_processors() > 1 ? measure_hand_over() : INFINITY;
      barrier < waking_cost) {
    std::printf("The barrier of 2 workers takes %.2f µs here.\n", barrier);
  } else {
    std::printf("The barrier was not measured here, for want of 2 idle cores.\n");
  }
  std::printf(
      "\n| model | cores | one thread, ms | divided, on one core, ms | barriers | serial, ms | "
      "predicted, ms | speed-up |\n| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |\n");
  std::string kernel_tables;
  for (const std::string& name : request.models) {
    set_num_threads(1);
    const Model model = make_model(name);
    for (const int cores : request.cores) {
      // This also frees the weights that were packed for the last number of cores.
      model.net->hybridize({.backend = "hpu", .static_alloc = true, .static_shape = true},
                           request.options);
      print_estimate(name, model, cores);
      if (request.kernels > 0)
        kernel_tables += table_of_kernels(name, model, cores, request.kernels);
    }
  }
  std::fputs(kernel_tables.c_str(), stdout);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    print_estimates(read_request({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
