#include <algorithm>
#include <cmath>
#include <cstring>

#include <parton/data.h>
#include <parton/ops.h>

#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton::data::transforms {
namespace {

using Index = std::int64_t;

Shape image_shape(const char* name, const Tensor& image) {
  const Shape shape = image.shape();
  require(shape.rank() == 3 && shape.num_elements() > 0,
          "{}: the image has shape {}, expected height x width x channels", name, shape);
  return shape;
}

void require_size(const char* name, Index height, Index width) {
  require(height > 0 && width > 0, "{}: the size is {} x {}, but must be positive", name, height,
          width);
}

// The pixels from a corner on, which may be outside the image, where they are zero.
Tensor window_of(const Tensor& image, Index top, Index left, Index height, Index width,
                 bool mirrored = false) {
  const Shape shape = image.shape();
  const TensorSpec spec{{height, width, shape[2]}, image.dtype()};
  const std::size_t pixel = shape[2] * size_of(spec.dtype);
  return Tensor::create(spec, [&](void* elements) {
    std::memset(elements, 0, spec.num_bytes());
    const auto* const from = static_cast<const std::byte*>(image.data());
    for (Index y = std::max<Index>(0, -top); y < std::min(height, shape[0] - top); ++y) {
      for (Index x = std::max<Index>(0, -left); x < std::min(width, shape[1] - left); ++x) {
        std::memcpy(static_cast<std::byte*>(elements) +
                        (y * width + (mirrored ? width - 1 - x : x)) * pixel,
                    from + ((y + top) * shape[1] + x + left) * pixel, pixel);
      }
    }
  });
}

Index random_below(Index count) { return static_cast<Index>(draw_random_key() % count); }

// Where an output pixel's centre falls in the input.
struct Between {
  Between(Index position, Index outputs, Index inputs) {
    const double centre =
        std::max(0.0, (static_cast<double>(position) + 0.5) * static_cast<double>(inputs) /
                              static_cast<double>(outputs) -
                          0.5);
    low = static_cast<Index>(centre);
    high = std::min(low + 1, inputs - 1);
    share = static_cast<float>(centre - static_cast<double>(low));
  }

  Index low;
  Index high;
  float share;
};

}  // namespace

Transform ToTensor() {
  return [](const Tensor& image) {
    const Shape shape = image_shape("ToTensor", image);
    const Tensor real = converted(image, DType::float32);
    const std::span<const float> values = real.values();
    const Index channels = shape[2];
    const Index pixels = shape[0] * shape[1];
    return Tensor::create({{channels, shape[0], shape[1]}}, [&](void* elements) {
      auto* out = static_cast<float*>(elements);
      for (Index channel = 0; channel < channels; ++channel) {
        for (Index i = 0; i < pixels; ++i) *out++ = values[i * channels + channel] / 255;
      }
    });
  };
}

Transform Normalize(const std::vector<float>& mean, const std::vector<float>& deviation) {
  const auto by_channel = [](const std::vector<float>& values) {
    return Tensor::from(values, {std::ssize(values), 1, 1});
  };
  return [mean = by_channel(mean), deviation = by_channel(deviation)](const Tensor& image) {
    Tensor result = (image - mean) / deviation;
    require(result.shape() == image.shape(),
            "Normalize: the image has shape {}, which does not fit {} means", image.shape(),
            mean.shape()[0]);
    return result;
  };
}

Transform Resize(Index height, Index width) {
  require_size("Resize", height, width);
  return [=](const Tensor& image) {
    const Shape shape = image_shape("Resize", image);
    const Tensor real = converted(image, DType::float32);
    const std::span<const float> values = real.values();
    const Index columns = shape[1];
    const Index channels = shape[2];
    return Tensor::create({{height, width, channels}}, [&](void* elements) {
      auto* out = static_cast<float*>(elements);
      for (Index i = 0; i < height * width; ++i) {
        const Between y(i / width, height, shape[0]);
        const Between x(i % width, width, columns);
        for (Index c = 0; c < channels; ++c) {
          const auto across = [&](Index row) {
            return std::lerp(values[(row * columns + x.low) * channels + c],
                             values[(row * columns + x.high) * channels + c], x.share);
          };
          *out++ = std::lerp(across(y.low), across(y.high), y.share);
        }
      }
    });
  };
}

Transform CenterCrop(Index height, Index width) {
  require_size("CenterCrop", height, width);
  return [=](const Tensor& image) {
    const Shape shape = image_shape("CenterCrop", image);
    require(shape[0] >= height && shape[1] >= width,
            "CenterCrop: the image {} is smaller than {} x {}", shape, height, width);
    return window_of(image, (shape[0] - height) / 2, (shape[1] - width) / 2, height, width);
  };
}

Transform RandomCrop(Index height, Index width, Index padding) {
  require_size("RandomCrop", height, width);
  require(padding >= 0, "RandomCrop: the padding is {}, but must be 0 or more", padding);
  return [=](const Tensor& image) {
    const Shape shape = image_shape("RandomCrop", image);
    const Index rows = shape[0] + 2 * padding - height + 1;
    const Index columns = shape[1] + 2 * padding - width + 1;
    require(rows > 0 && columns > 0,
            "RandomCrop: the image {} with its padding is smaller than {} x {}", shape, height,
            width);
    const Index top = random_below(rows) - padding;
    return window_of(image, top, random_below(columns) - padding, height, width);
  };
}

Transform RandomFlipLeftRight() {
  return [](const Tensor& image) {
    const Shape shape = image_shape("RandomFlipLeftRight", image);
    return random_below(2) == 0 ? image
                                : window_of(image, 0, 0, shape[0], shape[1], /*mirrored=*/true);
  };
}

}  // namespace parton::data::transforms
