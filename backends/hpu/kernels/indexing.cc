#include "kernels/indexing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <parton/error.h>

#include "kernels/block_copy.h"
#include "kernels/division.h"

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

  std::vector<View> views() const override { return {table, indices, listed}; }

 protected:
  // Copies some rows of the listed tensor out of the table, or into it.
  void copy_rows(const Frame& frame, Index first, Index last, bool into_table) const {
    const auto* const places = reinterpret_cast<const Index*>(frame.bytes(indices));
    const Index extent = table.shape[1];
    const Index count = listed.shape[1];
    const Index width = table.shape[2];
    std::byte* const in_table = frame.bytes(table);
    std::byte* const in_list = frame.bytes(listed);
    with_element_size(table.dtype, [&]<Index bytes>() {
      for (Index row = first; row < last;) {
        const Index begin = row % count;
        const Index rows = std::min(count - begin, last - row);
        std::byte* const plane = in_table + row / count * extent * width * bytes;
        std::byte* const list = in_list + row * width * bytes;
        const auto each = [&](Index size, auto copy) {
          for (Index i = 0; i < rows; ++i) {
            copy(plane + std::clamp<Index>(places[begin + i], 0, extent - 1) * size,
                 list + i * size, size);
          }
        };
        const auto take = [](const std::byte* kept, std::byte* out, Index size) {
          std::memcpy(out, kept, size);
        };
        if (into_table) {
          each(width * bytes, [](std::byte* kept, const std::byte* in, Index size) {
            std::memcpy(kept, in, size);
          });
        } else {  // With a size that the compiler knows, one element is one move.
          width == 1 ? each(bytes, take) : each(width * bytes, take);
        }
        row += rows;
      }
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
    parallel_for_ranges(rows, task_rows, threads,
                        [&](Range part) { copy_rows(frame, part.first, part.last, false); });
  }
};

// Indices may repeat, so a task owns whole planes.
class Overwrite final : public Indexing {
 public:
  using Indexing::Indexing;

  std::string describe() const override { return "scatter"; }

  void run(const Frame& frame) const override {
    const Index rows = listed.shape[0] * listed.shape[1];
    const Index task_rows =
        round_up(ceil_div(indexed_elements_per_task, listed.shape[2]), listed.shape[1]);
    parallel_for_ranges(rows, task_rows, threads,
                        [&](Range part) { copy_rows(frame, part.first, part.last, true); });
  }
};

// A scatter that adds. It first puts equal indices into linked lists, so that each row of the table
// belongs to one task, which sums its terms in 64 bits.
template <class T>
class Accumulation final : public Indexing {
 public:
  Accumulation(Program& program, const View& table, const View& indices, const View& updates)
      : Indexing(program, table, indices, updates),
        links_(program.add_temporary({{table.shape[1] + updates.shape[1]}, DType::int64},
                                     row_major(1))) {}

  std::vector<View> views() const override { return {table, indices, listed, links_}; }
  std::string describe() const override { return "scatter of sums"; }

  void run(const Frame& frame) const override {
    const Index extent = table.shape[1];
    const auto* const places = reinterpret_cast<const Index*>(frame.bytes(indices));
    auto* const firsts = reinterpret_cast<Index*>(frame.bytes(links_));
    Index* const nexts = std::fill_n(firsts, extent, -1);
    for (Index i = listed.shape[1]; i-- > 0;) {
      nexts[i] = std::exchange(firsts[std::clamp<Index>(places[i], 0, extent - 1)], i);
    }
    const Index width = table.shape[2];
    const Index rows = table.shape[0] * extent;
    const Index task_rows = ceil_div(indexed_elements_per_task, width);
    auto* const sums = reinterpret_cast<T*>(frame.bytes(table));
    const auto* const terms = reinterpret_cast<const T*>(frame.bytes(listed));
    parallel_for_ranges(rows, task_rows, threads, [&](Range part) {
      Index plane = part.first / extent;
      for (Index row = part.first; row < part.last; ++row) {
        if (row == (plane + 1) * extent) ++plane;
        const Index first = firsts[row - plane * extent];
        if (first >= 0)
          add_terms(sums + row * width, terms + plane * listed.shape[1] * width, first, nexts);
      }
    });
  }

 private:
  void add_terms(T* sums, const T* terms, Index first, const Index* nexts) const {
    constexpr Index block = 256;
    const Index width = table.shape[2];
    std::array<std::conditional_t<std::is_floating_point_v<T>, double, T>, block> totals;
    for (Index column = 0; column < width; column += block) {
      const Index count = std::min(block, width - column);
      std::copy_n(sums + column, count, totals.begin());
      for (Index term = first; term >= 0; term = nexts[term]) {
        for (Index i = 0; i < count; ++i) totals[i] += terms[term * width + column + i];
      }
      std::copy_n(totals.begin(), count, sums + column);
    }
  }

  View links_;  // For each row of the table its first index, and then for each index the next.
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
  if (!adds)
    return program.add_kernel(std::make_unique<Overwrite>(program, table, indices, updates));
  if (table.dtype == DType::int64) {
    return program.add_kernel(
        std::make_unique<Accumulation<Index>>(program, table, indices, updates));
  }
  program.add_kernel(std::make_unique<Accumulation<float>>(program, table, indices, updates));
}

void add_check(Program& program, const View& valid, std::string message) {
  program.add_kernel(std::make_unique<Check>(valid, std::move(message)));
}

}  // namespace parton::hpu
