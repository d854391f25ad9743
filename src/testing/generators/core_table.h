// The table behind core_generators(). Each family of operators adds its rows in a file of its own.
#pragma once

#include <cmath>

#include "testing/generators/generators.h"

namespace parton::testing::core_cases {

class Table {
 public:
  Table();

  std::vector<CoreGenerator> all;

 private:
  using enum Accuracy;
  using enum DType;
  using Types = std::vector<DType>;
  using Values = std::vector<double>;

  void add_elementwise();
  void add_casts();
  void add_sources_and_movement();
  void add_along_axes();
  void add_products();
  void add_windows();
  void add_quantized();

  /// Adds a copy of `row` for each of these operators, which are named without "core.".
  void add(std::initializer_list<const char*> names, const CoreGenerator& row);
  static NodeGenerator generator(const decltype(NodeGenerator::make)& make, int least_rank,
                                 int weight);

  template <class T>
  static std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  const Types floats{float32, float64, float16, bfloat16};
  const Types integers{int64, int32, int8, uint8};
  const Types numbers = joined(floats, integers);
  const Types any = joined(numbers, {boolean});
  const Values finite{0, -0.0, 1, -1, 2, 0.5, 100, -100};
  const Values special = joined(finite, {NAN, INFINITY, -INFINITY});
};

}  // namespace parton::testing::core_cases
