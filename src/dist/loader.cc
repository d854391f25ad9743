// Dividing batches among ranks.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "dist/job.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::dist {
namespace {

std::string batching(std::int64_t batch_size, const data::LoaderOptions& options) {
  return fmt::format("in batches of {}, with shuffle={} and discard_last={}", batch_size,
                     options.shuffle, options.discard_last);
}

}  // namespace

Shard ImageRecordShard(const std::filesystem::path& file, int channels) {
  return {data::ImageRecordPart(file, rank(), size(), channels)};
}

std::vector<DataLoader::Span> DataLoader::shares_of_whole(std::int64_t samples,
                                                          std::int64_t batch_size,
                                                          const data::LoaderOptions& options) {
  agree(fmt::format("making a loader of {} samples {}", samples, batching(batch_size, options)));
  std::vector<Span> batches = spans(samples, batch_size, options);
  const auto start_of = [ranks = dist::size()](std::int64_t count, int rank) {
    return (count * rank + ranks - 1) / ranks;  // Rounded up, so that rank 0 is never left empty.
  };
  for (Span& batch : batches) {
    const std::int64_t start = start_of(batch.count, rank());
    batch = {batch.first + start, start_of(batch.count, rank() + 1) - start};
  }
  return batches;
}

std::vector<DataLoader::Span> DataLoader::shares_of_shards(std::int64_t own_samples,
                                                           std::int64_t batch_size,
                                                           const data::LoaderOptions& options) {
  agree("making a loader of shards " + batching(batch_size, options));
  std::vector<std::int64_t> left = gather_values(own_samples);
  std::int64_t all_left = std::reduce(left.begin(), left.end());
  if (const auto empty = std::ranges::find(left, 0); empty != left.end() && all_left > 0) {
    fail("DataLoader: the shard of rank {} is empty; {} samples are too few for {} ranks",
         empty - left.begin(), all_left, left.size());
  }
  std::vector<Span> batches = spans(all_left, batch_size, options);
  for (Span& batch : batches) {
    // Cuts in proportion to what the ranks have left give exactly the batch, and overdraw nobody.
    const std::int64_t count = batch.count;
    std::int64_t before = 0;
    for (int other = 0; other < std::ssize(left); ++other) {
      const std::int64_t start = count * before / all_left;
      before += left[other];
      const std::int64_t share = count * before / all_left - start;
      if (other == rank()) batch = {own_samples - left[other], share};
      left[other] -= share;
    }
    all_left -= count;
  }
  return batches;
}

DataLoader::DataLoader(const data::Dataset& dataset, std::int64_t batch_size,
                       const data::LoaderOptions& options)
    : data::DataLoader(dataset, shares_of_whole(dataset.size(), batch_size, options), options),
      has_own_order_(false) {}

DataLoader::DataLoader(const Shard& shard, std::int64_t batch_size,
                       const data::LoaderOptions& options)
    : data::DataLoader(shard.samples, shares_of_shards(shard.samples.size(), batch_size, options),
                       options),
      has_own_order_(true) {}

std::uint64_t DataLoader::epoch_key(std::uint64_t drawn) const {
  agree("starting an epoch");
  const std::uint64_t key = broadcast_value(drawn);
  return has_own_order_ && rank() > 0 ? random_bits(key, rank()) : key;
}

}  // namespace parton::dist
