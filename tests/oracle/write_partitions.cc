// Writes small models, partitioned at random, for test_guards.py: write_partitions FOLDER COUNT
// Each comes with the inputs of several calls, and the outputs of those calls without a graph.
#include <iostream>
#include <random>

#include <parton/parton.h>

namespace {

using namespace parton;

constexpr int calls = 6;
constexpr std::int64_t channels = 16;

std::mt19937 choices;  // NOLINT(cert-msc51-cpp): each model seeds it.

int below(std::size_t count) { return static_cast<int>(choices() % count); }

struct Lottery : Partitioner {
  int percent = 30 + below(65);
  Verdict supports(const Node& /*node*/) override { return below(100) < percent; }
};

// Each step makes an image of the same shape from two earlier ones.
class RandomNet : public HybridBlock {
 public:
  RandomNet(int inputs, bool convolves) {
    for (int made = inputs, last = inputs + 6 + below(8); made < last; ++made) {
      const int kind = convolves ? below(9) : 3 + below(6);
      steps_.push_back(
          {make_step(kind, std::to_string(made)), made - 1 - below(2) * below(made), below(made)});
    }
    for (int extra = below(3); extra > 0; --extra)
      outputs_.push_back(inputs + below(steps_.size()));
  }

 private:
  using Function = std::function<Tensor(const Tensor&, const Tensor&)>;
  struct Step {
    Function apply;
    int first;
    int second;
  };

  template <class Layer>
  Function layer(const std::string& name, Layer made) {
    return [&added = add(name, std::move(made))](const Tensor& x, const Tensor& y) {
      return relu(added(x)) + y * 0.5;
    };
  }

  Function make_step(int kind, const std::string& name) {
    switch (kind) {
      case 0: return layer(name, nn::Conv2D(channels, 3, {.padding = 1}));
      case 1: return layer(name, nn::Conv2DTranspose(channels, 3, {.padding = 1}));
      case 2:
        return [&conv = add(name, nn::Conv2D(channels, 1))](const Tensor& x, const Tensor& y) {
          return conv(concat({x, y}));
        };
      case 3: return layer(name, nn::BatchNorm());
      case 4: return layer(name, nn::Dense(channels, {.flatten = false}));
      case 5:
        return [](const Tensor& x, const Tensor& y) {
          return pooling(x, {3, 3}, {.pad = {1, 1}}) - tanh(y);
        };
      case 6: return [](const Tensor& x, const Tensor& y) { return add_n({x, y}); };
      case 7:
        return [&scale = param(name, {}, {.init = init::Constant(0.75)})](
                   const Tensor& x, const Tensor& /*y*/) { return x * scale.data(); };
      default:
        return [](const Tensor& x, const Tensor& y) {
          const auto step = [](const Tensors& items, const Tensors& /*states*/) {
            return LoopResult{{tanh(items[0] + items[1])}, {}};
          };
          return foreach (step, {x, y}, {}).outputs[0];
        };
    }
  }

  Tensors forward_many(const Tensors& inputs) override {
    Tensors values = inputs;
    for (const Step& step : steps_)
      values.push_back(step.apply(values[step.first], values[step.second]));
    Tensors results{add_n({values.back(), values[0], inputs.back()})};
    for (const int output : outputs_) results.push_back(values[output]);
    return results;
  }

  std::vector<Step> steps_;
  std::vector<int> outputs_;
};

void write_one(const std::string& prefix, int seed) {
  choices.seed(seed);
  random::seed(seed);
  const std::vector<std::string> names =
      seed % 2 == 0 ? std::vector<std::string>{"image"} : std::vector<std::string>{"left", "right"};
  RandomNet net(static_cast<int>(names.size()), /*convolves=*/seed % 5 != 0);
  net.initialize(init::Xavier());
  NamedTensors arrays;
  Tensors inputs(names.size());
  for (int call = 0; call < calls; ++call) {
    const auto keep = [&](const std::string& name, const Tensor& value) {
      arrays.push_back({std::to_string(call) + "/" + name, value});
    };
    for (std::size_t i = 0; i < names.size(); ++i)
      keep(names[i], inputs[i] = random::normal({2, channels, 24, channels}));
    for (int i = 0; const Tensor& output : net(inputs))
      keep("output" + std::to_string(i++), output);
  }
  save_tensors(prefix + ".npz", arrays);
  std::size_t subgraphs = 0;
  for (int steps = 1 + below(3); steps > 0 || subgraphs == 0; --steps) {
    const std::string backend = subgraphs > 0 && below(3) == 0 ? "hpu" : "lottery";
    subgraphs += net.optimize_for(inputs, {.backend = backend}, {{"dedup_subgraph", below(2) == 0}})
                     .subgraphs.size();
  }
  net.export_model(prefix, 0, {.input_names = names});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: write_partitions FOLDER COUNT");
  register_backend("lottery").add_partitioner<Lottery>();
  for (int seed = 0; seed < std::stoi(argv[2]); ++seed)
    write_one(std::string(argv[1]) + "/" + std::to_string(seed), seed);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
