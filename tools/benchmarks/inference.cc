// Runs the model in a folder on hpu, for tools/bench. It stays loaded between its turns.
#include <fstream>
#include <optional>

#include <parton/io.h>

#include "turns.h"

namespace {

using namespace parton;

void infer(const std::vector<std::string>& words, const Options& options) {
  const std::filesystem::path model = words[0];
  const bool is_onnx = model.extension() == ".onnx";
  const std::filesystem::path folder = is_onnx ? model.parent_path() : model;
  const Tensors inputs{benchmark::load_array(folder / "data.npy")};
  std::ofstream("/proc/self/clear_refs") << 5;  // Starts the peak again from the present use.
  const double resident = benchmark::status_megabytes("VmRSS:");

  std::optional<SymbolBlock> net;
  Tensors outputs;
  const double first = benchmark::milliseconds_for([&] {
    net.emplace(is_onnx ? SymbolBlock::from_onnx(model)
                        : SymbolBlock::imports(folder / "model-symbol.json", {"data"},
                                               folder / "model-0000.params"));
    benchmark::hybridize(*net, options);
    outputs = (*net)(inputs);
  });
  const double peak = benchmark::status_megabytes("VmHWM:") - resident;
  const double kept = benchmark::status_megabytes("VmRSS:") - resident;

  NamedTensors named;
  for (const Tensor& output : outputs) {
    named.push_back({"arr_" + std::to_string(named.size()), output});
  }
  save_tensors(words[1], named);
  std::cout << R"({"first_ms": )" << first << R"(, "peak_mb": )" << peak << R"(, "kept_mb": )"
            << kept << "}\n"
            << std::flush;
  benchmark::take_turns([&] { (*net)(inputs); });
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 2, "FOLDER[/model.onnx] OUTPUT.npz", infer);
}
