#include "partition/mxnet/operators.h"

#include <algorithm>
#include <cstring>

#include <parton/backend.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/symbol_json.h"
#include "graph/analysis.h"
#include "partition/mxnet/compute.h"

namespace parton::mxnet {
namespace {

struct Callbacks {
  LibraryPtr library;
  Callback forward = nullptr;
  Callback create_state = nullptr;
  Callback parse = nullptr;
  Callback infer_type = nullptr;
  Callback infer_shape = nullptr;
  Callback mutate = nullptr;
};

class ExtensionOperator final : public Operator {
 public:
  explicit ExtensionOperator(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  int num_inputs() const override { return num_inputs_; }
  int num_outputs() const override { return num_outputs_; }
  std::vector<int> state_inputs() const override { return states_; }
  bool takes_16_bit_floats() const override { return true; }
  // The mode does not reach an extension, so it changes its states in both.
  Behavior behavior(bool /*training*/) const override {
    return {.updates_state = !states_.empty()};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs known;
    for (int i = 0; i < inputs.size(); ++i) {
      known.push_back(i == 0 || inputs.is_known(i) ? inputs[i]
                                                   : TensorSpec{Shape::unknown(), inputs.dtype(i)});
    }
    ShapeTable in(known);
    const KeyValues attrs(attrs_);
    std::vector<int> dtypes(num_outputs_, -1);
    library().check("inferType", "_opCallInferType", callbacks_.infer_type, attrs.keys.data(),
                    attrs.values.data(), attrs.count, in.dtypes.data(), in.count, dtypes.data(),
                    num_outputs_);
    unsigned** revised_extents = nullptr;
    int* revised_ranks = nullptr;
    unsigned** extents = nullptr;
    int* ranks = nullptr;
    library().check("inferShape", "_opCallInferShape", callbacks_.infer_shape, attrs.keys.data(),
                    attrs.values.data(), attrs.count, in.shapes.data(), in.ranks.data(), in.count,
                    &revised_extents, &revised_ranks, &extents, &ranks, num_outputs_);
    const std::vector<Shape> revised = take_shapes(revised_extents, revised_ranks, in.count);
    const std::vector<Shape> shapes = take_shapes(extents, ranks, num_outputs_);
    for (int i = 0; i < inputs.size(); ++i) {
      if (inputs.is_known(i) || revised[i].rank() > 0) {
        inputs.expect(i, {revised[i], dtype_of_flag(in.dtypes[i])});
      }
    }
    TensorSpecs outputs;
    for (int i = 0; i < num_outputs_; ++i) outputs.push_back({shapes[i], dtype_of_flag(dtypes[i])});
    return outputs;
  }

  void compute(const KernelArgs& args) const override {
    std::vector<TensorView> inputs(args.inputs.begin(), args.inputs.end());
    for (std::size_t i = 0; i < states_.size();
         ++i) {  // It changes them in place, so it gets copies.
      std::memcpy(args.new_states[i].data, inputs[states_[i]].data,
                  inputs[states_[i]].spec.num_bytes());
      inputs[states_[i]] = args.new_states[i];
    }
    if (callbacks_.create_state == nullptr) {
      return mxnet::compute(library(), callbacks_.forward, attrs_, inputs, args.outputs);
    }
    TensorSpecs specs;
    for (const TensorView& input : inputs) specs.push_back(input.spec);
    State(callbacks_.library, callbacks_.create_state, attrs_, specs).compute(inputs, args.outputs);
  }

 protected:
  void fields(Fields& fields) override {
    for (const Options::Entry& entry : attrs_) {
      std::string value = entry.second;
      fields.optional(entry.first, value);
    }
  }

  void configure(const Options& given) override {
    for (const auto& [key, value] : given) {
      if (!is_hidden_key(key)) attrs_.set(key, value);
    }
    const KeyValues attrs(attrs_);
    library().check("parseAttrs", "_opCallParseAttrs", callbacks_.parse, attrs.keys.data(),
                    attrs.values.data(), attrs.count, &num_inputs_, &num_outputs_);
    require(num_inputs_ >= 0 && num_outputs_ >= 1,
            "the extension gives it {} inputs and {} outputs", num_inputs_, num_outputs_);
    if (callbacks_.mutate == nullptr) return;
    int* indices = nullptr;
    int count = 0;
    library().check("mutateInputs", "_opCallMutateInputs", callbacks_.mutate, attrs.keys.data(),
                    attrs.values.data(), attrs.count, &indices, &count);
    states_.assign(indices, indices + count);
    library().free(indices);
    for (const int state : states_) {
      require(state >= 0 && state < num_inputs_, "it mutates input {}, which it does not have",
              state);
    }
  }

 private:
  const Library& library() const { return *callbacks_.library; }

  std::vector<Shape> take_shapes(unsigned** extents, int* ranks, int count) const {
    std::vector<Shape> shapes;
    for (int i = 0; i < count; ++i) {
      shapes.emplace_back(std::vector<std::int64_t>(extents[i], extents[i] + ranks[i]));
      library().free(extents[i]);
    }
    library().free(extents);
    library().free(ranks);
    return shapes;
  }

  Callbacks callbacks_;
  Options attrs_;
  int num_inputs_ = 0;
  int num_outputs_ = 0;
  std::vector<int> states_;
};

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
      state.compute(inputs, bindings.outputs);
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

// An operator's callbacks of one kind, one for each device.
struct ByDevice {
  const char** devices = nullptr;
  Callback* callbacks = nullptr;
  int count = 0;

  Callback for_cpu() const {
    for (int i = 0; i < count; ++i) {
      if (std::string_view(devices[i]) == "cpu") return callbacks[i];
    }
    return nullptr;
  }
};

}  // namespace

void register_operators(const LibraryPtr& library) {
  for (int index = 0; index < library->call<int>("_opRegSize"); ++index) {
    const char* name = nullptr;
    int is_subgraph_op = 0;
    ByDevice forward;
    ByDevice backward;
    ByDevice create;
    Callback infer_storage = nullptr;
    Callbacks callbacks{library};
    library->call("_opRegGet", index, &name, &is_subgraph_op, &forward.devices, &forward.callbacks,
                  &forward.count, &backward.devices, &backward.callbacks, &backward.count,
                  &create.devices, &create.callbacks, &create.count, &callbacks.parse,
                  &callbacks.infer_type, &infer_storage, &callbacks.infer_shape, &callbacks.mutate);
    callbacks.forward = forward.for_cpu();
    callbacks.create_state = create.for_cpu();
    if (callbacks.create_state == nullptr &&
        (is_subgraph_op != 0 || callbacks.forward == nullptr)) {
      warn(fmt::format("the extension's operator '{}' has no kernel for the CPU, so it is left out",
                       name));
    } else if (is_subgraph_op != 0) {
      register_backend(std::string(extension_backend_prefix) + name)
          .set_summary("runs an MXNet extension's subgraph operator")
          .add_partitioner<SubgraphOperator>(callbacks);
    } else {
      require(callbacks.parse != nullptr && callbacks.infer_type != nullptr &&
                  callbacks.infer_shape != nullptr,
              "its operator '{}' must set ParseAttrs, InferType and InferShape", name);
      register_operator<ExtensionOperator>({name}, callbacks);
    }
  }
}

}  // namespace parton::mxnet
