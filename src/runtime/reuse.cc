#include "runtime/reuse.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tensor/dispatch/conversion.h"

namespace parton {
namespace {

// A default kernel that is run on widened copies allocates them, and so may fail.
std::vector<Reuse> reuses_of(const Plan::Task& task) {
  const auto has_16_bits = [](const Plan::Operand& operand) {
    return is_16_bit(operand.spec.dtype);
  };
  if (!task.recipe && !task.node.kernel()->takes_16_bit_floats() &&
      std::ranges::any_of(task.operands, has_16_bits)) {
    return {};
  }
  std::vector<Reuse> reuses =
      task.recipe ? task.recipe->reusable_inputs() : task.node.kernel()->reusable_inputs();
  for (const auto [output, input] : reuses) {
    require(output >= 0 && output < std::ssize(task.outputs()) && input >= 0 &&
                input < std::ssize(task.inputs()),
            "'{}': reusable_inputs() pairs output {} with input {}, but there are {} and {}",
            task.node.name(), output, input, task.outputs().size(), task.inputs().size());
  }
  return reuses;
}

class InputReuse {
 public:
  explicit InputReuse(Plan& plan)
      : plan_(plan), last_reads_(plan.buffers.size()), homes_(plan.buffers.size()) {
    std::iota(homes_.begin(), homes_.end(), 0);
    for (const Plan::Task& task : plan.tasks) reuses_.push_back(reuses_of(task));
    find_last_reads();
  }

  void apply() {
    const std::vector<bool> may_overwrite = tasks_that_may_overwrite_arguments();
    for (const Plan::Wave& wave : plan_.waves) {
      for (const Plan::Segment& segment : wave) {
        for (const int task : segment) reuse_at(task, may_overwrite[task]);
      }
    }
    for (Plan::Task& task : plan_.tasks) {
      for (Plan::Operand& operand : task.operands) operand.buffer = homes_[operand.buffer];
    }
    for (Plan::Operand& output : plan_.outputs) output.buffer = homes_[output.buffer];
  }

 private:
  using Kind = Plan::Buffer::Kind;

  struct LastRead {
    const Plan::Wave* wave = nullptr;
    const Plan::Segment* segment = nullptr;
    int task = -1;
    bool is_shared = false;  // Another read may come at the same time, or later.
  };

  void find_last_reads() {
    for (const Plan::Wave& wave : plan_.waves) {
      for (const Plan::Segment& segment : wave) {
        for (const int task : segment) {
          for (const Plan::Operand& input : plan_.tasks[task].inputs()) {
            LastRead& last = last_reads_[input.buffer];
            const bool is_beside =
                last.wave == &wave && (last.segment != &segment || last.is_shared);
            last = {&wave, &segment, task, is_beside || last.task == task};
          }
        }
      }
    }
    for (const Plan::Operand& output : plan_.outputs) last_reads_[output.buffer].is_shared = true;
    for (const Plan::Task& fold : plan_.folds) {  // A fold's result may alias its input.
      if (fold.node.kernel() && fold.node.kernel()->reads_only_shapes()) continue;
      for (const Plan::Operand& input : fold.inputs()) last_reads_[input.buffer].is_shared = true;
    }
  }

  // Marks the tasks after which nothing can fail, and which may therefore overwrite arguments. A
  // default kernel that reuses inputs never fails, and a recipe fails only before it writes to one.
  std::vector<bool> tasks_that_may_overwrite_arguments() const {
    std::vector<bool> marked(plan_.tasks.size());
    if (!plan_.effects.updates.empty()) return marked;
    const auto may_fail = [&](int task) {
      return plan_.tasks[task].recipe || plan_.tasks[task].downloads || reuses_[task].empty();
    };
    for (auto wave = plan_.waves.rbegin(); wave != plan_.waves.rend(); ++wave) {
      const auto failing = std::ranges::count_if(*wave, [&](const Plan::Segment& segment) {
        return std::ranges::any_of(segment, may_fail);
      });
      if (failing > 0 && wave->size() > 1) break;
      for (const Plan::Segment& segment : *wave) {
        for (auto task = segment.rbegin(); task != segment.rend(); ++task) {
          marked[*task] = true;
          if (may_fail(*task)) return marked;
        }
      }
    }
    return marked;
  }

  void reuse_at(int index, bool may_overwrite_arguments) {
    Plan::Task& task = plan_.tasks[index];
    std::vector<bool> is_placed(task.outputs().size());
    for (const Reuse reuse : reuses_[index]) {
      const int input = task.inputs()[reuse.input].buffer;
      const int output = task.outputs()[reuse.output].buffer;
      LastRead& last = last_reads_[input];
      Plan::Buffer& from = plan_.buffers[homes_[input]];
      Plan::Buffer& to = plan_.buffers[output];
      if (is_placed[reuse.output] || last.task != index || last.is_shared ||
          from.bytes != to.bytes) {
        continue;
      }
      const bool is_temporary = from.kind == Kind::temporary && from.writer == task.device;
      const bool can_be_donated =
          may_overwrite_arguments && from.argument >= 0 && to.kind == Kind::result;
      // The host must not write to what a device may still be uploading.
      const bool is_in_transit = task.device == nullptr && (from.meets_device || to.meets_device);
      if (is_in_transit || !(is_temporary || can_be_donated)) continue;
      if (can_be_donated) plan_.donations.push_back({input, output});
      if (task.device != nullptr) {
        task.in_place.push_back(reuse);
      } else if (is_temporary) {
        from.kind = std::exchange(to.kind, Kind::temporary);
        homes_[output] = homes_[input];
      }
      is_placed[reuse.output] = last.is_shared = true;
    }
  }

  Plan& plan_;
  std::vector<std::vector<Reuse>> reuses_;  // By task.
  std::vector<LastRead> last_reads_;        // By buffer.
  std::vector<int> homes_;                  // For each buffer, the one whose memory it uses.
};

}  // namespace

void reuse_inputs(Plan& plan) { InputReuse(plan).apply(); }

}  // namespace parton
