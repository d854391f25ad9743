// A file for each entry holds a checksum, the whole key and the value. Files appear by renaming, so
// processes need no locks.
#include "partition/disk_cache.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <sstream>

#include <parton/io.h>
#include <parton/recipe.h>
#include <parton/version.h>

#include "base/counters.h"
#include "base/error.h"
#include "base/processors.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder_variable = "PARTON_RECIPE_CACHE";
constexpr const char* limit_variable = "PARTON_RECIPE_CACHE_MB";
constexpr std::string_view entry_extension = ".parton-recipe";

std::string environment(const char* variable) {
  const char* const value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

double limit_bytes() {
  const std::string given = environment(limit_variable);
  const double megabytes =
      given.empty() ? 64 : Options{{limit_variable, given}}.get<double>(limit_variable);
  require(megabytes > 0, "{} is {}, but must be above 0", limit_variable, given);
  return megabytes * (1 << 20);
}

// What a file takes on a typical disk.
double footprint(std::uintmax_t bytes) {
  constexpr std::uintmax_t block = 4096;
  return static_cast<double>(bytes - bytes % block + block);
}

std::string checksum_of(std::string_view text) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(text));
}

std::optional<std::string> read_cache_entry(const fs::path& file, const std::string& header) {
  std::error_code failed;
  if (static_cast<double>(fs::file_size(file, failed)) > limit_bytes() || failed)
    return std::nullopt;
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string text = content.str();
  const std::size_t start = checksum_of("").size();
  if (text.size() < start + header.size() || !text.starts_with(checksum_of(text.substr(start))) ||
      text.compare(start, header.size(), header) != 0) {
    return std::nullopt;
  }
  fs::last_write_time(file, fs::file_time_type::clock::now(), failed);  // It counts as just used.
  return text.substr(start + header.size());
}

// Removes the entries that were used longest ago, and nothing that is not an entry.
void evict_down_to(const fs::path& folder, double limit) {
  struct Entry {
    fs::file_time_type used;
    fs::path file;
    double bytes;
  };
  std::vector<Entry> entries;
  for (const fs::directory_entry& item : fs::directory_iterator(folder)) {
    if (item.path().extension() != entry_extension) continue;
    std::error_code gone;  // Another process may have removed it.
    const Entry entry{item.last_write_time(gone), item.path(), footprint(item.file_size(gone))};
    if (!gone) entries.push_back(entry);
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    std::error_code gone;
    if ((limit -= entry.bytes) < 0) fs::remove(entry.file, gone);
  }
}

void write_cache_entry(const fs::path& file, const std::string& content, double limit) {
  static std::mutex mutex;
  static double allowance = 0;  // What may be written before the folder is measured again.
  static fs::path measured;
  static fs::path unusable;
  const fs::path folder = file.parent_path();
  const std::lock_guard lock(mutex);
  try {
    fs::create_directories(folder);
    save_text(file, checksum_of(content) + content);
    allowance -= footprint(content.size());
    if (allowance >= 0 && folder == measured) return;
    allowance = limit / 16;
    measured = folder;
    evict_down_to(folder, limit - allowance);
  } catch (const std::exception& error) {
    if (std::exchange(unusable, folder) == folder) return;
    warn(fmt::format("{}: nothing is kept for later processes: {}", folder_variable, error.what()));
  }
}

std::string entry_header(std::string_view key) {
  return fmt::format("\nParton {}\n{}\n{}:{}\n", version(), processor_identity(), key.size(), key);
}

fs::path entry_file(const std::string& header) {
  return fs::path(environment(folder_variable)) / (checksum_of(header) += entry_extension);
}

}  // namespace

bool disk_cache::is_on() { return !environment(folder_variable).empty(); }

std::optional<std::string> disk_cache::find(std::string_view key) {
  if (!is_on()) return std::nullopt;
  const std::string header = entry_header(key);
  std::optional<std::string> value = read_cache_entry(entry_file(header), header);
  if (value) ++counters.disk_cache_hits;
  return value;
}

void disk_cache::store(std::string_view key, const std::string& value) {
  if (!is_on()) return;
  ++counters.disk_cache_misses;
  const std::string header = entry_header(key);
  write_cache_entry(entry_file(header), header + value, limit_bytes());
}

std::string remember(std::string_view key, FunctionRef<std::string()> find) {
  if (std::optional<std::string> value = disk_cache::find(key)) return std::move(*value);
  std::string value = find();
  disk_cache::store(key, value);
  return value;
}

}  // namespace parton
