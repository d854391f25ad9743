#include <algorithm>

#include <parton/dist.h>

#include "support/support.h"

namespace parton::test {
namespace {

// For each batch, the given tensor of all ranks' shares together.
std::vector<Floats> gathered_epoch(const data::DataLoader& loader, int field = 0) {
  std::vector<Floats> batches;
  for (const Tensors& batch : loader) batches.push_back(dist::allgather(batch[field]).to_vector());
  return batches;
}

Floats sorted_samples(const std::vector<Floats>& batches) {
  Floats all;
  for (const Floats& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  std::ranges::sort(all);
  return all;
}

TEST_CASE("the ranks' shares make up the batches of a single process", "[dist]") {
  const auto [samples, batch_size] = GENERATE(table<int, int>({{17, 8}, {16, 8}, {5, 1}, {3, 64}}));
  const data::LoaderOptions options{.shuffle = true, .discard_last = GENERATE(false, true)};
  const data::Dataset noisy =
      data::ArrayDataset({arange(0, samples)}).transform_first({[](const Tensor& x) {
        return x + random::uniform({});
      }});
  random::seed(5);
  std::vector<Floats> expected;
  for (const Tensors& batch : data::DataLoader(noisy, batch_size, options)) {
    expected.push_back(batch[0].to_vector());
  }
  random::seed(5 + dist::rank());  // Only rank 0's sequence may matter.
  const dist::DataLoader loader(noisy, batch_size, options);
  CHECK(loader.size() == std::ssize(expected));
  CHECK(gathered_epoch(loader) == expected);
}

TEST_CASE("uneven shards give full batches, with each sample once", "[dist]") {
  const int batch_size = GENERATE(1, 3, 7, 100);
  const int first = dist::rank() * dist::rank() * dist::rank();
  const int end = (dist::rank() + 1) * (dist::rank() + 1) * (dist::rank() + 1);
  const int all = dist::size() * dist::size() * dist::size();
  const std::vector<Floats> batches = gathered_epoch(dist::DataLoader(
      dist::Shard{data::ArrayDataset({arange(first, end)})}, batch_size, {.shuffle = true}));
  CHECK(sorted_samples(batches) == arange(0, all).to_vector());
  for (std::size_t i = 0; i + 1 < batches.size(); ++i) CHECK(std::ssize(batches[i]) == batch_size);
}

TEST_CASE("a RecordIO file is split among the ranks", "[dist]") {
  constexpr std::size_t record_bytes = 92;
  constexpr std::size_t label_offset = 12;
  const std::string record = read_file(fixture("mxnet/images.rec")).substr(0, record_bytes);
  std::string bytes;
  for (int i = 0; i < 37; ++i) {
    const auto label = static_cast<float>(i);
    bytes += std::string(record).replace(label_offset, sizeof label,
                                         reinterpret_cast<const char*>(&label), sizeof label);
  }
  const TempFolder folder;
  const std::filesystem::path file = folder / "a;b?c#d (+).rec";
  write_file(file, bytes);
  const dist::Shard shard = dist::ImageRecordShard(file);
  CHECK(std::abs(shard.samples.size() - 37 / dist::size()) <= 1);
  CHECK(sorted_samples(gathered_epoch(dist::DataLoader(shard, 8), 1)) == arange(0, 37).to_vector());

  write_file(file, record);
  if (dist::size() > 1) {
    CHECK_ERROR(dist::DataLoader(dist::ImageRecordShard(file), 8),
                says("shard of rank 1 is empty"));
  }
  write_file(file, bytes.substr(0, 200));
  CHECK_ERROR(dist::ImageRecordShard(file), says(".rec") && says("cut short at offset 184"));
}

TEST_CASE("ranks whose datasets differ get an error", "[dist][several]") {
  CHECK_ERROR(dist::DataLoader(data::ArrayDataset({arange(0, 10 + dist::rank())}), 4),
              says("10 samples") && says("rank 1 is making a loader of 11 samples"));
}

}  // namespace
}  // namespace parton::test
