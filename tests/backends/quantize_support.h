// What the tests of the quantize backend share.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/support.h"

namespace parton::test {

inline const Strings quantize_modes{"int8", "dynamic", "w8", "w4"};

inline Calibration calibration_of(const Tensors& arrays, std::int64_t batch_size = 8) {
  return Calibration(data::DataLoader(data::ArrayDataset(arrays), batch_size, {.prefetch = 0}));
}

/// In int8, `x` is the calibration too.
inline PartitionReport quantize_for(HybridBlock& net, const Tensor& x, const std::string& mode,
                                    Options options = {}) {
  options.set("mode", mode);
  if (mode == "int8" && !options.contains("calibration")) {
    options.set("calibration", calibration_of({x}));
  }
  return net.optimize_for(x, {.backend = "quantize"}, options);
}

inline double rms_error(const Tensor& actual, const Tensor& exact) {
  return (norm(actual - exact) / norm(exact)).item<double>();
}

/// Of the result of a few layers. Rounding normal weights to 4 bits alone costs each 7% to 10%.
inline double allowed_error(const std::string& mode) { return mode == "w4" ? 0.2 : 0.03; }

inline std::vector<Node> nodes_of(const Symbol& graph, const std::string& op) {
  std::vector<Node> nodes = graph.nodes();
  std::erase_if(nodes, [&](const Node& node) { return node.op() != op; });
  return nodes;
}

inline std::size_t count_of(const HybridBlock& net, const std::string& op) {
  return nodes_of(flatten_subgraphs(net.symbol()), op).size();
}

/// With factors of both signs, and statistics that are far from the initial ones.
inline void randomize_norms(Block& net) {
  for (const auto& [path, parameter] : net.collect_params()) {
    const Shape shape = parameter->shape();
    if (path.ends_with("_var")) {
      parameter->set_data(random::uniform(shape, 0.5, 2));
    } else if (path.ends_with("gamma")) {
      parameter->set_data(random::uniform(shape, 0.5, 2) * sign(random::normal(shape)));
    } else if (shape.rank() == 1) {
      parameter->set_data(random::normal(shape) * 0.2);
    }
  }
}

/// Convolution, BatchNorm, relu, pooling and a dense layer, for images of 4 x 6 x 6.
inline nn::HybridSequential normalized_cnn() {
  nn::HybridSequential net;
  net.add(nn::Conv2D(8, 3, {.padding = 1, .groups = 2}));
  net.add(nn::BatchNorm());
  net.add(nn::Activation("relu"));
  net.add(nn::MaxPool2D(2));
  net.add(nn::Dense(16));
  net.initialize(init::Xavier());
  net(zeros({1, 4, 6, 6}));
  randomize_norms(net);
  return net;
}

}  // namespace parton::test
