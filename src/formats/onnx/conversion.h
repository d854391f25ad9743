// One node of a file, on its way into the graph.
#pragma once

#include <optional>
#include <set>
#include <string>

#include <parton/function_ref.h>

#include "formats/onnx/graph_builder.h"
#include "formats/onnx/messages.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {

/// Converts a graph that an attribute holds, with the names around its node in sight.
using BodyConverter =
    FunctionRef<Operands(const GraphMessage& body, GraphBuilder& builder, const Operands& inputs)>;

/// It notes which attributes are read, so that none is ignored.
class Conversion {
 public:
  GraphBuilder& builder;
  std::string op_type;  ///< With its domain, unless that is ONNX's own.
  int opset;
  Operands inputs;  ///< Up to the last that is there.
  int num_outputs;
  std::string_view output_name;  ///< The first one's.
  Options attrs{};               ///< Numbers, text and lists.
  std::map<std::string, Operand, std::less<>> tensors{};
  std::map<std::string, const GraphMessage*, std::less<>> graphs{};
  BodyConverter convert_body;
  std::set<std::string, std::less<>> unread{};

  /// Throws if it is left out.
  const Operand& input(std::size_t position) const;
  /// Null if it is left out.
  Operand optional_input(std::size_t position) const;

  template <class T>
  T get(std::string_view key, T fallback) {
    note(key);
    return attrs.get<T>(key, fallback);
  }
  template <class T>
  T get(std::string_view key) {
    note(key);
    return attrs.get<T>(key);
  }
  const GraphMessage& graph(std::string_view key);
  /// For an attribute that has been dealt with, or that has no bearing on the result.
  void note(std::string_view key);
};

/// Gives nothing where no operator of Parton's fits the node. Its definition then serves, as it
/// does if an attribute is left unread.
using Converter = std::function<std::optional<Operands>(Conversion& node)>;
using Converters = std::map<std::string_view, Converter>;

void add_plain_converters(Converters& table);
void add_layer_converters(Converters& table);
void add_control_converters(Converters& table);
void add_sequence_converters(Converters& table);
void add_qlinear_converters(Converters& table);

/// Whether there is a converter or a definition.
bool is_supported(std::string_view op_type);
/// The node's outputs. What Parton cannot do is an Error that says "not supported: ...".
Operands convert(Conversion& node);

/// The one element of a literal, if it is one.
std::optional<double> literal_number(const Operand& operand);

}  // namespace parton::onnx
