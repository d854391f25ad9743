#include "kernels/sums.h"

#include <algorithm>
#include <bit>

#include <parton/threads.h>

#include "kernels/division.h"

namespace parton::hpu {
namespace {

class ColumnSums final : public Kernel {
 public:
  ColumnSums(Program& program, const ColumnViews& terms, double divisor, const View& output)
      : isa_(program.isa()),
        terms_(terms),
        divisor_(divisor),
        parts_(program, terms.x.shape, terms.x.shape[1]),
        output_(output) {}

  std::vector<View> views() const override { return {terms_.x, terms_.y, parts_.view(), output_}; }
  std::string describe() const override {
    return terms_.y ? "column sums of products" : "column sums";
  }

  void run(const Frame& frame) const override {
    const Index columns = output_.shape[0];
    const double* const totals = parts_.total(frame, [&](Index first, Index rows, double* sums) {
      const auto& [x, y] = terms_;
      const Index y_stride = y ? y.strides[0] : 0;
      isa_.sum_columns(
          {frame[x] + first * x.strides[0], x.strides[0], frame[y] + first * y_stride, y_stride},
          rows, columns, sums);
    });
    std::transform(totals, totals + columns, frame[output_],
                   [&](double total) { return static_cast<float>(total / divisor_); });
  }

 private:
  const Isa& isa_;
  ColumnViews terms_;
  double divisor_;
  ColumnParts parts_;
  View output_;
};

}  // namespace

Index parts_of_sum(Index terms, Index least_terms, Index other_tasks) {
  constexpr Index few_tasks = 8;
  constexpr Index most_tasks = 64;
  const Index few = std::min(terms / least_terms, ceil_div(few_tasks, other_tasks));
  const Index many = std::min(terms / (4 * least_terms), ceil_div(most_tasks, other_tasks));
  // A power of two suits most numbers of threads.
  return static_cast<Index>(
      std::bit_floor(static_cast<std::uint64_t>(std::max({few, many, Index{1}}))));
}

ColumnParts::ColumnParts(Program& program, const Shape& matrix, Index width)
    : rows_(matrix[0]),
      width_(width),
      parts_(parts_of_sum(rows_, std::max<Index>(16, (1 << 14) / std::max<Index>(matrix[1], 1)))),
      threads_(program.threads_for(4 * static_cast<double>(matrix.num_elements()))),
      sums_(program.add_temporary(parts_ * stride() * Index{sizeof(double) / sizeof(float)})) {}

const double* ColumnParts::total(const Frame& frame,
                                 FunctionRef<void(Index, Index, double*)> add) const {
  auto* const sums = reinterpret_cast<double*>(frame[sums_]);
  parallel_for(parts_, threads_, [&](Index part, int /*worker*/) {
    const Range rows = part_of(rows_, parts_, part);
    std::fill_n(sums + part * stride(), width_, 0.0);
    add(rows.first, rows.size(), sums + part * stride());
  });
  for (Index part = 1; part < parts_; ++part) {
    std::transform(sums, sums + width_, sums + part * stride(), sums, std::plus());
  }
  return sums;
}

View add_column_sums(Program& program, const ColumnViews& terms, double divisor) {
  const View output = program.add_temporary(terms.x.shape[1]);
  program.add_kernel(std::make_unique<ColumnSums>(program, terms, divisor, output));
  return output;
}

}  // namespace parton::hpu
