// Runs ResNet-18 and a BERT encoder on the backend "plain", and checks it: whole_models PLUGIN
#include <iostream>

#include <parton/parton.h>

namespace {

using namespace parton;

void run_whole(const char* name, HybridBlock&& model, const Tensors& inputs) {
  model.initialize(init::Xavier());
  const Tensors expected = model(inputs);
  const PartitionReport report =
      model.optimize_for(inputs, {.backend = "plain"}, {{"strict", true}});
  std::cout << name << ": " << report;
  if (report.subgraphs.size() != 1 || !report.left_out.empty())
    throw Error("it is not one subgraph");
  const Tensors actual = model(inputs);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (relative_error(actual[i], expected[i]) > backend_tolerance)
      throw Error("an output differs");
  }
}

void run(const char* plugin) {
  load_library(plugin);
  run_whole("ResNet-18", zoo::resnet(18), {random::normal({1, 3, 64, 64})});
  const Tensor ids = floor(random::uniform({2, 9}, 0, 100));
  const Tensor mask = cast(ids > 20, DType::float32);
  for (const DType dtype : {DType::float32, DType::int64}) {
    run_whole("BERT", zoo::Bert({.vocabulary = 100, .units = 48, .hidden_units = 96, .layers = 3}),
              {cast(ids, dtype), cast(mask, dtype)});
  }
  const testing::CheckReport report = testing::check_backend("plain", {.graphs = 20});
  std::cout << report;
  if (!report.passed()) throw Error("the backend check failed");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw Error("usage: whole_models PLUGIN");
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "whole_models: " << error.what() << '\n';
    return 1;
  }
}
