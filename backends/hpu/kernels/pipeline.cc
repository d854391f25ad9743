#include "kernels/pipeline.h"

#include <algorithm>
#include <array>
#include <map>

#include <parton/threads.h>

#include "kernels/line_kernel.h"

namespace parton::hpu {
namespace {

// A smaller image stays in the second-level cache by itself.
constexpr Index least_image_bytes = 256 << 10;
constexpr Index wanted_window_bytes = 200 << 10;
constexpr Index most_window_bytes = 400 << 10;
constexpr std::size_t most_stages = 8;

using Stages = std::vector<const LineKernel*>;

Index bytes_of_line(const LineKernel& stage) {
  return stage.g.output_width * stage.g.filters *
         static_cast<Index>(size_of(stage.result.rows.dtype));
}

// For each stage, how many of its lines it takes to give `step` lines of the last.
std::vector<Index> window_heights(const Stages& stages, Index step) {
  std::vector<Index> heights(stages.size(), step);
  for (std::size_t i = stages.size() - 1; i > 0; --i) {
    const Slide& slide = stages[i]->g.vertical;
    heights[i - 1] = std::min((heights[i] - 1) * slide.stride + slide.reach(), stages[i]->g.height);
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

// Each worker has a window of lines for each image in between. A stage sees it as the whole image,
// through an address that is moved back by the lines above it.
class Pipeline final : public Kernel {
 public:
  Pipeline(Program& program, std::vector<std::unique_ptr<Kernel>> kernels, Stages stages)
      : kernels_(std::move(kernels)), stages_(std::move(stages)), threads_(program.num_threads()) {
    const Geometry& last = stages_.back()->g;
    bands_ = std::min(last.output_height, last.batch % threads_ == 0 ? 1 : Index{threads_});
    const Index band_lines = ceil_div(last.output_height, bands_);
    while (step_ < band_lines && window_bytes(stages_, step_ + 1) <= wanted_window_bytes) ++step_;
    step_ = ceil_div(band_lines, ceil_div(band_lines, step_));
    const std::vector<Index> heights = window_heights(stages_, step_);
    for (std::size_t i = 0; i + 1 < stages_.size(); ++i) {
      window_offsets_.push_back(worker_bytes_);
      worker_bytes_ += round_up(heights[i] * bytes_of_line(*stages_[i]), 64);
    }
    windows_ = program.add_temporary({{threads_ * worker_bytes_}, DType::uint8}, row_major(1));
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
    parallel_for(last.batch * bands_, threads_, [&](Index task, int worker) {
      const Index band = task % bands_;
      const Index end = (band + 1) * last.output_height / bands_;
      Windows windows{.worker = worker, .memory = frame.bytes(windows_) + worker * worker_bytes_};
      for (Index line = band * last.output_height / bands_; line < end; line += step_) {
        advance(frame, task / bands_, {line, std::min(line + step_, end)}, windows);
      }
    });
  }

 private:
  struct Lines {
    Index first = 0;
    Index last = 0;
  };
  struct Windows {
    int worker;
    std::byte* memory;
    std::array<Lines, most_stages> held{};
  };

  void advance(const Frame& frame, Index image, Lines wanted, Windows& windows) const {
    std::array<Lines, most_stages> needed;
    needed[stages_.size() - 1] = wanted;
    for (std::size_t i = stages_.size() - 1; i > 0; --i) {
      const Geometry& g = stages_[i]->g;
      const auto top = [&](Index line) { return line * g.vertical.stride - g.vertical.pad; };
      needed[i - 1] = {
          std::clamp<Index>(top(needed[i].first), 0, g.height),
          std::clamp<Index>(top(needed[i].last - 1) + g.vertical.reach(), 0, g.height)};
    }
    Frame moved = frame;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const LineKernel& stage = *stages_[i];
      const Index above = image * stage.g.output_height;
      const Lines held = std::exchange(windows.held[i], needed[i]);
      const Index kept = std::max<Index>(held.last - needed[i].first, 0);
      moved.moved = {moved.moved[1], {}};
      if (i + 1 < stages_.size()) {
        const Index size = bytes_of_line(stage);
        std::byte* const window = windows.memory + window_offsets_[i];
        if (kept > 0 && needed[i].first > held.first) {
          std::copy_n(window + (needed[i].first - held.first) * size, kept * size, window);
        }
        moved.moved[1] = {stage.result.rows.buffer, window - (above + needed[i].first) * size};
      }
      stage.run_lines(moved, above + needed[i].first + kept, above + needed[i].last,
                      windows.worker);
    }
  }

  std::vector<std::unique_ptr<Kernel>> kernels_;
  Stages stages_;
  int threads_;
  Index bands_ = 1;
  Index step_ = 1;
  Index worker_bytes_ = 0;
  std::vector<Index> window_offsets_;
  View windows_;
};

class Chains {
 public:
  explicit Chains(const Program& program) : program_(program) {
    for (const Program::Call& call : program.calls()) {
      for (const View& view : call.kernel->views()) ++uses_[view.buffer];
    }
  }

  // The longest from that call on. It may have one stage, or none.
  Stages starting_at(std::size_t first) const {
    Stages stages;
    for (std::size_t i = first; i < program_.calls().size() && stages.size() < most_stages; ++i) {
      const auto* const next = dynamic_cast<const LineKernel*>(program_.calls()[i].kernel.get());
      if (next == nullptr || (!stages.empty() && !feeds(*stages.back(), *next))) break;
      stages.push_back(next);
      if (stages.size() > 2 && window_bytes(stages, 1) > most_window_bytes) {
        stages.pop_back();
        break;
      }
    }
    return stages;
  }

 private:
  bool feeds(const LineKernel& producer, const LineKernel& consumer) const {
    const View& image = producer.result.rows;
    const Geometry& g = consumer.g;
    return image == consumer.pixels && g.is_planar() && producer.g.is_planar() &&
           program_.is_whole_temporary(image) && uses_.at(image.buffer) == 2 &&
           g.height == producer.g.output_height && g.width == producer.g.output_width &&
           g.output_height >= 2 * Index{program_.num_threads()} &&
           g.vertical.pad < g.vertical.reach() &&
           g.batch * g.height * bytes_of_line(producer) >= least_image_bytes;
  }

  const Program& program_;
  std::map<int, int> uses_;
};

}  // namespace

void form_pipelines(Program& program) {
  const Chains chains(program);
  std::vector<Program::Call> calls;
  for (std::size_t next = 0; next < program.calls().size();) {
    const Stages stages = chains.starting_at(next);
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
