// Running the subgraphs that an extension has carved.
#include <parton/backend.h>

#include "formats/symbol_json.h"
#include "graph/analysis.h"
#include "partition/mxnet/compute.h"
#include "partition/mxnet/operators.h"

namespace parton::mxnet {
namespace {

// A subgraph operator's state is its prepared form: it is made again when a weight changes.
class SubgraphRecipe final : public Recipe {
 public:
  SubgraphRecipe(Callbacks callbacks, const CompileRequest& request)
      : callbacks_(std::move(callbacks)), attrs_(request.node_attrs) {
    const Symbol& body = request.subgraph;
    const std::vector<int>& variables = body.inputs();
    for (const int input : depth_first_inputs(body)) order_.push_back(input);
    for (std::size_t extra = variables.size(); extra < request.inputs.size(); ++extra) {
      order_.push_back(extra);
    }
    for (const std::size_t input : order_) specs_.push_back(request.inputs[input].spec);

    std::vector<std::string> states;
    const std::vector<bool> is_state = state_variables(body);
    for (const int variable : variables) {
      if (is_state[variable]) states.push_back(body.node(variable).attrs().get("__source__", ""));
    }
    attrs_.set("subgraph_sym_json", extension_json::write(body, &states));
    if (request.inputs.size() > variables.size()) {
      attrs_.set("__ext_extra_inputs__", request.inputs.size() - variables.size());
    }
    TensorSpecs outputs;
    for (const Value output : body.outputs()) outputs.push_back(body.spec_of(output));
    extension_json::describe_specs(outputs, attrs_);
  }

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<Instance>(*this);
  }
  std::vector<KernelInfo> kernels() const override {
    return {{"the extension's " + attrs_.get(extension_json::op_key, "operator")}};
  }

 private:
  struct Instance final : Executable {
    explicit Instance(const SubgraphRecipe& recipe)
        : order(recipe.order_),
          state(recipe.callbacks_.library, recipe.callbacks_.create_state, recipe.attrs_,
                recipe.specs_) {}

    void launch(const Bindings& bindings) const override {
      std::vector<TensorView> inputs;
      inputs.reserve(order.size());
      for (const std::size_t input : order) inputs.push_back(bindings.inputs[input]);
      state.compute(Direction::forward, inputs, bindings.outputs);
    }

    std::vector<std::size_t> order;
    State state;
  };

  Callbacks callbacks_;
  Options attrs_;
  std::vector<std::size_t> order_;
  TensorSpecs specs_;
};

class SubgraphOperator final : public Partitioner {
 public:
  explicit SubgraphOperator(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  Verdict supports(const Node& /*node*/) override {
    return Verdict::decline("this backend only runs subgraphs that its extension has carved");
  }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return std::make_unique<SubgraphRecipe>(callbacks_, request);
  }

 private:
  Callbacks callbacks_;
};

}  // namespace

void register_subgraph_operator(const std::string& name, const Callbacks& callbacks) {
  register_backend(std::string(extension_backend_prefix) + name)
      .set_summary("runs an MXNet extension's subgraph operator")
      .add_partitioner<SubgraphOperator>(callbacks);
}

}  // namespace parton::mxnet
