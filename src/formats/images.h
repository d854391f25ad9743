// Decoding images.
#pragma once

#include <string_view>

#include <parton/tensor.h>

namespace parton {

enum class Orientation {
  upright,    ///< Turned as the image's EXIF data asks.
  as_stored,  ///< As MXNet reads it.
};

/// An encoded image as uint8, height x width x channels. Transparency is dropped.
Tensor decode_image(std::string_view bytes, int channels, Orientation orientation);

}  // namespace parton
