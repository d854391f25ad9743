// Datasets of encoded images: folders, and RecordIO files.
#include <algorithm>
#include <array>

#include <parton/data.h>

#include "base/dmlc_bridge.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "formats/files.h"
#include "formats/images.h"
#include "formats/records.h"

namespace parton::data {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries(fs::directory_iterator(folder, error), {});
  require(!error, "{}: cannot open it: {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_folder(const fs::path& entry) {
  std::error_code unreadable;
  return fs::is_directory(entry, unreadable);
}

bool is_hidden(const fs::path& entry) {
  const std::string name = entry.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "$RECYCLE.BIN";
}

// A file that is named as an image is a sample even if it is damaged, so that reading it says so.
bool is_named_as_image(const fs::path& file) {
  constexpr std::array<std::string_view, 7> extensions{".jpg", ".jpeg", ".jpe", ".jfif",
                                                       ".png", ".webp", ".bmp"};
  return std::ranges::count(extensions, lower_case(file.extension().string())) > 0;
}

FileFormat format_of_entry(const fs::path& file) {
  std::error_code unreadable;
  if (!fs::is_regular_file(file, unreadable)) return {};
  return format_of_bytes(reading(file, [&] { return read_start(file, signature_bytes); }));
}

class ImageFinder {
 public:
  struct Sample {
    fs::path file;
    float label;
  };

  explicit ImageFinder(const fs::path& root) {
    float label = 0;
    for (const fs::path& entry : sorted_entries(root)) {
      if (!is_folder(entry) && format_of_entry(entry).is_image()) leave_out(entry, "in no class");
      if (is_folder(entry) && !is_hidden(entry)) search(entry, label++, {fs::canonical(root)});
    }
  }

  std::vector<Sample> samples;
  std::vector<std::string> left_out;

 private:
  // A symbolic link may lead back to one of the folders `above`.
  void search(const fs::path& folder, float label, std::vector<fs::path> above) {
    if (std::ranges::count(above, fs::canonical(folder)) > 0) return;
    above.push_back(fs::canonical(folder));
    for (const fs::path& entry : sorted_entries(folder)) {
      if (!is_folder(entry)) {
        consider(entry, label);
      } else if (!is_hidden(entry)) {
        search(entry, label, above);
      }
    }
  }

  void consider(const fs::path& file, float label) {
    if (!is_hidden(file) && is_named_as_image(file)) return samples.push_back({file, label});
    const FileFormat format = format_of_entry(file);
    if (!format.is_image()) return;
    if (is_hidden(file)) return leave_out(file, "hidden");
    if (format.kind == FileKind::unread_image) return leave_out(file, format.what);
    samples.push_back({file, label});
  }

  void leave_out(const fs::path& file, std::string_view reason) {
    left_out.push_back(fmt::format("{} ({})", printable(file.string()), reason));
  }
};

std::string first_few(std::vector<std::string> items) {
  constexpr std::size_t shown = 5;
  if (items.size() <= shown) return join(items);
  const std::size_t more = items.size() - shown;
  items.resize(shown);
  return fmt::format("{} and {} more", join(items), more);
}

}  // namespace

Tensor read_image(const fs::path& file, int channels) {
  return reading(file, [&] {
    return decode_image(read_start(file, UINT64_MAX), channels, Orientation::upright);
  });
}

std::vector<std::string> image_classes(const fs::path& folder) {
  std::vector<std::string> classes;
  for (const fs::path& entry : sorted_entries(folder)) {
    if (is_folder(entry) && !is_hidden(entry)) classes.push_back(entry.filename().string());
  }
  return classes;
}

Dataset ImageFolderDataset(const fs::path& folder, int channels) {
  ImageFinder found(folder);
  if (!found.left_out.empty()) {
    warn(fmt::format("ImageFolderDataset leaves out these images: {}", first_few(found.left_out)));
  }
  require(!found.samples.empty(), "{}: none of its subfolders holds a JPEG, PNG, WebP or BMP file",
          folder.string());
  const std::int64_t size = std::ssize(found.samples);
  return {size, [samples = std::move(found.samples), channels](std::int64_t index) {
            return Tensors{read_image(samples[index].file, channels),
                           Tensor::from(std::vector{samples[index].label}, {})};
          }};
}

Dataset ImageRecordDataset(const fs::path& file, int channels) {
  return ImageRecordPart(file, 0, 1, channels);
}

Dataset ImageRecordPart(const fs::path& file, int part, int parts, int channels) {
  require(part >= 0 && part < parts, "ImageRecordPart: there is no part {} among {}", part, parts);
  std::vector<std::uint64_t> starts =
      reading(file, [&] { return find_image_records(file, part, parts); });
  const auto records = reading(file, [&] {
    return std::make_shared<const dmlc_bridge::RecordFile>(fs::absolute(file).string());
  });
  const std::int64_t size = std::ssize(starts);
  return {
      size, [file, records, starts = std::move(starts), channels](std::int64_t index) {
        const std::uint64_t start = starts[index];
        return with_context(
            [&] { return fmt::format("{}: record {}, at offset {}", file.string(), index, start); },
            [&] { return decode_image_record(records->read(start), channels); });
      }};
}

}  // namespace parton::data
