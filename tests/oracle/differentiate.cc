// Calls a model on 1, 2 and 3 times an input, for test_extensions.py, and stores each output and
// its gradients in PREFIX-results.npz: differentiate LIBRARY PREFIX INPUT in-turn|at-the-end
#include <iostream>

#include <parton/parton.h>

int main(int argc, char** argv) try {
  using namespace parton;
  if (argc != 5) throw Error("usage: differentiate LIBRARY PREFIX INPUT in-turn|at-the-end");
  const Tensor data = load_tensors(argv[3]).at(0).value;
  const Tensors inputs{data, data * 2, data * 3};
  load_library(argv[1]);
  const std::string prefix = argv[2];
  SymbolBlock net =
      SymbolBlock::imports(prefix + "-symbol.json", {"data"}, prefix + "-0000.params");
  net.hybridize({.inline_limit = 0});
  NamedTensors results;
  std::vector<std::pair<Tensor, Tensor>> calls;
  const auto run_backward = [&] {
    for (const auto& [x, y] : std::exchange(calls, {})) {
      y.backward();
      for (const Tensor& result : {y, x.grad(), net.collect_params().at("scales").grad()})
        results.push_back({"", result});
      save_tensors(prefix + "-results.npz", results);
    }
  };
  for (Tensor x : inputs) {
    x.attach_grad();
    {
      const autograd::Record recording;
      calls.emplace_back(x, net(x));
    }
    if (argv[4] == std::string("in-turn")) run_backward();
  }
  run_backward();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
