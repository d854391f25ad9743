// The optimizers' updates, each one pass over a parameter. The formulas are MXNet's, but
// for AdamW's, which is PyTorch's.
#include <cmath>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

// From (weight, gradient, rates, states...) to (weight, states...). What changes from step to step
// is in the input `rates`: learning rate, weight decay, gradient scale, and for Adam the learning
// rate with both bias corrections, and the correction of the root mean square.
struct Update final : RealOperator<Update> {
  std::string rule;
  double momentum = 0;  // The decay of the first state,
  double decay = 0;     // and of the mean square.
  double epsilon = 0;
  double clip = INFINITY;
  bool may_skip = false;  // Whether a gradient scale of NaN leaves the weight and the states alone.

  void fields(Fields& fields) override {
    fields.choice("rule", rule, {"sgd", "nag", "adam", "adamw", "rmsprop", "adagrad"});
    fields.optional("momentum", momentum);
    fields.optional("decay", decay);
    fields.optional("epsilon", epsilon);
    fields.optional("clip", clip);
    fields.optional("may_skip", may_skip);
  }

  bool is_plain() const { return (rule == "sgd" || rule == "nag") && momentum == 0; }
  int num_outputs() const override { return is_plain() ? 1 : rule.starts_with("adam") ? 3 : 2; }
  int num_inputs() const override { return num_outputs() + 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& weight = require_real(inputs[0]);
    require(clip >= 0, "'clip' is {}, but must not be negative", clip);
    for (int i = 1; i < inputs.size(); ++i) {
      inputs.expect(i, i == 2 ? TensorSpec{{5}, widened(weight.dtype)} : weight);
    }
    TensorSpecs outputs(num_outputs(), weight);
    return outputs;
  }

  std::vector<Reuse> reusable_inputs() const override {
    std::vector<Reuse> reuses{{.output = 0, .input = 0}};
    for (int state = 1; state < num_outputs(); ++state) reuses.push_back({state, state + 2});
    return reuses;
  }

