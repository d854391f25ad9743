// An MXNet extension with one of everything. It knows nothing of Parton, and loads in MXNet too.
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <mxnet/lib_api.h>
#include <stdexcept>

using namespace mxnet::ext;

namespace {

using Attrs = std::unordered_map<std::string, std::string>;
using Shapes = std::vector<std::vector<unsigned>>;
using Tensors = std::vector<MXTensor>;

std::string get(const Attrs& attrs, const char* key, const char* fallback = "") {
  const auto found = attrs.find(key);
  return found == attrs.end() ? fallback : found->second;
}

// ---- Operators: each takes a matrix, and a vector with an entry for each column ---------------

MXReturnValue two_in_one_out(const Attrs& /*attrs*/, int* inputs, int* outputs) {
  *inputs = 2;
  *outputs = 1;
  return MX_SUCCESS;
}

MXReturnValue all_float(const Attrs& /*attrs*/, std::vector<int>* inputs,
                        std::vector<int>* outputs) {
  inputs->at(1) = outputs->at(0) = kFloat32;
  return inputs->at(0) == kFloat32 ? MX_SUCCESS : MX_FAIL;
}

MXReturnValue by_column(const Attrs& /*attrs*/, Shapes* inputs, Shapes* outputs) {
  if (inputs->at(0).size() != 2) {
    MX_ERROR_MSG << "expected a matrix" << std::endl;
    return MX_FAIL;
  }
  inputs->at(1) = {inputs->at(0)[1]};
  outputs->at(0) = inputs->at(0);
  return MX_SUCCESS;
}

MXReturnValue scale_columns(const Attrs& attrs, Tensors* inputs, Tensors* outputs,
                            const OpResource& resources) {
  const int64_t columns = inputs->at(1).size();
  auto* const scales =
      static_cast<float*>(resources.alloc_cpu(static_cast<int>(columns * sizeof(float))));
  for (int64_t i = 0; i < columns; ++i) {
    scales[i] = inputs->at(1).data<float>()[i] * std::stof(get(attrs, "gain", "1"));
  }
  for (int64_t i = 0; i < outputs->at(0).size(); ++i) {
    outputs->at(0).data<float>()[i] = inputs->at(0).data<float>()[i] * scales[i % columns];
  }
  return MX_SUCCESS;
}

// From the output's gradient, the matrix, the scales and the output.
MXReturnValue scale_columns_backward(const Attrs& attrs, Tensors* inputs, Tensors* outputs,
                                     const OpResource& /*resources*/) {
  const int64_t columns = inputs->at(2).size();
  std::fill_n(outputs->at(1).data<float>(), columns, 0);
  for (int64_t i = 0; i < outputs->at(0).size(); ++i) {
    const float gradient = inputs->at(0).data<float>()[i] * std::stof(get(attrs, "gain", "1"));
    outputs->at(0).data<float>()[i] = gradient * inputs->at(2).data<float>()[i % columns];
    outputs->at(1).data<float>()[i % columns] += gradient * inputs->at(1).data<float>()[i];
  }
  return MX_SUCCESS;
}

MXReturnValue only_sparse(const Attrs& /*attrs*/, std::vector<int>* inputs,
                          std::vector<int>* outputs) {
  outputs->at(0) = kCSRStorage;
  if (inputs->at(0) == kCSRStorage) return MX_SUCCESS;
  MX_ERROR_MSG << "expected a CSR matrix" << std::endl;
  return MX_FAIL;
}

// Multiplies by how often it has been called. Backward needs the state for that, and for the input.
class Crescendo : public CustomStatefulOp {
 public:
  MXReturnValue Forward(Tensors* inputs, Tensors* outputs,
                        const OpResource& /*resources*/) override {
    const float* const x = inputs->at(0).data<float>();
    seen_.assign(x, x + inputs->at(0).size());
    ++calls_;
    std::transform(seen_.begin(), seen_.end(), outputs->at(0).data<float>(),
                   [&](float value) { return calls_ * value * value; });
    return MX_SUCCESS;
  }

  MXReturnValue Backward(Tensors* inputs, Tensors* outputs,
                         const OpResource& /*resources*/) override {
    for (std::size_t i = 0; i < seen_.size(); ++i) {
      outputs->at(0).data<float>()[i] = inputs->at(0).data<float>()[i] * 2 * calls_ * seen_[i];
    }
    std::fill_n(outputs->at(1).data<float>(), outputs->at(1).size(), 0);
    return MX_SUCCESS;
  }

