#include <algorithm>
#include <cstdlib>

#include "support/support.h"

namespace parton::test {
namespace {

std::filesystem::path test_plugin(const std::string& name) {
  return std::filesystem::path(PARTON_TEST_PLUGINS) / (name + ".so");
}

TEST_CASE("a library that cannot be used says why, and registers nothing", "[plugins]") {
  const Strings before = backend_names();
  const TempFolder folder;
  write_file(folder / "text.so", "not a library");
  CHECK_ERROR(load_library(folder / "absent.so"), says("absent.so: there is no such file"));
  CHECK_ERROR(load_library(folder / "text.so"), says("cannot load") && says("text.so"));
  CHECK_ERROR(load_library(test_plugin("no_entry")), says("no_entry.so") && says("no plugin"));
  CHECK_ERROR(load_library(test_plugin("other_version")),
              says("other_version.so") && says("version 999"));
  CHECK_ERROR(load_library(test_plugin("old_strings")),
              says("another C++ ABI") && says("needs parton::register_backend,") && !says("_ZN"));
  CHECK_ERROR(load_library(test_plugin("debug_containers")),
              says("another C++ ABI") && says("_GLIBCXX_DEBUG"));
  CHECK_ERROR(load_library(test_plugin("throwing")),
              says("throwing.so") && says("no licence found"));
  CHECK_ERROR(load_library(test_plugin("name_taken")), says("'exp' is already registered"));
  CHECK(backend_names() == before);
  CHECK(find_operator("half_registered") == nullptr);
  CHECK_ERROR(register_backend(new_backend().name()), says("already registered"));
}

TEST_CASE("a backend is found by name on the path, and check_backend catches its mistake",
          "[plugins]") {
  const TempFolder folder;
  std::filesystem::copy_file(test_plugin("sloppy"), folder / "sloppy.so");
  CHECK(!has_backend("sloppy"));
  setenv("PARTON_BACKEND_PATH", ("/no/such/folder:" + (folder / "").string()).c_str(), 1);
  CHECK(has_backend("sloppy"));
  CHECK(find_backend("sloppy").options().at(0).name == "correct");
  unsetenv("PARTON_BACKEND_PATH");
  load_library(folder / "sloppy.so");  // A second time does nothing.
  CHECK_ERROR(load_library(test_plugin("sloppy")), says("'sloppy' is already registered"));

  CHECK(testing::check_backend("sloppy", {.backend_options = {{"correct", true}}, .graphs = 20})
            .passed());
  const testing::CheckReport report =
      testing::check_backend("sloppy", {.graphs = 40, .failure_folder = folder / "failures"});
  CHECK(!report.passed());
  CHECK(report.operators.at("relu").claimed > 0);
  CHECK(report.operators.at("exp").claimed == 0);
  REQUIRE(!report.failures.empty());
  for (const testing::CheckReport::Failure& failure : report.failures) {
    CHECK(ops_of(Symbol::load(failure.prefix.string() + "-symbol.json")).back() == "relu");
  }
  const std::string prefix = report.failures[0].prefix.string();
  SymbolBlock model =
      SymbolBlock::imports(prefix + "-symbol.json", {"data0"}, prefix + "-0000.params");
  CHECK_ERROR(model.optimize_for(load_tensors(prefix + "-data0.npy")[0].value,
                                 {.backend = "sloppy"}, {{"verify", true}}),
              says("differs"));
  CHECK(!testing::check_backend(backend_claiming({}), {.operator_variants = 1, .graphs = 0})
             .passed());
}

}  // namespace
}  // namespace parton::test
