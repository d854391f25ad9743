#include "formats/safetensors.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/file_kinds.h"
#include "formats/json.h"

namespace parton {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

struct Entry {
  std::string name;
  const Json* description;
  std::pair<std::int64_t, std::int64_t> offsets;
};

Json read_header(ByteReader& in) {
  const auto length = in.read<std::uint64_t>("the header");
  in.expect(length, "the header");
  require(length <= max_json_bytes, "its header is longer than the limit of {} bytes",
          +max_json_bytes);
  Json header = JsonParser().parse(in.read_text(length, "the header"));
  require(header.is_object(), "its header is not a JSON object");
  return header;
}

// In the order of their bytes.
std::vector<Entry> entries_in(const Json& header) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) continue;
    const auto read_offsets = [&] {
      const Json& offsets = member(item.value(), "data_offsets", Json::value_t::array);
      require(offsets.size() == 2, "it has {} data_offsets, expected 2", offsets.size());
      return std::pair(integer_in(offsets[0]), integer_in(offsets[1]));
    };
    entries.push_back(
        {item.key(), &item.value(),
         with_context([&] { return fmt::format("array '{}'", item.key()); }, read_offsets)});
  }
  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  return entries;
}

Tensor read_entry(ByteReader& in, const Entry& entry) {
  const std::string code = text_of(member(*entry.description, "dtype", Json::value_t::string));
  const StoredType* const type = find_stored_type(&StoredType::safetensors_code, code);
  require(type != nullptr, "its element type '{}' is not supported; save it as F32", code);
  Shape shape;
  for (const Json& extent : member(*entry.description, "shape", Json::value_t::array)) {
    shape.push_back(integer_in(extent));
  }
  const auto [begin, end] = entry.offsets;
  const std::size_t bytes = shape.num_elements() * type->bytes;
  require(end >= begin && std::cmp_equal(end - begin, bytes),
          "it reaches from offset {} to {}, but {} {} takes {} bytes", begin, end, code, shape,
          bytes);
  return read_elements(in, shape, *type);
}

NamedTensors read_shard(const std::filesystem::path& file, std::set<std::string> names,
                        Access access) {
  format_of_file(file);  // It refuses placeholders.
  ByteReader in = ByteReader::open(file, access);
  NamedTensors tensors =
      read_safetensors(in, [&](const std::string& name) { return names.erase(name) > 0; });
  if (!names.empty()) fail("it has no array '{}', which the index places there", *names.begin());
  return tensors;
}

}  // namespace

NamedTensors read_safetensors(ByteReader& in, NameFilter is_wanted) {
  NamedTensors tensors;
  std::int64_t position = 0;
  // The format allows no gaps and no overlaps, which also bounds the memory by the file's size.
  const Json header = read_header(in);
  for (const Entry& entry : entries_in(header)) {
    const bool is_read = is_wanted(entry.name);
    with_context([&] { return fmt::format("array '{}'", entry.name); },
                 [&] {
                   require(entry.offsets.first == position,
                           "it starts at offset {}, but those before it end at {}",
                           entry.offsets.first, position);
                   if (!is_read) return in.skip(entry.offsets.second - position, "it");
                   tensors.push_back({entry.name, read_entry(in, entry)});
                 });
    position = entry.offsets.second;
  }
  require(in.remaining() == 0, "its last {} bytes belong to no array", in.remaining());
  return tensors;
}

std::optional<NamedTensors> read_safetensors_shards(const std::filesystem::path& index_file,
                                                    NameFilter is_wanted, Access access) {
  const std::string text = read_start(index_file, max_json_bytes + 1);
  if (text.find("\"weight_map\"") == std::string::npos) return std::nullopt;
  const Json index = JsonParser().parse(text);
  std::map<std::filesystem::path, std::set<std::string>> shards;
  for (const auto& item : member(index, "weight_map", Json::value_t::object).items()) {
    const std::filesystem::path shard =
        std::filesystem::path(text_of(item.value())).lexically_normal();
    require(!shard.empty() && shard.is_relative() && *shard.begin() != "..",
            "it places '{}' in '{}', which is outside its folder", item.key(), shard.string());
    if (is_wanted(item.key())) shards[shard].insert(item.key());
  }
  NamedTensors tensors;
  for (const auto& shard : shards) {
    const NamedTensors part = with_context(
        [&] { return shard.first.string(); },
        [&] { return read_shard(index_file.parent_path() / shard.first, shard.second, access); });
    tensors.insert(tensors.end(), part.begin(), part.end());
  }
  return tensors;
}

void write_safetensors(ByteSink out, const NamedTensors& tensors) {
  // Widest first, so that every array is aligned for readers that map the file.
  std::vector<const NamedTensor*> order;
  for (const NamedTensor& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const NamedTensor* entry) { return size_of(entry->value.dtype()); });
  // Loaders ask whose conventions the arrays follow. They are dense and row-major, as PyTorch's.
  std::string header = fmt::format(R"({{"{}":{{"format":"pt"}})", metadata_key);
  std::set<std::string_view> names{"", metadata_key};
  std::size_t end = 0;
  for (const NamedTensor* entry : order) {
    require(names.insert(entry->name).second,
            "safetensors needs a name of its own for each array, and '{}' is not one", entry->name);
    const TensorSpec spec = entry->value.spec();
    std::string extents;
    for (const std::int64_t extent : spec.shape) {
      extents += fmt::format("{}{}", extents.empty() ? "" : ",", extent);
    }
    header += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          json_string(entry->name), stored_type_of(spec.dtype).safetensors_code,
                          extents, end, end + spec.num_bytes());
    end += spec.num_bytes();
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  put<std::uint64_t>(out, header.size());
  out(header);
  for (const NamedTensor* entry : order) put_elements(out, entry->value);
}

}  // namespace parton
