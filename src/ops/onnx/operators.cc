// Turns each Definition into an operator, whose shape rule traces the definition.
#include "ops/onnx/operators.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <parton/autograd.h>
#include <parton/rewrite.h>

#include "base/lru_cache.h"
#include "base/process_mutex.h"
#include "base/text.h"
#include "graph/graph_key.h"
#include "graph/shape_rule.h"
#include "ops/common.h"
#include "ops/core/core.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {
namespace {

// Filled while the library loads.
std::map<std::string, Signature, std::less<>>& signatures() {
  static auto& table = *new std::map<std::string, Signature, std::less<>>;
  return table;
}

Signature take_apart(const Definition& definition) {
  Signature signature{definition};
  for (std::string_view name : split(definition.inputs, ' ')) {
    const bool is_setting = name.starts_with('$');
    signature.repeats = name.ends_with("...");
    name.remove_prefix(is_setting ? 1 : 0);
    name.remove_suffix(signature.repeats ? 3 : 0);
    signature.inputs.push_back({std::string(name), is_setting});
  }
  for (const std::string_view word : split(definition.attributes, ' ')) {
    const std::size_t end = std::min(word.find_first_of("=:"), word.size());
    Signature::Attribute attribute{.name = std::string(word.substr(0, end)),
                                   .is_type = word.ends_with(":type")};
    if (end < word.size() && !attribute.is_type) {
      for (const std::string_view choice : split(word.substr(end + 1), '|')) {
        attribute.choices.emplace_back(choice);
      }
    }
    signature.attributes.push_back(std::move(attribute));
  }
  return signature;
}

void check_attribute(const Signature& signature, const Options& attrs, const std::string& key) {
  require(signature.takes_attribute(key), "the attribute {}", key);
  const Signature::Attribute* const attribute = signature.find_attribute(key);
  if (attribute == nullptr) return;
  const std::string value = attrs.get(key, "");
  require(attribute->choices.empty() || std::ranges::count(attribute->choices, value) > 0,
          "{}='{}'", key, value);
  if (!attribute->is_type) return;
  const auto code = attrs.get<Index>(key);
  require(code == 0 || dtype_of_code(code), "the type {}", name_of_type(code));
}

// A definition with the attributes of one node.
class Application {
 public:
  Application() = default;
  Application(const Signature& signature, const Options& given) : signature_(&signature) {
    for (const auto& [key, value] : given) {
      if (!is_hidden_key(key)) attrs_.set(key, value);
    }
    for (const auto& entry : attrs_) {
      const std::string& key = entry.first;
      if (key == keys::opset || key == keys::inputs || key == keys::outputs) continue;
      with_context([] { return "not supported"; },
                   [&] { check_attribute(signature, attrs_, key); });
    }
    attrs_.get<int>(keys::opset);
    const std::string inputs = attrs_.get(keys::inputs, "()");
    for (const std::string_view name : tuple_items(inputs)) {
      const Signature::Input* const input =
          signature.find_input(name.substr(0, name.find(encoded_suffix)));
      require(input != nullptr, "it has no input '{}'", name);
      const bool is_known = attrs_.contains(name) ||
                            std::ranges::count(names_, std::string(name) + encoded_suffix) > 0;
      if (input->is_setting && !is_known) settings_.push_back(num_inputs());
      names_.emplace_back(name);
    }
    if (const Signature::Input* const first = signature.input_at(0); first && !first->is_setting) {
      require(!names_.empty() && names_[0] == first->name, "it needs '{}'", first->name);
    }
    num_outputs_ = attrs_.get(keys::outputs, 1);
    require(num_outputs_ >= 1 && num_outputs_ <= definition().most_outputs,
            "it has {} outputs, but gives at most {}", num_outputs_, definition().most_outputs);
  }

  const Definition& definition() const { return signature_->definition; }
  int num_inputs() const { return static_cast<int>(names_.size()); }
  int num_outputs() const { return num_outputs_; }
  // The inputs whose elements it reads.
  const std::vector<int>& settings() const { return settings_; }

  void write(Fields& fields) const {
    for (const auto& [key, value] : attrs_) {
      std::string text = value;
      fields.optional(key, text);
    }
  }

  Tensors compute(Tensors inputs, const Tensor& random_key, bool guesses = false) const {
    const auto first_float = std::ranges::find_if(inputs, is_floating, &Tensor::dtype);
    const DType narrow = first_float != inputs.end() ? first_float->dtype() : DType::float32;
    const bool widens = !definition().keeps_16_bits && definition().kind != OpKind::view;
    for (Tensor& input : inputs) {
      if (widens) input = core::cast(input, widened(input.dtype()));
    }
    Tensors outputs = definition().compute(
        {definition(), attrs_, names_, std::move(inputs), random_key, guesses});
    require(std::ssize(outputs) >= num_outputs_, "it gives {} outputs here, but {} are asked for",
            outputs.size(), num_outputs_);
    outputs.resize(num_outputs_);
    for (Tensor& output : outputs) {
      if (widens && is_16_bit(narrow) && output.dtype() == DType::float32) {
        output = core::cast(output, narrow);
      }
    }
    return outputs;
  }

