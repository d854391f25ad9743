#include "settings.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/error.h>

namespace parton::hpu {
namespace {

// These are also the default bfloat16 policy.
constexpr std::array<std::string_view, 6> matrix_products{
    "Convolution", "Deconvolution", "FullyConnected", "batch_dot", "dot", "_filter_gradient"};

// Names are separated by commas or white space, and a comment runs from '#' to the line's end.
std::vector<std::string> names_in(std::string policy) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (policy.starts_with(byte_order_mark)) policy.erase(0, byte_order_mark.size());
  std::ranges::replace(policy, ',', ' ');
  std::ranges::replace(policy, '\r', '\n');
  std::vector<std::string> names;
  std::istringstream lines(policy);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string name; words >> name;) names.push_back(name);
  }
  return names;
}

std::string read_policy(const std::string& file) {
  std::ifstream in(file);
  std::ostringstream policy;
  policy << in.rdbuf();
  const std::vector<std::string> names = names_in(policy.str());
  if (names.empty()) {
    throw Error(fmt::format(
        "PARTON_BF16_CONVERSION is '{}', but must be 0, 1 or a file that lists operators", file));
  }
  return fmt::to_string(fmt::join(names, ","));
}

}  // namespace

void Settings::declare(Backend& backend) {
  const char* const variable = std::getenv("PARTON_BF16_CONVERSION");
  const std::string conversion = variable == nullptr || *variable == '\0' ? "0" : variable;
  const std::string policy = conversion == "0" || conversion == "1"
                                 ? fmt::to_string(fmt::join(matrix_products, ","))
                                 : read_policy(conversion);
  const Settings defaults;
  backend
      .add_option("winograd", defaults.winograd,
                  "use Winograd convolution where it is faster; it needs more memory")
      .add_option("max_vector_bits", defaults.max_vector_bits, "the widest vectors to use",
                  {"32", "128", "256", "512"})
      .add_option("dot_products", defaults.dot_products,
                  "use the processor's instructions for products of 8 bits and of bfloat16")
      .add_option("allow_op_override", defaults.allow_op_override,
                  "replace LayerNorm, and its spelled-out pattern, with a fused kernel")
      .add_option("pack_ahead", defaults.pack_ahead,
                  "keep a packed copy of the weights; false packs them in each call, which saves "
                  "memory and costs time")
      .add_option("tune", defaults.tune,
                  "choose each 3x3 convolution's algorithm by measuring; rounding may then differ "
                  "from one process to the next")
      .add_option("flush_subnormals", defaults.flush_subnormals,
                  "take subnormal floats for zero, since some processors are very slow on them")
      .add_option("bf16", conversion != "0", "compute the operators of bf16_policy in bfloat16")
      .add_option("bf16_policy", policy, "the operators that bf16 converts, separated by commas");
}

Settings Settings::from(const Options& options) {
  Settings settings{.winograd = options.get<bool>("winograd"),
                    .max_vector_bits = options.get<int>("max_vector_bits"),
                    .dot_products = options.get<bool>("dot_products"),
                    .allow_op_override = options.get<bool>("allow_op_override"),
                    .pack_ahead = options.get<bool>("pack_ahead"),
                    .tune = options.get<bool>("tune"),
                    .flush_subnormals = options.get<bool>("flush_subnormals")};
  for (const std::string& name : names_in(options.get<std::string>("bf16_policy"))) {
    const OpSchema* const schema = find_operator(name);
    if (schema == nullptr) throw Error(fmt::format("bf16_policy: '{}' is not an operator", name));
    if (options.get<bool>("bf16")) settings.bfloat16_ops.insert(schema->name);
  }
  return settings;
}

bool Settings::rounds_results_besides(std::string_view op) const {
  return std::ranges::any_of(bfloat16_ops, [&](const std::string& listed) {
    return listed != op && !is_matrix_product(listed);
  });
}

bool is_matrix_product(std::string_view op) { return std::ranges::count(matrix_products, op) > 0; }

}  // namespace parton::hpu
