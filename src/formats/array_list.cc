#include "formats/array_list.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/elements.h"

namespace parton {
namespace {

constexpr std::uint64_t list_magic = 0x112;
constexpr std::uint32_t record_v1 = 0xF993FAC8;
constexpr std::uint32_t record_v2 = 0xF993FAC9;
constexpr std::uint32_t record_v3 = 0xF993FACA;

constexpr std::int32_t cpu_type = 1;
// MXNet ignores the number of a CPU, so this one marks a scalar that is stored as one element.
constexpr std::int32_t scalar_device = -1;

enum class Layout : std::int32_t { none = -1, dense, row_sparse, csr };

template <class Extent>
Shape read_extents(ByteReader& in, std::int64_t rank) {
  if (rank == -1) return Shape::unknown();
  require(rank >= 0 && rank <= Shape::max_rank, "its rank is {}, but must be from 0 to {}", rank,
          +Shape::max_rank);
  Shape shape;
  while (shape.rank() < rank) shape.push_back(in.read<Extent>("an extent"));
  return shape;
}

Shape read_shape(ByteReader& in) {
  return read_extents<std::int64_t>(in, in.read<std::int32_t>("a rank"));
}

const StoredType& read_type(ByteReader& in) {
  const auto flag = in.read<std::int32_t>("a type");
  if (const std::optional<DType> dtype = dtype_from_mxnet_flag(flag)) return stored_type_of(*dtype);
  constexpr std::array<std::string_view, 4> from_8_on{"i2", "u2", "u4", "u8"};  // MXNet 2.0's.
  require(flag >= 8 && flag <= 11, "its type flag {} is not one that MXNet saves", flag);
  return *find_stored_type(&StoredType::numpy_code, from_8_on[flag - 8]);
}

Tensor read_sparse_record(ByteReader& in, Layout layout, SparseExpander& expander) {
  const Shape stored_shape = read_shape(in);
  const Shape shape = read_shape(in);
  if (shape.rank() <= 0) return {};
  in.read<std::uint64_t>("a device");
  const StoredType& type = read_type(in);
  std::vector<std::pair<const StoredType*, Shape>> index_specs(layout == Layout::csr ? 2 : 1);
  for (auto& spec : index_specs) spec = {&read_type(in), read_shape(in)};
  SparseArray array{shape, read_elements(in, stored_shape, type), {}};
  for (const auto& [index_type, index_shape] : index_specs) {  // Any row pointers come first.
    array.row_starts = std::exchange(array.indices, read_elements(in, index_shape, *index_type));
  }
  return expander.to_dense(array);
}

// Undefined for a record that holds no array.
Tensor read_record(ByteReader& in, SparseExpander& expander) {
  const auto tag = in.read<std::uint32_t>("a record");
  if (tag == record_v2 || tag == record_v3) {
    const auto layout = in.read<Layout>("a storage type");
    if (layout == Layout::row_sparse || layout == Layout::csr) {
      return with_context([] { return "a sparse array"; },
                          [&] { return read_sparse_record(in, layout, expander); });
    }
    require(layout == Layout::dense || layout == Layout::none,
            "its storage type {} is not one that MXNet saves", static_cast<int>(layout));
  }
  // The oldest records start with their rank.
  const Shape shape =
      tag >= record_v1 && tag <= record_v3 ? read_shape(in) : read_extents<std::uint32_t>(in, tag);
  if (tag == record_v3 ? !shape.is_known() : shape.rank() <= 0) return {};
  const auto [device_type, device] = in.read<std::array<std::int32_t, 2>>("a device");
  const bool is_scalar = device_type == cpu_type && device == scalar_device && shape == Shape{1};
  return read_elements(in, is_scalar ? Shape{} : shape, read_type(in));
}

}  // namespace

NamedTensors read_array_list(ByteReader& in) {
  require(in.read<std::uint64_t>("the header") == list_magic, "it is not a list of MXNet arrays");
  in.read<std::uint64_t>("the header");
  const auto count = in.read<std::uint64_t>("the number of arrays");
  SparseExpander expander(in.remaining());
  NamedTensors tensors;
  while (tensors.size() < count) {
    const auto describe = [&] { return fmt::format("array {} of {}", tensors.size() + 1, count); };
    tensors.push_back({"", with_context(describe, [&] { return read_record(in, expander); })});
  }
  const auto names = in.read<std::uint64_t>("the number of names");
  require(names == 0 || names == count, "it has {} arrays but {} names", count, names);
  for (std::uint64_t i = 0; i < names; ++i) {
    tensors[i].name = in.read_text(in.read<std::uint64_t>("a name"), "a name");
  }
  return tensors;
}

void write_array_list(ByteSink out, const NamedTensors& tensors, bool numpy_mode) {
  put(out, list_magic);
  put<std::uint64_t>(out, 0);
  put<std::uint64_t>(out, tensors.size());
  for (const NamedTensor& entry : tensors) {
    const TensorSpec spec = entry.value.spec();
    put(out, numpy_mode ? record_v3 : record_v2);
    put(out, Layout::dense);
    const bool hides_scalar = !numpy_mode && spec.shape.rank() == 0;
    const Shape shape = hides_scalar ? Shape{1} : spec.shape;
    put<std::int32_t>(out, shape.rank());
    for (const std::int64_t extent : shape) put(out, extent);
    put(out, cpu_type);
    put<std::int32_t>(out, hides_scalar ? scalar_device : 0);
    put<std::int32_t>(out, mxnet_flag(spec.dtype));
    put_elements(out, entry.value);
  }
  const bool named =
      std::ranges::any_of(tensors, [](const NamedTensor& entry) { return !entry.name.empty(); });
  put<std::uint64_t>(out, named ? tensors.size() : 0);
  for (std::size_t i = 0; named && i < tensors.size(); ++i) {
    put<std::uint64_t>(out, tensors[i].name.size());
    out(tensors[i].name);
  }
}

}  // namespace parton
