#include <algorithm>

#include "support/support.h"

namespace parton::test {
namespace {

using namespace std::string_literals;
namespace transforms = data::transforms;

// A BMP file of one grey pixel.
std::string grey_pixel(char level) {
  return "BM\x3a\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\1\0\0\0\1\0\0\0\1\0\x18\0"s +
         std::string(24, '\0') + std::string(3, level) + '\0';
}

Floats first_fields(const data::DataLoader& loader) {
  Floats all;
  for (const Tensors& batch : loader) {
    for (const float value : batch[0].to_vector()) all.push_back(value);
  }
  return all;
}

TEST_CASE("a loader batches and shuffles alike with and without its thread", "[data][threads]") {
  const data::Dataset numbers = data::ArrayDataset({arange(0, 10)});
  CHECK(first_fields({numbers, 4}) == arange(0, 10).to_vector());
  CHECK(first_fields({numbers, 4, {.discard_last = true}}) == arange(0, 8).to_vector());
  const auto two_epochs = [&](int prefetch) {
    random::seed(1);
    const data::Dataset noisy =
        numbers.transform_first({[](const Tensor& x) { return x + random::uniform({}) / 2; }});
    const data::DataLoader loader(noisy, 3, {.shuffle = true, .prefetch = prefetch});
    return std::vector{first_fields(loader), first_fields(loader)};
  };
  std::vector<Floats> epochs = two_epochs(2);
  CHECK(two_epochs(0) == epochs);
  CHECK(epochs[0] != epochs[1]);
  CHECK(!std::ranges::is_sorted(epochs[0]));
  std::ranges::sort(epochs[0]);
  CHECK_SAME(floor(vector_of(epochs[0])), arange(0, 10));
  CHECK((*data::DataLoader(numbers, 1).begin())[0].item() == 0);  // Leaving early stops the thread.
}

TEST_CASE("an error on the loader's thread reaches the caller and names the file",
          "[data][threads]") {
  const TempFolder folder;
  for (const char* name : {"cats", "dogs"}) std::filesystem::create_directory(folder / name);
  write_file(folder / "dogs/a.BMP", grey_pixel(9));
  write_file(folder / "cats/b.bmp", grey_pixel(7));
  write_file(folder / "cats/notes.txt", "no image");
  CHECK(data::image_classes(folder / "") == Strings{"cats", "dogs"});
  const Tensors batch = *data::DataLoader(data::ImageFolderDataset(folder / "", 1), 2).begin();
  CHECK(batch[0].spec() == TensorSpec{{2, 1, 1, 1}, DType::uint8});
  CHECK(batch[0].to_vector() == Floats{7, 9});
  CHECK(batch[1].to_vector() == Floats{0, 1});

  write_file(folder / "dogs/z.png", "not a picture");
  CHECK_ERROR(first_fields({data::ImageFolderDataset(folder / ""), 1}),
              says("dogs/z.png: it is not a JPEG, PNG"));
  const data::Dataset ragged(2, [](std::int64_t index) { return Tensors{ones({index + 1})}; });
  CHECK_ERROR(first_fields({ragged, 2}), says("sample 1 has float32 (2,)"));
}

TEST_CASE("IDX files are read plain or compressed, and refused when damaged", "[data]") {
  const TempFolder folder;
  const std::string images = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\3\4"s;
  write_file(folder / "a-images-idx3-ubyte", images);
  std::filesystem::copy_file(fixture("labels-idx1-ubyte.gz"), folder / "a-labels-idx1-ubyte.gz");
  const Tensors sample = data::IdxFolder(folder / "", "a")[1];
  CHECK(sample[0].shape() == Shape{1, 2, 1});
  CHECK(sample[0].to_vector() == Floats{3, 4});
  CHECK(sample[1].item() == 9);

  const auto error_for = [&](const std::string& labels) {
    write_file(folder / "bad", labels);
    return error_of([&] { data::IdxDataset(folder / "a-images-idx3-ubyte", folder / "bad"); });
  };
  const std::string compressed = read_file(fixture("labels-idx1-ubyte.gz"));
  for (std::size_t size = 0; size < compressed.size(); ++size) {
    CHECK_THAT(error_for(compressed.substr(0, size)), says("bad: "));
  }
  CHECK_THAT(error_for(images), says("one label for each"));
  CHECK_THAT(error_for("\0\0\x08\1\xff\xff\xff\xff"s), says("cut short"));
  CHECK_ERROR(data::IdxFolder(folder / "", "train"), says("holds no train-images-idx3-ubyte"));
}

TEST_CASE("MXNet's image records are read without an index", "[data]") {
  const data::Dataset records = data::ImageRecordDataset(fixture("mxnet/images.rec"));
  REQUIRE(records.size() == 2);
  CHECK(records[1][0].to_vector() == Floats{5, 6, 7});
  CHECK(records[1][1].to_vector() == Floats{4, 5});
  CHECK(records[0][1].item() == 3);
  const TempFolder folder;
  write_file(folder / "cut.rec", read_file(fixture("mxnet/images.rec")).substr(0, 120));
  CHECK_ERROR(data::ImageRecordDataset(folder / "cut.rec"),
              says("cut.rec") && says("at offset 92"));
}

TEST_CASE("transforms move and scale pixels", "[data]") {
  const Tensor image = cast(reshape(arange(0, 12), {2, 3, 2}), DType::uint8);
  CHECK_CLOSE(transforms::ToTensor()(image),
              transpose(cast(image, DType::float32), {2, 0, 1}) / 255);
  CHECK(transforms::Normalize({1, 2}, {2})(full({2, 1, 1}, 5)).to_vector() == Floats{2, 1.5});
  CHECK(transforms::CenterCrop(2, 1)(image).to_vector() == Floats{2, 3, 8, 9});
  CHECK(transforms::Resize(1, 4)(reshape(vector_of({0, 8}), {1, 2, 1})).to_vector() ==
        Floats{0, 2, 6, 8});
  CHECK_ERROR(transforms::CenterCrop(3, 3)(image), says("smaller than 3 x 3"));

  random::seed(1);
  const Tensor pair = reshape(vector_of({1, 2}), {1, 2, 1});
  std::set<Floats> flips;
  std::set<Floats> crops;
  for (int draw = 0; draw < 100; ++draw) {
    flips.insert(transforms::RandomFlipLeftRight()(pair).to_vector());
    crops.insert(transforms::RandomCrop(1, 2, 1)(pair).to_vector());
  }
  CHECK(flips == std::set<Floats>{{1, 2}, {2, 1}});
  CHECK(crops == std::set<Floats>{{0, 0}, {0, 1}, {1, 2}, {2, 0}});
}

}  // namespace
}  // namespace parton::test
