// The passes over the typed graph, in the order in which they run.
#pragma once

#include "graph/graph.h"
#include "settings.h"

namespace parton::hpu {

/// Rounds the factors of the listed matrix products, and the results of other listed operators.
void apply_bfloat16_policy(Graph& graph, const Settings& settings);

/// Replaces small patterns by the functions and kernels that compute them at once.
void simplify(Graph& graph);

/// Merges the weight gradients of a recurrent layer's time steps into one product or one sum.
void merge_sums_of_steps(Graph& graph);

/// Splits a pooling over three axes into one over two axes and one over the depth.
void split_volume_poolings(Graph& graph);

/// Computes only the pixels that strided 1x1 convolutions read.
void skip_unread_pixels(Graph& graph);

/// Moves an average pooling before a 1x1 convolution, which then has fewer pixels to compute.
void average_first(Graph& graph);

/// Gives each convolution its method, and the padding that this method needs in memory.
void choose_algorithms(Graph& graph, const Settings& settings, const Program& program);

/// Rounds as early and dequantizes as late as gives the same result. Layers then absorb the
/// rounding, and concatenations and poolings work on 8-bit codes.
void keep_narrow(Graph& graph);

/// Fuses the elementwise operations after each layer into its weights and its epilogue.
void fuse_epilogues(Graph& graph);

/// Joins the remaining maps into chains, each of which is one pass over memory.
void form_chains(Graph& graph);

/// Sets Graph::places.
void choose_layouts(Graph& graph);

}  // namespace parton::hpu
