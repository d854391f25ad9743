// Operators that ONNX has whole. Runtimes fuse and quantize these, but not their lowerings.
#include <algorithm>
#include <cmath>

#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {
namespace {

// Runtimes have these operators for no other type.
bool is_of_float32(const Node& node) {
  return std::ranges::all_of(node.input_specs(),
                             [](const TensorSpec& spec) { return spec.dtype == DType::float32; });
}

int rank_of_data(const Node& node) { return node.input_specs()[0].shape.rank(); }
bool has_channels_first(const Node& node) { return !node.attrs().get("layout", "").ends_with('C'); }

Attributes layer_window(const Site& site) {
  Integers pads = site.integers("pad");
  for (const Index pad : site.integers("pad")) pads.push_back(pad);
  return {{"kernel_shape", site.integers("kernel")},
          {"strides", site.integers("stride")},
          {"pads", pads}};
}

Terms write_convolution(const Site& site) {
  Attributes attributes = layer_window(site);
  attributes["dilations"] = site.integers("dilate");
  attributes["group"] = site.get<Index>("num_group");
  return {op("Conv", site.terms(), attributes)};
}

// Runtimes disagree about a window that starts in the padding, and about a mean that ends past it.
bool suits_pooling(const Node& node) {
  const Options& attrs = node.attrs();
  if (attrs.get<bool>("global_pool") || !has_channels_first(node)) return false;
  const Shape kernel = attrs.get<Shape>("kernel");
  const Shape pad = attrs.get<Shape>("pad");
  const std::string convention = attrs.get("pooling_convention", "");
  const bool rounds_up = convention == "full";
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const Index last_step = rounds_up ? attrs.get<Shape>("stride")[axis] : 1;
    if (pad[axis] + last_step > kernel[axis]) return false;
  }
  const std::string type = attrs.get("pool_type", "");
  return convention != "same" && (type == "max" || (type == "avg" && !rounds_up));
}

Terms write_pooling(const Site& site) {
  Attributes attributes = layer_window(site);
  if (site.get<std::string>("pool_type") == "avg") {
    attributes["count_include_pad"] = Index{site.get<bool>("count_include_pad")};
    return {op("AveragePool", {site[0]}, attributes)};
  }
  attributes["ceil_mode"] = Index{site.get<std::string>("pooling_convention") == "full"};
  return {op("MaxPool", {site[0]}, attributes)};
}

bool suits_dense(const Node& node) {
  return is_of_float32(node) &&
         (rank_of_data(node) == 2 || (rank_of_data(node) > 2 && node.attrs().get<bool>("flatten")));
}

Terms write_dense(const Site& site) {
  Terms inputs = site.terms();
  if (site[0].shape.size() > 2) inputs[0] = op("Flatten", {inputs[0]});
  return {op("Gemm", inputs, {{"transB", Index{1}}})};
}

bool suits_batch_norm(const Node& node) {
  return is_of_float32(node) && !node.attrs().get<bool>("output_mean_var") &&
         node.input_specs()[0].shape.index_of(node.attrs().get<int>("axis")) == 1;
}

Terms write_batch_norm(const Site& site) {
  Terms inputs = site.terms();
  if (site.get<bool>("fix_gamma")) {
    const Index channels = site[1].shape[0].constant();
    inputs[1] = site.draft.literal(Tensor::from(std::vector(channels, 1.0F), {channels}));
  }
  return {op("BatchNormalization", inputs, {{"epsilon", site.get<float>("eps")}})};
}

bool suits_instance_norm(const Node& node) {
  return is_of_float32(node) && rank_of_data(node) > 2 && node.num_outputs() == 1;
}

bool suits_response_norm(const Node& node) {
  const Options& attrs = node.attrs();
  return is_of_float32(node) && rank_of_data(node) == 4 && attrs.get<Index>("nsize") % 2 == 1 &&
         attrs.get<float>("alpha") > 0 && attrs.get<float>("beta") > 0;
}

Terms write_response_norm(const Site& site) {
  return {op("LRN", {site[0]},
             {{"alpha", site.get<float>("alpha")},
              {"beta", site.get<float>("beta")},
              {"bias", site.get<float>("knorm")},
              {"size", site.get<Index>("nsize")}})};
}

bool suits_leaky_relu(const Node& node) {
  const std::string type = node.attrs().get("act_type", "");
  return is_of_float32(node) &&
         (type == "leaky" || type == "elu" || (type == "prelu" && rank_of_data(node) > 1));
}

Terms write_leaky_relu(const Site& site) {
  const auto type = site.get<std::string>("act_type");
  if (type != "prelu") {
    return {
        op(type == "elu" ? "Elu" : "LeakyRelu", {site[0]}, {{"alpha", site.get<float>("slope")}})};
  }
  Extents by_channel(site[0].shape.size() - 1, 1);
  by_channel[0] = product_of(site[1].shape);
  return {op("PRelu", {site[0], with_shape(site[1], by_channel)})};
}

bool suits_clip(const Node& node) {
  return is_of_float32(node) &&
         node.attrs().get<double>("a_min") <= node.attrs().get<double>("a_max");
}

Terms write_clip(const Site& site) {
  const Term x = site[0];
  return {op("Clip", {x, like(x, site.get<double>("a_min")), like(x, site.get<double>("a_max"))})};
}