  // `step(w, g, states...)` changes its copies of the weight and the states. Adam has more arrays
  // than the compiler will check for overlap, so it is told that the iterations are independent.
  // `restrict` would be false where an output is in an input's memory.
  template <class T, int States, class Step>
  static void update(Index first, Index last, const T* weights, const T* grads, const T* old_a,
                     const T* old_b, T* new_weights, T* new_a, T* new_b, const Step step) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (Index i = first; i < last; ++i) {
      T w = weights[i];
      T a = States > 0 ? old_a[i] : 0;
      T b = States > 1 ? old_b[i] : 0;
      step(w, grads[i], a, b);
      new_weights[i] = w;
      if constexpr (States > 0) new_a[i] = a;
      if constexpr (States > 1) new_b[i] = b;
    }
  }

  template <class T, int States, class Step>
  static void apply(const KernelArgs& args, const Step& step) {
    const auto in = [&](int index) {
      return args.inputs[std::min<std::size_t>(index, args.inputs.size() - 1)].as<const T>();
    };
    const auto out = [&](int index) { return args.outputs[std::min(index, States)].as<T>(); };
    for_ranges(args.outputs[0].size(), 2, args.num_threads, [&](Index first, Index last) {
      update<T, States>(first, last, in(0), in(1), in(3), in(4), out(0), out(1), out(2), step);
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const T* const rates = args.inputs[2].as<T>();
    const T lr = rates[0];
    const T wd = rates[1];
    const T scale = rates[2];
    const T corrected = rates[3];
    const T mu = momentum;
    const T rho = decay;
    const T eps = rule == "adamw" ? epsilon * rates[4] : epsilon;
    const auto clipped = [limit = static_cast<T>(clip)](T g) {
      return std::min(std::max(g, -limit), limit);  // In this order, NaN stays.
    };
    if (may_skip && std::isnan(scale)) {
      const auto keep = [](T&, T, T&, T&) {};
      if (is_plain()) return apply<T, 0>(args, keep);
      return num_outputs() == 2 ? apply<T, 1>(args, keep) : apply<T, 2>(args, keep);
    }
    if (is_plain()) {
      return apply<T, 0>(args, [=](T& w, T g, T&, T&) { w -= lr * (clipped(scale * g) + wd * w); });
    }
    if (rule == "sgd") {
      return apply<T, 1>(args, [=](T& w, T g, T& velocity, T&) {
        velocity = mu * velocity - lr * (clipped(scale * g) + wd * w);
        w += velocity;
      });
    }
    if (rule == "nag") {
      return apply<T, 1>(args, [=](T& w, T g, T& velocity, T&) {
        const T push = lr * (clipped(scale * g) + wd * w);
        velocity = mu * velocity - push;
        w += mu * velocity - push;
      });
    }
    if (rule == "rmsprop") {
      return apply<T, 1>(args, [=](T& w, T g, T& square, T&) {
        g = clipped(scale * g + wd * w);
        square = rho * square + (1 - rho) * g * g;
        w -= lr * g / std::sqrt(square + eps);
      });
    }
    if (rule == "adagrad") {
      return apply<T, 1>(args, [=](T& w, T g, T& history, T&) {
        g = clipped(scale * g);
        history += g * g;
        w -= lr * (g / std::sqrt(history + eps) + wd * w);
      });
    }
    const auto adam_step = [=](T g, T& mean, T& square) {
      mean = mu * mean + (1 - mu) * g;
      square = rho * square + (1 - rho) * g * g;
      return corrected * mean / (std::sqrt(square) + eps);
    };
    if (rule == "adam") {
      return apply<T, 2>(args, [=](T& w, T g, T& mean, T& square) {
        w -= adam_step(clipped(scale * g + wd * w), mean, square);
      });
    }
    apply<T, 2>(args, [=](T& w, T g, T& mean, T& square) {
      w -= adam_step(clipped(scale * g), mean, square) + lr * wd * w;
    });
  }

  static Tensor rate_in(const LoweringArgs& args, int index) {
    return core::reshape(core::narrow(args.inputs[2], 0, index, 1), {});
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensors results = updated(args);
    if (!may_skip) return results;
    const Tensor scale = rate_in(args, 2);
    const Tensor applies = core::apply("equal", {scale, scale});
    for (const Reuse& old : reusable_inputs()) {
      results[old.output] = core::select(applies, results[old.output], args.inputs[old.input]);
    }
    return results;
  }

  Tensors updated(const LoweringArgs& args) const {
    const Tensor& w = args.inputs[0];
    const auto rate = [&](int index) { return rate_in(args, index); };
    const auto clipped = [&](In g) { return std::isinf(clip) ? g : core::clamp(g, -clip, clip); };
    // As in the kernel, the two shares add up to 1 in the weight's own type.
    const auto rest_of = [&](double share) {
      return w.dtype() == DType::float32 ? 1 - static_cast<float>(share) : 1 - share;
    };
    const Tensor lr = rate(0);
    const Tensor scaled = args.inputs[1] * rate(2);
    const Tensor decayed = w * rate(1);
    if (rule == "sgd" || rule == "nag") {
      const Tensor push = (clipped(scaled) + decayed) * lr;
      if (is_plain()) return {w - push};
      const Tensor velocity = args.inputs[3] * momentum - push;
      return {w + (rule == "nag" ? velocity * momentum - push : velocity), velocity};
    }
    const Tensor g = clipped(rule == "adam" || rule == "rmsprop" ? scaled + decayed : scaled);
    if (rule == "adagrad") {
      const Tensor history = args.inputs[3] + g * g;
      return {w - (g / sqrt(history + epsilon) + decayed) * lr, history};
    }
    const Tensor squares = args.inputs.back() * decay + g * rest_of(decay) * g;
    if (rule == "rmsprop") return {w - g * lr / sqrt(squares + epsilon), squares};
    const Tensor means = args.inputs[3] * momentum + g * rest_of(momentum);
    if (rule == "adam") return {w - means * rate(3) / (sqrt(squares) + epsilon), means, squares};
    const Tensor step = means * rate(3) / (sqrt(squares) + rate(4) * epsilon);
    return {w - (step + w * (lr * rate(1))), means, squares};
  }
};

void register_optimizers() {
  register_operator<Update>({"_optimizer_update", {"weight", "grad", "rates", "state0", "state1"}});
}

const Family optimizers_family(register_optimizers);

}  // namespace
}  // namespace parton::ops
