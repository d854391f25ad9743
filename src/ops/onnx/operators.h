// How the nodes of the "onnx." operators are spelled.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/onnx/definition.h"

namespace parton::onnx {

inline constexpr std::string_view operator_prefix = "onnx.";
/// Applies a definition whose settings or shapes depend on data.
inline constexpr std::string_view dynamic_operator = "onnx.dynamic";

inline constexpr int newest_operator_set = 29;

/// After a setting's name: an input that gives the setting's elements as a shape value. Its first
/// element is 1 if the others are the bits of doubles, and 0 if they are integers.
inline constexpr const char* encoded_suffix = ".encoded";

/// The attributes that a node has besides the file's.
namespace keys {
inline constexpr const char* op_type = "op_type";  ///< Of the dynamic operator alone.
inline constexpr const char* opset = "opset";
inline constexpr const char* inputs = "inputs";  ///< The names of those that the node has.
inline constexpr const char* outputs = "outputs";
}  // namespace keys

/// What a definition says of its inputs and attributes, taken apart.
struct Signature {
  struct Input {
    std::string name;
    bool is_setting = false;
  };
  struct Attribute {
    std::string name;
    std::vector<std::string> choices{};
    bool is_type = false;
  };

  /// Null past the last, unless that repeats.
  const Input* input_at(std::size_t position) const;
  const Input* find_input(std::string_view name) const;
  const Attribute* find_attribute(std::string_view name) const;
  /// Settings are attributes too.
  bool takes_attribute(std::string_view name) const;

  Definition definition;
  std::vector<Input> inputs{};
  bool repeats = false;
  std::vector<Attribute> attributes{};
};

/// Null if there is no definition.
const Signature* find_signature(std::string_view op_type);

}  // namespace parton::onnx
