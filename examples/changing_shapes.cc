// A model with fixed shapes, and a loss over a number of labelled rows that changes with each step.
// One mark_step between the two keeps the model out of what is compiled again.
#include <cstdio>
#include <iostream>

#include <parton/parton.h>

namespace {

using namespace parton;

constexpr int steps = 20;

// How many operators are compiled in each step after the first.
double operators_recompiled(int layers, bool marks_model_end) {
  load_module("hpu");
  nn::HybridSequential net;
  for (int layer = 0; layer < layers; ++layer) net.add(nn::Dense(64, {.activation = "relu"}));
  net.initialize(init::Xavier());
  Trainer trainer(net.collect_params(), "sgd");

  std::int64_t after_first_step = 0;
  for (int step = 0; step < steps; ++step) {
    const int labelled = 4 + step;
    Tensor loss;
    {
      const autograd::Record recording;
      const Tensor predictions = net(random::normal({32, 64}));
      if (marks_model_end) mark_step();
      loss = mean(square(slice_axis(predictions, 0, 0, labelled) - random::normal({labelled, 64})));
    }
    loss.backward();
    mark_step();
    trainer.step(1);
    mark_step();
    if (step == 0) after_first_step = metrics().lazy_operators_compiled;
  }
  const auto count =
      static_cast<double>(metrics().lazy_operators_compiled - after_first_step) / (steps - 1);
  std::printf("%2d layers, %-7s the extra mark_step: %3.0f operators are compiled in each step\n",
              layers, marks_model_end ? "with" : "without", count);
  return count;
}

}  // namespace

int main() {
  try {
    set_warning_handler([](const std::string& text) { std::cout << "warning: " << text << '\n'; });
    const double unmarked = operators_recompiled(12, false);
    const double marked = operators_recompiled(12, true);
    if (marked != operators_recompiled(1, true) || marked >= unmarked) {
      throw Error("with the mark, the model's size should make no difference");
    }
  } catch (const std::exception& error) {
    std::cerr << "changing_shapes: " << error.what() << '\n';
    return 1;
  }
}
