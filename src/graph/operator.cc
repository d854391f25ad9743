#include <algorithm>

#include <parton/symbol.h>

#include "base/error.h"
#include "base/registry.h"
#include "base/text.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

struct Registration {
  OpSchema schema;
  OperatorFactory factory;
};

const Registration* find_registration(std::string_view name) {
  return static_cast<const Registration*>(registry::find(registry::Table::operators, name));
}

}  // namespace

bool Fields::visit(std::string_view key) {
  if (given_ == nullptr) return false;
  keys_.push_back(key);
  return true;
}

void Fields::choice(std::string_view key, std::string& member,
                    std::initializer_list<std::string_view> allowed) {
  optional(key, member);
  if (std::ranges::find(allowed, member) != allowed.end()) return;
  fail("'{}' is '{}', but must be one of {}", key, member, join({allowed.begin(), allowed.end()}));
}

void Fields::hints(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) visit(key);
}

std::shared_ptr<const Operator> Operator::create(std::string_view name, const Options& attrs) {
  const Registration* const registration = find_registration(name);
  if (registration == nullptr) {
    fail("unknown operator '{}'{}", name, suggest(name, operator_names()));
  }
  return with_context([&] { return registration->schema.name; },
                      [&] {
                        std::unique_ptr<Operator> op = registration->factory();
                        require(op != nullptr, "its factory returned nothing");
                        op->schema_ = &registration->schema;
                        op->configure(attrs);
                        return op;
                      });
}

Operator::~Operator() = default;

Options Operator::attrs() const {
  Options written;
  Fields writer(nullptr, &written);
  const_cast<Operator*>(this)->fields(writer);  // A writer only reads the members.
  return written;
}

void Operator::fields(Fields& /*fields*/) {}

void Operator::configure(const Options& attrs) {
  constexpr std::size_t usual_most_fields = 16;
  Fields reader(&attrs, nullptr);
  if (!attrs.empty()) reader.keys_.reserve(usual_most_fields);
  fields(reader);
  if (reader.keys_.empty() && ignores_stray_attributes) return;
  for (const auto& [key, value] : attrs) {
    if (is_hidden_key(key) || std::ranges::find(reader.keys_, key) != reader.keys_.end()) continue;
    fail("unknown attribute '{}'; it takes: {}", key,
         join({reader.keys_.begin(), reader.keys_.end()}));
  }
}

int Operator::num_inputs() const { return static_cast<int>(schema().inputs.size()); }

void Operator::compute(const KernelArgs& /*args*/) const { fail("it has no kernel"); }

std::size_t Operator::scratch_bytes(std::span<const TensorSpec> /*inputs*/,
                                    std::span<const TensorSpec> /*outputs*/,
                                    int /*num_threads*/) const {
  return 0;
}

double Operator::flops(std::span<const TensorSpec> inputs,
                       std::span<const TensorSpec> outputs) const {
  if (behavior(false).passes_input) return 0;
  std::int64_t largest = 0;
  for (const auto specs : {inputs, outputs}) {
    for (const TensorSpec& spec : specs) largest = std::max(largest, spec.shape.num_elements());
  }
  return static_cast<double>(largest);
}

Tensors Operator::lower(const LoweringArgs& /*args*/) const { return {}; }

Behavior Operator::behavior(bool /*training*/) const {
  return {.passes_input = schema().kind == OpKind::view};
}

std::optional<Options> Operator::attrs_for_fixed_mode(bool /*training*/) const {
  return std::nullopt;
}

std::optional<Symbol> Operator::mxnet_spelling() const { return std::nullopt; }

std::optional<Symbol> Operator::without_label() const { return std::nullopt; }

std::vector<Symbol> DynamicOperator::graphs() const { return {}; }

void DynamicOperator::set_graphs(const std::vector<Symbol>& graphs) {
  require(graphs.empty(), "it got {} subgraphs, but takes none", graphs.size());
}

void register_operator(OpSchema schema, OperatorFactory factory) {
  std::vector<std::string> names = schema.aliases;
  names.push_back(schema.name);
  for (const std::string& name : names) {
    require(!name.empty() && name != "null" && name != "_CachedOp",
            "register_operator: '{}' cannot be an operator's name", name);
  }
  require(factory != nullptr, "register_operator: '{}' has no factory", schema.name);
  registry::add(
      registry::Table::operators, names,
      std::make_shared<Registration>(Registration{std::move(schema), std::move(factory)}));
}

const OpSchema* find_operator(std::string_view name) {
  const Registration* const registration = find_registration(name);
  return registration == nullptr ? nullptr : &registration->schema;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names = registry::names(registry::Table::operators);
  std::erase_if(names, [](const std::string& name) { return find_operator(name)->name != name; });
  return names;
}

}  // namespace parton
