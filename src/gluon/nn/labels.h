// What losses and metrics say of labels that do not fit the predictions.
#pragma once

#include <string_view>

#include <parton/tensor.h>

namespace parton::nn {

// As in Gluon, the two take their arguments in opposite orders, which invites a swap.
inline constexpr std::string_view loss_order =
    "a loss takes the predictions first, then the labels";
inline constexpr std::string_view metric_order =
    "update() takes the labels first, then the predictions";

/// Throws unless `labels` have a value for each element of `predictions`. `order` is one of the
/// above.
void require_label_for_each_element(const Shape& predictions, const Shape& labels,
                                    std::string_view order);

/// Throws unless `labels` have a class number for each line of `predictions` along `axis`.
void require_class_numbers(const Shape& predictions, const Shape& labels, int axis,
                           std::string_view order);

/// Whether a swap of the two would show only as a label outside its range.
bool shapes_hide_a_swap(const Tensor& predictions, const Tensor& labels);

}  // namespace parton::nn
