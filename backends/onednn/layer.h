// What one subgraph computes: a head, and what oneDNN can fuse behind it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <parton/pattern.h>

namespace parton::onednn {

/// The chains that become subgraphs.
std::vector<Pattern> patterns();

/// Integers are inputs of the subgraph.
struct Layer {
  /// Nothing unless `body` is one of the chains, with shapes that oneDNN takes.
  static std::optional<Layer> from(const Symbol& body);

  /// Such a layer is still claimed, since a partition that was made for a batch of no rows serves
  /// the later batches too. It gets no primitive.
  bool is_empty() const;

  bool ends_in_sigmoid() const;

  /// The head's weight and bias with any BatchNorm folded in, computed with Parton's operators.
  std::pair<Tensor, Tensor> folded_weights(const Tensors& weights) const;

  Symbol body;
  Node head;  ///< Convolution, FullyConnected or Pooling.
  std::vector<int> head_inputs{};
  std::optional<Node> norm{};
  std::vector<int> norm_inputs{};  ///< Without its data.
  std::optional<int> residual{};
  std::optional<Node> activation{};
  std::string description{};
};

}  // namespace parton::onednn
