// How each core operator becomes expressions and steps.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <parton/symbol.h>

#include "generator/schedule.h"

namespace parton::opencl {

inline Extents extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// A node, with the expressions of its inputs.
struct Application {
  Extents shape(int input) const { return extents_of(node.input_specs()[input].shape); }
  Index count(int input) const { return product_of(shape(input)); }
  Extents result_shape() const { return extents_of(node.output_specs()[0].shape); }
  Extents tuple(const char* key) const { return extents_of(node.attrs().get<Shape>(key)); }
  std::vector<int> axes() const {
    const Extents listed = tuple("axes");
    return {listed.begin(), listed.end()};
  }
  int axis() const { return node.attrs().get<int>("axis"); }

  /// An input repeated to fill `to`. It is computed first, if it would be computed many times.
  Expr broadcast(int input, const Extents& to) const {
    if (count(input) == product_of(to)) return inputs[input];
    return schedule.view(schedule.reusable(inputs[input], count(input)),
                         View::broadcast(shape(input), to));
  }
  /// The buffer that holds an input densely.
  int buffer(int input) const { return schedule.stored(inputs[input], count(input))->buffer; }

  Schedule& schedule;
  const Node& node;
  std::vector<Expr> inputs;
};

/// A rule's results: usually one.
struct Results : std::vector<Expr> {
  Results(Expr only) : vector{std::move(only)} {}
  Results(std::vector<Expr> all) : vector(std::move(all)) {}
};
using Rule = std::function<Results(const Application&)>;
/// By the operator's name.
using Rules = std::map<std::string, Rule, std::less<>>;

void add_elementwise_rules(Rules& rules);
void add_movement_rules(Rules& rules);
void add_axis_rules(Rules& rules);
void add_product_and_window_rules(Rules& rules);

}  // namespace parton::opencl
