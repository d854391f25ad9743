// Datasets, transforms and batching.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include <parton/tensor.h>

namespace parton::data {

/// Transforms one tensor of a sample. A DataLoader may call it from its prefetching thread.
using Transform = std::function<Tensor(const Tensor&)>;

/// Numbered samples, each a few tensors such as an image and its label. It is a cheap handle, and
/// threads may share it.
class PARTON_API Dataset {
 public:
  using Getter = std::function<Tensors(std::int64_t index)>;

  /// `get` is asked only for indices from 0 to below `size`, perhaps by several threads at once.
  Dataset(std::int64_t size, Getter get);

  std::int64_t size() const { return size_; }
  /// Throws unless `index` is from 0 to below size().
  Tensors operator[](std::int64_t index) const;
  /// A dataset that applies `transforms`, in order, to the first tensor of each sample as it is
  /// read.
  Dataset transform_first(std::vector<Transform> transforms) const;

 private:
  std::int64_t size_;
  std::shared_ptr<const Getter> get_;
};

/// Sample i holds row i of each tensor.
PARTON_API Dataset ArrayDataset(const Tensors& arrays);

// The following datasets give (image, label). The images are uint8, height x width x channels, and
// the labels are float32.

/// MNIST's format, plain or gzip. Images of one channel get an axis for it.
PARTON_API Dataset IdxDataset(const std::filesystem::path& images,
                              const std::filesystem::path& labels);
/// The "train" or "t10k" part of a folder whose files have MNIST's names.
PARTON_API Dataset IdxFolder(const std::filesystem::path& folder, const std::string& part);
/// The images at any depth in each subfolder, labelled with the subfolder's index in
/// image_classes(). A warning names the files that are left out: hidden ones, those in no
/// subfolder, and other formats.
PARTON_API Dataset ImageFolderDataset(const std::filesystem::path& folder, int channels = 3);
/// The names of the subfolders, sorted, without hidden ones and "__MACOSX".
PARTON_API std::vector<std::string> image_classes(const std::filesystem::path& folder);
/// The records that hold an image in a ".rec" file from MXNet's im2rec. An ".idx" file beside it
/// decides which they are, and their order. As in MXNet, EXIF orientation is ignored.
PARTON_API Dataset ImageRecordDataset(const std::filesystem::path& file, int channels = 3);
/// Shard number `part` of such a file. The `parts` shards are about equal in bytes, and together
/// hold each record once. Like ImageRecordDataset, it is read from disk sample by sample.
PARTON_API Dataset ImageRecordPart(const std::filesystem::path& file, int part, int parts,
                                   int channels = 3);

/// A JPEG, PNG, WebP or BMP file as uint8, height x width x channels, where channels is 1 or 3.
/// Its EXIF orientation is applied.
PARTON_API Tensor read_image(const std::filesystem::path& file, int channels = 3);

namespace transforms {

/// From height x width x channels and 0 to 255, to float32 channels x height x width and 0 to 1.
PARTON_API Transform ToTensor();
/// After ToTensor(): (x - mean) / deviation, with one value or one for each channel.
PARTON_API Transform Normalize(const std::vector<float>& mean, const std::vector<float>& deviation);

// These come before ToTensor().

/// Bilinear. The result is float32, in the input's range.
PARTON_API Transform Resize(std::int64_t height, std::int64_t width);
/// The image must be at least that large.
PARTON_API Transform CenterCrop(std::int64_t height, std::int64_t width);
/// Pads the image with `padding` zeros on every side, and crops at a random position.
PARTON_API Transform RandomCrop(std::int64_t height, std::int64_t width, std::int64_t padding = 0);
/// Mirrors an image with probability 1/2.
PARTON_API Transform RandomFlipLeftRight();

}  // namespace transforms

/// The optional arguments of a DataLoader.
struct LoaderOptions {
  bool shuffle = false;       ///< Another order in each epoch.
  bool discard_last = false;  ///< Leave out a last batch that is not full.
  int prefetch = 2;           ///< How many batches a thread prepares ahead. 0 uses no thread.
};

/// A DataLoader's position, for resuming from a checkpoint. Batches that are only prefetched do not
/// count.
struct LoaderPlace {
  std::int64_t epochs = 0;     ///< How many epochs are complete.
  std::int64_t batches = 0;    ///< Delivered in the present epoch, or 0 between epochs.
  std::uint64_t key = 0;       ///< The random key of the present epoch.
  std::uint64_t batching = 0;  ///< A digest of the dataset's size, the batches and `shuffle`.
};

/// `for (const Tensors& batch : loader)` is one epoch. Each epoch draws one key from the global
/// random generator, which decides the order and the random transforms, with or without
/// prefetching. An error on the loader's thread is thrown from the loop, at the batch that it
/// belongs to.
class PARTON_API DataLoader {
 public:
  /// A batch stacks the samples' tensors along a new first axis.
  DataLoader(const Dataset& dataset, std::int64_t batch_size, const LoaderOptions& options = {});
  virtual ~DataLoader();

  /// The batches in an epoch.
  std::int64_t size() const;
  /// The samples in an epoch.
  std::int64_t num_samples() const;

  /// The present position, which copies of a loader share. Trainer::save_checkpoint() can store it.
  LoaderPlace place() const;
  /// Resumes from `place`: the next loop gives the rest of that epoch, even if nothing is left, and
  /// draws no new random key.
  void set_place(const LoaderPlace& place);
  /// Throws if set_place() would: for a place in mid-epoch that comes from another dataset size,
  /// batch size or `shuffle`.
  void check_place(const LoaderPlace& place) const;

  /// One epoch's batches. It may outlive the loader.
  class PARTON_API Iterator {
   public:
    const Tensors& operator*() const { return batch_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_.empty(); }

   private:
    friend class DataLoader;
    class Epoch;
    explicit Iterator(std::shared_ptr<Epoch> epoch);

    std::shared_ptr<Epoch> epoch_;
    Tensors batch_;
  };
  Iterator begin() const;
  static std::default_sentinel_t end() { return {}; }

 protected:
  /// A batch, as a range of positions in the epoch's order of samples. It may be empty.
  struct Span {
    std::int64_t first;
    std::int64_t count;
  };
  /// The batches of the public constructor, whose arguments it checks.
  static std::vector<Span> spans(std::int64_t samples, std::int64_t batch_size,
                                 const LoaderOptions& options);
  DataLoader(Dataset dataset, std::vector<Span> batches, const LoaderOptions& options);
  /// The random key that an epoch uses, given the one that it drew. Ranks use this to agree on one.
  virtual std::uint64_t epoch_key(std::uint64_t drawn) const { return drawn; }

 private:
  class Bookmark;

  Dataset dataset_;
  std::vector<Span> batches_;
  LoaderOptions options_;
  std::shared_ptr<Bookmark> bookmark_;
};

}  // namespace parton::data
