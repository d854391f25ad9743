// Runs an MXNet model, an ONNX model and two quantized ones wholly on hpu, to check a package:
//   models FIXTURES ONNX_ANSWERS
// A build for inference reads no archive, so ONNX_ANSWERS is FIXTURES/onnx/resnet.npz unpacked.
#include <iostream>

#include <parton/parton.h>

using namespace parton;
namespace fs = std::filesystem;

namespace {

bool agrees(const char* kind, SymbolBlock net, const Tensor& data, const Tensor& expected) {
  net.optimize_for(data, {.backend = "hpu"}, {{"strict", true}});
  const bool is_close = relative_error(net(data), expected) <= 1e-5;
  std::cout << kind << (is_close ? " agrees\n" : " DIFFERS\n");
  return is_close;
}

SymbolBlock exported(const fs::path& prefix) {
  return SymbolBlock::imports(prefix.string() + "-symbol.json", {"data"},
                              prefix.string() + "-0000.params");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: models FIXTURES ONNX_ANSWERS");
  const fs::path fixtures = argv[1];
  const fs::path onnx = argv[2];
  const NamedTensors plain = load_tensors(fixtures / "mxnet/net-results.params");
  const NamedTensors quantized = load_tensors(fixtures / "mxnet/quantized/residual-results.params");
  const NamedTensors own = load_tensors(fixtures / "v0.2/answers.safetensors",
                                        [](const std::string& name) { return name == "int8"; });
  bool passed = agrees("MXNet", exported(fixtures / "mxnet/net"), plain[0].value, plain[1].value);
  passed &=
      agrees("ONNX", SymbolBlock::from_onnx(fixtures / "onnx/resnet.onnx"),
             load_tensors(onnx / "data.npy")[0].value, load_tensors(onnx / "scores.npy")[0].value);
  passed &= agrees("MXNet's int8", exported(fixtures / "mxnet/quantized/residual"),
                   quantized[0].value, quantized[1].value);
  passed &= agrees("Parton's int8", exported(fixtures / "v0.2/int8"), plain[0].value, own[0].value);
  return passed ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
