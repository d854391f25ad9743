// The commands about backends and operators.
#include <algorithm>
#include <iostream>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/backend.h>
#include <parton/error.h>
#include <parton/lowering.h>
#include <parton/testing.h>

#include "commands.h"

namespace parton::cli {
namespace {

// Taken before any library is loaded.
const std::vector<std::string> built_in_operators = operator_names();

// Whether a library's operator lowers shows only when it is given inputs.
std::string_view lowering_status(const std::string& op) {
  if (!std::ranges::binary_search(built_in_operators, op)) return "from a library";
  if (is_core_operator(op)) return "core";
  return std::ranges::binary_search(operators_without_lowering(), op) ? "no lowering" : "lowers";
}

void print_options(const std::vector<OptionInfo>& options) {
  using Type = OptionInfo::Type;
  for (const OptionInfo& option : options) {
    std::string type = option.type == Type::boolean   ? "bool"
                       : option.type == Type::integer ? "integer"
                       : option.type == Type::number  ? "number"
                                                      : "text";
    for (std::size_t i = 0; i < option.choices.size(); ++i) {
      type += (i == 0 ? ": " : "|") + option.choices[i];
    }
    std::cout << fmt::format("  {} ({}, default '{}')\n      {}\n", option.name, type,
                             option.fallback, option.help);
  }
}

void print_devices(const Backend& backend) {
  int index = 0;
  for (const DeviceDriver* const device : backend.devices()) {
    std::cout << fmt::format("  {}:{} is {}\n", backend.name(), index++, device->description());
  }
  if (index == 0) std::cout << "  it has found no device\n";
}

}  // namespace

int list_backends(const Arguments& /*arguments*/) {
  for (const std::string& name : backend_names()) {
    try {
      const Backend& backend = find_backend(name);
      std::cout << name << (backend.summary().empty() ? "" : ": ") << backend.summary() << '\n';
      if (backend.has_own_memory()) print_devices(backend);
      print_options(backend.options());
      if (backend.options().empty()) std::cout << "  it declares no options, so it is given any\n";
    } catch (const Error& error) {  // One broken plugin must not hide the others.
      std::cout << name << ": unavailable: " << error.what() << '\n';
    }
  }
  std::cout << "every backend takes:\n";
  print_options(reserved_options());
  return 0;
}

int list_operators(const Arguments& /*arguments*/) {
  for (const std::string& name : operator_names()) {
    std::cout << name;
    const char* separator = "  also ";
    for (const std::string& alias : find_operator(name)->aliases) {
      std::cout << std::exchange(separator, ", ") << alias;
    }
    std::cout << "  (" << lowering_status(name) << ")\n";
  }
  return 0;
}

int check_backend(const Arguments& arguments) {
  const BackendCall& backend = arguments.backends.at(0);
  const testing::CheckReport report = testing::check_backend(
      backend.name,
      {.backend_options = backend.options,
       .seed = arguments.seed,
       .operator_variants = arguments.variants,
       .graphs = arguments.graphs,
       .failure_folder = arguments.output.empty() ? "parton-failures" : arguments.output});
  std::cout << report;
  if (report.passed()) return 0;
  if (report.failures.empty()) {
    throw Error(fmt::format("backend '{}' claimed and changed nothing, so nothing was checked",
                            backend.name));
  }
  std::set<std::string> aspects;
  for (const auto& failure : report.failures) aspects.insert(to_string(failure.aspect));
  throw Error(
      fmt::format("backend '{}' does not agree with the default kernels or the contract, in: {}",
                  backend.name, fmt::join(aspects, ", ")));
}

}  // namespace parton::cli
