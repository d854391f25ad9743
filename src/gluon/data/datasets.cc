#include <algorithm>
#include <cstring>

#include <parton/data.h>

#include "base/dmlc_bridge.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/files.h"
#include "formats/idx.h"
#include "formats/images.h"
#include "tensor/tensor_impl.h"

namespace parton::data {
namespace {

namespace fs = std::filesystem;

// Sorted, and without hidden files.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries(fs::directory_iterator(folder, error), {});
  require(!error, "{}: cannot open it: {}", folder.string(), error.message());
  std::erase_if(entries,
                [](const fs::path& path) { return path.filename().string().starts_with('.'); });
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_image(const fs::path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".bmp";
}

// Some unpackers turn the last dash into a dot.
fs::path find_idx(const fs::path& folder, const std::string& stem, const std::string& kind) {
  for (const char* form : {"{}-{}-ubyte", "{}-{}-ubyte.gz", "{}.{}-ubyte", "{}.{}-ubyte.gz"}) {
    fs::path file = folder / fmt::format(fmt::runtime(form), stem, kind);
    std::error_code unreadable;
    if (fs::is_regular_file(file, unreadable)) return file;
  }
  fail("{}: it holds no {}-{}-ubyte, plain or .gz", folder.string(), stem, kind);
}

}  // namespace

Dataset::Dataset(std::int64_t size, Getter get)
    : size_(size), get_(std::make_shared<const Getter>(std::move(get))) {
  require(size >= 0 && *get_ != nullptr,
          "a dataset needs a size of 0 or more, and a function that gets a sample");
}

Tensors Dataset::operator[](std::int64_t index) const {
  require(index >= 0 && index < size_, "there is no sample {}: the dataset has {}", index, size_);
  Tensors sample = (*get_)(index);
  require(!sample.empty(), "sample {} holds no tensor", index);
  return sample;
}

Dataset Dataset::transform_first(std::vector<Transform> transforms) const {
  return {size_, [source = *this, transforms = std::move(transforms)](std::int64_t index) {
            Tensors sample = source[index];
            for (const Transform& transform : transforms) sample[0] = transform(sample[0]);
            return sample;
          }};
}

Dataset ArrayDataset(const Tensors& arrays) {
  require(!arrays.empty(), "ArrayDataset: got no arrays");
  const std::int64_t size = arrays[0].shape()[0];
  for (const Tensor& array : arrays) {
    require(array.shape()[0] == size, "ArrayDataset: one array has {} rows and another {}", size,
            array.shape()[0]);
  }
  return {size, [arrays](std::int64_t index) {
            Tensors sample;
            for (const Tensor& array : arrays) {
              const TensorSpec row{array.shape().slice(1), array.dtype()};
              sample.push_back(Tensor::create(row, [&](void* elements) {
                std::memcpy(elements,
                            static_cast<const std::byte*>(array.data()) + index * row.num_bytes(),
                            row.num_bytes());
              }));
            }
            return sample;
          }};
}

Dataset IdxDataset(const fs::path& images, const fs::path& labels) {
  const Tensor pixels = read_idx(images);
  const Tensor classes = read_idx(labels);
  const Shape shape = pixels.shape();
  require(shape.rank() >= 3 && classes.shape() == Shape{shape[0]},
          "{} has shape {} and {} has {}, but they must be images and one label for each",
          images.string(), shape, labels.string(), classes.shape());
  return ArrayDataset(
      {shape.rank() == 3 ? invoke("expand_dims", {pixels}, {{"axis", -1}})[0] : pixels,
       converted(classes, DType::float32)});
}

Dataset IdxFolder(const fs::path& folder, const std::string& part) {
  const fs::path images = find_idx(folder, part + "-images", "idx3");
  return IdxDataset(images, find_idx(folder, part + "-labels", "idx1"));
}

Tensor read_image(const fs::path& file, int channels) {
  return with_context([&] { return file.string(); },
                      [&] {
                        ByteReader in = ByteReader::open(file);
                        return decode_image(in.read_text(in.remaining(), "the image"), channels);
                      });
}

std::vector<std::string> image_classes(const fs::path& folder) {
  std::vector<std::string> classes;
  for (const fs::path& entry : entries_of(folder)) {
    if (fs::is_directory(entry)) classes.push_back(entry.filename().string());
  }
  return classes;
}

Dataset ImageFolderDataset(const fs::path& folder, int channels) {
  std::vector<std::pair<fs::path, float>> items;
  float label = 0;
  for (const std::string& name : image_classes(folder)) {
    for (const fs::path& file : entries_of(folder / name)) {
      if (is_image(file)) items.emplace_back(file, label);
    }
    ++label;
  }
  require(!items.empty(), "{}: none of its subfolders holds a JPEG, PNG or BMP file",
          folder.string());
  const std::int64_t size = std::ssize(items);
  return {size, [items = std::move(items), channels](std::int64_t index) {
            return Tensors{read_image(items[index].first, channels),
                           Tensor::from(std::vector{items[index].second}, {})};
          }};
}

Dataset ImageRecordDataset(const fs::path& file, int channels) {
  const auto records = with_context(
      [&] { return file.string(); },
      [&] {
        check_record_sizes(file);
        return std::make_shared<const dmlc_bridge::RecordFile>(fs::absolute(file).string());
      });
  return {
      static_cast<std::int64_t>(records->size()), [file, records, channels](std::int64_t index) {
        return with_context([&] { return fmt::format("{}: record {}", file.string(), index); },
                            [&] { return decode_image_record(records->read(index), channels); });
      }};
}

Dataset ImageRecordPart(const fs::path& file, int part, int parts, int channels) {
  require(part >= 0 && part < parts, "ImageRecordPart: there is no part {} among {}", part, parts);
  std::vector<std::string> records = reading(file, [&] {
    check_record_sizes(file);
    return dmlc_bridge::read_record_split(fs::absolute(file).string(), part, parts);
  });
  const std::int64_t size = std::ssize(records);
  return {size, [file, part, records = std::move(records), channels](std::int64_t index) {
            return with_context(
                [&] { return fmt::format("{}: record {} of part {}", file.string(), index, part); },
                [&] { return decode_image_record(records[index], channels); });
          }};
}

}  // namespace parton::data
