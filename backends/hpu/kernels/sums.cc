#include "kernels/sums.h"

#include <algorithm>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

class ColumnSums final : public Kernel {
 public:
  ColumnSums(const Program& program, const ColumnViews& terms, const View& parts)
      : isa_(program.isa()),
        terms_(terms),
        parts_(parts),
        threads_(program.threads_for(4 * static_cast<double>(terms.x.shape.num_elements()))) {}

  std::vector<View> views() const override { return {terms_.x, terms_.y, terms_.center, parts_}; }
  std::string describe() const override {
    return terms_.y ? "column sums of products" : "column sums";
  }

  void run(const Frame& frame) const override {
    const Index parts = parts_.shape[0];
    parallel_for(parts, threads_, [&](Index part, int /*worker*/) {
      const auto& [x, y, center] = terms_;
      const Index first = part * x.shape[0] / parts;
      const Index rows = (part + 1) * x.shape[0] / parts - first;
      const Index y_stride = y ? y.strides[0] : 0;
      isa_.sum_columns({frame[x] + first * x.strides[0], x.strides[0], frame[y] + first * y_stride,
                        y_stride, frame[center]},
                       rows, x.shape[1], frame[parts_] + part * parts_.strides[0]);
    });
  }

 private:
  const Isa& isa_;
  ColumnViews terms_;
  View parts_;
  int threads_;
};

}  // namespace

Expression total_of(const View& parts, const Placing& place) {
  const auto part = [&](Index index) {
    return place({parts.buffer, index * parts.strides[0], {parts.shape[1]}, {1}});
  };
  Expression total = part(0);
  for (Index index = 1; index < parts.shape[0]; ++index) {
    total = Expression(Function::add, {total, part(index)});
  }
  return total;
}

Expression add_column_sums(Program& program, const ColumnViews& terms, const Placing& place) {
  const Shape& shape = terms.x.shape;
  const Index count =
      std::clamp<Index>(std::min(shape[0] / 16, shape.num_elements() >> 14), 1, most_parts);
  const View parts = program.add_temporary({count, shape[1]}, row_major(2));
  program.add_kernel(std::make_unique<ColumnSums>(program, terms, parts));
  return total_of(parts, place);
}

}  // namespace parton::hpu
