#include "devices/on_mock.h"

namespace parton::test {
namespace {

// A process keeps recipes in memory, so these tests push them out to stand for a new one.
void forget_recipes() {
  const Mock other;
  Fn block([](const Tensor& x) { return x + 1; });
  block.hybridize({.backend = other.name()});
  for (int length = 1; length <= 1024; ++length) block(zeros({length}));
  synchronize();
}

struct StoringMock {
  struct Stored : mock::GraphRecipe {
    using GraphRecipe::GraphRecipe;
    std::string serialize() const override { return {"code\0\xff", 6}; }
  };

  // The compiled and the loaded recipes of one call, which must be right.
  std::pair<int, std::int64_t> cost_of_calling(Block& block, std::int64_t batch) {
    const Tensor x = ones({batch, 32});
    const std::int64_t loaded = metrics().recipes_loaded;
    compiled = 0;
    CHECK(traffic_of([&] { CHECK_CLOSE(block(x), seeded_mlp()(x)); }).launches == 1);
    return {compiled, metrics().recipes_loaded - loaded};
  }

  int compiled = 0;
  std::string objection{};
  Mock mock{[this](const CompileRequest& request) {
              ++compiled;
              return std::make_unique<Stored>(request);
            },
            [this](const CompileRequest& request, std::string_view stored) {
              if (objection == "throws") throw std::runtime_error("it is for another device");
              CHECK(stored == std::string_view("code\0\xff", 6));
              return objection.empty() ? std::make_unique<Stored>(request) : nullptr;
            }};
};

constexpr std::pair<int, std::int64_t> one_compiled{1, 0};
constexpr std::pair<int, std::int64_t> one_loaded{0, 1};

TEST_CASE("a recipe comes from the disk cache, and one that does not fit is compiled again",
          "[devices][cache]") {
  StoringMock device;
  const TempFolder folder;
  const Environment cache("PARTON_RECIPE_CACHE", (folder / "").string());
  const auto cost_in_new_process = [&] {
    forget_recipes();
    nn::HybridSequential net = seeded_mlp();
    net.hybridize({.backend = device.mock.name()});
    return device.cost_of_calling(net, 2);
  };
  CHECK(cost_in_new_process() == one_compiled);
  CHECK(folder.files().size() == 1);
  CHECK(cost_in_new_process() == one_loaded);
  for (const char* objection : {"throws", "gives null"}) {
    device.objection = objection;
    CHECK(cost_in_new_process() == one_compiled);
  }
}

TEST_CASE("recipes beside an export serve its import, on request and for its shapes",
          "[devices][cache]") {
  StoringMock device;
  const TempFolder folder;
  nn::HybridSequential net = seeded_mlp();
  net.optimize_for(ones({2, 32}), {.backend = device.mock.name()});
  net.export_model(folder / "net", 0, {.input_names = {"pixels"}, .recipes = true});
  CHECK(folder.files() == Strings{"net-0000.params", "net-recipes.npz", "net-symbol.json"});
  const auto cost_of_import = [&](std::int64_t batch) {
    forget_recipes();
    SymbolBlock imported =
        SymbolBlock::imports(folder / "net-symbol.json", {"pixels"}, folder / "net-0000.params");
    return device.cost_of_calling(imported, batch);
  };
  CHECK(cost_of_import(2) == one_compiled);
  load_recipes(folder / "net-recipes.npz");
  CHECK(cost_of_import(2) == one_loaded);
  CHECK(cost_of_import(3) == one_compiled);

  std::string damaged = read_file(folder / "net-recipes.npz");
  damaged[damaged.find("code")] = 'm';
  write_file(folder / "damaged.npz", damaged);
  CHECK_ERROR(load_recipes(folder / "damaged.npz"), says("damaged.npz"));
  CHECK_ERROR(load_recipes(folder / "net-0000.params"), says("not a file of recipes"));
}

TEST_CASE("an export that asks for recipes where there are none writes nothing", "[devices]") {
  const TempFolder folder;
  nn::HybridSequential net = seeded_mlp();
  net.optimize_for(ones({2, 32}), {.backend = Mock().name()});
  CHECK_ERROR(net.export_model(folder / "net", 0, {.recipes = true}), says("no subgraph"));
  CHECK(folder.files().empty());
}

}  // namespace
}  // namespace parton::test
