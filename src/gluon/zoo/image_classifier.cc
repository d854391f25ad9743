// The forward that all image models share, and what it says of images that do not fit.
#include <algorithm>

#include <parton/zoo.h>

#include "gluon/block_impl.h"
#include "gluon/nn/diagnosis.h"
#include "tensor/values/tensor_impl.h"

namespace parton::zoo {
namespace {

constexpr std::int64_t imagenet_side = 224;

// The weight of the first convolution, or null.
const Parameter* first_filters(const ParameterDict& parameters) {
  const auto found = std::ranges::find_if(parameters, [](const ParameterDict::Entry& entry) {
    return entry.second->shape().rank() == 4;
  });
  return found == parameters.end() ? nullptr : found->second.get();
}

// A first call would take the height for the channels, size the weights for that, and go on without
// an error. Once the weights have their size, the first layer refuses such images itself.
void refuse_channels_last(const Block& model, const Shape& x) {
  constexpr std::int64_t most_color_channels = 4;
  if (x.rank() != 4 || x[3] != 3 || std::min(x[1], x[2]) <= most_color_channels) return;
  const Parameter* const filters = first_filters(model.collect_params());
  if (filters != nullptr && filters->shape()[1] < 0) {
    nn::require_shape("the images", x, nn::channels_first(3, 2));
  }
}

// Of the error that is being handled. That layer's own message speaks of the images as they came.
bool arose_in_first_layer() {
  try {
    throw;
  } catch (const ErrorLocation& location) {
    return location.path == "features.0";
  } catch (const Error&) {
    return false;
  }
}

void diagnose_images(const Block& model, const TensorSpec& images) {
  const ParameterDict parameters = model.collect_params();
  const Parameter* const filters = first_filters(parameters);
  const auto is_initialized = [](const ParameterDict::Entry& entry) {
    return entry.second->impl().cell->is_initialized();
  };
  if (filters == nullptr || !std::ranges::all_of(parameters, is_initialized)) return;
  const auto& [shape, dtype] = images;
  const std::int64_t channels = filters->shape()[1];
  nn::require_shape("the images", shape,
                    nn::channels_first(channels < 0 && shape.rank() != 4 ? 3 : channels, 2));
  require(is_floating(dtype),
          "the type of the images is {}, but must be floating-point; data::transforms::ToTensor() "
          "gives float32, with the channels first",
          dtype);
  nn::require_mixable_type("the images", dtype, *filters);
  require((shape[2] == imagenet_side && shape[3] == imagenet_side) || arose_in_first_layer(),
          "it failed on images of {} x {}; resize them to the size that its weights were made for, "
          "which for ImageNet is {} x {} ({})",
          shape[2], shape[3], imagenet_side, imagenet_side, current_exception_text());
}

}  // namespace

Tensor ImageClassifier::forward(const Tensor& x) {
  refuse_channels_last(*this, spec_of(x).shape);
  return nn::diagnosed(
      x, [&] { return output_(features_(x)); },
      [&](const TensorSpec& images) { diagnose_images(*this, images); });
}

}  // namespace parton::zoo
