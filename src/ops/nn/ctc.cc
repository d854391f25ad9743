// Connectionist temporal classification: minus the log-probability, over all alignments, of a
// label.
#include <cmath>
#include <limits>

#include "ops/indices.h"
#include "ops/nn/backward_kernel.h"

namespace parton::ops {
namespace {

constexpr double impossible = -std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  if (a == impossible || b == impossible) return a == impossible ? b : a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// One sample, in logarithms.
struct Alignments {
  Index steps = 0;
  Index classes = 0;
  std::vector<double> scores{};  // Steps x classes, normalized.
  std::vector<Index> states{};   // The label, with blanks around and between its symbols.

  Index size() const { return std::ssize(states); }
  double score(Index t, Index state) const { return scores[t * classes + states[state]]; }

  // Steps x states: the probability of the paths from the start, or else the end, to each.
  std::vector<double> sweep(bool backwards) const {
    const Index way = backwards ? -1 : 1;
    std::vector<double> table(steps * size());
    for (Index i = 0, t = backwards ? steps - 1 : 0; i < steps; ++i, t += way) {
      for (Index k = 0, s = backwards ? size() - 1 : 0; k < size(); ++k, s += way) {
        double total = k < 2 ? 0 : impossible;
        if (i > 0) {
          const double* const earlier = table.data() + (t - way) * size();
          total = k > 0 ? log_add(earlier[s], earlier[s - way]) : earlier[s];
          if (k > 1 && states[s] != states[s - 2 * way]) {
            total = log_add(total, earlier[s - 2 * way]);
          }
        }
        table[t * size() + s] = total + score(t, s);
      }
    }
    return table;
  }

  double total(const std::vector<double>& from_start) const {
    if (steps == 0) return impossible;
    return size() > 1 ? log_add(from_start.back(), from_start.end()[-2]) : from_start.back();
  }
};

// As in MXNet, a label that is too long for its sequence has a loss of 0.
struct CtcLoss final : KernelPair<CtcLoss> {
  bool use_data_lengths = false;
  bool use_label_lengths = false;
  std::string blank_label = "first";

  void fields(Fields& fields) override {
    fields.optional("use_data_lengths", use_data_lengths);
    fields.optional("use_label_lengths", use_label_lengths);
    fields.choice("blank_label", blank_label, {"first", "last"});
  }

  int num_inputs() const override { return 2 + use_data_lengths + use_label_lengths; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [x, dtype] = require_real(inputs[0]);
    require(x.rank() == 3 && x[2] > 0, "the input must have 3 axes: time, batch and classes");
    inputs.expect(1, {{x[1], inputs[1].shape[1]}, inputs.dtype(1)});
    for (int i = 2; i < num_inputs(); ++i) inputs.expect(i, {{x[1]}, inputs.dtype(i)});
    return {{{x[1]}, dtype}};
  }

  std::vector<Index> states_of(std::span<const Index> label, Index classes) const {
    const Index blank = blank_label == "first" ? 0 : classes - 1;
    const Index padding = blank_label == "first" ? 0 : -1;
    std::vector<Index> states{blank};
    for (const Index symbol : label) {
      if (symbol == padding && !use_label_lengths) break;
      require(symbol >= 0 && symbol < classes, "a label holds {}, but there are {} classes", symbol,
              classes);
      states.push_back(symbol);
      states.push_back(blank);
    }
    return states;
  }

  template <class T>
  void for_samples(std::span<const TensorView> inputs, int threads,
                   FunctionRef<void(Index, const Alignments&)> visit) const {
    const Index batch = inputs[0].shape()[1], classes = inputs[0].shape()[2];
    const auto lengths = [&](bool given, const TensorView& input, Index most) {
      return given ? read_lengths(input, most) : std::vector<Index>(batch, most);
    };
    const Index width = inputs[1].shape()[1];
    const std::vector<Index> labels = read_indices(inputs[1]);
    const std::vector<Index> steps =
        lengths(use_data_lengths, inputs[use_data_lengths ? 2 : 0], inputs[0].shape()[0]);
    const std::vector<Index> symbols = lengths(use_label_lengths, inputs.back(), width);
    parallel_for(batch, threads, [&](Index n, int /*worker*/) {
      Alignments sample{steps[n], classes};
      sample.states = states_of(std::span(labels).subspan(n * width, symbols[n]), classes);
      for (Index t = 0; t < sample.steps; ++t) {
        const std::span<const T> row(inputs[0].as<T>() + (t * batch + n) * classes, classes);
        const double largest = std::ranges::max(row);
        double sum = 0;
        for (const T x : row) sum += std::exp(x - largest);
        const double log_sum = std::log(sum);
        for (const T x : row) sample.scores.push_back(x - largest - log_sum);
      }
      visit(n, sample);
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    for_samples<T>(args.inputs, args.num_threads, [&](Index n, const Alignments& sample) {
      const double total = sample.total(sample.sweep(false));
      args.outputs[0].as<T>()[n] = total == impossible ? 0 : static_cast<T>(-total);
    });
  }

  // Each class's probability, less the share of the alignments that pass through it.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Index batch = args.inputs[0].shape()[1];
    for_samples<T>(args.inputs, args.num_threads, [&](Index n, const Alignments& sample) {
      const std::vector<double> from_start = sample.sweep(false);
      const std::vector<double> from_end = sample.sweep(true);
      const double total = sample.total(from_start);
      const double dy = args.output_grads[0].as<T>()[n];
      for (Index t = 0; t < sample.steps && total != impossible; ++t) {
        T* const dx = args.input_grads[0].as<T>() + (t * batch + n) * sample.classes;
        for (Index k = 0; k < sample.classes; ++k) {
          dx[k] = static_cast<T>(dy * std::exp(sample.scores[t * sample.classes + k]));
        }
        for (Index s = 0; s < sample.size(); ++s) {
          const double both = from_start[t * sample.size() + s] + from_end[t * sample.size() + s];
          if (both == impossible) continue;
          dx[sample.states[s]] -= static_cast<T>(dy * std::exp(both - sample.score(t, s) - total));
        }
      }
    });
  }
};

void register_ctc() {
  register_operator<CtcLoss>(
      {"CTCLoss",
       {"data", "label", "data_lengths", "label_lengths"},
       OpKind::general,
       {"ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", "_npx_ctc_loss"}});
}

const Family ctc_family(register_ctc);

}  // namespace
}  // namespace parton::ops
