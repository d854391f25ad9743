#include "formats/safetensors.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/json.h"

namespace parton {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

struct Entry {
  std::string name;
  const StoredType* type = nullptr;
  Shape shape{};
  std::pair<std::int64_t, std::int64_t> offsets{};
};

Entry read_entry(const std::string& name, const Json& json) {
  const std::string code = text_of(member(json, "dtype", Json::value_t::string));
  Entry entry{name, find_stored_type(&StoredType::safetensors_code, code)};
  require(entry.type != nullptr, "its element type '{}' is not supported; save it as F32", code);
  for (const Json& extent : member(json, "shape", Json::value_t::array)) {
    entry.shape.push_back(integer_in(extent));
  }
  const Json& offsets = member(json, "data_offsets", Json::value_t::array);
  require(offsets.size() == 2, "it has {} data_offsets, expected 2", offsets.size());
  const auto [begin, end] = entry.offsets = {integer_in(offsets[0]), integer_in(offsets[1])};
  const std::size_t bytes = entry.shape.num_elements() * entry.type->bytes;
  require(begin >= 0 && end >= begin && std::cmp_equal(end - begin, bytes),
          "it reaches from offset {} to {}, but {} {} takes {} bytes", begin, end, code,
          entry.shape, bytes);
  return entry;
}

std::vector<Entry> read_header(ByteReader& in) {
  const auto length = in.read<std::uint64_t>("the header");
  in.expect(length, "the header");
  require(length <= max_json_bytes, "its header is longer than the limit of {} bytes",
          +max_json_bytes);
  const Json header = JsonParser().parse(in.read_text(length, "the header"));
  require(header.is_object(), "its header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) continue;
    entries.push_back(with_context([&] { return fmt::format("array '{}'", item.key()); },
                                   [&] { return read_entry(item.key(), item.value()); }));
  }
  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  return entries;
}

}  // namespace

NamedTensors read_safetensors(ByteReader& in) {
  NamedTensors tensors;
  std::int64_t position = 0;
  // The format allows no gaps and no overlaps, which also bounds the memory by the file's size.
  for (const Entry& entry : read_header(in)) {
    with_context([&] { return fmt::format("array '{}'", entry.name); },
                 [&] {
                   require(entry.offsets.first == position,
                           "it starts at offset {}, but those before it end at {}",
                           entry.offsets.first, position);
                   tensors.push_back({entry.name, read_elements(in, entry.shape, *entry.type)});
                 });
    position = entry.offsets.second;
  }
  require(in.remaining() == 0, "its last {} bytes belong to no array", in.remaining());
  return tensors;
}

void write_safetensors(ByteSink out, const NamedTensors& tensors) {
  // Widest first, so that every array is aligned for readers that map the file.
  std::vector<const NamedTensor*> order;
  for (const NamedTensor& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const NamedTensor* entry) { return size_of(entry->value.dtype()); });
  std::string header = "{";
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
    header += fmt::format(R"({}{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          header.size() > 1 ? "," : "", json_string(entry->name),
                          stored_type_of(spec.dtype).safetensors_code, extents, end,
                          end + spec.num_bytes());
    end += spec.num_bytes();
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  put<std::uint64_t>(out, header.size());
  out(header);
  for (const NamedTensor* entry : order) put_elements(out, entry->value);
}

}  // namespace parton
