#include "kernels/rounding.h"

#include <parton/threads.h>

namespace parton::hpu {
namespace {

constexpr Index rounded_per_task = 1 << 13;

// Calls a function for each part of each row of the first view, whose last axis makes the rows.
class Rounding final : public Kernel {
 public:
  using Part = std::function<void(const Frame& frame, Index row, Index first, Index count)>;

  Rounding(const Program& program, std::string name, std::vector<View> views, Index rows,
           Index columns, Index part_columns, Part part)
      : name_(std::move(name)),
        views_(std::move(views)),
        rows_(rows),
        columns_(columns),
        part_columns_(std::min(part_columns, columns)),
        task_rows_(ceil_div(rounded_per_task, columns)),
        part_(std::move(part)),
        threads_(program.threads_for(4 * static_cast<double>(views_[0].shape.num_elements()))) {}

  std::vector<View> views() const override { return views_; }
  std::string describe() const override { return name_; }

  void run(const Frame& frame) const override {
    const Index parts = ceil_div(columns_, part_columns_);
    parallel_for(ceil_div(rows_, task_rows_) * parts, threads_, [&](Index task, int /*worker*/) {
      const Index top = task / parts * task_rows_;
      const Index first = task % parts * part_columns_;
      for (Index row = top; row < std::min(top + task_rows_, rows_); ++row)
        part_(frame, row, first, std::min(part_columns_, columns_ - first));
    });
  }

 private:
  std::string name_;
  std::vector<View> views_;
  Index rows_;
  Index columns_;
  Index part_columns_;
  Index task_rows_;
  Part part_;
  int threads_;
};

Code* row_of_codes(const Frame& frame, const View& codes, Index row) {
  return reinterpret_cast<Code*>(frame.bytes(codes)) + row * codes.strides[0];
}

}  // namespace

void add_quantization(Program& program, const View& values, Quantization to, const View& codes) {
  const bool is_one_run = is_dense(values, row_major(2)) && is_dense(codes, row_major(2));
  const Index rows = is_one_run ? 1 : values.shape[0];
  program.add_kernel(std::make_unique<Rounding>(
      program, "quantization", std::vector{values, codes}, rows, values.shape.num_elements() / rows,
      rounded_per_task,
      [=, &narrow = program.narrow()](const Frame& frame, Index row, Index first, Index count) {
        narrow.quantize(frame[values] + row * values.strides[0] + first, to,
                        row_of_codes(frame, codes, row) + first, count);
      }));
}

void add_plane_quantization(Program& program, const View& images, Quantization to,
                            const View& codes) {
  const Index planes = images.shape[1];
  const Index pixels = images.shape.slice(2).num_elements();
  program.add_kernel(std::make_unique<Rounding>(
      program, "quantization", std::vector{images, codes}, images.shape[0], pixels,
      rounded_per_task / 2,
      [=, &narrow = program.narrow()](const Frame& frame, Index image, Index first, Index count) {
        narrow.quantize_planes(frame[images] + image * planes * pixels + first, planes, pixels, to,
                               row_of_codes(frame, codes, image) + first * planes, count);
      }));
}

void add_row_rounding(Program& program, const View& values, const View& codes, const View& scales,
                      const View& zero_points) {
  const Index columns = values.shape[1];
  program.add_kernel(std::make_unique<Rounding>(
      program, "quantization by row", std::vector{values, codes, scales, zero_points},
      values.shape[0], columns, columns,
      [=, &narrow = program.narrow()](const Frame& frame, Index row, Index /*first*/, Index count) {
        const Quantization meaning = narrow.round_row(frame[values] + row * values.strides[0],
                                                      row_of_codes(frame, codes, row), count);
        frame[scales][row] = meaning.scale;
        reinterpret_cast<Word*>(frame.bytes(zero_points))[row] = meaning.zero_point;
      }));
}

void add_group_rounding(Program& program, const View& values, Index group_size,
                        const View& groups) {
  const Index columns = values.shape[1];
  program.add_kernel(std::make_unique<Rounding>(
      program, "quantization by group", std::vector{values, groups}, values.shape[0], columns,
      columns,
      [=, &narrow = program.narrow()](const Frame& frame, Index row, Index /*first*/, Index count) {
        narrow.round_groups(frame[values] + row * values.strides[0], count, group_size,
                            frame.bytes(groups) + row * groups.strides[0]);
      }));
}

}  // namespace parton::hpu
