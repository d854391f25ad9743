// What control flow's functions and its operators share.
#pragma once

#include <parton/control_flow.h>
#include <parton/operator.h>

namespace parton {

/// Positions among the inputs of a node, or of one of its graphs in MXNet's order.
using Locations = std::vector<std::int64_t>;
std::string to_text(const Locations& locations);

/// The elements of a tensor that decides what runs next.
std::vector<double> read_decision(const Tensor& tensor);

// The shape rules. Each throws for what the construct cannot take.
std::int64_t count_items(const TensorSpecs& data);
TensorSpec stack_of(const TensorSpec& item, std::int64_t count);
void check_states(const TensorSpecs& before, const TensorSpecs& after);
void check_condition(const TensorSpec& condition);
void check_iterations(std::int64_t max_iterations);
void check_branches(const TensorSpecs& first, const TensorSpecs& second);

}  // namespace parton
