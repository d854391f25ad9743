#include "kernels/indexing.h"

#include <algorithm>
#include <cstring>

#include <parton/error.h>
#include <parton/threads.h>

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

constexpr Index indexed_elements_per_task = 8192;

class Indexing : public Kernel {
 public:
  Indexing(const Program& program, const View& table, const View& indices, const View& listed)
      : table(table),
        indices(indices),
        listed(listed),
        threads(program.threads_for(4 * static_cast<double>(listed.shape.num_elements()))) {}

  std::vector<View> views() const final { return {table, indices, listed}; }

 protected:
  // Calls `visit(row of the table, row of the listed tensor)` for the latter's rows in a range.
  template <class Visit>
  void for_rows(const Frame& frame, Index first, Index last, const Visit& visit) const {
    const auto* const places = reinterpret_cast<const Index*>(frame.bytes(indices));
    const Index extent = table.shape[1];
    const Index count = listed.shape[1];
    Index start = first / count * extent;
    for (Index row = first, i = first % count; row < last; ++row) {
      visit(start + std::clamp<Index>(places[i], 0, extent - 1), row);
      if (++i < count) continue;
      i = 0;
      start += extent;
    }
  }

  // Copies those rows out of the table, or into it.
  void copy_rows(const Frame& frame, Index first, Index last, bool into_table) const {
    const Index width = table.shape[2];
    std::byte* const in_table = frame.bytes(table);
    std::byte* const in_list = frame.bytes(listed);
    with_element_size(table.dtype, [&]<Index bytes>() {
      for_rows(frame, first, last, [&](Index table_row, Index row) {
        std::byte* from = in_table + table_row * width * bytes;
        std::byte* to = in_list + row * width * bytes;
        if (into_table) std::swap(from, to);
        width == 1 ? std::memcpy(to, from, bytes) : std::memcpy(to, from, width * bytes);
      });
    });
  }

  View table;
  View indices;
  View listed;  // It has a row for each index, in each of the table's planes.
  int threads;
};

class Gather final : public Indexing {
 public:
  using Indexing::Indexing;

  std::string describe() const override { return "gather"; }

  void run(const Frame& frame) const override {
    const Index rows = listed.shape[0] * listed.shape[1];
    const Index task_rows = ceil_div(indexed_elements_per_task, listed.shape[2]);
    parallel_for(ceil_div(rows, task_rows), threads, [&](Index task, int /*worker*/) {
      copy_rows(frame, task * task_rows, std::min(rows, (task + 1) * task_rows), false);
    });
  }
};

// Indices may repeat, so a task owns whole planes.
class IndexUpdate final : public Indexing {
 public:
  IndexUpdate(const Program& program, bool adds, const View& table, const View& indices,
              const View& updates)
      : Indexing(program, table, indices, updates), adds_(adds) {}

  std::string describe() const override { return adds_ ? "scatter of sums" : "scatter"; }

  void run(const Frame& frame) const override {
    const Index rows = listed.shape[0] * listed.shape[1];
    const Index task_rows =
        round_up(ceil_div(indexed_elements_per_task, listed.shape[2]), listed.shape[1]);
    parallel_for(ceil_div(rows, task_rows), threads, [&](Index task, int /*worker*/) {
      const Index first = task * task_rows;
      const Index last = std::min(rows, first + task_rows);
      if (!adds_) return copy_rows(frame, first, last, true);
      table.dtype == DType::int64 ? add_rows<Index>(frame, first, last)
                                  : add_rows<float>(frame, first, last);
    });
  }

 private:
  template <class T>
  void add_rows(const Frame& frame, Index first, Index last) const {
    const Index width = table.shape[2];
    auto* const sums = reinterpret_cast<T*>(frame.bytes(table));
    const auto* const terms = reinterpret_cast<const T*>(frame.bytes(listed));
    for_rows(frame, first, last, [&](Index table_row, Index row) {
      for (Index i = 0; i < width; ++i) sums[table_row * width + i] += terms[row * width + i];
    });
  }

  bool adds_;
};

class Check final : public Kernel {
 public:
  Check(const View& valid, std::string message) : valid_(valid), message_(std::move(message)) {}

  std::vector<View> views() const override { return {valid_}; }
  std::string describe() const override { return "check"; }

  void run(const Frame& frame) const override {
    if (std::memchr(frame.bytes(valid_), 0, valid_.shape.num_elements()) != nullptr) {
      throw InvalidValue(message_);
    }
  }

 private:
  View valid_;
  std::string message_;
};

}  // namespace

void add_gather(Program& program, const View& table, const View& indices, const View& output) {
  program.add_kernel(std::make_unique<Gather>(program, table, indices, output));
}

void add_index_update(Program& program, bool adds, const View& table, const View& indices,
                      const View& updates) {
  program.add_kernel(std::make_unique<IndexUpdate>(program, adds, table, indices, updates));
}

void add_check(Program& program, const View& valid, std::string message) {
  program.add_kernel(std::make_unique<Check>(valid, std::move(message)));
}

}  // namespace parton::hpu
