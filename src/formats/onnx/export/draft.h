// An ONNX graph in the making. Its values have numbers, and get names only when it is saved.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <parton/function_ref.h>
#include <parton/tensor.h>

#include "ops/onnx/definition.h"

namespace parton::onnx::exporting {

inline constexpr int operator_set = 18;

class Draft;

/// A value of a draft. By default it stands for an optional input that is left out.
struct Term {
  Draft* draft = nullptr;
  int id = -1;
  DType dtype = DType::float32;
};
using Terms = std::vector<Term>;

/// One of a draft's graphs, by its position.
struct BodyIndex {
  int index;
  auto operator<=>(const BodyIndex& other) const = default;
};
using AttributeValue =
    std::variant<Index, float, std::string, Integers, std::vector<std::string>, BodyIndex>;
using Attributes = std::map<std::string, AttributeValue>;

/// An extent, or the name of an open one.
using Dimension = std::variant<Index, std::string>;
using Dimensions = std::vector<Dimension>;

/// A core operator that moves the elements of a weight while it is written.
struct Rearrangement {
  std::string op;
  Options attrs;
  std::string suffix;  ///< For the weight's name.
};

class Draft {
 public:
  struct Step {
    std::string op;
    std::vector<int> inputs;
    std::vector<int> outputs;
    Attributes attributes;
    std::string name;
    std::string backend;
    std::optional<Rearrangement> rearrangement{};
  };
  struct Body {
    std::vector<int> inputs{};
    std::vector<Step> steps{};
    std::vector<int> outputs{};
  };
  struct Entry {
    std::string name;  ///< The one that it would like to have.
    DType dtype;
    std::optional<Dimensions> dimensions{};
    Tensor elements{};  ///< Of an initializer, before its rearrangements.
    std::vector<Rearrangement> rearrangements{};
    bool is_literal = false;  ///< An initializer that is no parameter.
  };
  /// The node of the model that the next steps are a part of.
  struct Origin {
    std::string name;
    std::string backend;
  };

  Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  /// An input of the graph that is being written.
  Term input(std::string name, DType dtype);
  /// Adds the two inputs that the body of a Loop has before its states.
  void loop_counters();
  Term weight(std::string name, const Tensor& elements);
  Term literal(const Tensor& elements);
  Term number(double value, DType dtype);
  Term integer(Index value);
  Term integers(const Integers& values);
  /// Undefined unless the term is a literal.
  Tensor literal_of(Term term) const;

  /// An equal step that is in scope is used again, unless it draws random numbers.
  Terms add(std::string_view op, const Terms& inputs, const std::vector<DType>& results,
            const Attributes& attributes = {});
  /// Says how the step that gave `term` can be applied to a weight ahead.
  void allow_folding(Term term, Rearrangement rearrangement);
  /// Adds a graph, whose steps may read the values of the present one. `write` gives its outputs.
  BodyIndex body(FunctionRef<Terms()> write);
  bool is_in_body() const { return scopes_.size() > 1; }
  /// Sets the model's outputs, drops what they do not need, and folds rearranged weights.
  void finish(const Terms& outputs, const std::vector<std::string>& names);

  /// The term under `key` in this graph or one around it. Failing that, `make` gives it.
  Term remembered(const Integers& key, FunctionRef<Term()> make);

  Entry& entry(int id) { return entries_[id]; }
  const std::vector<Entry>& entries() const { return entries_; }
  /// The first is the model's.
  const std::vector<Body>& bodies() const { return bodies_; }
  /// After finish(): how many steps and outputs read each value.
  const std::vector<int>& readers() const { return readers_; }

  Origin origin;
  /// Set if an extent depends on data, and so may be 0 though it is in no probe.
  bool has_counted_extents = false;

 private:
  struct Scope {
    int body = 0;
    std::map<std::tuple<std::string, std::vector<int>, Attributes>, Terms> steps{};
    std::map<Integers, Term> extents{};
  };

  Term add_entry(Entry entry);
  Body& present() { return bodies_[scopes_.back().body]; }
  Terms append(std::string_view op, const std::vector<int>& inputs,
               const std::vector<DType>& results, const Attributes& attributes);
  void drop_unread_steps(Body& body);
  bool fold(const Step& step);

  std::vector<Entry> entries_;
  std::vector<Body> bodies_{1};
  std::vector<Scope> scopes_{1};
  std::map<std::string, Term> literals_;
  std::vector<int> readers_;
};

}  // namespace parton::onnx::exporting
