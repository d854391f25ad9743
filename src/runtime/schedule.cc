#include "runtime/schedule.h"

#include <algorithm>

#include "partition/recipes.h"

namespace parton {
namespace {

// Below this, handing work to another thread takes longer than doing it.
constexpr double least_flops_to_share = 4e3;

struct LeveledSegment {
  Plan::Segment tasks;
  int level;  // Above that of every segment that it reads from.
};

std::vector<std::vector<int>> producers_of_tasks(const Plan& plan) {
  std::vector<int> writer(plan.buffers.size(), -1);
  std::vector<std::vector<int>> producers(plan.tasks.size());
  for (int index = 0; index < std::ssize(plan.tasks); ++index) {
    std::vector<int>& list = producers[index];
    for (const Plan::Operand& input : plan.tasks[index].inputs()) {
      if (writer[input.buffer] >= 0) list.push_back(writer[input.buffer]);
    }
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
    for (const Plan::Operand& output : plan.tasks[index].outputs()) writer[output.buffer] = index;
  }
  return producers;
}

// Whether two or more tasks become ready at once when this one is done.
std::vector<bool> find_forks(const std::vector<std::vector<int>>& producers) {
  std::vector<int> depth(producers.size());
  std::vector<int> released(producers.size());
  std::vector<bool> forks(producers.size());
  for (std::size_t task = 0; task < producers.size(); ++task) {
    for (const int producer : producers[task]) {
      depth[task] = std::max(depth[task], depth[producer] + 1);
    }
    for (const int producer : producers[task]) {
      if (depth[producer] + 1 == depth[task]) forks[producer] = ++released[producer] > 1;
    }
  }
  return forks;
}

// A task extends the segment that ends in one of its producers, if all else that it reads is done
// before that segment starts. A fork ends a segment, so that its branches can overlap.
std::vector<LeveledSegment> form_segments(const Plan& plan, int bulk_size) {
  const std::vector<std::vector<int>> producers = producers_of_tasks(plan);
  const std::vector<bool> forks = find_forks(producers);
  std::vector<LeveledSegment> segments;
  std::vector<int> segment_of(producers.size());
  for (int task = 0; task < std::ssize(producers); ++task) {
    int level = -1;
    int latest = -1;  // The only producing segment on that level, if there is just one.
    for (const int producer : producers[task]) {
      const int segment = segment_of[producer];
      if (segments[segment].level > level) {
        level = segments[segment].level;
        latest = segment;
      } else if (segments[segment].level == level && segment != latest) {
        latest = -1;
      }
    }
    const bool extends =
        latest >= 0 && std::ssize(segments[latest].tasks) < bulk_size &&
        std::ranges::binary_search(producers[task], segments[latest].tasks.back()) &&
        !forks[segments[latest].tasks.back()];
    if (!extends) segments.push_back({{}, level + 1});
    segment_of[task] = extends ? latest : static_cast<int>(segments.size()) - 1;
    segments[segment_of[task]].tasks.push_back(task);
  }
  return segments;
}

}  // namespace

std::vector<Plan::Wave> schedule_waves(const Plan& plan, int bulk_size) {
  std::vector<LeveledSegment> segments = form_segments(plan, bulk_size);
  std::ranges::stable_sort(segments, {}, &LeveledSegment::level);
  std::vector<Plan::Wave> waves;
  for (auto segment = segments.begin(); segment != segments.end();) {
    Plan::Wave small;
    double small_flops = 0;
    for (const int level = segment->level; segment != segments.end() && segment->level == level;
         ++segment) {
      const auto is_small = [&](int task) {
        return plan.tasks[task].device == nullptr &&
               plan.tasks[task].flops <= most_flops_of_a_small_task;
      };
      if (!std::ranges::all_of(segment->tasks, is_small)) {
        waves.push_back({std::move(segment->tasks)});
        continue;
      }
      for (const int task : segment->tasks) small_flops += plan.tasks[task].flops;
      small.push_back(std::move(segment->tasks));
    }
    if (plan.num_threads > 1 && small_flops >= least_flops_to_share) {
      waves.push_back(std::move(small));
    } else {
      for (Plan::Segment& alone : small) waves.push_back({std::move(alone)});
    }
  }
  return waves;
}

}  // namespace parton
