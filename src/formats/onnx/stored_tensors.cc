#include "formats/onnx/stored_tensors.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "formats/file_kinds.h"
#include "formats/onnx/wire.h"
#include "ops/onnx/definition.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {

namespace fs = std::filesystem;

struct ModelFile::Description {
  Shape shape;
  Index element_type = 0;
  std::optional<std::string_view> raw;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

struct ModelFile::Place {
  std::shared_ptr<const MappedFile> file;
  std::size_t offset;
};

namespace {

struct ElementForm {
  DType dtype;
  std::size_t bits;

  bool is_packed() const { return bits < 8; }
  std::size_t bytes_for(const Shape& shape) const {
    const std::size_t whole = TensorSpec{shape, dtype}.num_bytes();
    return is_packed() ? (whole + 8 / bits - 1) / (8 / bits) : whole;
  }
};

ElementForm element_form(Index code) {
  if (const std::optional<DType> dtype = dtype_of_code(code)) return {*dtype, 8 * size_of(*dtype)};
  const std::string name = name_of_type(code);
  require(name == "int4" || name == "uint4" || name == "int2" || name == "uint2",
          "not supported: the type {}", name);
  return {name[0] == 'u' ? DType::uint8 : DType::int8, name.back() == '4' ? 4U : 2U};
}

// The elements that a tensor lists as numbers, in the form of raw data.
std::string listed_elements(std::string_view message, const ElementForm& form) {
  const std::size_t width = std::max<std::size_t>(form.bits / 8, 1);
  std::string bytes;
  const auto append = [&](auto number) {
    bytes.append(reinterpret_cast<const char*>(&number), std::min(width, sizeof number));
  };
  const field::Number own = form.dtype == DType::float32   ? field::Tensor::float_data
                            : form.dtype == DType::float64 ? field::Tensor::double_data
                            : form.dtype == DType::int64   ? field::Tensor::int64_data
                                                           : field::Tensor::int32_data;
  for (MessageReader in(message); in.next();) {
    if (in.field() != own) {
      in.skip();
    } else if (own == field::Tensor::float_data) {
      in.numbers<float>(append);
    } else if (own == field::Tensor::double_data) {
      in.numbers<double>(append);
    } else {
      in.numbers<std::int64_t>(append);
    }
  }
  return bytes;
}

Tensor copied_elements(std::string_view bytes, const Shape& shape, const ElementForm& form) {
  if (!form.is_packed()) {
    ByteReader in = ByteReader::of(bytes);
    return read_elements(in, shape, stored_type_of(form.dtype));
  }
  return Tensor::create({shape, form.dtype}, [&](void* elements) {
    const unsigned span = 1U << form.bits;
    const auto count = static_cast<std::size_t>(shape.num_elements());
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t bit = i * form.bits;
      const unsigned code = (static_cast<unsigned char>(bytes[bit / 8]) >> bit % 8) % span;
      const bool is_negative = form.dtype == DType::int8 && code >= span / 2;
      static_cast<std::uint8_t*>(elements)[i] = is_negative ? code - span : code;
    }
  });
}

std::pair<std::string_view, std::string_view> key_and_value(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (MessageReader in(message); in.next();) {
    std::string_view& part = in.field() == field::Entry::key ? entry.first : entry.second;
    part = in.bytes();
  }
  return entry;
}

bool lies_within(const fs::path& file, const fs::path& folder) {
  const fs::path way = file.lexically_relative(folder);
  return !way.empty() && *way.begin() != "..";
}

std::shared_ptr<const MappedFile> map_model(const InputFile& file) {
  const FileFormat format = format_of_file(file);
  if (format.kind != FileKind::onnx) format.refuse_if_known("an ONNX model");
  return file.bytes ? nullptr : std::make_shared<MappedFile>(file.path);
}

std::string_view text_in(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

}  // namespace

ModelFile::ModelFile(const InputFile& file)
    : path_(file.path),
      mapping_(map_model(file)),
      bytes_(mapping_ ? text_in(*mapping_) : *file.bytes),
      expander_(bytes_.size()) {}

ModelFile::Constant ModelFile::read(const StoredTensor& stored) try {
  return stored.is_sparse ? read_sparse(stored.message) : read_dense(stored.message);
} catch (const protozero::exception& error) {
  fail("it is damaged ({})", error.what());
}

ModelFile::Constant ModelFile::read_dense(std::string_view message) {
  Description tensor;
  for (MessageReader in(message); in.next();) {
    switch (in.field()) {
      case field::Tensor::dims:
        in.numbers<Index>([&](Index extent) { tensor.shape.push_back(extent); });
        break;
      case field::Tensor::data_type: tensor.element_type = in.number<Index>(); break;
      case field::Tensor::raw_data: tensor.raw = in.bytes(); break;
      case field::Tensor::data_location: tensor.is_external = in.number<Index>() != 0; break;
      case field::Tensor::external_data: tensor.external.insert(key_and_value(in.bytes())); break;
      case field::Tensor::segment: fail("not supported: a tensor in segments");
      default: in.skip();
    }
  }
  const ElementForm form = element_form(tensor.element_type);
  const std::size_t size = form.bytes_for(tensor.shape);
  const auto require_size = [&](std::size_t present) {
    require(present == size, "a tensor has {} bytes, but {} {} takes {}", present,
            name_of_type(tensor.element_type), tensor.shape, size);
  };
  if (size == 0 || (!tensor.is_external && !tensor.raw)) {
    const std::string listed = listed_elements(message, form);
    require_size(listed.size());
    return {copied_elements(listed, tensor.shape, form), tensor.element_type};
  }
  if (!tensor.is_external) require_size(tensor.raw->size());
  const auto [file, offset] =
      tensor.is_external
          ? external_place(tensor, size)
          : Place{mapping_, static_cast<std::size_t>(tensor.raw->data() - bytes().data())};
  constexpr std::size_t least_mapped_bytes = 4096;
  if (!file || size < least_mapped_bytes || form.is_packed() || form.dtype == DType::boolean) {
    const std::string_view raw = (file ? text_in(*file) : bytes_).substr(offset, size);
    return {copied_elements(raw, tensor.shape, form), tensor.element_type};
  }
  return {make_tensor({.spec = {tensor.shape, form.dtype},
                       .storage = file->storage_at(offset, size, size_of(form.dtype))}),
          tensor.element_type};
}

ModelFile::Constant ModelFile::read_sparse(std::string_view message) {
  Constant values{};
  Tensor indices;
  Shape shape;
  for (MessageReader in(message); in.next();) {
    if (in.field() == field::SparseTensor::values) {
      values = read_dense(in.bytes());
    } else if (in.field() == field::SparseTensor::indices) {
      indices = read_dense(in.bytes()).value;
    } else if (in.field() == field::SparseTensor::dims) {
      in.numbers<Index>([&](Index extent) { shape.push_back(extent); });
    } else {
      in.skip();
    }
  }
  require(values.value.defined() && indices.defined(), "a sparse tensor lacks values or indices");
  const Shape flat{shape.num_elements()};
  const Shape indexed = indices.shape().rank() == 2 && shape.rank() > 0 ? shape : flat;
  Integers positions;
  int axis = 0;
  for (const Index index : indices.to_vector<Index>()) {
    require(index >= 0 && index < indexed[axis], "the sparse index {} is out of range", index);
    if (axis == 0) positions.push_back(0);
    positions.back() = positions.back() * indexed[axis] + index;
    axis = (axis + 1) % indexed.rank();
  }
  const Tensor dense =
      expander_.to_dense({flat, values.value, Tensor::from(positions, {std::ssize(positions)})});
  return {make_tensor({.spec = {shape, dense.dtype()}, .storage = storage_of(dense)}),
          values.element_type};
}

ModelFile::Place ModelFile::external_place(const Description& tensor, std::size_t bytes) {
  const auto number = [&](std::string_view key, std::size_t fallback) -> std::size_t {
    if (!tensor.external.contains(key)) return fallback;
    const Index value = parse_integer(tensor.external.at(key)).value_or(-1);
    require(value >= 0, "the {} of its external data is '{}'", key, tensor.external.at(key));
    return value;
  };
  require(tensor.external.contains("location"), "its external data has no location");
  const std::string_view location = tensor.external.at("location");
  Place place{with_context([&] { return fmt::format("the external data '{}'", location); },
                           [&] { return external_file(location); }),
              number("offset", 0)};
  require(number("length", bytes) == bytes, "its external data has {} bytes, but must have {}",
          number("length", bytes), bytes);
  const std::size_t size = place.file->bytes().size();
  require(place.offset <= size && bytes <= size - place.offset,
          "the external data '{}' is cut short, at {} bytes", location, size);
  return place;
}

// A model hub's cache links the model and its data into one other folder, so that one counts too.
std::shared_ptr<const MappedFile> ModelFile::external_file(std::string_view location) {
  std::shared_ptr<const MappedFile>& mapped = external_[location];
  if (mapped) return mapped;
  require(mapping_ != nullptr, "a model that is given in memory has no folder to find it in");
  const fs::path relative(location);
  require(relative.is_relative() && std::count(relative.begin(), relative.end(), "..") == 0 &&
              location.find('\0') == std::string_view::npos,
          "it is outside the model's folder");
  const fs::path folder = fs::absolute(path_).parent_path();
  std::error_code missing;
  const fs::path real = fs::canonical(folder / relative, missing);
  require(!missing, "it is not beside the model: {}", missing.message());
  require(lies_within(real, fs::canonical(folder)) ||
              lies_within(real, fs::canonical(path_).parent_path()),
          "it is a link that leads outside the model's folder");
  require(fs::is_regular_file(real), "it is no regular file");
  refuse_placeholder(read_start(real, signature_bytes));
  return mapped = std::make_shared<MappedFile>(real);
}

}  // namespace parton::onnx
