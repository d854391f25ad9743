// The log-likelihood of sequences of marked events, where each mark is a Hawkes process: its rate
// is lda + alpha * beta * memory, and its memory rises by 1 with each event and decays at rate
// beta.
#include "ops/indices.h"
#include "ops/nn/backward_kernel.h"

namespace parton::ops {
namespace {

// A number, with its derivatives by a process's lda, alpha, beta and first memory.
struct Dual {
  static constexpr int parameters = 4;

  double value = 0;
  std::array<double, parameters> slopes{};

  // A function of this and another number, given its derivatives by the two.
  Dual chained(double result, double by_this, const Dual& other, double by_other) const {
    Dual next{result};
    for (int i = 0; i < parameters; ++i)
      next.slopes[i] = by_this * slopes[i] + by_other * other.slopes[i];
    return next;
  }
  Dual operator+(const Dual& b) const { return chained(value + b.value, 1, b, 1); }
  Dual operator-(const Dual& b) const { return chained(value - b.value, 1, b, -1); }
  Dual operator*(const Dual& b) const { return chained(value * b.value, b.value, b, value); }
  Dual exp() const { return chained(std::exp(value), std::exp(value), {}, 0); }
  Dual log() const { return chained(std::log(value), 1 / value, {}, 0); }
};

struct HawkesProcess {
  Dual base, excitation, decay, memory;
  Dual likelihood{};
  double time = 0;

  // Without an event.
  void advance_to(double now) {
    const Dual span{now - std::exchange(time, now)};
    const Dual later = memory * (Dual{} - decay * span).exp();
    likelihood = likelihood - base * span - excitation * (memory - later);
    memory = later;
  }

  void add_event(double now) {
    advance_to(now);
    likelihood = likelihood + (base + excitation * decay * memory).log();
    memory = memory + Dual{1};
  }
};

// As in MXNet, the times are constants. It gives the memories at `max_time` too.
struct HawkesLikelihood final : KernelPair<HawkesLikelihood> {
  enum Input { lda, alpha, beta, state, lags, marks, valid_length, max_time };

  int num_outputs() const override { return 2; }
  int num_input_grads() const override { return Dual::parameters; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [rates, dtype] = require_real(inputs[lda]);
    require(rates.rank() == 2 && inputs[lags].shape.rank() == 2,
            "'lda' must be batch x marks, and 'lags' batch x steps");
    const Shape steps{rates[0], inputs[lags].shape[1]};
    for (const Input input : {alpha, beta}) inputs.expect(input, {{rates[1]}, dtype});
    inputs.expect(state, {rates, dtype});
    inputs.expect(lags, {steps, dtype});
    inputs.expect(marks, {steps, inputs.dtype(marks)});
    for (const Input input : {valid_length, max_time}) inputs.expect(input, {{rates[0]}, dtype});
    return {{{rates[0]}, dtype}, {rates, dtype}};
  }

  // Calls `visit(sequence, mark, process)` with each process at its end.
  template <class T, class Visit>
  static void for_processes(std::span<const TensorView> inputs, int threads, const Visit& visit) {
    const Index count = inputs[lda].shape()[1];
    const Index steps = inputs[lags].shape()[1];
    const std::vector<Index> all_marks = read_indices(inputs[marks]);
    const std::vector<Index> lengths = read_lengths(inputs[valid_length], steps);
    parallel_for(std::ssize(lengths), threads, [&](Index sequence, int /*worker*/) {
      std::vector<HawkesProcess> processes;
      for (Index mark = 0; mark < count; ++mark) {
        const auto parameter = [&](Input input, Index position) {
          Dual number{inputs[input].as<T>()[position]};
          number.slopes[input] = 1;
          return number;
        };
        const Index own = sequence * count + mark;
        processes.push_back({parameter(lda, own), parameter(alpha, mark), parameter(beta, mark),
                             parameter(state, own)});
      }
      double now = 0;
      for (Index at = sequence * steps; at < sequence * steps + lengths[sequence]; ++at) {
        if (all_marks[at] < 0 || all_marks[at] >= count) {
          throw InvalidValue(fmt::format("a mark is {}, but there are {}", all_marks[at], count));
        }
        processes[all_marks[at]].add_event(now += inputs[lags].as<T>()[at]);
      }
      for (Index mark = 0; mark < count; ++mark) {
        processes[mark].advance_to(inputs[max_time].as<T>()[sequence]);
        visit(sequence, mark, processes[mark]);
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index count = args.inputs[lda].shape()[1];
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), 0);
    for_processes<T>(
        args.inputs, args.num_threads,
        [&](Index sequence, Index mark, const HawkesProcess& process) {
          args.outputs[0].as<T>()[sequence] += static_cast<T>(process.likelihood.value);
          args.outputs[1].as<T>()[sequence * count + mark] = static_cast<T>(process.memory.value);
        });
  }

  // On one thread, since the sequences share alpha and beta.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Index count = args.inputs[lda].shape()[1];
    for_processes<T>(args.inputs, 1, [&](Index sequence, Index mark, const HawkesProcess& process) {
      const Index own = sequence * count + mark;
      for (const Input input : {lda, alpha, beta, state}) {
        args.input_grads[input].as<T>()[input == alpha || input == beta ? mark : own] +=
            static_cast<T>(args.output_grads[0].as<T>()[sequence] *
                               process.likelihood.slopes[input] +
                           args.output_grads[1].as<T>()[own] * process.memory.slopes[input]);
      }
    });
  }
};

void register_hawkes() {
  register_operator<HawkesLikelihood>(
      {"_contrib_hawkesll",
       {"lda", "alpha", "beta", "state", "lags", "marks", "valid_length", "max_time"}});
}

const Family hawkes_family(register_hawkes);

}  // namespace
}  // namespace parton::ops
