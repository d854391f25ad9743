#include "predict/model.h"

#include <algorithm>

#include <parton/block.h>
#include <parton/io.h>
#include <parton/rewrite.h>

#include "base/error.h"

namespace parton::predict {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.spec().num_bytes()};
}

// Programs make a handle for each thread from the same bytes. Backends cache packed weights by the
// tensor, so handles that get the same tensors share those too.
Tensor shared_weight(const Tensor& weight) {
  const std::string key = fmt::format("predict weight {} {}", weight.spec(),
                                      std::hash<std::string_view>()(bytes_of(weight)));
  Tensor earlier = derive_once(key, {}, [&] { return weight; });
  return bytes_of(earlier) == bytes_of(weight) ? earlier : weight;
}

// To MXNet a node's name means its first output, and to up_to_nodes() all of them.
std::vector<std::string> first_outputs(const Symbol& graph, std::vector<std::string> names) {
  for (std::string& name : names) {
    if (up_to_nodes(graph, {name}).outputs().size() > 1) name += "_output0";
  }
  return names;
}

}  // namespace

Model Model::from_json(std::string_view json, std::string_view params,
                       const std::vector<std::string>& outputs) {
  const Symbol whole = Symbol::load(FileBytes(json, "symbol_json_str"));
  const Symbol part = outputs.empty() ? whole : up_to_nodes(whole, first_outputs(whole, outputs));
  // A block drops the labels that no input feeds.
  Model model{part, SymbolBlock(part, {}).symbol(), part.output_names(), whole.input_names(), {}};
  if (params.empty()) return model;
  const std::vector<std::string> needed = model.graph.input_names();
  for (const NamedTensor& array : load_parameter_file(FileBytes(params, "param_bytes"))) {
    if (std::ranges::count(needed, array.name) > 0) {
      model.weights[array.name] = shared_weight(array.value);
    }
  }
  return model;
}

Model Model::from_onnx(std::string_view bytes, const std::vector<std::string>& outputs) {
  const SymbolBlock block = SymbolBlock::from_onnx(FileBytes(bytes, "the ONNX model"), outputs);
  const Symbol graph = block.symbol();
  Model model{graph, graph, block.output_names(), graph.input_names(), {}, true};
  for (const auto& [name, parameter] : block.collect_params()) {
    model.weights[name] = shared_weight(parameter->data());
  }
  return model;
}

}  // namespace parton::predict