 private:
  float calls_ = 0;
  std::vector<float> seen_;
};

// Adds each row to a running total, which is an auxiliary state, and outputs the totals.
struct Accumulate : CustomStatefulOp {
  MXReturnValue Forward(Tensors* inputs, Tensors* outputs,
                        const OpResource& /*resources*/) override {
    MXTensor& totals = inputs->at(1);
    for (int64_t i = 0; i < outputs->at(0).size(); ++i) {
      outputs->at(0).data<float>()[i] = totals.data<float>()[i % totals.size()] +=
          inputs->at(0).data<float>()[i];
    }
    return MX_SUCCESS;
  }
};

template <class Op>
MXReturnValue create(const Attrs& /*attrs*/, const MXContext& /*context*/, const Shapes& /*shapes*/,
                     std::vector<int> /*types*/,  // NOLINT(performance-unnecessary-value-param)
                     CustomStatefulOp** state) {
  *state = CustomStatefulOp::create<Op>();
  return MX_SUCCESS;
}

MXReturnValue second_input(const Attrs& /*attrs*/, std::vector<int>* indices) {
  indices->push_back(1);
  return MX_SUCCESS;
}

// ---- Subgraphs of exp, log and subtraction ----------------------------------------------------

bool is_ours(const Node& node) {
  return node.op == "exp" || node.op == "log" || node.op == "elemwise_sub";
}

// It adds the review's "offset" and any extra input to its results, which shows that it ran.
class Interpreter : public CustomStatefulOp {
 public:
  explicit Interpreter(const Attrs& attrs)
      : graph_(Graph::fromString(attrs.at(MX_STR_SUBGRAPH_SYM_JSON))),
        offset_(std::stof(get(attrs, "offset", "0"))) {}

  MXReturnValue Forward(Tensors* inputs, Tensors* outputs,
                        const OpResource& /*resources*/) override {
    const bool has_extra = inputs->size() > graph_->inputs.size();
    const float offset = offset_ + (has_extra ? inputs->back().data<float>()[0] : 0);
    for (int64_t at = 0; at < outputs->at(0).size(); ++at) {
      std::map<const Node*, float> values;
      std::size_t next_input = 0;
      for (std::size_t i = 0; i < graph_->size(); ++i) {
        const Node* const node = graph_->getNode(i);
        const auto input = [&](int index) { return values.at(node->inputs.at(index).node); };
        values[node] = node->op == "null"  ? inputs->at(next_input++).data<float>()[at]
                       : node->op == "exp" ? std::exp(input(0))
                       : node->op == "log" ? std::log(input(0))
                                           : input(0) - input(1);
      }
      for (std::size_t i = 0; i < outputs->size(); ++i) {
        outputs->at(i).data<float>()[at] = values.at(graph_->outputs.at(i).node) + offset;
      }
    }
    return MX_SUCCESS;
  }

 private:
  std::unique_ptr<Graph> graph_;
  float offset_;
};

MXReturnValue create_interpreter(
    const Attrs& attrs, const MXContext& /*context*/, const Shapes& /*shapes*/,
    std::vector<int> /*types*/,  // NOLINT(performance-unnecessary-value-param)
    CustomStatefulOp** state) {
  *state = CustomStatefulOp::create<Interpreter>(attrs);
  return MX_SUCCESS;
}

MXReturnValue supported_ops(const Graph* graph, std::vector<int>* ids, const Attrs& options) {
  if (get(options, "fault") == "throw") throw std::runtime_error("thrown across the boundary");
  if (get(options, "fault") == "fail") {
    MX_ERROR_MSG << "asked to fail" << std::endl;
    return MX_FAIL;
  }
  for (std::size_t i = 0; i < graph->size(); ++i) {
    const Node& node = *graph->getNode(i);
    if (!is_ours(node) || get(node.attrs, MX_STR_DTYPE) != "[0]") continue;
    ids->at(i) = get(options, "apart") == "True" ? static_cast<int>(i) : -1;
  }
  return MX_SUCCESS;
}

// Starts at subtractions, grows only towards the inputs, and drops logarithms at the end.
struct Selector : CustomOpSelector {
  explicit Selector(const Graph* graph) : graph(graph) {}

