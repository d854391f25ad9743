#include "kernels/pipeline.h"

#include <algorithm>
#include <array>
#include <map>

#include <parton/threads.h>

#include "kernels/division.h"
#include "kernels/line_kernel.h"

namespace parton::hpu {
namespace {

constexpr std::size_t most_stages = 8;

using Stages = std::vector<const LineKernel*>;

Index bytes_of_line(const LineKernel& stage) {
  return stage.g.output_width * stage.g.filters *
         static_cast<Index>(size_of(stage.result.rows.dtype));
}

// For each stage, the most lines that it takes to give `step` lines of the last.
std::vector<Index> window_heights(const Stages& stages, Index step) {
  std::vector<Index> heights(stages.size(), step);
  for (std::size_t i = stages.size() - 1; i > 0; --i) {
    const Slide& slide = stages[i]->g.vertical;
    const Index multiple = stages[i - 1]->line_multiple();
    const Index lines = round_up(heights[i], stages[i]->line_multiple());
    const Index read = (lines - 1) * slide.stride + slide.reach();
    heights[i - 1] = std::min(round_up(read + multiple - 1, multiple), stages[i]->g.height);
  }
  return heights;
}

Index window_bytes(const Stages& stages, Index step) {
  const std::vector<Index> heights = window_heights(stages, step);
  Index bytes = 0;
  for (std::size_t i = 0; i + 1 < stages.size(); ++i) {
    bytes += heights[i] * bytes_of_line(*stages[i]);
  }
  return bytes;
}

// Moving a byte to or from a core's cache takes about as long as this much work.
constexpr double work_per_byte = 1.5;
// Weights are fetched during the arithmetic, which hides most of that.
constexpr double work_per_weight_byte = work_per_byte / 3;

// A task is a band of the last stage's lines, which it gives a step at a time. Neighbouring bands
// both compute the earlier stages' lines where they meet.
struct Banding {
  Banding(const Program& program, const Stages& stages) {
    choose_bands(stages, program.num_threads());
    choose_step(stages, program.processor().cache_bytes);
  }

  Index bands = 1;
  Index step = 1;
  int threads = 1;
  double time = INFINITY;  // In the units of work.

 private:
  void choose_bands(const Stages& stages, int most_threads) {
    const Geometry& g = stages.back()->g;
    const Index multiple = stages.back()->line_multiple();
    const Index units = ceil_div(g.output_height, multiple);
    for (Index count = 1; count <= std::min<Index>(units, most_threads); ++count) {
      const auto workers = static_cast<int>(std::min<Index>(g.batch * count, most_threads));
      const std::vector<Index> heights =
          window_heights(stages, std::min(ceil_div(units, count) * multiple, g.output_height));
      double band = 0;
      for (std::size_t i = 0; i < stages.size(); ++i) {
        band += stages[i]->cost().work * static_cast<double>(heights[i]) /
                static_cast<double>(g.batch * stages[i]->g.output_height);
      }
      const double total =
          static_cast<double>(ceil_div(g.batch * count, workers)) * band + handover_work(workers);
      if (total >= time) continue;
      time = total;
      bands = count;
      threads = workers;
    }
  }

