#include "formats/records.h"

#include <array>
#include <fstream>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "formats/elements.h"
#include "formats/file_kinds.h"
#include "formats/images.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

// The count of labels, a label, and two ids.
constexpr std::uint64_t image_header_bytes = 24;

struct Record {
  std::uint64_t start;
  std::uint64_t end;
  bool has_image;
};

// Reads only headers. DMLC-Core would take memory for whatever length one claims.
class RecordScanner {
 public:
  explicit RecordScanner(const fs::path& file) : size_(ByteReader::open(file).remaining()) {
    if (size_ > 0) {
      const FileFormat format = format_of_file(file);
      if (format.kind != FileKind::records) format.refuse_if_known("a RecordIO file");
    }
    in_.rdbuf()->pubsetbuf(nullptr, 0);
    in_.open(file, std::ios::binary);
  }

  std::uint64_t size() const { return size_; }

  // A record is written in parts wherever it holds the magic number, which the parts leave out.
  Record at(std::uint64_t start) {
    constexpr std::uint32_t magic = 0xCED7230A;
    constexpr int length_bits = 29;
    enum Flag : std::uint32_t { whole, first, middle, last };
    std::uint64_t offset = start;
    std::uint64_t content = 0;
    std::uint64_t labels = 0;
    for (bool goes_on = true; goes_on;) {
      std::array<std::uint32_t, 3> words{};
      in_.clear();
      in_.seekg(static_cast<std::streamoff>(offset));
      in_.read(reinterpret_cast<char*>(words.data()), sizeof words);
      const std::uint32_t flag = words[1] >> length_bits;
      const std::uint64_t length = words[1] & ((1U << length_bits) - 1);
      const std::uint64_t end = offset + 8 + (length + 3) / 4 * 4;
      require(
          words[0] == magic && end <= size_ && flag <= last && (flag <= first) == (offset == start),
          "it is not a RecordIO file, or is damaged or cut short at offset {}", offset);
      if (offset == start) labels = words[2];
      goes_on = flag == first || flag == middle;
      content += length + (goes_on ? sizeof magic : 0);
      offset = end;
    }
    // One that is too short even for its labels is damaged, which reading it will say.
    return {start, offset, content != image_header_bytes + labels * sizeof(float)};
  }

 private:
  std::uint64_t size_;
  std::ifstream in_;
};

// Each line is a key and an offset. As in Gluon, a key that is repeated means its last offset.
std::vector<Record> records_in_index(const fs::path& index, RecordScanner& scanner) {
  const std::string text = read_start(index, UINT64_MAX);
  std::vector<std::string_view> keys;
  std::unordered_map<std::string_view, Record> by_key;
  int number = 0;
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  for (const std::string_view line : split(without_byte_order_mark(text), line_end)) {
    ++number;
    if (line.empty()) continue;
    const std::size_t gap = line.find_first_of(" \t");
    const std::int64_t offset =
        gap == std::string_view::npos ? -1 : parse_integer(line.substr(gap)).value_or(-1);
    require(offset >= 0, "line {} of {} is not a key, a tab and an offset", number, index.string());
    keys.push_back(line.substr(0, gap));
    const auto place = [&] {
      return fmt::format("line {} of {} does not fit", number, index.string());
    };
    by_key.insert_or_assign(keys.back(), with_context(place, [&] { return scanner.at(offset); }));
  }
  require(!keys.empty() || scanner.size() == 0, "{} lists no records", index.string());
  std::vector<Record> records;
  records.reserve(keys.size());
  for (const std::string_view key : keys) records.push_back(by_key.at(key));
  return records;
}

std::vector<Record> find_records(const fs::path& file) {
  RecordScanner scanner(file);
  for (const char* extension : {".idx", ".IDX"}) {
    const fs::path index = fs::path(file).replace_extension(extension);
    if (index != file && fs::exists(index)) return records_in_index(index, scanner);
  }
  std::vector<Record> records;
  for (std::uint64_t offset = 0; offset < scanner.size(); offset = records.back().end) {
    records.push_back(scanner.at(offset));
  }
  return records;
}

}  // namespace

std::vector<std::uint64_t> find_image_records(const fs::path& file, int part, int parts) {
  std::vector<Record> records = find_records(file);
  std::erase_if(records, [](const Record& record) { return !record.has_image; });
  std::uint64_t total = 0;
  for (const Record& record : records) total += record.end - record.start;
  const std::uint64_t share = (total + parts - 1) / parts;
  std::vector<std::uint64_t> starts;
  std::uint64_t before = 0;
  for (const Record& record : records) {
    if (std::cmp_equal(before / share, part)) starts.push_back(record.start);
    before += record.end - record.start;
  }
  return starts;
}

Tensors decode_image_record(std::string_view record, int channels) {
  ByteReader in = ByteReader::of(record);
  const auto label_count = in.read<std::uint32_t>("the header");
  const StoredType& label_type = stored_type_of(DType::float32);
  Tensor label = read_elements(in, {}, label_type);
  in.skip(2 * sizeof(std::uint64_t), "the ids");
  if (label_count > 0) label = read_elements(in, {label_count}, label_type);
  const std::string_view image = record.substr(record.size() - in.remaining());
  return {decode_image(image, channels, Orientation::as_stored), label};
}

}  // namespace parton
