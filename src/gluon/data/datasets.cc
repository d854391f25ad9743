#include <cstring>

#include <parton/data.h>

#include "base/error.h"
#include "formats/idx.h"
#include "tensor/values/tensor_impl.h"

namespace parton::data {
namespace {

namespace fs = std::filesystem;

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

}  // namespace parton::data