  // Settings without a value are guessed.
  TensorSpecs infer(const std::vector<GraphInput>& inputs) const {
    struct Cache {
      ProcessMutex mutex;
      LruCache<std::string, TensorSpecs> entries{4096};
    };
    static Cache& cache = *new Cache;
    GraphKey parts;
    parts.add(definition().op_type);
    parts.add(attrs_);
    parts.add_all(inputs);
    const std::string key = std::move(parts).take();
    {
      const std::lock_guard lock(cache.mutex);
      if (const TensorSpecs* const known = cache.entries.find(key)) return *known;
    }
    TensorSpecs outputs = trace_specs(inputs);
    const std::lock_guard lock(cache.mutex);
    cache.entries.insert(key, outputs);
    return outputs;
  }

 private:
  TensorSpecs trace_specs(const std::vector<GraphInput>& inputs) const {
    const TracePause apart;
    const autograd::ModeScope prediction(false);
    Trace trace;
    const SiteScope site({.lowering = true});
    const Tensors operands = add_operands(trace, inputs, settings_);
    const Tensor key = trace.add_argument("key", {{1}, DType::int64});
    if (!definition().stand_in) return specs_of(compute(operands, key, true));
    TensorSpecs outputs =
        definition().stand_in({definition(), attrs_, names_, operands, key, true});
    outputs.resize(num_outputs_);
    return outputs;
  }

  const Signature* signature_ = nullptr;
  Options attrs_;
  std::vector<std::string> names_;
  std::vector<int> settings_;
  int num_outputs_ = 1;
};

std::vector<GraphInput> specs_alone(const ShapeInputs& inputs) {
  std::vector<GraphInput> described(inputs.size());
  for (int i = 0; i < inputs.size(); ++i) described[i].spec = inputs[i];
  return described;
}

class Defined final : public LoweredOperator {
 public:
  explicit Defined(const Signature* signature) : signature_(*signature) {}

  int num_inputs() const override { return application_.num_inputs(); }
  int num_outputs() const override { return application_.num_outputs(); }
  std::vector<int> shape_inputs() const override { return application_.settings(); }
  bool takes_16_bit_floats() const override { return true; }
  Behavior behavior(bool /*training*/) const override {
    return {.random = signature_.definition.is_random,
            .passes_input = schema().kind == OpKind::view};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    std::vector<GraphInput> described = specs_alone(inputs);
    for (const int setting : application_.settings())
      described[setting].value = inputs.value(setting);
    return application_.infer(described);
  }

  Tensors lower(const LoweringArgs& args) const override {
    return application_.compute(args.inputs, args.random_key);
  }

  double flops(ops::SpecSpan inputs, ops::SpecSpan outputs) const override {
    if (!shape_inputs().empty()) return Operator::flops(inputs, outputs);
    std::vector<GraphInput> described;
    for (const TensorSpec& input : inputs) described.push_back({input});
    const Symbol pieces = lowering_of(*this, described, false).value_or(Symbol());
    double total = 0;
    for (const Node& piece : pieces.nodes()) total += flops_of(piece);
    return total;
  }

 private:
  void configure(const Options& attrs) override { application_ = {signature_, attrs}; }
  void fields(Fields& fields) override { application_.write(fields); }

  const Signature& signature_;
  Application application_;
};

class DecidedByData final : public DynamicOperator {
 public:
  int num_inputs() const override { return application_.num_inputs(); }
  int num_outputs() const override { return application_.num_outputs(); }
  bool has_exact_shapes(ops::SpecSpan /*inputs*/) const override { return false; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const std::vector<GraphInput> described = specs_alone(inputs);
    try {
      return application_.infer(described);
    } catch (const Error&) {
      if (is_out_of_memory()) throw;
      throw UnknownShapeError("its shapes depend on the data");
    }
  }

  Tensors evaluate(const Tensors& inputs) const override {
    const SiteScope site({current_site.block, current_site.backward, /*lowering=*/true});
    return with_context([&] { return op_type_; }, [&] { return application_.compute(inputs, {}); });
  }

 private:
  void configure(const Options& attrs) override {
    op_type_ = attrs.get<std::string>(keys::op_type);
    const Signature* const signature = find_signature(op_type_);
    require(signature != nullptr && !signature->definition.is_random, "it cannot apply '{}'",
            op_type_);
    Options own = attrs;
    own.erase(keys::op_type);
    application_ = {*signature, own};
  }
  void fields(Fields& fields) override {
    fields.optional(keys::op_type, op_type_);
    application_.write(fields);
  }

  std::string op_type_;
  Application application_;
};

const ops::Family dynamic_family([] {
  register_operator<DecidedByData>({std::string(dynamic_operator)});
});

}  // namespace

const Signature::Input* Signature::input_at(std::size_t position) const {
  if (position < inputs.size()) return &inputs[position];
  return repeats ? &inputs.back() : nullptr;
}

const Signature::Input* Signature::find_input(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &Input::name);
  return found == inputs.end() ? nullptr : &*found;
}

const Signature::Attribute* Signature::find_attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

bool Signature::takes_attribute(std::string_view name) const {
  const Input* const input = find_input(name);
  return find_attribute(name) != nullptr || (input != nullptr && input->is_setting);
}

const Signature* find_signature(std::string_view op_type) {
  const auto found = signatures().find(op_type);
  return found == signatures().end() ? nullptr : &found->second;
}

void define(std::initializer_list<Definition> definitions) {
  for (const Definition& definition : definitions) {
    const auto [entry, is_new] = signatures().emplace(definition.op_type, take_apart(definition));
    require(is_new, "ONNX's {} is defined twice", definition.op_type);
    if (definition.stand_in) continue;
    register_operator<Defined>(
        {std::string(operator_prefix) + definition.op_type, {}, definition.kind}, &entry->second);
  }
}

}  // namespace parton::onnx
