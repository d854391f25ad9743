// Runs the model in a folder on hpu, for tools/bench. It stays loaded between its turns. With the
// options callers=N and calls=M, what it times is N threads that share M calls.
#include <atomic>
#include <fstream>
#include <future>
#include <optional>

#include <parton/io.h>

#include "turns.h"

namespace {

using namespace parton;

bool same_values(const Tensor& a, const Tensor& b) {
  return a.to_vector<float>() == b.to_vector<float>();
}

// Each caller's last outputs must be those of a call that ran alone.
void call_together(Block& net, const Tensors& inputs, const Tensors& expected, int callers,
                   int calls) {
  std::atomic<int> left = calls;
  std::vector<std::future<void>> running(callers);
  for (std::future<void>& caller : running) {
    caller = std::async(std::launch::async, [&] {
      Tensors outputs = expected;
      while (left-- > 0) outputs = net(inputs);
      if (!std::ranges::equal(outputs, expected, same_values)) {
        throw Error("calls at the same time give other outputs than a call alone");
      }
    });
  }
  for (std::future<void>& caller : running) caller.get();
}

void infer(const std::vector<std::string>& words, const Options& options) {
  const std::filesystem::path model = words[0];
  const bool is_onnx = model.extension() == ".onnx";
  const std::filesystem::path folder = is_onnx ? model.parent_path() : model;
  TensorMap arrays;
  for (const auto& [name, array] : load_tensors(folder / "inputs.npz")) arrays[name] = array;
  Options for_hpu = options;
  for (const char* key : {"callers", "calls"}) for_hpu.erase(key);
  std::ofstream("/proc/self/clear_refs") << 5;  // Starts the peak again from the present use.
  const double resident = benchmark::status_megabytes("VmRSS:");

  std::optional<SymbolBlock> net;
  Tensors inputs;
  Tensors outputs;
  const double first = benchmark::milliseconds_for([&] {
    net.emplace(is_onnx ? SymbolBlock::from_onnx(model)
                        : SymbolBlock::imports(folder / "model-symbol.json", {"data"},
                                               folder / "model-0000.params"));
    for (const std::string& name : net->input_names()) inputs.push_back(arrays.at(name));
    benchmark::hybridize(*net, for_hpu);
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
  if (options.contains("callers")) {
    const int callers = options.get<int>("callers");
    const int calls = options.get<int>("calls");
    benchmark::take_turns([&] { call_together(*net, inputs, outputs, callers, calls); });
  } else {
    benchmark::take_turns([&] { (*net)(inputs); });
  }
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 2, "FOLDER[/model.onnx] OUTPUT.npz", infer);
}
