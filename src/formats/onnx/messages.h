// The structure of an ONNX file. Names and tensors refer to the file's bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <parton/shape.h>

#include "formats/onnx/fields.h"

namespace parton::onnx {

inline constexpr int max_nesting = 16;
inline constexpr std::int64_t max_model_nodes = 1'000'000;

struct GraphMessage;
using Names = std::vector<std::string_view>;

/// A tensor that has not been read yet.
struct StoredTensor {
  std::string_view name;
  std::string_view message;
  bool is_sparse = false;
};

struct AttributeMessage {
  std::string_view name;
  std::string_view reference;  ///< In a function: the caller's attribute that takes its place.
  field::AttributeType type = field::AttributeType::undefined;
  std::string text;  ///< Numbers, text and lists of them, as Options spell those.
  StoredTensor tensor;
  std::shared_ptr<GraphMessage> graph;
};

struct NodeMessage {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;  ///< Empty for ONNX's own.
  std::string_view overload;
  Names inputs;  ///< An optional one that is left out has an empty name.
  Names outputs;
  std::vector<AttributeMessage> attributes;
};

/// An input or an output of a graph.
struct Port {
  std::string_view name;
  std::string_view container;  ///< Such as "sequence", unless it is a tensor.
  std::int64_t element_type = 0;
  Shape shape = Shape::unknown();
  Names axis_names;
};

struct GraphMessage {
  std::vector<NodeMessage> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// Versions by domain.
using OperatorSets = std::map<std::string_view, std::int64_t>;

struct FunctionMessage {
  GraphMessage body;
  OperatorSets operator_sets;
  std::vector<AttributeMessage> defaults;
};

struct ModelMessage {
  GraphMessage graph;
  OperatorSets operator_sets;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, FunctionMessage>
      functions;
};

/// Throws for bytes that are no model, and for one past the limits on size and nesting.
ModelMessage parse_model(std::string_view bytes);

}  // namespace parton::onnx
