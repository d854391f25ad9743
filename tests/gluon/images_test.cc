#include <fstream>

#include "support/support.h"

namespace parton::test {
namespace {

namespace fs = std::filesystem;

std::string image_file(const std::string& name) { return read_file(fixture("images") / name); }

std::string image_error(const std::string& bytes) {
  const TempFolder folder;
  write_file(folder / "bad", bytes);
  return error_of([&] { data::read_image(folder / "bad"); });
}

std::string record_part(const std::string& content, unsigned flag = 0) {
  return bytes_of(0xCED7230AU, flag << 29 | static_cast<unsigned>(content.size())) + content +
         std::string(-content.size() % 4, '\0');
}

std::string image_record(float label, const std::string& image = image_file("color.bmp")) {
  return record_part(bytes_of(0, label, std::uint64_t{0}, std::uint64_t{0}) + image);
}

Floats labels_of(const data::Dataset& samples) {
  Floats labels;
  for (std::int64_t i = 0; i < samples.size(); ++i) labels.push_back(samples[i][1].item());
  return labels;
}

TEST_CASE("images of every kind are Pillow's, and upright", "[data]") {
  const NamedTensors expected = load_tensors(fixture("images/expected.npz"));
  REQUIRE(expected.size() == 24);
  for (const auto& [name, pixels] : expected) {
    CAPTURE(name);
    CHECK_SAME(data::read_image(fixture("images") / name), pixels);
    if (name.ends_with(".jpg")) continue;  // It stores its gray image, from before any clipping.
    const Tensor luma =
        sum(cast(pixels, DType::float32) * vector_of({0.299, 0.587, 0.114}), {2}, true);
    check_elements(cast(data::read_image(fixture("images") / name, 1), DType::float32), luma, 0,
                   0.501);
  }
}

TEST_CASE("an image that is cut short or damaged is refused", "[data]") {
  for (const char* name :
       {"turned.jpg", "progressive.jpg", "palette.png", "lossy.webp", "color.bmp"}) {
    const std::string whole = image_file(name);
    for (std::size_t size = 0; size + 3 < whole.size(); size += 3) {
      CAPTURE(name, size);
      CHECK_THAT(image_error(whole.substr(0, size)), says("bad: it "));
    }
    CHECK(image_error(whole + "what a camera appends") == "no error");
  }
  const std::string png = image_file("turned1.png");
  for (std::size_t at = 8; at < png.size(); ++at) {
    std::string changed = png;
    changed[at] ^= 4;
    CAPTURE(at);
    CHECK_THAT(image_error(changed), says("it is "));
  }
  CHECK_THAT(image_error("GIF89a and so on"), says("it is a GIF image, not a JPEG"));
}

TEST_CASE("an image folder has every image, or says which it leaves out", "[data]") {
  const TempFolder folder;
  const auto place = [&](const std::string& path, const std::string& bytes) {
    fs::create_directories((folder / path).parent_path());
    write_file(folder / path, bytes);
  };
  place("cats/a.webp", image_file("lossy.webp"));
  place("cats/indoor/2019/b.JFIF", image_file("gray.jpg"));
  place("cats/._a.webp", "what macOS keeps of a file");
  place("cats/.ipynb_checkpoints/a.webp", image_file("lossy.webp"));
  place("cats/Thumbs.db", "no image");
  place("dogs/downloaded", image_file("gray.png"));
  place("__MACOSX/cats/._a.webp", "what macOS keeps of a file");
  place(".cache/c.png", image_file("gray.png"));
  fs::create_directory_symlink("..", folder / "cats/indoor/up");
  const Warnings warnings;
  CHECK(data::image_classes(folder / "") == Strings{"cats", "dogs"});
  CHECK(labels_of(data::ImageFolderDataset(folder / "")) == Floats{0, 0, 1});
  CHECK(warnings.messages.empty());

  place("dogs/running.gif", "GIF89a and so on");
  place("dogs/.shy.png", image_file("gray.png"));
  place("stray.png", image_file("gray.png"));
  CHECK(data::ImageFolderDataset(folder / "").size() == 3);
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("running.gif (a GIF image)") && says(".shy.png (hidden)") &&
                                       says("stray.png (in no class)"));
}

TEST_CASE("the index beside a RecordIO file decides its records and their order", "[data]") {
  const TempFolder folder;
  const std::size_t size = image_record(0).size();
  write_file(folder / "a.rec", image_record(10) + image_record(11) + image_record(12));
  const auto with_index = [&](const std::string& text) {
    write_file(folder / "a.idx", text);
    return data::ImageRecordDataset(folder / "a.rec");
  };
  const std::string last = std::to_string(2 * size);
  CHECK(labels_of(with_index("7\t" + last + "\n3\t0\n")) == Floats{12, 10});
  CHECK(labels_of(with_index("\xEF\xBB\xBF"
                             "7 " +
                             last + "\r\n\r\n3\t0")) == Floats{12, 10});
  CHECK(labels_of(with_index("7\t" + last + "\r3\t0\r")) == Floats{12, 10});
  CHECK(labels_of(data::ImageRecordPart(folder / "a.rec", 0, 2)) == Floats{12});
  CHECK(labels_of(data::ImageRecordPart(folder / "a.rec", 1, 2)) == Floats{10});
  CHECK_ERROR(with_index("0\t0\n1\t8\n"), says("line 2 of") && says("a.idx") && says("offset 8"));
  CHECK_ERROR(with_index("0\t99999\n"), says("line 1 of"));
  CHECK_ERROR(with_index("0,0\n"), says("is not a key, a tab and an offset"));
  CHECK_ERROR(with_index(""), says("lists no records"));
}

TEST_CASE("records are read as MXNet reads them, and only those with an image", "[data]") {
  const TempFolder folder;
  const std::string two_labels = bytes_of(2, 0.F, std::uint64_t{0}, std::uint64_t{0}, 3.F, 4.F);
  // Where an id is the magic number, the writer leaves it out and starts another part.
  const auto in_parts = [](const std::string& image) {
    return record_part(bytes_of(0, 5.F), 1) + record_part(bytes_of(0, std::uint64_t{0}) + image, 3);
  };
  write_file(folder / "a.rec", record_part(two_labels) + image_record(1, image_file("turned.jpg")) +
                                   in_parts("") + in_parts(image_file("color.bmp")) +
                                   image_record(2, ""));
  const data::Dataset records = data::ImageRecordDataset(folder / "a.rec");
  CHECK(labels_of(records) == Floats{1, 5});
  CHECK(records[0][0].shape() == Shape{5, 7, 3});  // Upright, it is 7 x 5.
}

TEST_CASE("a part of a RecordIO file is read from disk", "[data]") {
  const TempFolder folder;
  write_file(folder / "a.rec", image_record(1) + image_record(2));
  const data::Dataset part = data::ImageRecordPart(folder / "a.rec", 0, 2);
  std::fstream(folder / "a.rec", std::ios::in | std::ios::out | std::ios::binary)
      << image_record(9);
  CHECK(labels_of(part) == Floats{9});
}

}  // namespace
}  // namespace parton::test
