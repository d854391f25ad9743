// The mock device with recipes that can be stored. It says on standard output what it compiles.
#include <iostream>

#include <parton/plugin.h>

#include "mock_backend.h"

namespace {

using namespace parton;

struct StoredRecipe : mock::GraphRecipe {
  using GraphRecipe::GraphRecipe;

  std::string serialize() const override {
    std::string operators;
    for (const Node& node : graph.nodes()) operators += node.op() + ' ';
    return operators;
  }
};

struct Storing : mock::GraphPartitioner {
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    std::cout << "compiling\n";
    return std::make_unique<StoredRecipe>(request);
  }
  std::unique_ptr<Recipe> deserialize(const CompileRequest& request,
                                      std::string_view stored) const override {
    auto recipe = std::make_unique<StoredRecipe>(request);
    if (recipe->serialize() != stored) return nullptr;
    return recipe;
  }
};

}  // namespace

PARTON_PLUGIN() {
  register_backend("storing").set_devices(mock::find_devices).add_partitioner<Storing>();
}
