#include "formats/npy.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/elements.h"

namespace parton {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

constexpr std::uint32_t max_header_bytes = 65535;

// The value of one key of the header's Python dictionary, without quotes.
std::string_view header_entry(std::string_view header, const std::string& key) {
  const std::size_t colon = header.find(':', header.find(key));
  require(colon != std::string_view::npos, "its header has no '{}'", key);
  std::string_view rest = trim(header.substr(colon + 1));
  if (rest.starts_with('(')) return rest.substr(0, rest.find(')') + 1);
  if (rest.starts_with('\'') || rest.starts_with('"')) {
    return rest.substr(1, rest.find(rest[0], 1) - 1);
  }
  return trim(rest.substr(0, rest.find_first_of(",}")));
}

}  // namespace

Tensor read_npy(ByteReader& in) {
  require(in.read_text(magic.size(), "the header") == magic, "it is not a NumPy array");
  const int version = in.read<std::uint16_t>("the version") & 0xFF;
  require(version >= 1 && version <= 3, "its format version is {}, but must be 1 to 3", version);
  const std::uint32_t length =
      version == 1 ? in.read<std::uint16_t>("the header") : in.read<std::uint32_t>("the header");
  require(length <= max_header_bytes, "its header has {} bytes, more than the limit of {}", length,
          +max_header_bytes);
  const std::string header = in.read_text(length, "the header");

  const std::string_view descr = header_entry(header, "descr");
  const std::size_t code = std::min(descr.find_first_not_of("<>|="), descr.size());
  const StoredType* const type = find_stored_type(&StoredType::numpy_code, descr.substr(code));
  require(type != nullptr, "its element type '{}' is not supported; save it as float32",
          descr.substr(0, 20));
  const Options layout{{"shape", header_entry(header, "shape")},
                       {"fortran_order", header_entry(header, "fortran_order")}};
  const Shape shape = layout.get<Shape>("shape");
  const bool column_major = layout.get<bool>("fortran_order") && shape.rank() > 1;
  Tensor tensor = read_elements(in, shape, *type, descr.starts_with('>'));
  if (!column_major) return tensor;
  Shape strides{1};
  for (int axis = 1; axis < shape.rank(); ++axis) strides.push_back(strides[-1] * shape[axis - 1]);
  return gather_elements(tensor.spec(), static_cast<const std::byte*>(tensor.data()), strides);
}

NpyStream::NpyStream(Tensor tensor)
    : tensor_(std::move(tensor)),
      elements_(static_cast<const char*>(tensor_.data())),
      widens_(tensor_.dtype() == DType::bfloat16) {
  const TensorSpec spec{tensor_.shape(), widens_ ? DType::float32 : tensor_.dtype()};
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                                 size_of(spec.dtype) == 1 ? '|' : '<',
                                 stored_type_of(spec.dtype).numpy_code, spec.shape);
  constexpr std::size_t preamble = 10;
  text.append(63 - (preamble + text.size()) % 64, ' ');
  text += '\n';
  const auto out = [&](std::string_view bytes) { header_ += bytes; };
  out(magic);
  put<std::uint16_t>(out, 1);  // The version.
  put<std::uint16_t>(out, text.size());
  out(text);
  size_ = header_.size() + spec.num_bytes();
}

std::size_t NpyStream::read(std::span<char> buffer) {
  const std::size_t count = std::min<std::uint64_t>(buffer.size(), size_ - position_);
  std::size_t done = position_ < header_.size() ? header_.copy(buffer.data(), count, position_) : 0;
  std::uint64_t at = position_ + done - header_.size();
  if (widens_) {  // A bfloat16 is the upper half of its float32.
    for (; done < count; ++done, ++at)
      buffer[done] = at % 4 < 2 ? '\0' : elements_[at / 4 * 2 + at % 2];
  } else if (done < count) {
    std::copy_n(elements_ + at, count - done, &buffer[done]);
  }
  position_ += count;
  return count;
}

void write_npy(ByteSink out, const Tensor& tensor) {
  NpyStream stream(tensor);
  std::vector<char> buffer(std::size_t{1} << 16);
  while (const std::size_t count = stream.read(buffer)) out({buffer.data(), count});
}

}  // namespace parton
