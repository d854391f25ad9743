#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// clang-format off: the second needs the first.
#include <jerror.h>
#include <jpeglib.h>
// clang-format on

#include "base/error.h"
#include "formats/image_decoders.h"

namespace parton {
namespace {

class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = stop_if_pixels_are_lost;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  DecodedImage decode(std::string_view bytes, bool gray) {
    call([&] {
      jpeg_create_decompress(&info_);
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    check_image_size(info_.image_height, info_.image_width, bytes.size());
    const bool has_inks = info_.num_components == 4;
    info_.out_color_space = has_inks ? JCS_CMYK : gray ? JCS_GRAYSCALE : JCS_RGB;
    const Shape shape{info_.image_height, info_.image_width, gray && !has_inks ? 1 : 3};
    std::string exif = find_exif();
    std::vector<JSAMPLE> inks(has_inks ? 4 * shape[1] : 0);
    Tensor pixels = Tensor::create({shape, DType::uint8}, [&](void* elements) {
      call([&] { jpeg_start_decompress(&info_); });
      for (std::int64_t y = 0; y < shape[0]; ++y) {
        JSAMPLE* const row = static_cast<JSAMPLE*>(elements) + y * shape[1] * shape[2];
        JSAMPLE* destination = has_inks ? inks.data() : row;
        call([&] { jpeg_read_scanlines(&info_, &destination, 1); });
        if (has_inks) mix(inks, row);
      }
      call([&] { jpeg_finish_decompress(&info_); });
    });
    return {std::move(pixels), std::move(exif)};
  }

 private:
  // libjpeg leaves by longjmp, so `work` must hold nothing that has a destructor.
  template <class Work>
  void call(const Work& work) {
    if (setjmp(escape_) == 0) return work();
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    fail("it is not a whole JPEG image: {}", message.data());
  }

  static void stop(j_common_ptr info) {
    std::longjmp(static_cast<JpegDecoder*>(info->client_data)->escape_, 1);
  }

  // Cameras and editors cause the other warnings in files that are whole.
  static void stop_if_pixels_are_lost(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_NOT_SEQUENTIAL && code != JWRN_ADOBE_XFORM) {
      stop(info);
    }
  }

  std::string find_exif() const {
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) return std::string(data);
    }
    return "";
  }

  // From cyan, magenta, yellow and black. Adobe's programs store what each ink lets through.
  void mix(const std::vector<JSAMPLE>& inks, JSAMPLE* row) const {
    const auto passed = [&](std::size_t i) {
      return info_.saw_Adobe_marker != 0 ? inks[i] : 255 - inks[i];
    };
    for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
      for (std::size_t ink = 0; ink < 3; ++ink) {
        *row++ = (passed(pixel + ink) * passed(pixel + 3) + 127) / 255;
      }
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

}  // namespace

DecodedImage decode_jpeg(std::string_view bytes, bool gray) {
  return JpegDecoder().decode(bytes, gray);
}

}  // namespace parton
