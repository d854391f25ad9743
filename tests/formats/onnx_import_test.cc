// An imported ONNX model as a block like any other. tests/onnx has the operators and the format.
#include <thread>

#include "onnx/train_step.h"
#include "support/support.h"

namespace parton::test {
namespace {

// Its data, labels and scores, and then its parameters after PyTorch's step.
NamedTensors answers_for(const std::string& model) {
  return load_tensors(fixture("onnx/" + model + ".npz"));
}

SymbolBlock onnx_fixture(const std::string& model) {
  return SymbolBlock::from_onnx(fixture("onnx/" + model + ".onnx"));
}

// It moves the weights in the file.
std::string after_doc_string(char length, const std::string& model) {
  return std::string{'\x32', length} + std::string(length, ' ') + model;
}

TEST_CASE("an ONNX model keeps its names, and gives PyTorch's scores in every mode", "[onnx]") {
  const std::string model = GENERATE("resnet", "encoder");
  const NamedTensors answers = answers_for(model);
  SymbolBlock net = onnx_fixture(model);
  CHECK(net.input_names() == Strings{"data"});
  CHECK(net.output_names() == Strings{"scores"});
  in_every_mode(net, [&] {
    CHECK_CLOSE(net(answers[0].value), answers[2].value);
    CHECK_CLOSE(net(slice_axis(answers[0].value, 0, 1, 2)), slice_axis(answers[2].value, 0, 1, 2));
  });
}

TEST_CASE("a step of fine-tuning on an ONNX model is PyTorch's", "[onnx]") {
  const std::string model = GENERATE("resnet", "encoder");
  const NamedTensors answers = answers_for(model);
  for (const HybridizeFlags& flags : every_way()) {
    SymbolBlock net = onnx_fixture(model);
    const Options strict = flags.backend == "hpu" ? Options{{"strict", true}} : Options();
    net.hybridize(flags, strict);
    train_step(net, answers);
    const ParameterDict parameters = net.collect_params();
    for (const auto& [name, expected] : std::span(answers).subspan(3)) {
      CAPTURE(model, flags.active, flags.backend, name);
      check_elements(parameters.at(name).data(), expected, 1e-4, 1e-6);
    }
  }
}

TEST_CASE("an ONNX model chains, and its export takes other shapes", "[onnx]") {
  NEEDS_BACKEND("hpu");
  const NamedTensors answers = answers_for("encoder");
  const Tensor sample = zeros({1, 3}, DType::int64);
  SymbolBlock net = onnx_fixture("encoder");
  CHECK(net.optimize_for(sample, {.backend = backend_claiming({"LayerNorm"})}).subgraphs.size() ==
        1);
  CHECK(net.optimize_for(sample, {.backend = "hpu"}, {{"strict", true}}).subgraphs.size() >= 2);
  CHECK_CLOSE(TempFolder().round_trip(net)(answers[0].value), answers[2].value);
}

TEST_CASE("an ONNX model's fixed extents hold inside another block", "[onnx]") {
  nn::HybridSequential outer;
  outer.add(onnx_fixture("resnet"));
  outer.hybridize();
  const NamedTensors answers = answers_for("resnet");
  CHECK_CLOSE(outer(answers[0].value), answers[2].value);
  CHECK_ERROR(outer(zeros({4, 3, 12, 13})), says("must have shape (-1, 3, 12, 12)"));
}

TEST_CASE("an ONNX model's weights stay in its file, at any alignment", "[onnx]") {
  const NamedTensors answers = answers_for("encoder");
  const std::size_t table_bytes = std::size_t{160} * 8 * sizeof(float);
  for (const char length : {0, 1, 2, 3}) {
    const TempFolder folder;
    write_file(folder / "net.onnx",
               after_doc_string(length, read_file(fixture("onnx/encoder.onnx"))));
    const std::size_t before = memory_stats().live_bytes;
    SymbolBlock net = SymbolBlock::from_onnx(folder / "net.onnx");
    CHECK(memory_stats().live_bytes < before + table_bytes);
    std::filesystem::remove(folder / "net.onnx");
    Tensor other;
    std::thread reader([&] { other = net(answers[0].value); });
    CHECK_CLOSE(net(answers[0].value), answers[2].value);
    reader.join();
    CHECK_CLOSE(other, answers[2].value);
  }
}

TEST_CASE("hpu keeps no copy of an ONNX model's weights beside the packed one", "[onnx]") {
  NEEDS_BACKEND("hpu");
  const TempFolder folder;
  const Tensor x = random::normal({1, 512});
  nn::Dense dense(512, {.use_bias = false});
  dense.initialize();
  const Tensor expected = dense(x);
  dense.export_onnx(folder / "dense.onnx");
  const std::size_t weight_bytes = std::size_t{512} * 512 * sizeof(float);
  for (const char length : {0, 1}) {
    write_file(folder / "net.onnx", after_doc_string(length, read_file(folder / "dense.onnx")));
    const std::size_t before = memory_stats().live_bytes;
    SymbolBlock net = SymbolBlock::from_onnx(folder / "net.onnx");
    net.optimize_for(x, {.backend = "hpu"}, {{"strict", true}});
    CHECK_CLOSE(net(x), expected);
    CHECK(memory_stats().live_bytes < before + weight_bytes * 3 / 2);
  }
}

// Its first output is tanh(tanh(x * x)).
TEST_CASE("gradients pass through ONNX's loops and branches", "[onnx]") {
  SymbolBlock net = SymbolBlock::from_onnx(fixture("../fuzz/inputs/onnx/loop.onnx"));
  const Tensor values = Tensor::from(Floats{0.5, -1, 0.25, 1.5, 0.75, -0.5}, {2, 3});
  const auto gradient = [&](FunctionRef<Tensor(const Tensor&)> function) {
    Tensor x = values * 1;
    x.attach_grad();
    Tensor y;
    {
      const autograd::Record recording;
      y = function(x);
    }
    y.backward();
    return x.grad();
  };
  const Tensor expected = gradient([](const Tensor& x) { return tanh(tanh(x * x)); });
  in_every_mode(net, [&] {
    CHECK_CLOSE(gradient([&](const Tensor& x) { return net(Tensors{x})[0]; }), expected);
  });
}

}  // namespace
}  // namespace parton::test
