#include "kernels/rows.h"

#include <algorithm>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

class Rows final : public Kernel {
 public:
  using Routine = std::function<void(const Frame& frame, const float* x, float* y, Index count)>;

  /// The views are the input, the output, and whatever else the routine reads.
  Rows(const Program& program, std::string name, std::vector<View> views, Routine routine)
      : name_(std::move(name)),
        views_(std::move(views)),
        routine_(std::move(routine)),
        threads_(program.threads_for(16 * static_cast<double>(views_[0].shape.num_elements()))) {}

  std::vector<View> views() const override { return views_; }
  std::string describe() const override { return name_; }

  void run(const Frame& frame) const override {
    constexpr Index elements_per_task = 4096;
    const View& x = views_[0];
    const View& y = views_[1];
    const Index rows = x.shape[0];
    const Index columns = x.shape[1];
    const Index task_rows = ceil_div(elements_per_task, columns);
    parallel_for(ceil_div(rows, task_rows), threads_, [&](Index task, int /*worker*/) {
      for (Index row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row) {
        routine_(frame, frame[x] + row * x.strides[0], frame[y] + row * y.strides[0], columns);
      }
    });
  }

 private:
  std::string name_;
  std::vector<View> views_;
  Routine routine_;
  int threads_;
};

}  // namespace

void add_softmax(Program& program, bool logarithm, const View& input, const View& factor,
                 const View& output) {
  const auto routine = [factor,
                        softmax = logarithm ? program.isa().log_softmax : program.isa().softmax](
                           const Frame& frame, const float* x, float* y, Index count) {
    softmax(x, *frame[factor], y, count);
  };
  program.add_kernel(std::make_unique<Rows>(program, logarithm ? "log softmax" : "softmax",
                                            std::vector{input, output, factor}, routine));
}

void add_row_sums(Program& program, const View& input, double divisor, const View& output) {
  const auto routine = [divisor, &isa = program.isa()](const Frame& /*frame*/, const float* x,
                                                       float* y, Index count) {
    *y = static_cast<float>(isa.sum(x, count) / divisor);
  };
  program.add_kernel(
      std::make_unique<Rows>(program, "row sums", std::vector{input, output}, routine));
}

void add_pick(Program& program, const View& input, const View& indices, const View& output) {
  const auto routine = [=](const Frame& frame, const float* x, float* y, Index count) {
    const double index = frame[indices][y - frame[output]];
    *y = x[index > 0 ? static_cast<Index>(std::min(index, static_cast<double>(count - 1))) : 0];
  };
  program.add_kernel(
      std::make_unique<Rows>(program, "pick", std::vector{input, output, indices}, routine));
}

void add_layer_norm(Program& program, const View& input, const View& gamma, const View& beta,
                    const View& epsilon, const View& output) {
  const auto routine = [=, &isa = program.isa()](const Frame& frame, const float* x, float* y,
                                                 Index count) {
    isa.layer_norm(x, frame[gamma], frame[beta], *frame[epsilon], y, count);
  };
  program.add_kernel(std::make_unique<Rows>(
      program, "fused LayerNorm", std::vector{input, output, gamma, beta, epsilon}, routine));
}

}  // namespace parton::hpu