  bool Select(int node) override { return graph->getNode(node)->op == "elemwise_sub"; }
  bool SelectInput(int /*node*/, int input) override { return is_ours(*graph->getNode(input)); }
  bool SelectOutput(int /*node*/, int /*output*/) override { return false; }
  void Filter(const std::vector<int>& candidates, std::vector<int>* keep) override {
    std::copy_if(candidates.begin(), candidates.end(), std::back_inserter(*keep),
                 [&](int node) { return graph->getNode(node)->op != "log"; });
  }

  const Graph* graph;
};

MXReturnValue create_selector(const Graph* graph, CustomOpSelector** selector,
                              const Attrs& /*options*/) {
  *selector = new Selector(graph);
  return MX_SUCCESS;
}

// The offset is the first element of the weight that the option "offset_from" names.
MXReturnValue review(const Graph* subgraph, int /*number*/, bool* accept, const Attrs& options,
                     Attrs* attrs) {
  *accept = get(options, "reject") != "True";
  for (const Node* input : subgraph->inputs) {
    if (get(input->attrs, "argName", "?") != get(options, "offset_from")) continue;
    if (get(input->attrs, MX_STR_SHAPE) != "[[2,3]]" || input->tensor == nullptr) return MX_FAIL;
    (*attrs)["offset"] = std::to_string(input->tensor->data<float>()[0]);
  }
  return MX_SUCCESS;
}

// ---- Passes -----------------------------------------------------------------------------------

MXReturnValue add_input(Graph* graph, const Attrs& /*options*/) {
  for (std::size_t i = 0, count = graph->size(); i < count; ++i) {
    Node* const node = graph->getNode(i);
    if (node->op != "_test_subgraph") continue;
    Node* const extra = graph->addNode(node->name + "_extra", "null");
    extra->alloc_arg({1}, MXContext::CPU(0), kFloat32);
    extra->tensor->data<float>()[0] = 100;
    graph->inputs.push_back(extra);
    extra->outputs.push_back({node, static_cast<int>(node->inputs.size())});
    node->inputs.push_back({extra, 0});
    node->attrs[MX_STR_EXTRA_INPUTS] = "1";
  }
  return MX_SUCCESS;
}

MXReturnValue negate_weight(Graph* graph, const Attrs& /*options*/) {
  for (Node* input : graph->inputs) {
    if (input->name != "weight") continue;
    for (int64_t i = 0; i < input->tensor->size(); ++i) input->tensor->data<float>()[i] *= -1;
  }
  return MX_SUCCESS;
}

}  // namespace

REGISTER_OP(scale_columns)
    .setForward(scale_columns, "cpu")
    .setBackward(scale_columns_backward, "cpu")
    .setParseAttrs(two_in_one_out)
    .setInferType(all_float)
    .setInferShape(by_column);
// It takes the place of the built-in one.
REGISTER_OP(broadcast_mul)
    .setForward(
        [](const Attrs& /*attrs*/, Tensors* inputs, Tensors* outputs, const OpResource& resources) {
          return scale_columns({{"gain", "3"}}, inputs, outputs, resources);
        },
        "cpu")
    .setParseAttrs(two_in_one_out)
    .setInferType(all_float)
    .setInferShape(by_column);
REGISTER_OP(scale_sparse)
    .setForward(scale_columns, "cpu")
    .setParseAttrs(two_in_one_out)
    .setInferType(all_float)
    .setInferSType(only_sparse)
    .setInferShape(by_column);
REGISTER_OP(crescendo)
    .setCreateOpState(create<Crescendo>, "cpu")
    .setParseAttrs(two_in_one_out)
    .setInferType(all_float)
    .setInferShape(by_column);
REGISTER_OP(accumulate)
    .setCreateOpState(create<Accumulate>, "cpu")
    .setParseAttrs(two_in_one_out)
    .setInferType(all_float)
    .setInferShape(by_column)
    .setMutateInputs(second_input);
REGISTER_OP(_test_subgraph).setIsSubgraphOp().setCreateOpState(create_interpreter, "cpu");

REGISTER_PARTITIONER(by_list)
    .addStrategy("only", "_test_subgraph")
    .setSupportedOps("only", supported_ops)
    .setReviewSubgraph("only", review);
REGISTER_PARTITIONER(by_selector)
    .addStrategy("only", "_test_subgraph")
    .setCreateSelector("only", create_selector);

REGISTER_PASS(add_input).setBody(add_input);
REGISTER_PASS(negate_weight).setBody(negate_weight);

MXReturnValue initialize(int version) { return version >= 10900 ? MX_SUCCESS : MX_FAIL; }
