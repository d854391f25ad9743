#include "primitives.h"

#include <algorithm>

namespace parton::onednn {
namespace {

using dnnl::algorithm;

constexpr dnnl::prop_kind inference = dnnl::prop_kind::forward_inference;

memory::dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

memory::desc row_major(const Shape& shape) {
  return {dims_of(shape), memory::data_type::f32, dims_of(row_major_strides(shape))};
}

memory::desc any_layout(const Shape& shape) {
  return {dims_of(shape), memory::data_type::f32, memory::format_tag::any};
}

template <class Primitive, class... Args>
dnnl::primitive_desc make(const dnnl::primitive_attr& attributes, const Args&... args) {
#if DNNL_VERSION_MAJOR >= 3
  return typename Primitive::primitive_desc(cpu_engine(), inference, args..., attributes);
#else
  return typename Primitive::primitive_desc(typename Primitive::desc(inference, args...),
                                            attributes, cpu_engine());
#endif
}

void append_activation(dnnl::post_ops& steps, const Node& node) {
  const Options& attrs = node.attrs();
  const auto append = [&](algorithm function, float alpha = 0, float beta = 0) {
#if DNNL_VERSION_MAJOR >= 3
    steps.append_eltwise(function, alpha, beta);
#else
    steps.append_eltwise(1, function, alpha, beta);
#endif
  };
  const std::string type = attrs.get("act_type", node.op());
  if (type == "clip") {
    return append(algorithm::eltwise_clip, attrs.get<float>("a_min"), attrs.get<float>("a_max"));
  }
  if (type == "sigmoid") return append(algorithm::eltwise_logistic);
  if (type == "tanh") return append(algorithm::eltwise_tanh);
  if (type == "gelu") return append(algorithm::eltwise_gelu_erf);
  append(algorithm::eltwise_relu, type == "leaky" ? attrs.get<float>("slope") : 0);
}

struct Window {
  memory::dims kernel, strides, dilates, before, after;
};

Window window_of(const Node& node) {
  const Shape x = node.input_specs()[0].shape.slice(2);
  const Shape y = node.output_specs()[0].shape.slice(2);
  const bool global = node.attrs().get("global_pool", false);
  const auto tuple = [&](const char* key, const Shape& fallback) {
    return global ? fallback : node.attrs().get(key, fallback);
  };
  const Shape ones = Shape::filled(x.rank(), 1);
  Window w{dims_of(tuple("kernel", x)),
           dims_of(tuple("stride", ones)),
           dims_of(tuple("dilate", ones)),
           dims_of(tuple("pad", Shape::filled(x.rank(), 0))),
           {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t covered =
        (y[axis] - 1) * w.strides[axis] + (w.kernel[axis] - 1) * w.dilates[axis] + 1;
    w.after.push_back(std::max(w.before[axis], covered - x[axis] - w.before[axis]));
    --w.dilates[axis];  // oneDNN counts the gaps.
  }
  return w;
}

Description describe_convolution(const Node& node, const dnnl::primitive_attr& attributes) {
  const Shape& x = node.input_specs()[0].shape;
  const Shape& y = node.output_specs()[0].shape;
  const auto groups = node.attrs().get<std::int64_t>("num_group");
  Shape weights = groups == 1 ? Shape{y[1]} : Shape{groups, y[1] / groups};
  for (const std::int64_t extent : node.input_specs()[1].shape.slice(1)) weights.push_back(extent);
  const Window w = window_of(node);
  return {make<dnnl::convolution_forward>(attributes, algorithm::convolution_direct, any_layout(x),
                                          any_layout(weights), row_major({y[1]}), any_layout(y),
                                          w.strides, w.dilates, w.before, w.after),
          row_major(x), row_major(weights), row_major(y)};
}

Description describe_dense(const Node& node, const dnnl::primitive_attr& attributes) {
  const Shape& weights = node.input_specs()[1].shape;
  const std::int64_t rows = node.input_specs()[0].shape.num_elements() / weights[1];
  const memory::desc x = row_major({rows, weights[1]});
  const memory::desc y = row_major({rows, weights[0]});
  return {make<dnnl::inner_product_forward>(attributes, x, any_layout(weights),
                                            row_major({weights[0]}), y),
          x, row_major(weights), y};
}

Description describe_pooling(const Node& node, const dnnl::primitive_attr& attributes) {
  const memory::desc x = row_major(node.input_specs()[0].shape);
  const memory::desc y = row_major(node.output_specs()[0].shape);
  const algorithm average = node.attrs().get<bool>("count_include_pad")
                                ? algorithm::pooling_avg_include_padding
                                : algorithm::pooling_avg_exclude_padding;
  const algorithm kind =
      node.attrs().get("pool_type", "") == "max" ? algorithm::pooling_max : average;
  const Window w = window_of(node);
#if DNNL_VERSION_MAJOR >= 3
  return {make<dnnl::pooling_forward>(attributes, kind, x, y, w.strides, w.kernel, w.dilates,
                                      w.before, w.after),
          x,
          {},
          y};
#else
  return {
      make<dnnl::pooling_forward>(attributes, kind, x, y, w.strides, w.kernel, w.before, w.after),
      x,
      {},
      y};
#endif
}

}  // namespace

const dnnl::engine& cpu_engine() {
  static const dnnl::engine& engine =
      *new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Recipes outlive statics.
  return engine;
}

Description describe(const Layer& layer) {
  dnnl::post_ops steps;
  if (layer.residual) steps.append_sum();
  if (layer.activation) append_activation(steps, *layer.activation);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (layer.head.op() == "Convolution") return describe_convolution(layer.head, attributes);
  return layer.head.op() == "Pooling" ? describe_pooling(layer.head, attributes)
                                      : describe_dense(layer.head, attributes);
}

}  // namespace parton::onednn
