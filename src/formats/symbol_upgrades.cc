// What older releases of MXNet wrote differently.
#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/symbol_json.h"

namespace parton {
namespace {

// These were bare keys once, alone or after the name of an input: "weight_lr_mult".
void hide_training_keys(std::vector<RawNode>& nodes, std::size_t index) {
  constexpr std::array<std::string_view, 5> keys{"ctx_group", "lr_mult", "wd_mult",
                                                 "force_mirroring", "mirror_stage"};
  RawNode& node = nodes[index];
  const OpSchema* const schema = find_operator(node.op);
  const Options given = node.attrs;
  for (const auto& [key, value] : given) {
    for (const std::string_view bare : keys) {
      if (key != bare && !key.ends_with(fmt::format("_{}", bare))) continue;
      node.attrs.erase(key);
      if (key == bare) node.attrs.set(fmt::format("__{}__", bare), value);
      for (std::size_t i = 0;
           schema != nullptr && i < std::min(schema->inputs.size(), node.inputs.size()); ++i) {
        RawNode& source = nodes[node.inputs[i].node];
        if (source.op == "null" && key == fmt::format("{}_{}", schema->inputs[i], bare)) {
          source.attrs.set(fmt::format("__{}__", bare), value);
        }
      }
    }
  }
}

// Before 0.9, auxiliary states were not inputs.
void add_state_variables(std::vector<RawNode>& nodes, std::size_t index) {
  const OpSchema* const schema = find_operator(nodes[index].op);
  if (schema == nullptr) return;
  for (const int state : Operator::create(schema->name, nodes[index].attrs)->state_inputs()) {
    if (std::ssize(nodes[index].inputs) != state) continue;
    nodes[index].inputs.push_back({static_cast<int>(nodes.size()), 0});
    nodes.push_back({.op = "null", .name = nodes[index].name + "_" + schema->inputs.at(state)});
  }
}

// Before 0.9.4, BatchNorm did not say how its statistics start.
void add_default_initializers(std::vector<RawNode>& nodes, const RawNode& node) {
  const OpSchema* const schema = find_operator(node.op);
  if (schema == nullptr || !schema->name.starts_with("BatchNorm") || node.inputs.size() != 5)
    return;
  for (const auto& [input, init] : {std::pair{3, R"(["zero", {}])"}, {4, R"(["one", {}])"}}) {
    RawNode& source = nodes[node.inputs[input].node];
    if (source.op == "null" && !source.attrs.contains("__init__")) {
      source.attrs.set("__init__", init);
    }
  }
}

// MXNet finds the type of the weights that it has quantized from the operator that reads them.
void declare_quantized_weights(std::vector<RawNode>& nodes, const RawNode& node) {
  if (!node.op.starts_with("_contrib_quantized_") && !node.op.starts_with("_sg_")) return;
  for (const Value input : node.inputs) {
    RawNode& source = nodes[input.node];
    if (source.op == "null" && source.name.ends_with("_quantize") &&
        !source.attrs.contains("__dtype__")) {
      source.attrs.set("__dtype__", mxnet_flag(DType::int8));
    }
  }
}

void mark_unknown_extents(RawNode& node) {
  const char* const key = declared_shape_key(node.op);
  if (key == nullptr || !node.attrs.contains(key)) return;
  Shape shape = node.attrs.get<Shape>(key);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) shape[axis] = -1;
  }
  node.attrs.set(key, shape.rank() == 0 ? Shape::unknown() : shape);
  if (node.attrs.contains(scalar_key) && shape == Shape{1}) node.attrs.set(key, Shape{});
  node.attrs.erase(scalar_key);
}

}  // namespace

const char* declared_shape_key(std::string_view op) {
  if (op == "null") return "__shape__";
  return op == "_zeros" || op == "_ones" || op == "_full" ? "shape" : nullptr;
}

void upgrade_nodes(std::vector<RawNode>& nodes, FileDialect dialect) {
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    with_context([&] { return fmt::format("node '{}'", nodes[index].name); },
                 [&] {
                   hide_training_keys(nodes, index);
                   if (dialect.mxnet_version < 900) add_state_variables(nodes, index);
                   RawNode& node = nodes[index];
                   if (dialect.mxnet_version < 904) add_default_initializers(nodes, node);
                   declare_quantized_weights(nodes, node);
                   const bool meant_no_axis =
                       dialect.mxnet_version < 905 && (node.op == "argmax" || node.op == "argmin");
                   if (meant_no_axis && node.attrs.get("axis", "") == "-1") {
                     node.attrs.erase("axis");
                   }
                   if (!dialect.numpy_shapes) mark_unknown_extents(node);
                 });
  }
}

}  // namespace parton
