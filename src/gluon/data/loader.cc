#include <cstring>
#include <exception>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include <parton/data.h>

#include "base/dmlc_bridge.h"
#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/tracing/trace.h"

namespace parton::data {
namespace {

Tensors stack_samples(const std::vector<Tensors>& samples, const Tensors& pattern) {
  Tensors batch;
  for (std::size_t field = 0; field < pattern.size(); ++field) {
    const TensorSpec one = pattern[field].spec();
    TensorSpec all{{std::ssize(samples)}, one.dtype};
    for (const std::int64_t extent : one.shape) all.shape.push_back(extent);
    batch.push_back(Tensor::create(all, [&](void* elements) {
      const std::size_t bytes = one.num_bytes();
      for (std::size_t i = 0; i < samples.size(); ++i) {
        std::memcpy(static_cast<std::byte*>(elements) + i * bytes, samples[i][field].data(), bytes);
      }
    }));
  }
  return batch;
}

}  // namespace

// A loader's place, which its epochs move. Thread-safe.
class [[gnu::visibility("hidden")]] DataLoader::Bookmark {
 public:
  LoaderPlace place() const {
    const std::lock_guard lock(mutex_);
    return resumed_.value_or(latest_);
  }

  void resume_at(const LoaderPlace& place) {
    const std::lock_guard lock(mutex_);
    resumed_ = place;
  }

  // Where a new loop starts.
  LoaderPlace start() {
    const std::lock_guard lock(mutex_);
    if (!resumed_) return {};
    return latest_ = *std::exchange(resumed_, std::nullopt);
  }

  void note_batches(std::int64_t given, std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    latest_ = {latest_.epochs, given, key};
  }

  void note_end() {
    const std::lock_guard lock(mutex_);
    latest_ = {latest_.epochs + 1};
  }

 private:
  mutable std::mutex mutex_;
  LoaderPlace latest_;
  std::optional<LoaderPlace> resumed_;  // Apart, so that a loop which is still open cannot move it.
};

class DataLoader::Iterator::Epoch {
 public:
  Epoch(const DataLoader& loader, const LoaderPlace& start)
      : dataset_(loader.dataset_),
        batches_(loader.batches_),
        bookmark_(loader.bookmark_),
        drawn_(start.batches > 0 ? start.key : draw_random_key()),
        key_(loader.epoch_key(drawn_)),
        order_(dataset_.size()),
        produced_(start.batches),
        given_(start.batches) {
    std::iota(order_.begin(), order_.end(), 0);
    // Not std::shuffle, whose order differs between standard libraries.
    for (std::size_t i = 1; loader.options_.shuffle && i < order_.size(); ++i) {
      std::swap(order_[i], order_[random_bits(key_, i) % (i + 1)]);
    }
    if (loader.options_.prefetch > 0) {
      prefetcher_.emplace(loader.options_.prefetch, [this] { return produce(); });
    }
  }

  // Empty at the end.
  Tensors next() {
    const auto result =
        std::static_pointer_cast<Result>(prefetcher_ ? prefetcher_->next() : produce());
    if (!result) {
      if (!std::exchange(has_ended_, true)) bookmark_->note_end();
      return {};
    }
    ++given_;
    if (result->error) std::rethrow_exception(result->error);
    bookmark_->note_batches(given_, drawn_);
    return std::move(result->batch);
  }

 private:
  struct Result {
    Tensors batch;
    std::exception_ptr error;
  };

  std::shared_ptr<Result> produce() {
    if (produced_ == batches_.size()) return nullptr;
    auto result = std::make_shared<Result>();
    try {
      result->batch = load(batches_[produced_++]);
    } catch (...) {
      result->error = std::current_exception();
    }
    return result;
  }

  // Random transforms go by the place, so it does not matter how an epoch is cut into batches.
  Tensors sample_at(std::int64_t place) const {
    const PrivateRandomStream stream(random_bits(random_bits(key_, 0), place));
    return dataset_[order_[place]];
  }

