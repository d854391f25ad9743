// How one operator is written with ONNX's.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <parton/symbol.h>

#include "formats/onnx/export/extent.h"

namespace parton::onnx::exporting {

class GraphWriter;

/// One node that is being written.
class Site {
 public:
  /// The attributes that differ between probes.
  using OpenAttributes = std::map<std::string, Extents, std::less<>>;

  Site(GraphWriter& writer, const std::vector<Node>& probes, Operands inputs, OpenAttributes open);

  const Operand& operator[](std::size_t input) const { return inputs.at(input); }
  Terms terms() const { return {inputs.begin(), inputs.end()}; }
  const Node& node() const { return probes[0]; }

  /// Throws if the attribute depends on the shapes.
  template <class T>
  T get(std::string_view key) const {
    require_constant(key);
    return node().attrs().get<T>(key);
  }
  Integers integers(std::string_view key) const { return as_integers(get<Shape>(key)); }
  bool is_open(std::string_view key) const { return open_.contains(key); }
  /// An integer or a tuple, which may depend on the shapes.
  Extents extents(std::string_view key) const;
  /// An output's shape, from the inputs'.
  Extents output_shape(int output) const;

  GraphWriter& writer;
  Draft& draft;
  const std::vector<Node>& probes;  ///< The node, with its specs, in each probe.
  const Operands inputs;

 private:
  void require_constant(std::string_view key) const;

  OpenAttributes open_;
};

struct Spelling {
  std::string op;
  std::function<Terms(const Site&)> write;
  /// Set if it suits only some nodes. The others are lowered.
  std::function<bool(const Node&)> suits{};
};
using Spellings = std::vector<Spelling>;

Spellings elementwise_spellings();
Spellings movement_spellings();
Spellings reduction_spellings();
Spellings window_spellings();
Spellings layer_spellings();
Spellings quantized_spellings();
Spellings control_spellings();
Spellings detection_spellings();

/// Null if the node has to be lowered.
const Spelling* find_spelling(const Node& node);

/// The attributes of Conv, from those of a core convolution.
Attributes convolution_attributes(const Site& site, const Extents& filters);

}  // namespace parton::onnx::exporting
