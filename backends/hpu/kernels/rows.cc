#include "kernels/rows.h"

#include <algorithm>
#include <numeric>

#include "kernels/division.h"

namespace parton::hpu {
namespace {

template <class In = float, class Out = In>
class Rows final : public Kernel {
 public:
  using Routine = std::function<void(const Frame& frame, const In* x, Out* y, Index count)>;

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
    parallel_for_ranges(rows, task_rows, threads_, [&](Range part) {
      const auto* const in = reinterpret_cast<const In*>(frame.bytes(x));
      auto* const out = reinterpret_cast<Out*>(frame.bytes(y));
      for (Index row = part.first; row < part.last; ++row) {
        routine_(frame, in + row * x.strides[0], out + row * y.strides[0], columns);
      }
    });
  }

 private:
  std::string name_;
  std::vector<View> views_;
  Routine routine_;
  int threads_;
};

// `routine(x, y, count)` is generic. Its results have the input's type, unless they are positions.
template <bool gives_positions, class Routine>
void add_for_type(Program& program, const char* name, const View& input, const View& output,
                  Routine routine) {
  const auto add = [&]<class In>() {
    using Out = std::conditional_t<gives_positions, Index, In>;
    program.add_kernel(
        std::make_unique<Rows<In, Out>>(program, name, std::vector{input, output},
                                        [routine](const Frame& /*frame*/, const In* x, Out* y,
                                                  Index count) { routine(x, y, count); }));
  };
  input.dtype == DType::int64 ? add.template operator()<Index>() : add.template operator()<float>();
}

template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, T>;

// NaN comes after all numbers.
template <class T>
bool precedes(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

}  // namespace

void add_softmax(Program& program, bool logarithm, const View& input, const View& factor,
                 const View& output) {
  const auto routine = [factor,
                        softmax = logarithm ? program.isa().log_softmax : program.isa().softmax](
                           const Frame& frame, const float* x, float* y, Index count) {
    softmax(x, *frame[factor], y, count);
  };
  program.add_kernel(std::make_unique<Rows<>>(program, logarithm ? "log softmax" : "softmax",
                                              std::vector{input, output, factor}, routine));
}

void add_row_sums(Program& program, const View& input, double divisor, const View& output) {
  const auto routine = [divisor, &isa = program.isa()](const Frame& /*frame*/, const float* x,
                                                       float* y, Index count) {
    *y = static_cast<float>(isa.sum(x, count) / divisor);
  };
  program.add_kernel(
      std::make_unique<Rows<>>(program, "row sums", std::vector{input, output}, routine));
}

void add_layer_norm(Program& program, const View& input, const View& gamma, const View& beta,
                    float epsilon, const View& output) {
  const auto routine = [=, &isa = program.isa()](const Frame& frame, const float* x, float* y,
                                                 Index count) {
    isa.layer_norm(x, frame[gamma], frame[beta], epsilon, y, count);
  };
  program.add_kernel(std::make_unique<Rows<>>(program, "fused LayerNorm",
                                              std::vector{input, output, gamma, beta}, routine));
}

void add_rms_norm(Program& program, const View& input, const View& gamma, float epsilon,
                  const View& output) {
  const auto routine = [=, &isa = program.isa()](const Frame& frame, const float* x, float* y,
                                                 Index count) {
    isa.rms_norm(x, frame[gamma], epsilon, y, count);
  };
  program.add_kernel(std::make_unique<Rows<>>(program, "fused RMSNorm",
                                              std::vector{input, output, gamma}, routine));
}

void add_row_reduction(Program& program, Function function, const View& input, const View& output) {
  const auto reduce = [function, &isa = program.isa()]<class T>(const T* x, T* y, Index count) {
    const auto fold = [&](auto start, auto combine) {
      *y = static_cast<T>(std::accumulate(x, x + count, start, combine));
    };
    if (function == Function::add) return fold(Accumulator<T>{0}, std::plus());
    if (function == Function::multiply) return fold(Accumulator<T>{1}, std::multiplies());
    if constexpr (std::is_same_v<T, float>) {
      *y = isa.extreme(function, x, count);
    } else {
      *y = *(function == Function::maximum ? std::max_element(x, x + count)
                                           : std::min_element(x, x + count));
    }
  };
  add_for_type<false>(program, "row reduction", input, output, reduce);
}

void add_running_sums(Program& program, const View& input, const View& output) {
  add_for_type<false>(program, "running sums", input, output,
                      []<class T>(const T* x, T* y, Index count) {
                        Accumulator<T> total = 0;
                        for (Index i = 0; i < count; ++i) y[i] = static_cast<T>(total += x[i]);
                      });
}

void add_argmax(Program& program, const View& input, const View& output) {
  add_for_type<true>(
      program, "argmax", input, output, []<class T>(const T* x, Index* y, Index count) {
        *y = std::max_element(x, x + count, [](T a, T b) { return precedes(a, b); }) - x;
      });
}

void add_argsort(Program& program, bool descending, const View& input, const View& output) {
  const auto sort = [descending, kept = output.shape[1]]<class T>(const T* x, Index* y,
                                                                  Index count) {
    const auto comes_first = [&](Index a, Index b) {
      if (precedes(x[a], x[b])) return !descending;
      return precedes(x[b], x[a]) ? descending : a < b;
    };
    std::iota(y, y + kept, 0);
    if (kept == count) return std::sort(y, y + kept, comes_first);
    std::make_heap(y, y + kept, comes_first);  // The top is the worst that is kept.
    for (Index i = kept; i < count; ++i) {
      if (!comes_first(i, *y)) continue;
      std::pop_heap(y, y + kept, comes_first);
      y[kept - 1] = i;
      std::push_heap(y, y + kept, comes_first);
    }
    std::sort_heap(y, y + kept, comes_first);
  };
  add_for_type<true>(program, "argsort", input, output, sort);
}

}  // namespace parton::hpu
