// tests/onnx/test_export.py has ONNX Runtime judge the results. These are about the files.
#include "support/support.h"

namespace parton::test {
namespace {

nn::HybridSequential perceptron_for_onnx() {
  nn::HybridSequential net;
  net.add(nn::Dense(64, {.activation = "tanh", .flatten = false}));
  net.add(nn::Dense(3, {.flatten = false}));
  net.initialize(init::Xavier());
  net(ones({1, 2, 8}));
  return net;
}

}  // namespace

TEST_CASE("An ONNX export reads back, for other shapes unless they are fixed") {
  const TempFolder folder;
  nn::HybridSequential net = perceptron_for_onnx();
  net.export_onnx(folder / "open.onnx", {.input_names = {"größe \"1\""}});
  net.export_onnx(folder / "fixed.onnx", {.output_names = {"0.bias"}, .fixed_shapes = true});
  SymbolBlock open = SymbolBlock::from_onnx(folder / "open.onnx");
  SymbolBlock fixed = SymbolBlock::from_onnx(folder / "fixed.onnx");
  CHECK(open.input_names() == Strings{"größe \"1\""});
  CHECK(open.output_names() == Strings{"output0"});
  CHECK(fixed.output_names() == Strings{"0.bias"});

  const Tensor x = random::normal({3, 5, 8});
  CHECK_CLOSE(open(x), net(x));
  CHECK_CLOSE(fixed(ones({1, 2, 8})), net(ones({1, 2, 8})));
  CHECK_ERROR(fixed(x), says("(1, 2, 8)"));
}

TEST_CASE("The same block gives the same ONNX file") {
  const TempFolder folder;
  const nn::HybridSequential net = perceptron_for_onnx();
  net.export_onnx(folder / "a.onnx");
  net.export_onnx(folder / "b.onnx");
  CHECK(read_file(folder / "a.onnx") == read_file(folder / "b.onnx"));
}

TEST_CASE("A block survives an ONNX export over the files that it is mapped from") {
  const TempFolder folder;
  nn::HybridSequential net = perceptron_for_onnx();
  const std::filesystem::path file = folder / "net.onnx";
  net.export_onnx(file, {.external_data = true});
  const Tensor x = random::normal({2, 2, 8});
  SymbolBlock mapped = SymbolBlock::from_onnx(file);
  mapped(x);
  mapped.export_onnx(file, {.external_data = true});
  CHECK(folder.files() == Strings{"net.onnx", "net.onnx.data"});
  CHECK_CLOSE(mapped(x), net(x));
  CHECK_CLOSE(SymbolBlock::from_onnx(file)(x), net(x));
}

TEST_CASE("An ONNX export that fails leaves the old file") {
  const TempFolder folder;
  const std::filesystem::path file = folder / "net.onnx";
  write_file(file, "old");
  CHECK_ERROR(nn::Dense(2).export_onnx(file), says("no input signature"));
  const nn::HybridSequential net = perceptron_for_onnx();
  CHECK_ERROR(net.export_onnx(file, {.input_names = {"a", "b"}}), says("got 2 input names"));
  CHECK_ERROR(net.export_onnx(file, {.input_names = {"a"}, .output_names = {"a"}}),
              says("'a' is given twice"));
  std::filesystem::create_directory(folder / "net.onnx.data");
  CHECK_ERROR(net.export_onnx(file, {.external_data = true}), says("not a plain file"));
  CHECK(read_file(file) == "old");
  CHECK(folder.files() == Strings{"net.onnx", "net.onnx.data"});
}

}  // namespace parton::test
