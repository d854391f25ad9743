#include <algorithm>
#include <memory>

#include <webp/decode.h>
#include <webp/demux.h>

#include "base/error.h"
#include "formats/image_decoders.h"

namespace parton {

DecodedImage decode_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPBitstreamFeatures image{};
  require(chunks && WebPGetFeatures(data.bytes, data.size, &image) == VP8_STATUS_OK,
          "it is not a whole WebP image");
  require(image.has_animation == 0, "it is an animated WebP file, not one image");
  // An image of one color takes a few bytes at any size.
  constexpr std::uint64_t bytes_allowed_anyway = 4096;
  check_image_size(image.height, image.width,
                   std::max<std::uint64_t>(data.size, bytes_allowed_anyway));
  const TensorSpec spec{{image.height, image.width, 3}, DType::uint8};
  DecodedImage decoded{Tensor::create(spec, [&](void* elements) {
    require(WebPDecodeRGBInto(data.bytes, data.size, static_cast<std::uint8_t*>(elements),
                              spec.num_bytes(), 3 * image.width) != nullptr,
            "it is not a whole WebP image");
  })};
  if (WebPChunkIterator exif{}; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    decoded.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace parton
