#include "predict/predictor.h"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include <parton/ops.h>

#include "base/error.h"

namespace parton::predict {
namespace {

bool is_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

// Floats may round, but a whole number must survive.
Tensor converted(const Tensor& value, DType dtype, const std::string& name) {
  if (value.dtype() == dtype) return value;
  Tensor result = cast(value, dtype);
  const bool may_round = is_floating(value.dtype()) && is_floating(dtype);
  require(may_round || result.to_vector<double>() == value.to_vector<double>(),
          "'{}' has values in {} that {} cannot hold; MXPredCreateEx chooses its type", name,
          value.dtype(), dtype);
  return result;
}

}  // namespace

Predictor::Predictor(Model model, std::vector<BackendChoice> backends, const ShapeMap& shapes,
                     TypeMap types)
    : model_(std::make_shared<const Model>(std::move(model))),
      backends_(std::move(backends)),
      types_(std::move(types)) {
  for (const auto& [name, shape] : shapes) declare(name, shape);
  infer_undeclared_inputs();
  bind();
}

Predictor Predictor::reshaped(const ShapeMap& shapes) const {
  Predictor copy = *this;
  copy.set_monitor({}, false);
  copy.outputs_.clear();
  for (const auto& [name, shape] : shapes) copy.declare(name, shape);
  copy.infer_undeclared_inputs();
  copy.bind();
  return copy;
}

DType Predictor::callers_type(const std::string& name) const {
  if (const auto stored = model_->weights.find(name); stored != model_->weights.end()) {
    return stored->second.dtype();
  }
  return types_.contains(name) ? types_.at(name) : DType::float32;
}

// As in MXNet, a name that the graph lacks is passed over, and a stored array is the first value.
void Predictor::declare(const std::string& name, const Shape& shape) {
  if (!is_among(model_->graph.input_names(), name)) return;
  Input& input = inputs_[name];
  if (!input.value.defined() && model_->weights.contains(name)) {
    input.value = model_->weights.at(name);
  }
  if (!input.value.defined() || input.value.shape() != shape) {
    input.value = zeros(shape, callers_type(name));
  }
  input.is_declared = input.is_set = true;
}

// Such as a recurrent layer's first state. A block infers the shapes of its parameters, so these
// are the parameters of a block that takes all the other variables as inputs.
void Predictor::infer_undeclared_inputs() {
  std::vector<std::string> known;
  Tensors samples;
  std::vector<std::string> unknown;
  for (const std::string& name : model_->graph.input_names()) {
    const bool is_declared = inputs_.contains(name) && inputs_.at(name).is_declared;
    if (is_declared || model_->weights.contains(name)) {
      known.push_back(name);
      samples.push_back(is_declared ? inputs_.at(name).value : model_->weights.at(name));
    } else {
      unknown.push_back(name);
    }
  }
  if (unknown.empty()) return;
  const std::string problem =
      fmt::format("neither input_keys nor the parameters have {}", fmt::join(unknown, ", "));
  require(!model_->is_onnx, "{}", problem);
  try {
    SymbolBlock block(model_->graph, known);
    block.initialize(init::Zero());
    block.symbol(samples);
    for (const auto& [name, parameter] : block.collect_params()) {
      const Shape shape = parameter->data().shape();
      if (inputs_.contains(name) && inputs_.at(name).value.shape() == shape) continue;
      inputs_[name] = {zeros(shape, callers_type(name)), false, false};
    }
  } catch (const Error& error) {
    fail("{}, and inferring shapes without them failed: {}", problem, error.what());
  }
}

std::vector<std::string> Predictor::input_names() const {
  std::vector<std::string> names;
  for (const auto& [name, input] : inputs_) names.push_back(name);
  return names;
}

// An ONNX model is made for the types that it declares. MXNet's graphs take what they are given.
Tensors Predictor::arguments() const {
  Tensors values;
  for (const auto& [name, input] : inputs_) values.push_back(input.value);
  if (!model_->is_onnx) return values;
  for (const int index : model_->graph.inputs()) {
    const Node& variable = model_->graph.node(index);
    const auto input = inputs_.find(variable.name());
    if (input == inputs_.end() || model_->weights.contains(variable.name())) continue;
    Tensor& value = values[std::distance(inputs_.begin(), input)];
    value = converted(value, variable.declared_spec().dtype, variable.name());
  }
  return values;
}

std::shared_ptr<SymbolBlock> Predictor::compile(const Symbol& graph) const {
  auto block = std::make_shared<SymbolBlock>(graph, input_names(), model_->weights);
  block->hybridize({.static_alloc = true, .static_shape = true});
  const Tensors samples = arguments();
  block->symbol(samples);  // Shapes that do not fit are no fault of the backends.
  for (const BackendChoice& backend : backends_) {
    try {
      block->optimize_for(samples, {.backend = backend.name}, backend.options);
    } catch (const Error& error) {
      fail("{} ({} chooses the backends)", error.what(), backends_variable);
    }
  }
  return block;
}

void Predictor::bind() {
  if (!block_ || block_->input_names() != input_names()) {
    block_ = compile(model_->graph);
    if (monitor_) monitored_block_ = compile(monitor_->graph());
  }
  const Symbol graph = block_->symbol(arguments());
  output_specs_.clear();
  for (const Value output : graph.outputs()) {
    TensorSpec spec = graph.spec_of(output);
    if (model_->is_onnx) spec.dtype = callers_type(model_->output_names[output_specs_.size()]);
    output_specs_.push_back(spec);
  }
}

void Predictor::set_input(const std::string& name, const void* elements, std::size_t count) {
  if (!inputs_.contains(name) && model_->weights.contains(name)) {
    // The weight becomes an input of a new block, so the handles that share it keep its value.
    Predictor changed = *this;
    changed.declare(name, model_->weights.at(name).shape());
    changed.set_input(name, elements, count);
    changed.bind();
    *this = std::move(changed);
    return;
  }
  if (!inputs_.contains(name)) {
    require(is_among(model_->variable_names, name), "the model has no input '{}'; it has: {}{}",
            name, fmt::join(input_names(), ", "), suggest(name, model_->variable_names));
    return;  // A label, or something else that no output depends on.
  }
  Input& input = inputs_.at(name);
  const TensorSpec spec = input.value.spec();
  require(std::cmp_equal(count, spec.shape.num_elements()),
          "size is {}, but '{}' has shape {}, which is {} elements", count, name, spec.shape,
          spec.shape.num_elements());
  input.value = Tensor::create(spec, [&](void* copy) {
    convert_elements(elements, spec.dtype, copy, spec.dtype, spec.shape.num_elements());
  });
  input.is_set = true;
}

void Predictor::set_monitor(Monitor::Callback see, bool sees_inputs) {
  std::optional<Monitor> monitor;
  if (see) monitor.emplace(*model_, std::move(see), sees_inputs);
  monitored_block_ = monitor ? compile(monitor->graph()) : nullptr;
  monitor_ = std::move(monitor);
}

void Predictor::forward() {
  outputs_.clear();
  std::vector<std::string> unset;
  for (const auto& [name, input] : inputs_) {
    if (!input.is_set) unset.push_back(name);
  }
  require(unset.empty(), "the parameters lack {}, and MXPredSetInput has not set them",
          fmt::join(unset, ", "));
  Tensors results = (monitor_ ? *monitored_block_ : *block_)(arguments());
  if (monitor_) {
    TensorMap variables = model_->weights;
    for (const auto& [name, input] : inputs_) variables[name] = input.value;
    results = monitor_->show(results, variables);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (model_->is_onnx) {
      results[i] = converted(results[i], output_specs_[i].dtype, model_->output_names[i]);
    }
    results[i].data();  // A device's errors arrive when a value is read.
  }
  for (std::size_t i = 0; i < results.size(); ++i) output_specs_[i] = results[i].spec();
  outputs_ = std::move(results);
}

const TensorSpec& Predictor::output_spec(std::size_t index) const {
  require(index < output_specs_.size(), "the index is {}, but the model has {} output{}", index,
          output_specs_.size(), output_specs_.size() == 1 ? "" : "s");
  return output_specs_[index];
}

const Tensor& Predictor::output(std::size_t index) const {
  output_spec(index);
  require(!outputs_.empty(), "there are no outputs: MXPredForward has failed, or was not called");
  return outputs_[index];
}

}  // namespace parton::predict
