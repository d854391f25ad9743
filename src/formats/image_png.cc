#include <array>
#include <cstdio>
#include <vector>

#include <png.h>

#include "base/error.h"
#include "formats/image_decoders.h"

namespace parton {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes) : rest_(bytes) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  DecodedImage decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    const std::size_t size = rest_.size();
    call([&] { read_header(); });
    const Shape shape{png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                      png_get_channels(png_, info_)};
    check_image_size(shape[0], shape[1], size);
    Tensor pixels = Tensor::create({shape, DType::uint8}, [&](void* elements) {
      std::vector<png_bytep> rows(shape[0]);
      for (std::int64_t y = 0; y < shape[0]; ++y) {
        rows[y] = static_cast<png_bytep>(elements) + y * shape[1] * shape[2];
      }
      call([&] {
        png_read_image(png_, rows.data());
        png_read_end(png_, info_);
      });
    });
    png_unknown_chunkp exif = nullptr;
    if (png_get_unknown_chunks(png_, info_, &exif) == 0) return {std::move(pixels)};
    return {std::move(pixels), {exif->data, exif->data + exif->size}};
  }

 private:
  // libpng leaves by longjmp, so `work` must hold nothing that has a destructor.
  template <class Work>
  void call(const Work& work) {
    if (setjmp(png_jmpbuf(png_)) == 0) return work();
    fail("it is not a whole PNG image: {}", message_.data());
  }

  // Every checksum counts. The chunks that cannot change a pixel are not interpreted, since whole
  // files often have faulty ones, such as a color profile.
  void read_header() {
    png_set_read_fn(png_, this, read);
    png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_benign_errors(png_, 0);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    const auto name = [](const char* text) { return reinterpret_cast<png_const_bytep>(text); };
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, name("tRNS"), 1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, name("eXIf"), 1);
    png_set_chunk_malloc_max(png_, rest_.size());
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  static void read(png_structp png, png_bytep destination, std::size_t bytes) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (bytes > rest.size()) png_error(png, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(destination), bytes));
  }

  static void stop(png_structp png, png_const_charp reason) {
    auto& message = static_cast<PngDecoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(message.data(), message.size(), "%s", reason);
    png_longjmp(png, 1);
  }

  static void ignore(png_structp /*png*/, png_const_charp /*warning*/) {}

  std::string_view rest_;
  std::array<char, 256> message_{};
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, ignore);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

DecodedImage decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace parton
