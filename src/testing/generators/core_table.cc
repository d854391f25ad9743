#include "testing/generators/core_table.h"

namespace parton::testing {
namespace core_cases {

// Random graphs pick rows by position, so another order gives each seed another graph.
Table::Table() {
  add_elementwise();
  add_casts();
  add_sources_and_movement();
  add_along_axes();
  add_products();
  add_windows();
  add_quantized();
}

void Table::add(std::initializer_list<const char*> names, const CoreGenerator& row) {
  for (const char* name : names) all.emplace_back(row).generator.op = std::string("core.") + name;
}

NodeGenerator Table::generator(const decltype(NodeGenerator::make)& make, int least_rank,
                               int weight) {
  return {.op = "", .make = make, .least_rank = least_rank, .weight = weight};
}

}  // namespace core_cases

const std::vector<CoreGenerator>& core_generators() {
  static const std::vector<CoreGenerator> all = core_cases::Table().all;
  return all;
}

}  // namespace parton::testing
