#include "kernels/moments.h"

#include <algorithm>

#include "kernels/division.h"
#include "kernels/sums.h"

namespace parton::hpu {
namespace {

class MomentKernel : public Kernel {
 public:
  MomentKernel(const Program& program, const View& matrix, double epsilon, const MomentViews& out)
      : isa(program.isa()), matrix(matrix), epsilon_(epsilon), out_(out) {}

  std::vector<View> views() const override {
    return {matrix, out_.mean, out_.residue, out_.inverse_deviation, out_.variance};
  }
  std::string describe() const final { return "means and variances"; }

 protected:
  void store(const Frame& frame, Index line, const Moments& moments) const {
    frame[out_.mean][line] = static_cast<float>(moments.mean);
    frame[out_.residue][line] = moments.residue();
    frame[out_.inverse_deviation][line] = moments.inverse_deviation(epsilon_);
    frame[out_.variance][line] = static_cast<float>(moments.variance);
  }

  const Isa& isa;
  View matrix;

 private:
  double epsilon_;
  MomentViews out_;
};

class RowMoments final : public MomentKernel {
 public:
  RowMoments(const Program& program, const View& matrix, double epsilon, const MomentViews& out)
      : MomentKernel(program, matrix, epsilon, out),
        threads_(program.threads_for(4 * static_cast<double>(matrix.shape.num_elements()))) {}

  void run(const Frame& frame) const override {
    const Index rows = matrix.shape[0];
    const Index task_rows = ceil_div(4096, matrix.shape[1]);
    parallel_for_ranges(rows, task_rows, threads_, [&](Range part) {
      for (Index row = part.first; row < part.last; ++row) {
        store(frame, row, isa.moments(frame[matrix] + row * matrix.strides[0], matrix.shape[1]));
      }
    });
  }

 private:
  int threads_;
};

class ColumnMoments final : public MomentKernel {
 public:
  ColumnMoments(Program& program, const View& matrix, double epsilon, const MomentViews& out)
      : MomentKernel(program, matrix, epsilon, out),
        parts_(program, matrix.shape, 2 * matrix.shape[1]),
        origins_(program.add_temporary(matrix.shape[1])) {}

  std::vector<View> views() const override {
    std::vector<View> all = MomentKernel::views();
    all.insert(all.end(), {parts_.view(), origins_});
    return all;
  }

  void run(const Frame& frame) const override {
    const Index columns = matrix.shape[1];
    const Index stride = matrix.strides[0];
    float* const origins = frame[origins_];
    std::transform(frame[matrix], frame[matrix] + columns, origins, origin_from);
    const double* const totals = parts_.total(frame, [&](Index first, Index rows, double* sums) {
      isa.sum_deviations(frame[matrix] + first * stride, stride, rows, columns, origins, sums,
                         sums + columns);
    });
    for (Index c = 0; c < columns; ++c) {
      store(frame, c,
            Moments::from_sums(origins[c], totals[c], totals[columns + c], matrix.shape[0]));
    }
  }

 private:
  ColumnParts parts_;
  View origins_;
};

}  // namespace

MomentViews add_moments(Program& program, const View& matrix, Lines lines, double epsilon) {
  const auto vector = [&] {
    return program.add_temporary(matrix.shape[lines == Lines::rows ? 0 : 1]);
  };
  const MomentViews out{vector(), vector(), vector(), vector()};
  if (lines == Lines::rows) {
    program.add_kernel(std::make_unique<RowMoments>(program, matrix, epsilon, out));
  } else {
    program.add_kernel(std::make_unique<ColumnMoments>(program, matrix, epsilon, out));
  }
  return out;
}

}  // namespace parton::hpu
