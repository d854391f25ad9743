#include "kernels/planes.h"

#include <algorithm>
#include <array>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

constexpr Index plane_task_columns = 512;

class PlaneReduction final : public Kernel {
 public:
  PlaneReduction(const Program& program, Function function, double divisor, const View& input,
                 const View& output)
      : isa_(program.isa()),
        function_(function),
        divisor_(divisor),
        input_(input),
        output_(output),
        threads_(program.threads_for(4 * static_cast<double>(input.shape.num_elements()))) {}

  std::vector<View> views() const override { return {input_, output_}; }
  std::string describe() const override {
    return function_ == Function::add ? "column sums" : "column extremes";
  }

  void run(const Frame& frame) const override {
    const Index width = input_.shape[2];
    const Index across = ceil_div(width, plane_task_columns);
    parallel_for(input_.shape[0] * across, threads_, [&](Index task, int /*worker*/) {
      const Index column = task % across * plane_task_columns;
      reduce(frame[input_] + task / across * input_.strides[0] + column,
             frame[output_] + task / across * width + column,
             std::min(plane_task_columns, width - column));
    });
  }

 private:
  void reduce(const float* x, float* y, Index columns) const {
    const Index rows = input_.shape[1];
    const Index stride = input_.strides[1];
    if (function_ != Function::add) {
      std::copy_n(x, columns, y);
      for (Index row = 1; row < rows; ++row)
        isa_.apply(function_, y, x + row * stride, nullptr, y, columns);
      return;
    }
    std::array<double, plane_task_columns> sums;
    std::fill_n(sums.begin(), columns, 0.0);
    isa_.sum_columns({x, stride}, rows, columns, sums.data());
    for (Index i = 0; i < columns; ++i) y[i] = static_cast<float>(sums[i] / divisor_);
  }

  const Isa& isa_;
  Function function_;
  double divisor_;
  View input_;
  View output_;
  int threads_;
};

}  // namespace

void add_plane_reduction(Program& program, Function function, double divisor, const View& input,
                         const View& output) {
  program.add_kernel(std::make_unique<PlaneReduction>(program, function, divisor, input, output));
}

}  // namespace parton::hpu
