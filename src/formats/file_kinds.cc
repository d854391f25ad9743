#include "formats/file_kinds.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace parton {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  FileFormat format;
};

constexpr std::string_view unpack = "unpack it first";

// Safetensors starts with a length, whose low bytes can look like the start of anything else.
constexpr auto signatures = std::to_array<Signature>({
    {4, "\0\0\0\0{"sv, {FileKind::safetensors, "a safetensors file"}},
    {0, "\x12\x01\0\0\0\0\0\0"sv, {FileKind::array_list, "a list of MXNet arrays"}},
    {0, "\x93NUMPY", {FileKind::npy, "a NumPy array"}},
    {0, "PK\x03\x04", {FileKind::zip, "a zip or npz archive"}},
    {0, "PK\x05\x06", {FileKind::zip, "a zip or npz archive"}},
    {0, "\x0A\x23\xD7\xCE", {FileKind::records, "a RecordIO file"}},
    {0, "\x1F\x8B", {FileKind::gzip, "compressed with gzip", unpack}},
    {0, "BZh", {FileKind::unread, "compressed with bzip2", unpack}},
    {0, "\xFD\x37zXZ", {FileKind::unread, "compressed with xz", unpack}},
    {0, "\x28\xB5\x2F\xFD", {FileKind::unread, "compressed with zstd", unpack}},
    {0, "7z\xBC\xAF", {FileKind::unread, "a 7z archive", unpack}},
    {0, "Rar!", {FileKind::unread, "a RAR archive", unpack}},
    {257, "ustar", {FileKind::unread, "a tar archive", unpack}},
    {0, "\x89HDF", {FileKind::unread, "an HDF5 file, as Keras saves"}},
    {0, "GGUF", {FileKind::unread, "a GGUF model"}},
    {4, "TFL3", {FileKind::unread, "a TensorFlow Lite model"}},
    {0, "\177ELF", {FileKind::unread, "a program or a shared library"}},
    {0, "%PDF", {FileKind::unread, "a PDF document"}},
    {0, "\xFF\xD8\xFF", {FileKind::jpeg, "a JPEG image"}},
    {0, "\x89PNG", {FileKind::png, "a PNG image"}},
    {8, "WEBPVP8", {FileKind::webp, "a WebP image"}},
    {0, "GIF87a", {FileKind::unread_image, "a GIF image"}},
    {0, "GIF89a", {FileKind::unread_image, "a GIF image"}},
    {0, "II*\0"sv, {FileKind::unread_image, "a TIFF image"}},
    {0, "MM\0*"sv, {FileKind::unread_image, "a TIFF image"}},
    {4, "ftyphei", {FileKind::unread_image, "a HEIC image"}},
    {4, "ftypmif", {FileKind::unread_image, "a HEIF image"}},
    {4, "ftypavi", {FileKind::unread_image, "an AVIF image"}},
    {4, "jP  \r\n", {FileKind::unread_image, "a JPEG 2000 image"}},
    {4, "JXL \r\n", {FileKind::unread_image, "a JPEG XL image"}},
    {0, "\xFF\x0A", {FileKind::unread_image, "a JPEG XL image"}},
    {0, "P5\n", {FileKind::unread_image, "a PGM image"}},
    {0, "P6\n", {FileKind::unread_image, "a PPM image"}},
});

std::string_view text_in(std::string_view start) { return trim(without_byte_order_mark(start)); }

}  // namespace

void FileFormat::refuse_if_known(std::string_view expected) const {
  if (kind == FileKind::unknown) return;
  require(advice.empty(), "it is {}; {}", what, advice);
  fail("it is {}, not {}", what, expected);
}

FileFormat format_of_bytes(std::string_view start) {
  const auto has = [&](std::size_t offset, std::string_view bytes) {
    return offset <= start.size() && start.substr(offset).starts_with(bytes);
  };
  for (const Signature& signature : signatures) {
    if (has(signature.offset, signature.bytes)) return signature.format;
  }
  // The size of its second header is below 256.
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return {FileKind::bmp, "a BMP image"};
  if (text_in(start).starts_with('{')) return {FileKind::json, "JSON"};
  if (start.size() < 3) return {};
  if (has(0, "\x80") && start[1] >= 2 && start[1] <= 5) {
    return {FileKind::unread, "a Python pickle, as early PyTorch saves", "save it as safetensors"};
  }
  // Protocol buffers: the version of the format, then the tag of another field of a model.
  if (start[0] == 8 && start[1] >= 1 && start[1] < 32 &&
      "\x12\x1A\x22\x28\x32\x3A\x42"sv.find(start[2]) != std::string_view::npos) {
    return {FileKind::onnx, "an ONNX model"};
  }
  return {};
}

void refuse_placeholder(std::string_view start) {
  require(!start.empty(), "it is empty");
  const std::string text = lower_case(text_in(start.substr(0, signature_bytes)).substr(0, 32));
  require(!text.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; run 'git lfs pull'");
  require(
      !text.starts_with("<!doctype") && !text.starts_with("<html") && !text.starts_with("<?xml"),
      "it is a web page, not the file itself; download the raw file");
}

FileFormat format_of_file(const InputFile& file) {
  const std::string start = read_start(file, signature_bytes);
  refuse_placeholder(start);
  return format_of_bytes(start);
}

}  // namespace parton
