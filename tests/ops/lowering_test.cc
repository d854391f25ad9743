// Holds the lowering of every operator to its kernel, and to MXNet's answers.
#include <cmath>

#include <parton/lowering.h>

#include "ops/lowering_cases.h"
#include "support/support.h"

namespace parton::test {
namespace {

using OperatorNames = std::set<std::string, std::less<>>;

// Taken before any test has registered an operator of its own.
const Strings built_in_operators = operator_names();

// The operators in the first column of a table of the manual.
OperatorNames documented_under(const std::string& heading) {
  const std::string page = read_file(fixture("../../docs/operators.md"));
  const std::size_t start = page.find("\n### " + heading);
  REQUIRE(start != std::string::npos);
  std::istringstream section(page.substr(start, page.find("\n#", start + 1) - start));
  OperatorNames names;
  for (std::string row; std::getline(section, row);) {
    std::istringstream first_column(row.starts_with("| `") ? row.substr(3, row.find(" |") - 3)
                                                           : "");
    for (std::string name, between; std::getline(first_column, name, '`');) {
      names.insert(name);
      std::getline(first_column, between, '`');
    }
  }
  return names;
}

std::string written_name(const std::string& op, const Options& attrs) {
  return attrs.get("pure_op", op);
}

Symbol graph_of(const LoweringCase& call) {
  SymbolBuilder builder;
  std::vector<Value> variables;
  std::vector<GraphInput> inputs;
  for (const Tensor& input : call.inputs) {
    variables.push_back(builder.add(Node::variable("x" + std::to_string(inputs.size()))));
    inputs.push_back({input.spec()});
  }
  for (const int input : Operator::create(call.op, call.attrs)->shape_inputs()) {
    inputs[input].value = call.inputs[input].to_vector<std::int64_t>();
  }
  const std::vector<Value> outputs =
      builder.add_all(Node::apply(call.op, "node", variables, call.attrs));
  return builder.build(outputs).infer_all(inputs);
}

// Element by element, so that a large value cannot hide an error in a small one. A 16-bit result
// may round to the next value.
std::string first_difference(const Tensors& actual, const Tensors& expected) {
  for (std::size_t output = 0; output < expected.size(); ++output) {
    const DType dtype = expected[output].dtype();
    if (actual.at(output).spec() != expected[output].spec())
      return to_string(actual[output].spec());
    const double tolerance = !is_floating(dtype)        ? 0
                             : dtype == DType::float16  ? 0x1p-10
                             : dtype == DType::bfloat16 ? 0x1p-7
                             : dtype == DType::float64  ? 1e-7
                                                        : 1e-5;
    const std::vector<double> got = actual[output].to_vector<double>();
    const std::vector<double> wanted = expected[output].to_vector<double>();
    for (std::size_t i = 0; i < got.size(); ++i) {
      const bool close = std::isfinite(wanted[i]) &&
                         std::abs(got[i] - wanted[i]) <= tolerance * (0.1 + std::abs(wanted[i]));
      if (close || got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
      return "output " + printed(output) + " has " + printed(got[i]) + " at " + printed(i) +
             ", which is off by " + printed(got[i] - wanted[i]) + " from " + printed(wanted[i]);
    }
  }
  return "";
}

bool has_type(const TensorSpecs& specs, DType dtype) {
  return std::ranges::count(specs, dtype, &TensorSpec::dtype) > 0;
}

// What docs/core-operators.md promises a backend, and that float32 stays float32.
std::string broken_promise(const Node& node, const Node& written) {
  const OperatorNames moving{"core.reshape",     "core.transpose", "core.broadcast", "core.slice",
                             "core.concatenate", "core.pad",       "core.gather",    "core.scatter",
                             "core.select",      "core.cast",      "core.check"};
  const bool moves = moving.contains(node.op()) && node.attrs().get("combine", "") != "add";
  for (const TensorSpec& input : node.input_specs()) {
    if (input.shape.num_elements() == 0) return node.op() + " reads an empty tensor";
    const bool is_scales = node.op() == "core.quantized_matmul" && &input == &node.input_specs()[2];
    if (size_of(input.dtype) == 2 && !moves && !is_scales)
      return node.op() + " computes on 16-bit floats";
  }
  const bool is_float32 = has_type(written.output_specs(), DType::float32) &&
                          !has_type(written.input_specs(), DType::float64);
  return is_float32 && has_type(node.output_specs(), DType::float64) ? node.op() + " is float64"
                                                                     : "";
}

class LoweringChecker {
 public:
  OperatorNames met;      // By a lowering that was checked.
  OperatorNames lowered;  // Those of them that were replaced,
  OperatorNames stayed;   // and those that were not, in any of the calls.

  // Lowers the call to the core set, and to its primitives. It returns whether the operator did.
  bool check(const LoweringCase& call) {
    CAPTURE(call.op, to_string(call.attrs));
    std::string inputs;
    for (const Tensor& input : call.inputs) inputs += printed(input) + "\n";
    CAPTURE(inputs);
    const Symbol graph = graph_of(call);
    const Symbol whole = lower_recording(graph, true);
    const auto is_written = [&](const Node& node) {
      return node.op() == graph.nodes().back().op();
    };
    if (std::ranges::any_of(whole.nodes(), is_written)) return false;
    Tensors expected;
    const bool throws = error_of([&] { expected = invoke(graph, call.inputs); }) != "no error";
    for (const Symbol& form : {whole, lower_recording(graph, false)}) {
      if (throws) {
        CHECK_THROWS_AS(invoke(form, call.inputs), InvalidValue);
        continue;
      }
      const Tensors actual = invoke(form, call.inputs);
      CHECK_THAT(first_difference(actual, expected), Catch::Matchers::Equals(""));
      CHECK_THAT(first_difference(actual, call.mxnet_outputs), Catch::Matchers::Equals(""));
    }
    return true;
  }

 private:
  Symbol lower_recording(const Symbol& graph, bool keeps_composites) {
    OperatorNames asked{graph.nodes().back().op()};
    Symbol result = lower(graph, [&](const Node& node) {
                      asked.insert(node.op());
                      asked.insert(written_name(node.op(), node.attrs()));
                      return keeps_composites && is_core_operator(node.op());
                    }).graph;
    met.insert(asked.begin(), asked.end());
    for (const Node& node : result.nodes()) {
      if (node.is_variable()) continue;
      const std::string name = written_name(node.op(), node.attrs());
      met.insert(name);
      asked.erase(name);
      if (is_core_operator(name)) {
        CHECK_THAT(broken_promise(node, graph.nodes().back()), Catch::Matchers::Equals(""));
      } else if (!throws_anyway(node)) {
        stayed.insert(name);
      }
    }
    lowered.insert(asked.begin(), asked.end());
    return result;
  }

  // Indices into an empty axis can only be wrong.
  static bool throws_anyway(const Node& node) {
    Tensors inputs;
    for (const TensorSpec& input : node.input_specs())
      inputs.push_back(zeros(input.shape, input.dtype));
    return !inputs.empty() && inputs[0].shape().num_elements() == 0 &&
           error_of([&] { invoke(node.op(), inputs, node.attrs()); }) != "no error";
  }
};

Strings names_beyond(const OperatorNames& names, const OperatorNames& allowed) {
  Strings rest;
  std::ranges::set_difference(names, allowed, std::back_inserter(rest));
  return rest;
}

void check_exceptions_are_documented(const LoweringChecker& checker) {
  OperatorNames documented = documented_under("Without a lowering");
  documented.merge(documented_under("With a lowering for some calls"));
  CHECK(names_beyond(checker.stayed, documented) == Strings());
}

// The backward graph of the operator that `of` names, as an operator: lowering it traces the
// gradient. Its inputs are that operator's, its outputs, their gradients, and a random key.
struct GradientOf final : Operator {
  std::vector<Options::Entry> given;
  std::shared_ptr<const Operator> op;
  bool training = false;

  void fields(Fields& fields) override {
    for (auto& [key, value] : given) fields.optional(key, value);
  }

  void configure(const Options& attrs) override {
    given.assign(attrs.begin(), attrs.end());
    Options own = attrs;
    own.erase("of");
    own.erase("in_training");
    op = create(attrs.get<std::string>("of"), own);
    training = attrs.get<bool>("in_training");
  }

  int num_inputs() const override { return op->num_inputs() + 2 * op->num_outputs() + 1; }
  int num_outputs() const override { return op->num_inputs(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs specs;
    while (std::ssize(specs) < num_outputs())
      specs.push_back(inputs[static_cast<int>(specs.size())]);
    return specs;
  }

  Tensors gradients(const Tensors& all) const {
    const auto outputs = all.begin() + op->num_inputs();
    const auto heads = outputs + op->num_outputs();
    const Tensors inputs(all.begin(), outputs);
    std::vector<bool> needed;
    for (const Tensor& input : inputs) needed.push_back(is_floating(input.dtype()));
    Tensors grads = op->gradient(
        {inputs, {outputs, heads}, {heads, all.end() - 1}, needed, training, all.back()});
    grads.resize(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!grads[i].defined() || !needed[i]) grads[i] = zeros_like(inputs[i]);
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override { return gradients(args.inputs); }

  void compute(const KernelArgs& args) const override {
    Tensors all;
    for (const TensorView& input : args.inputs) {
      all.push_back(Tensor::create(input.spec, [&](void* elements) {
        std::copy_n(input.as<char>(), input.spec.num_bytes(), static_cast<char*>(elements));
      }));
    }
    const TensorView* output = args.outputs.data();
    for (const Tensor& grad : gradients(all)) {
      std::copy_n(static_cast<const char*>(grad.data()), output->spec.num_bytes(),
                  output->as<char>());
      ++output;
    }
  }
};

// Nothing where the call throws, or the operator has no gradient to give.
std::optional<LoweringCase> backward_of(const LoweringCase& call) {
  LoweringCase backward{"Custom:gradient_of", call.attrs, call.inputs};
  if (find_operator(backward.op) == nullptr) register_operator<GradientOf>({backward.op});
  backward.attrs.erase("pure_op");
  backward.attrs.erase("pure_training");
  const std::string name = written_name(call.op, call.attrs);
  const auto op = Operator::create(name, backward.attrs);
  backward.attrs.set("of", name);
  backward.attrs.set("in_training", call.attrs.get("pure_training", false));
  backward.inputs.resize(op->num_inputs());
  const auto is_float32 = [](const Tensor& x) { return x.dtype() == DType::float32; };
  if (std::ranges::none_of(backward.inputs, is_float32)) return std::nullopt;
  const std::string error = error_of([&] {
    Tensors outputs = invoke(call.op, call.inputs, call.attrs);
    outputs.resize(op->num_outputs());
    backward.inputs.insert(backward.inputs.end(), outputs.begin(), outputs.end());
    for (const Tensor& y : outputs) {
      Floats head(y.shape().num_elements());
      for (std::size_t i = 0; i < head.size(); ++i)
        head[i] = static_cast<float>(i * 5 % 7) / 4 - 0.5F;
      backward.inputs.push_back(cast(Tensor::from(head, y.shape()), y.dtype()));
    }
    backward.inputs.push_back(random_key());
    invoke(backward.op, backward.inputs, backward.attrs);
  });
  if (error != "no error") return std::nullopt;
  return backward;
}

TEST_CASE("each lowering agrees with its operator, forward and backward", "[ops][lowering]") {
  LoweringChecker checker;
  int backward_graphs = 0;
  for (const LoweringCase& call : lowering_cases()) {
    checker.check(call);
    if (const std::optional<LoweringCase> backward = backward_of(call)) {
      backward_graphs += checker.check(*backward) ? 1 : 0;
    }
  }
  CHECK(backward_graphs > 900);
  check_exceptions_are_documented(checker);

  // Programs of other operators have no graph of one node.
  OperatorNames without_lowering;
  for (const std::string& name : built_in_operators) {
    if (name.starts_with("onnx.")) continue;  // Their cases are in tests/onnx.
    CAPTURE(name);
    const bool is_dynamic = name == "_cond" || name == "_foreach" || name == "_while_loop" ||
                            name == "_contrib_boolean_mask";
    CHECK((checker.met.contains(name) || is_dynamic));
    if (!is_core_operator(name) && !checker.lowered.contains(name)) without_lowering.insert(name);
  }
  const std::vector<std::string_view> listed = operators_without_lowering();
  CHECK(std::ranges::is_sorted(listed));
  OperatorNames without_onnx(listed.begin(), listed.end());
  std::erase_if(without_onnx, [](const std::string& name) { return name.starts_with("onnx."); });
  for (const OperatorNames& claimed : {without_onnx, documented_under("Without a lowering")}) {
    CHECK(names_beyond(without_lowering, claimed) == Strings());
    CHECK(names_beyond(claimed, without_lowering) == Strings());
  }
}

TEST_CASE("lowerings agree in other types, on NaN and infinities, and on empty tensors",
          "[ops][lowering]") {
  LoweringChecker checker;
  int checked = 0;
  for (const LoweringCase& call : lowering_cases()) {
    for (const LoweringCase& variant : variants_of(call)) {
      if (error_of([&] { graph_of(variant); }) != "no error") continue;
      checked += checker.check(variant) ? 1 : 0;
    }
  }
  CHECK(checked > 8000);
  check_exceptions_are_documented(checker);
}

TEST_CASE("a lowered Dropout has the kernel's mask and its very bits", "[ops][lowering]") {
  const LoweringCase call{
      "_dropout_with_key", {{"p", 0.1}}, {random::normal({200, 500}), random_key()}};
  const Symbol graph = graph_of(call);
  CHECK_SAME(invoke(lower_to_core(graph).graph, call.inputs)[0], invoke(graph, call.inputs)[0]);
}

TEST_CASE("common operators lower to the forms that backends fuse", "[ops][lowering]") {
  const Tensor x = ones({2, 3});
  const auto form = [](const LoweringCase& call) {
    std::string text;
    for (const std::string& op : ops_of(lower_to_core(graph_of(call)).graph)) {
      if (op != "core.constant") text += (text.empty() ? "" : " ") + op.substr(op.find('.') + 1);
    }
    return text;
  };
  CHECK(form({"Activation", {{"act_type", "relu"}}, {x}}) == "maximum");
  CHECK(form({"clip", {{"a_min", 0}, {"a_max", 6}}, {x}}) == "maximum minimum");
  CHECK(form({"LeakyReLU", {}, {x}}) == "multiply less select");
  CHECK(form({"_power_scalar", {{"scalar", 2}}, {x}}) == "multiply");
  CHECK(form({"rsqrt", {}, {x}}) == "sqrt divide");
  CHECK(form({"broadcast_greater", {}, {x, x}}) == "less cast");
  CHECK(form({"mean", {{"axis", 1}, {"keepdims", true}}, {x}}) == "reduce_mean");
  CHECK(form({"FullyConnected", {{"num_hidden", 2}}, {x, x, ones({2})}}) == "transpose matmul add");
  CHECK(form({"transpose", {{"axes", Shape{0, 2, 1}}}, {ones({1, 2, 3})}}) == "transpose");
  CHECK(form({"Embedding", {{"input_dim", 2}, {"output_dim", 3}}, {x, x}}) == "cast gather");
}

}  // namespace
}  // namespace parton::test