  Tensors load(Span batch) const {
    const TracePause unrecorded;
    if (batch.count == 0) return stack_samples({}, sample_at(0));
    const std::int64_t first = batch.first;
    std::vector<Tensors> samples;
    for (std::int64_t i = first; i < first + batch.count; ++i) {
      const Tensors& sample = samples.emplace_back(sample_at(i));
      require(sample.size() == samples[0].size(),
              "sample {} holds {} tensors, but sample {} holds {}", order_[i], sample.size(),
              order_[first], samples[0].size());
      for (std::size_t field = 0; field < sample.size(); ++field) {
        require(
            sample[field].spec() == samples[0][field].spec(),
            "sample {} has {} where sample {} has {}, so they cannot share a batch; resize them",
            order_[i], sample[field].spec(), order_[first], samples[0][field].spec());
      }
    }
    return stack_samples(samples, samples[0]);
  }

  const Dataset dataset_;
  const std::vector<Span> batches_;
  const std::shared_ptr<Bookmark> bookmark_;
  const std::uint64_t drawn_;
  const std::uint64_t key_;
  std::vector<std::int64_t> order_;
  std::size_t produced_;
  std::int64_t given_;
  bool has_ended_ = false;
  std::optional<dmlc_bridge::Prefetcher> prefetcher_;  // Last, so that its thread stops first.
};

std::vector<DataLoader::Span> DataLoader::spans(std::int64_t samples, std::int64_t batch_size,
                                                const LoaderOptions& options) {
  require(batch_size >= 1, "DataLoader: the batch size is {}, but must be at least 1", batch_size);
  require(options.prefetch >= 0, "DataLoader: prefetch is {}, but must be 0 or more",
          options.prefetch);
  std::vector<Span> batches;
  for (std::int64_t first = 0; first < samples; first += batches.back().count) {
    if (options.discard_last && samples - first < batch_size) break;
    batches.push_back({first, std::min(batch_size, samples - first)});
  }
  return batches;
}

DataLoader::DataLoader(const Dataset& dataset, std::int64_t batch_size,
                       const LoaderOptions& options)
    : DataLoader(dataset, spans(dataset.size(), batch_size, options), options) {}

DataLoader::DataLoader(Dataset dataset, std::vector<Span> batches, const LoaderOptions& options)
    : dataset_(std::move(dataset)),
      batches_(std::move(batches)),
      options_(options),
      bookmark_(std::make_shared<Bookmark>()) {
  for (const auto [first, count] : batches_) {
    require(first >= 0 && count >= 0 && count <= dataset_.size() - first && dataset_.size() > 0,
            "DataLoader: a batch of {} samples from place {} does not fit a dataset of {}", count,
            first, dataset_.size());
  }
}

DataLoader::~DataLoader() = default;

std::int64_t DataLoader::size() const { return std::ssize(batches_); }

std::int64_t DataLoader::num_samples() const {
  std::int64_t count = 0;
  for (const Span& batch : batches_) count += batch.count;
  return count;
}

LoaderPlace DataLoader::place() const {
  LoaderPlace place = bookmark_->place();
  // The first rank's share of a batch starts where the batch does, so any number of ranks agree.
  place.batching = random_bits(options_.shuffle, dataset_.size());
  for (const Span& batch : batches_) place.batching = random_bits(place.batching, batch.first);
  return place;
}

void DataLoader::check_place(const LoaderPlace& place) const {
  require(place.batches == 0 || place.batching == this->place().batching,
          "the place is within an epoch of a loader with another number of samples, batch size, "
          "shuffle or discard_last");
  require(place.epochs >= 0 && place.epochs < INT64_MAX && place.batches >= 0 &&
              place.batches <= size(),
          "a loader of {} batches has no place after {} epochs and {} batches", size(),
          place.epochs, place.batches);
}

void DataLoader::set_place(const LoaderPlace& place) {
  check_place(place);
  bookmark_->resume_at(place);
}

DataLoader::Iterator DataLoader::begin() const {
  return Iterator(std::make_shared<Iterator::Epoch>(*this, bookmark_->start()));
}

DataLoader::Iterator::Iterator(std::shared_ptr<Epoch> epoch)
    : epoch_(std::move(epoch)), batch_(epoch_->next()) {}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = epoch_->next();
  return *this;
}

}  // namespace parton::data
