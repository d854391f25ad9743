#include <thread>

#include "support/support.h"

namespace parton::test {
namespace {

struct Cache {
  std::string get(const std::string& key) {
    return remember(key, [&] {
      ++searches;
      return std::string("value\0of\n", 9) + key;
    });
  }

  TempFolder folder;
  Environment variable{"PARTON_RECIPE_CACHE", (folder / "").string()};
  std::atomic<int> searches = 0;
};

TEST_CASE("the disk cache keeps what was found, and rebuilds a damaged entry", "[cache]") {
  Cache cache;
  const std::string value = cache.get("a");
  CHECK(cache.get("a") == value);
  CHECK(cache.searches == 1);

  const std::filesystem::path file = cache.folder / cache.folder.files().at(0);
  const std::string whole = read_file(file);
  CHECK_THAT(whole, says(version()));
  std::string flipped = whole;
  flipped.back() ^= 1;
  cache.get("b");
  const Strings both = cache.folder.files();
  const std::string other = read_file(cache.folder / both[both[0] == file.filename() ? 1 : 0]);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, whole.size() - 1), flipped, other}) {
    write_file(file, damaged);
    const int before = cache.searches;
    CHECK(cache.get("a") == value);
    CHECK(cache.searches == before + 1);
    CHECK(read_file(file) == whole);
  }
}

TEST_CASE("the disk cache stays under its limit, and removes only its own files",
          "[cache][threads]") {
  Cache cache;
  const Environment limit("PARTON_RECIPE_CACHE_MB", "0.125");
  write_file(cache.folder / "notes.txt", "mine");
  std::vector<std::jthread> writers(4);
  for (std::jthread& writer : writers) {
    writer = std::jthread([&] {
      for (int key = 0; key < 100; ++key) cache.get(std::to_string(key));
    });
  }
  writers.clear();
  CHECK(cache.folder.files().size() <= 32 + 1);
  CHECK(cache.folder.files().size() > 16);
  CHECK(read_file(cache.folder / "notes.txt") == "mine");
}

TEST_CASE("a folder that cannot be written costs one warning", "[cache]") {
  Cache cache;
  write_file(cache.folder / "file", "");
  const Environment blocked("PARTON_RECIPE_CACHE", (cache.folder / "file" / "cache").string());
  const Warnings warnings;
  CHECK(cache.get("a") == cache.get("a"));
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("PARTON_RECIPE_CACHE"));
}

TEST_CASE("planning a graph writes nothing to the disk cache", "[cache]") {
  const Cache cache;
  Fn net([](const Tensor& x) { return sum(exp(x) * sin(x)); });
  net.hybridize();
  CHECK(net(zeros({7})).item() == 0);
  CHECK(cache.folder.files().empty());
}

}  // namespace
}  // namespace parton::test
