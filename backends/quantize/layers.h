// Which nodes of a graph are layers that can be quantized.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evaluation.h"
#include "settings.h"

namespace parton::quantize {

/// A BatchNorm in prediction: it multiplies each channel by a factor, and adds a shift.
struct Normalization {
  std::vector<double> factors;
  std::vector<double> shifts;
  std::string key;
  bool rectifies = false;
  bool has_training_form = false;
};

/// An operator that takes a table and then indices, and has rules for them that
/// `_quantized_embedding` lacks: ONNX's may count from the end, and are checked. Applied to a table
/// of the rows' numbers, it gives plain indices.
struct Lookup {
  std::string op;
  Options attrs;
};

/// A product with a matrix of weights, which has a row for each output, or a look-up of its rows.
struct Layer {
  enum class Kind { dense, convolution, embedding };

  /// The names of all the parameters that it takes the place of.
  std::vector<std::string> parameter_names() const;

  Kind kind;
  Node node;
  Value data;
  Value result;  ///< The output of the last node that it absorbs.
  Constant weight;
  bool is_transposed = false;  ///< Whether `weight` has a column for each output.
  Shape shape{};               ///< Of the weights, with the outputs first.
  DType result_type = DType::float32;
  std::optional<Lookup> lookup{};
  std::optional<Constant> bias{};
  std::optional<Normalization> normalization{};
  std::vector<int> absorbed{};  ///< The nodes after `node`, each of which reads the one before.
  std::vector<std::string> normalization_parameters{};

  /// Keys find a layer again in another trace, where its node may have another name.
  std::string weight_key{};  ///< Shared by the layers that read the same matrix.
  std::string family_key{};  ///< Shared by the layers that compute the same function.
  std::string key{};         ///< The family's key, and which of how many uses this is.
  bool is_alone = true;      ///< Whether no other layer reads its matrix.

  Index rows() const { return shape[0]; }
  Index depth() const { return shape.slice(1).num_elements(); }
  Index groups() const { return node.attrs().get<Index>("num_group", 1); }
};

struct Refusal {
  Node node;
  std::string reason;
};

struct LayerSearch {
  std::vector<Layer> layers;  ///< In the graph's order.
  std::vector<Refusal> refusals;
};
LayerSearch find_layers(const PassContext& context, const Settings& settings);

bool is_add(const Node& node);

}  // namespace parton::quantize