  // A pipeline is of no use unless all that a step touches stays in cache.
  void choose_step(const Stages& stages, Index cache_bytes) {
    const Index multiple = stages.back()->line_multiple();
    const Index units = ceil_div(ceil_div(stages.back()->g.output_height, multiple), bands);
    Index most = 1;
    while (most < units && window_bytes(stages, (most + 1) * multiple) <= cache_bytes / 4) ++most;
    step = ceil_div(units, ceil_div(units, most)) * multiple;

    Index weights = 0;
    Index scratch = 0;
    for (const LineKernel* stage : stages) {
      weights += stage->cost().weight_bytes;
      scratch += stage->cost().scratch_bytes;
    }
    const Index windows = window_bytes(stages, step);
    const bool fits = weights + scratch + windows <= cache_bytes &&
                      (stages.size() == 2 || windows <= cache_bytes * 2 / 5);
    time += fits ? static_cast<double>(weights) * work_per_weight_byte : INFINITY;
  }
};

// Each worker has a sliding window of lines for each image between two stages. The stages index it
// as if it were the whole image, through a base address that is moved back by the lines above the
// window.
class Pipeline final : public Kernel {
 public:
  Pipeline(Program& program, std::vector<std::unique_ptr<Kernel>> kernels, Stages stages)
      : kernels_(std::move(kernels)), stages_(std::move(stages)), banding_(program, stages_) {
    const std::vector<Index> heights = window_heights(stages_, banding_.step);
    for (std::size_t i = 0; i + 1 < stages_.size(); ++i) {
      window_offsets_.push_back(worker_bytes_);
      worker_bytes_ += round_up(heights[i] * bytes_of_line(*stages_[i]), 64);
    }
    windows_ =
        program.add_temporary({{banding_.threads * worker_bytes_}, DType::uint8}, row_major(1));
  }

  std::vector<View> views() const override {
    std::vector<View> all{windows_};
    for (const LineKernel* stage : stages_) {
      for (const View& view : stage->views()) {
        const auto is_between = [&](const LineKernel* other) {
          return other != stages_.back() && other->result.rows.buffer == view.buffer;
        };
        if (std::ranges::none_of(stages_, is_between)) all.push_back(view);
      }
    }
    return all;
  }

  std::string describe() const override {
    std::string text = "pipeline of ";
    for (const LineKernel* stage : stages_)
      text += (stage == stages_[0] ? "" : ", then ") + stage->describe();
    return text;
  }

  void run(const Frame& frame) const override {
    const Geometry& last = stages_.back()->g;
    const Index multiple = stages_.back()->line_multiple();
    const Index bands = banding_.bands;
    parallel_for(last.batch * bands, banding_.threads, [&](Index task, int worker) {
      const Range band = part_of(ceil_div(last.output_height, multiple), bands, task % bands);
      const Index end = std::min(band.last * multiple, last.output_height);
      Windows windows{.worker = worker, .memory = frame.bytes(windows_) + worker * worker_bytes_};
      for (Index line = band.first * multiple; line < end; line += banding_.step) {
        advance(frame, task / bands, {line, std::min(line + banding_.step, end)}, windows);
      }
    });
  }

 private:
  struct Windows {
    int worker;
    std::byte* memory;
    std::array<Range, most_stages> held{};
  };

  // The lines that the previous stage must give. Outputs that read only padding need none.
  Range lines_read(std::size_t stage, Range lines) const {
    const Geometry& g = stages_[stage]->g;
    const Index multiple = stages_[stage - 1]->line_multiple();
    const auto top = [&](Index line) { return line * g.vertical.stride - g.vertical.pad; };
    const Index first = std::clamp<Index>(top(lines.first), 0, g.height);
    const Index end = round_up(lines.last, stages_[stage]->line_multiple());  // Tiles are whole.
    const Index last = std::clamp<Index>(top(end - 1) + g.vertical.reach(), 0, g.height);
    if (lines.size() == 0 || last <= first) return {};
    return {first - first % multiple, std::min(round_up(last, multiple), g.height)};
  }

  void advance(const Frame& frame, Index image, Range wanted, Windows& windows) const {
    std::array<Range, most_stages> needed;
    needed[stages_.size() - 1] = wanted;
    for (std::size_t i = stages_.size() - 1; i > 0; --i) needed[i - 1] = lines_read(i, needed[i]);
    Frame moved = frame;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const LineKernel& stage = *stages_[i];
      const Index above = image * stage.g.output_height;
      const Range held = std::exchange(windows.held[i], needed[i]);
      const Index kept = std::clamp<Index>(held.last - needed[i].first, 0, needed[i].size());
      moved.moved = {moved.moved[1], {}};
      if (i + 1 < stages_.size()) {
        const Index size = bytes_of_line(stage);
        std::byte* const window = windows.memory + window_offsets_[i];
        if (kept > 0 && needed[i].first > held.first) {
          std::copy_n(window + (needed[i].first - held.first) * size, kept * size, window);
        }
        moved.moved[1] = {stage.result.rows.buffer, window - (above + needed[i].first) * size};
      }
      if (kept == needed[i].size()) continue;
      stage.run_lines(moved, above + needed[i].first + kept, above + needed[i].last,
                      windows.worker);
    }
  }

