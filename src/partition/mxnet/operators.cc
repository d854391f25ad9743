#include "partition/mxnet/operators.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "graph/overrides.h"
#include "partition/mxnet/states.h"

namespace parton::mxnet {
namespace {

std::string backward_name(const std::string& forward) { return "_backward_" + forward; }

// It takes any attributes, and has the extension check them.
class ExtensionNode : public Operator {
 public:
  explicit ExtensionNode(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  bool takes_16_bit_floats() const final { return true; }

 protected:
  void fields(Fields& fields) final {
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
    if (callbacks_.create_state == nullptr) return;
    state_ = std::make_unique<NodeState>(callbacks_.library, callbacks_.create_state, attrs_);
  }

  const Library& library() const { return *callbacks_.library; }

  Callbacks callbacks_;
  Options attrs_;
  int num_inputs_ = 0;  // These are the forward operator's.
  int num_outputs_ = 0;
  std::unique_ptr<NodeState> state_;
};

// From the outputs' gradients, the inputs and the outputs, to the inputs' gradients.
class ExtensionGradient final : public ExtensionNode {
 public:
  using ExtensionNode::ExtensionNode;

  int num_inputs() const override { return num_inputs_ + 2 * num_outputs_; }
  int num_outputs() const override { return num_inputs_; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs gradients;
    for (int i = 0; i < num_inputs_; ++i) gradients.push_back(inputs[num_outputs_ + i]);
    for (int i = 0; i < num_outputs_; ++i) inputs.expect(i, inputs[num_outputs_ + num_inputs_ + i]);
    return gradients;
  }

  void compute(const KernelArgs& args) const override {
    for (const TensorView& gradient : args.outputs) {  // It may leave some of them alone.
      std::fill_n(gradient.as<char>(), gradient.spec.num_bytes(), 0);
    }
    if (state_) {
      state_->backward(args.inputs.subspan(num_outputs_, num_inputs_),
                       args.inputs.last(num_outputs_), args.inputs, args.outputs);
    } else {
      mxnet::compute(library(), Direction::backward, callbacks_.backward, attrs_, args.inputs,
                     args.outputs);
    }
  }
};

class ExtensionOperator final : public ExtensionNode {
 public:
  using ExtensionNode::ExtensionNode;

  int num_inputs() const override { return num_inputs_; }
  int num_outputs() const override { return num_outputs_; }
  std::vector<int> state_inputs() const override { return states_; }
  // The mode does not reach an extension, so it changes its states in both. Like a random operator,
  // one with a state of its own must run in every call, whatever its inputs.
  Behavior behavior(bool /*training*/) const override {
    return {.random = state_ != nullptr, .updates_state = !states_.empty()};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs known;
    for (int i = 0; i < inputs.size(); ++i) {
      known.push_back(i == 0 || inputs.is_known(i) ? inputs[i]
                                                   : TensorSpec{Shape::unknown(), inputs.dtype(i)});
    }
    ShapeTable in(known);
    const KeyValues attrs(attrs_);
    require_dense(attrs);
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
    // The extension changes its states in place, so it gets copies.
    for (std::size_t i = 0; i < states_.size(); ++i) {
      std::memcpy(args.new_states[i].data, inputs[states_[i]].data,
                  inputs[states_[i]].spec.num_bytes());
      inputs[states_[i]] = args.new_states[i];
    }
    if (state_) return state_->forward(inputs, args.outputs);
    mxnet::compute(library(), Direction::forward, callbacks_.forward, attrs_, inputs, args.outputs);
  }

  Tensors gradient(const GradientArgs& args) const override {
    require(callbacks_.has_backward(), "it has none: its extension sets no backward function");
    Tensors arguments = args.output_grads;
    arguments.insert(arguments.end(), args.inputs.begin(), args.inputs.end());
    arguments.insert(arguments.end(), args.outputs.begin(), args.outputs.end());
    Tensors gradients = invoke(backward_name(schema().name), arguments, attrs_);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!args.needed[i]) gradients[i] = {};
    }
    return gradients;
  }

 protected:
  void configure(const Options& given) override {
    ExtensionNode::configure(given);
    if (callbacks_.mutate == nullptr) return;
    const KeyValues attrs(attrs_);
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
  // Its kernel may do nothing at all for a storage type that it has not agreed to.
  void require_dense(const KeyValues& attrs) const {
    if (callbacks_.infer_storage == nullptr) return;
    constexpr int dense = 0;
    std::vector<int> types(num_inputs_ + num_outputs_, dense);
    library().check("inferSType, asked about dense inputs,", "_opCallInferSType",
                    callbacks_.infer_storage, attrs.keys.data(), attrs.values.data(), attrs.count,
                    types.data(), num_inputs_, types.data() + num_inputs_, num_outputs_);
    require(std::ranges::max(types) <= dense,
            "the extension's inferSType asks for sparse arrays, but tensors are dense");
  }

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

  std::vector<int> states_;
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
    Callbacks callbacks{library};
    library->call("_opRegGet", index, &name, &is_subgraph_op, &forward.devices, &forward.callbacks,
                  &forward.count, &backward.devices, &backward.callbacks, &backward.count,
                  &create.devices, &create.callbacks, &create.count, &callbacks.parse,
                  &callbacks.infer_type, &callbacks.infer_storage, &callbacks.infer_shape,
                  &callbacks.mutate);
    callbacks.forward = forward.for_cpu();
    callbacks.backward = backward.for_cpu();
    callbacks.create_state = create.for_cpu();
    if (callbacks.create_state == nullptr &&
        (is_subgraph_op != 0 || callbacks.forward == nullptr)) {
      warn(fmt::format("the extension's operator '{}' has no kernel for the CPU, so it is left out",
                       name));
    } else if (is_subgraph_op != 0) {
      register_subgraph_operator(name, callbacks);
    } else {
      require(callbacks.parse != nullptr && callbacks.infer_type != nullptr &&
                  callbacks.infer_shape != nullptr,
              "its operator '{}' must set ParseAttrs, InferType and InferShape", name);
      const std::string own_name = name_for_override(name);
      register_operator<ExtensionOperator>({own_name}, callbacks);
      if (callbacks.has_backward()) {
        register_operator<ExtensionGradient>({backward_name(own_name)}, callbacks);
      }
    }
  }
}

}  // namespace parton::mxnet