bool suits_recurrence(const Node& node) {
  const Options& attrs = node.attrs();
  return node.input_specs()[0].dtype == DType::float32 &&
         attrs.get("projection_size", "None") == "None" &&
         attrs.get("lstm_state_clip_min", "None") == "None";
}

// RNN's one vector of weights has each pass's two matrices, and after all those each pass's two
// biases.
class RecurrentLayers {
 public:
  explicit RecurrentLayers(const Site& site)
      : site_(site),
        mode_(site.get<std::string>("mode")),
        size_(site.get<Index>("state_size")),
        layers_(site.get<Index>("num_layers")),
        directions_(site.get<bool>("bidirectional") ? 2 : 1),
        gates_(mode_ == "lstm"  ? Integers{0, 3, 1, 2}
               : mode_ == "gru" ? Integers{1, 0, 2}
                                : Integers{0}),
        width_(std::ssize(gates_) * size_),
        next_bias_(site[1].shape[0].constant() - 2 * layers_ * directions_ * width_) {}

  Terms write() {
    Term x = site_[0];
    std::vector<Terms> last_states(mode_ == "lstm" ? 2 : 1);
    for (Index layer = 0; layer < layers_; ++layer) {
      const Terms results = write_layer(x, layer, last_states.size());
      x = reshaped(transposed(results[0], {0, 2, 1, 3}), {0, 0, directions_ * size_});
      for (std::size_t i = 0; i < last_states.size(); ++i) last_states[i].push_back(results[i + 1]);
    }
    Terms outputs{x};
    for (int i = 1; i < site_.node().num_outputs(); ++i) {
      outputs.push_back(with_first_states(stacked(last_states[i - 1]), site_[i + 1]));
    }
    return outputs;
  }

 private:
  static Term stacked(const Terms& parts) {
    return parts.size() == 1 ? parts[0] : op("Concat", parts, {{"axis", Index{0}}});
  }

  Term lengths() const {
    return site_.get<bool>("use_sequence_length") ? as_type(site_.inputs.back(), DType::int32)
                                                  : Term();
  }

  // A sequence without steps ends in its first state, where runtimes give zeros.
  Term with_first_states(Term last, Term first) const {
    const Term counts = lengths();
    if (counts.draft == nullptr) return last;
    return choose(unsqueezed(holds("Equal", {counts, like(counts, 0)}), {1}), first, last);
  }

  // The next `count` blocks of weights, each with its gates in ONNX's order.
  Term take(Index& next, Index count, Index columns) const {
    const Index first = std::exchange(next, next + count * width_ * columns);
    const Term blocks =
        reshaped(sliced(site_[1], 0, first, next), {count, std::ssize(gates_), size_ * columns});
    return op("Gather", {blocks, site_.draft.integers(gates_)}, {{"axis", Index{1}}});
  }

  Terms write_layer(Term x, Index layer, std::size_t num_states) {
    const Index features = layer == 0 ? site_[0].shape[2].constant() : directions_ * size_;
    Terms of_input;
    Terms of_state;
    for (Index direction = 0; direction < directions_; ++direction) {
      of_input.push_back(reshaped(take(next_matrix_, 1, features), {1, width_, features}));
      of_state.push_back(reshaped(take(next_matrix_, 1, size_), {1, width_, size_}));
    }
    Terms inputs{x, stacked(of_input), stacked(of_state),
                 reshaped(take(next_bias_, 2 * directions_, 1), {directions_, 2 * width_}),
                 lengths()};
    for (std::size_t i = 0; i < num_states; ++i) {
      inputs.push_back(sliced(site_[2 + i], 0, layer * directions_, (layer + 1) * directions_));
    }
    Attributes attributes{
        {"hidden_size", size_},
        {"direction", std::string(directions_ == 2 ? "bidirectional" : "forward")}};
    if (mode_ == "gru") attributes["linear_before_reset"] = Index{1};
    if (mode_ == "rnn_relu")
      attributes["activations"] = std::vector<std::string>(directions_, "Relu");
    return site_.draft.add(mode_ == "lstm"  ? "LSTM"
                           : mode_ == "gru" ? "GRU"
                                            : "RNN",
                           inputs, std::vector(1 + num_states, x.dtype), attributes);
  }

  const Site& site_;
  std::string mode_;
  Index size_;
  Index layers_;
  Index directions_;
  Integers gates_;
  Index width_;
  Index next_matrix_ = 0;
  Index next_bias_;
};

}  // namespace

Spellings layer_spellings() {
  return {
      {"Convolution", write_convolution, has_channels_first},
      {"Pooling", write_pooling, suits_pooling},
      {"FullyConnected", write_dense, suits_dense},
      {"BatchNorm", write_batch_norm, suits_batch_norm},
      {"InstanceNorm",
       [](const Site& site) {
         return Terms{
             op("InstanceNormalization", site.terms(), {{"epsilon", site.get<float>("eps")}})};
       },
       suits_instance_norm},
      {"LRN", write_response_norm, suits_response_norm},
      {"LeakyReLU", write_leaky_relu, suits_leaky_relu},
      {"clip", write_clip, suits_clip},
      {"RNN", [](const Site& site) { return RecurrentLayers(site).write(); }, suits_recurrence},
  };
}

}  // namespace parton::onnx::exporting