  std::vector<std::unique_ptr<Kernel>> kernels_;
  Stages stages_;
  Banding banding_;
  Index worker_bytes_ = 0;
  std::vector<Index> window_offsets_;
  View windows_;
};

class PipelineSearch {
 public:
  explicit PipelineSearch(const Program& program) : program_(program) {
    for (const Program::Call& call : program.calls()) {
      for (const View& view : call.kernel->views()) ++uses_[view.buffer];
    }
  }

  // Dynamic programming from the last call back: for each call, the stages of the pipeline that
  // should start there for the rest of the program to end soonest.
  std::vector<Stages> fastest() const {
    const std::size_t count = program_.calls().size();
    std::vector<Stages> best(count);
    std::vector<double> times(count + 1);
    for (std::size_t first = count; first-- > 0;) {
      times[first] = line_kernel(first) != nullptr ? INFINITY : times[first + 1];
      Stages stages;
      for (std::size_t i = first; i < count && stages.size() < most_stages; ++i) {
        const LineKernel* const next = line_kernel(i);
        if (next == nullptr || (!stages.empty() && !feeds(*stages.back(), *next))) break;
        stages.push_back(next);
        const double time = times[i + 1] + time_to_store(*next) +
                            (i == first ? time_alone(*next) : Banding(program_, stages).time);
        if (time >= times[first] - 1) continue;
        times[first] = time;
        best[first] = stages;
      }
    }
    return best;
  }

 private:
  const LineKernel* line_kernel(std::size_t call) const {
    return dynamic_cast<const LineKernel*>(program_.calls()[call].kernel.get());
  }

  bool feeds(const LineKernel& producer, const LineKernel& consumer) const {
    const View& image = producer.result.rows;
    const Geometry& g = consumer.g;
    return image == consumer.pixels && g.is_planar() && producer.g.is_planar() &&
           program_.is_whole_temporary(image) && uses_.at(image.buffer) == 2 &&
           g.height == producer.g.output_height && g.width == producer.g.output_width &&
           g.output_height > 1;
  }

  double time_alone(const LineKernel& stage) const {
    const LineKernel::Cost cost = stage.cost();
    const int threads = program_.threads_for(cost.work);
    const double fetching = static_cast<double>(cost.weight_bytes) * work_per_weight_byte;
    return (cost.work + fetching) / threads + handover_work(threads);
  }

  // A small image stays in the cache of a single thread by itself.
  double time_to_store(const LineKernel& stage) const {
    const Index bytes = stage.g.batch * stage.g.output_height * bytes_of_line(stage);
    const int threads = program_.threads_for(stage.cost().work);
    if (threads == 1 && bytes < program_.processor().cache_bytes / 4) return 0;
    return 2 * static_cast<double>(bytes) * work_per_byte / threads;
  }

  const Program& program_;
  std::map<int, int> uses_;
};

}  // namespace

void form_pipelines(Program& program) {
  const std::vector<Stages> pipelines = PipelineSearch(program).fastest();
  std::vector<Program::Call> calls;
  for (std::size_t next = 0; next < program.calls().size();) {
    const Stages& stages = pipelines[next];
    if (stages.size() < 2) {
      calls.push_back(std::move(program.calls()[next++]));
      continue;
    }
    std::vector<std::unique_ptr<Kernel>> kernels;
    std::vector<int> nodes;
    while (kernels.size() < stages.size()) {
      Program::Call& call = program.calls()[next++];
      kernels.push_back(std::move(call.kernel));
      nodes.insert(nodes.end(), call.nodes.begin(), call.nodes.end());
    }
    calls.push_back(
        {std::make_unique<Pipeline>(program, std::move(kernels), stages), std::move(nodes)});
  }
  program.calls() = std::move(calls);
}

}  // namespace parton::hpu
