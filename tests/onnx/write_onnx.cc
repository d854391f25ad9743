// Exports blocks that are written in C++, for test_export.py: write_onnx FOLDER
// Beside each NAME.onnx, NAME-0.npz, NAME-1.npz... hold the inputs and outputs of some calls.
#include <iostream>

#include "support/support.h"

namespace {

using namespace parton;
using Calls = std::vector<Tensors>;

std::filesystem::path& output_folder() {
  static std::filesystem::path folder;
  return folder;
}

// The first call is the sample of the export, if there is none yet.
void write(const std::string& name, HybridBlock& net, const Calls& calls) {
  const std::filesystem::path file = output_folder() / (name + ".onnx");
  for (std::size_t call = 0; call < calls.size(); ++call) {
    NamedTensors arrays;
    for (const Tensor& x : calls[call]) arrays.push_back({"x" + std::to_string(arrays.size()), x});
    for (const Tensor& y : net(calls[call])) {
      arrays.push_back({"y" + std::to_string(arrays.size()), y});
    }
    save_tensors(output_folder() / (name + "-" + std::to_string(call) + ".npz"), arrays);
    if (!std::filesystem::exists(file)) net.export_onnx(file);
  }
}

Tensor ids(const Shape& shape) { return cast(floor(random::uniform(shape) * 16), DType::int64); }
Tensor flags(const Shape& shape) { return random::uniform(shape) > 0.3; }

Calls noise(const std::vector<Shape>& shapes) {
  Calls calls;
  for (const Shape& shape : shapes) calls.push_back({random::normal(shape)});
  return calls;
}

void write_encoders() {
  zoo::ImageClassifier resnet = zoo::resnet(18, {.classes = 10, .width = 4});
  resnet.initialize(init::Xavier());
  resnet.hybridize({.backend = "hpu"});
  write("resnet", resnet, noise({{1, 3, 32, 32}, {3, 3, 45, 20}}));

  zoo::Bert bert({.vocabulary = 16,
                  .units = 8,
                  .hidden_units = 16,
                  .layers = 2,
                  .heads = 2,
                  .max_length = 40});
  bert.initialize(init::Xavier());
  Calls calls;
  for (const Shape& shape : std::vector<Shape>{{1, 8}, {1, 1}, {3, 1}, {2, 2}, {5, 40}}) {
    calls.push_back({ids(shape), flags(shape), cast(flags(shape), DType::int64)});
  }
  write("bert", bert, calls);

  zoo::ImageClassifier vit = zoo::vit({.classes = 3,
                                       .image_size = 8,
                                       .patch_size = 4,
                                       .units = 8,
                                       .hidden_units = 8,
                                       .layers = 1,
                                       .heads = 2});
  vit.initialize(init::Xavier());
  write("vit", vit, noise({{2, 3, 8, 8}, {3, 3, 8, 8}}));

  test::Fn shape_reader([](const Tensor& x) { return x * static_cast<double>(x.shape()[0]); });
  write("shape_reader", shape_reader, noise({{2, 3}}));
}

// The export of a call with a cache takes that as arrays.
void write_decoder(const std::string& name) {
  zoo::Decoder net = zoo::Decoder::from_folder(PARTON_FIXTURES "/transformers/" + name);
  write(name, net, {{ids({2, 2})}, {ids({1, 1})}, {ids({3, 11})}});

  KVCache cache(8);
  net.hybridize();
  for (int call = 0; call < 2; ++call) net({ids({2, 3})}, cache);
  const std::string prefix = (output_folder() / name).string();
  net.export_onnx(prefix + "_step.onnx");
  net.export_model(prefix);
  SymbolBlock step = SymbolBlock::imports(
      prefix + "-symbol.json", {"data", "cache", "cache_length"}, prefix + "-0000.params");
  const zoo::DecoderOptions& sizes = net.options();
  const auto call = [&](std::int64_t batch, std::int64_t tokens, std::int64_t capacity) {
    const Shape layout{2 * std::int64_t{sizes.layers}, batch, sizes.kv_heads.value_or(sizes.heads),
                       capacity, sizes.head_units.value_or(sizes.units / sizes.heads)};
    return Tensors{ids({batch, tokens}), random::normal(layout), full({1}, 5, DType::int64)};
  };
  write(name + "_step", step, {call(2, 3, 8), call(1, 1, 5), call(3, 2, 20)});
}

void write_quantized() {
  for (const std::string mode : {"int8", "dynamic", "w8", "w4"}) {
    nn::HybridSequential net;
    net.add(nn::Conv2D(16, {3, 3}, {.activation = "relu"}));
    net.add(nn::Dense(64, {.activation = "relu"}));
    net.add(nn::Dense(64));
    net.initialize(init::Xavier());
    const Calls calls = noise({{4, 8, 6, 6}, {1, 8, 6, 6}});
    const std::filesystem::path samples = output_folder() / "calibration.npz";
    save_tensors(samples, {{"data", calls[0][0]}});
    net.optimize_for(calls[0], {.backend = "quantize"},
                     {{"mode", mode}, {"calibration", samples.string()}});
    write(mode, net, calls);
  }
}

template <class Layer>
void write_recurrent(const std::string& name, Layer net) {
  net.initialize(init::Xavier());
  write(name, net, noise({{4, 2, 3}, {1, 1, 3}, {300, 3, 3}}));
}

// A scan, a branch inside a loop, and a mask.
class Looping : public HybridBlock {
  Tensors forward_many(const Tensors& in) override {
    const auto scan_step = [&](const Tensors& items, const Tensors& states) {
      const Tensor next = cell_(items[0]) + states[0] * items[1];
      return LoopResult{{next}, {next, in[1]}};
    };
    const auto grow = [&](const Tensors& states) {
      const Tensor& x = states[0];
      return LoopResult{{x},
                        cond(
                            mean(abs(x)) > 4, [&] { return Tensors{x * 2}; },
                            [&] { return Tensors{x * 3 + in[1]}; })};
    };
    const Tensor totals = sum(in[0], {1, 2});
    const LoopResult scan = foreach (scan_step, {in[0], tanh(totals)}, {in[1], in[1]});
    const LoopResult grown = while_loop(
        [](const Tensors& states) { return mean(abs(states[0])) < 50; }, grow, {in[1]}, 9);
    const Tensor kept = boolean_mask(scan.outputs[0], totals > 0);
    return {scan.states[0], grown.outputs[0], grown.states[0], head_(kept), flatten(kept)};
  }

  nn::Dense& cell_ = add("cell", nn::Dense(4, {.activation = "tanh"}));
  nn::Dense& head_ = add("head", nn::Dense(2, {.flatten = false}));
};

void write_control_flow() {
  Looping net;
  net.initialize(init::Xavier());
  net.hybridize({.backend = "hpu"});
  write("looping", net,
        {{random::normal({6, 2, 3}), random::normal({2, 4})},
         {random::normal({9, 5, 3}), random::normal({5, 4})},
         {ones({1, 1, 3}), random::normal({1, 4})},
         {-ones({3, 2, 3}), ones({2, 4}) * 100}});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw Error("usage: write_onnx FOLDER");
    output_folder() = argv[1];
    random::seed(1);
    write_encoders();
    for (const char* name : {"llama", "mistral", "gpt2"}) write_decoder(name);
    write_quantized();
    write_recurrent("lstm", nn::LSTM(5, {.num_layers = 2, .bidirectional = true}));
    write_recurrent("gru", nn::GRU(5));
    write_control_flow();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
