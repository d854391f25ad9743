#include "picture.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <parton/rewrite.h>

namespace parton::cli {
namespace {

// Where a value comes from: an item, or else a weight.
struct Source {
  int item = -1;
  std::string weight{};
};
using Sources = std::vector<Source>;

std::vector<std::string> specs_of(const Node& node) {
  std::vector<std::string> texts;
  for (const TensorSpec& spec : node.has_specs() ? node.output_specs() : TensorSpecs()) {
    texts.push_back(spec.dtype == DType::float32 ? to_string(spec.shape) : to_string(spec));
  }
  return texts;
}

int add_item(Picture& picture, Picture::Item item, const Sources& inputs) {
  const auto index = static_cast<int>(picture.items.size());
  for (const Source& input : inputs) {
    if (input.item >= 0) {
      picture.arrows.emplace(input.item, index);
    } else {
      item.weights.push_back(input.weight);
    }
  }
  picture.items.push_back(std::move(item));
  return index;
}

Sources add_graph(Picture& picture, const Symbol& graph, const Sources& inputs, int box) {
  std::vector<Sources> results;
  const auto gather = [&](const std::vector<Value>& values) {
    Sources sources;
    for (const Value value : values) sources.push_back(results[value.node][value.output]);
    return sources;
  };
  std::size_t next_input = 0;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) {
      results.push_back({inputs[next_input++]});
    } else if (const Subgraph* const subgraph = node.subgraph()) {
      picture.boxes.push_back({node.name(), subgraph->backend, box});
      results.push_back(add_graph(picture, inferred_body(node), gather(node.inputs()),
                                  static_cast<int>(picture.boxes.size()) - 1));
    } else {
      const int item = add_item(
          picture, {node.name(), node.op(), box, specs_of(node), {}, node.attrs(), node.block()},
          gather(node.inputs()));
      results.emplace_back(node.num_outputs(), Source{item});
    }
  }
  return gather(graph.outputs());
}

}  // namespace

Picture picture_of(std::string title, const Symbol& graph, const std::set<std::string>& inputs,
                   const Reasons& reasons, std::vector<profiler::Row> kernels) {
  Picture picture{.title = std::move(title), .kernels = std::move(kernels)};
  Sources variables;
  for (const int index : graph.inputs()) {
    const Node& variable = graph.node(index);
    const std::vector<std::string> specs = specs_of(variable);
    variables.push_back(
        inputs.contains(variable.name())
            ? Source{add_item(picture, {.name = variable.name(), .specs = specs}, {})}
            : Source{.weight = variable.name() + (specs.empty() ? "" : " " + specs[0])});
  }
  const Sources outputs = add_graph(picture, graph, variables, Picture::outside);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    add_item(picture, {fmt::format("output{}", i)}, {outputs[i]});
  }

  std::map<std::string, int> kernel_of;
  for (int i = 0; i < std::ssize(picture.kernels); ++i) {
    for (const std::string& node : picture.kernels[i].nodes) kernel_of.emplace(node, i);
  }
  for (Picture::Item& item : picture.items) {
    if (item.op.empty()) continue;
    if (kernel_of.contains(item.name)) item.kernel = kernel_of.at(item.name);
    if (item.box == Picture::outside && reasons.contains(item.name)) {
      item.reasons = reasons.at(item.name);
    }
  }
  return picture;
}

std::string colour_of(const Picture& picture, const std::string& backend) {
  constexpr std::array colours{"#dbeafe", "#dcfce7", "#f3e8ff", "#cffafe", "#fce7f3", "#ecfccb"};
  std::set<std::string> earlier;
  for (const Picture::Box& box : picture.boxes) {
    if (box.backend == backend) break;
    earlier.insert(box.backend);
  }
  return colours[earlier.size() % colours.size()];
}

std::string time_of(const profiler::Row& kernel) {
  return fmt::format("{:.3g} ms, {:.1f}%", kernel.mean_us / 1000, 100 * kernel.share);
}

}  // namespace parton::cli
