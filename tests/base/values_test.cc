#include <algorithm>
#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("shapes index from both ends and refuse what they cannot hold", "[base]") {
  const Shape shape{2, 3, 4};
  CHECK(shape[-1] == 4);
  CHECK(shape.num_elements() == 24);
  CHECK(shape.slice(1) == Shape{3, 4});
  CHECK(row_major_strides(shape) == Shape{12, 4, 1});
  CHECK(Shape().num_elements() == 1);
  CHECK(Shape{2, 0}.num_elements() == 0);
  CHECK(to_string(Shape{5}) == "(5,)");
  CHECK_ERROR(shape[3], says("(2, 3, 4) has no axis 3"));
  CHECK_ERROR((Shape{2, -1}.num_elements()), says("not fully known"));
  CHECK_ERROR(Shape::filled(4, std::int64_t{1} << 40).num_elements(), says("too large"));
  CHECK_ERROR(Shape::filled(13, 1), says("at most 12 axes"));
}

TEST_CASE("options are spelled and read as MXNet does it", "[base]") {
  const Options given{
      {"flag", true}, {"count", 3}, {"rate", 0.1}, {"kernel", Shape{3, 3}}, {"name", "x"}};
  CHECK(to_string(given) == "count=3, flag=True, kernel=(3, 3), name=x, rate=0.1");
  CHECK(given.get("missing", 7) == 7);
  CHECK(given.get("name", "") == "x");

  const Options read{{"a", "(3L, 4L)"}, {"b", "[3,4]"}, {"c", "3"},
                     {"d", "TRUE"},     {"e", "1e-45"}, {"f", "None"}};
  CHECK(read.get<Shape>("a") == Shape{3, 4});
  CHECK(read.get<Shape>("b") == Shape{3, 4});
  CHECK(read.get<Shape>("c") == Shape{3});
  CHECK(read.get<bool>("d"));
  CHECK(read.get<float>("e") == std::numeric_limits<float>::denorm_min());
  CHECK(!read.get<std::optional<int>>("f"));
  CHECK_ERROR(read.get<int>("d"), says("'d' is 'TRUE', but must be an integer"));
  CHECK_ERROR((Options{{"n", 300}}.get<std::uint8_t>("n")), says("from 0 to 255"));
  CHECK_ERROR((Options{{"n", 1}, {"n", 2}}), says("twice"));
}

TEST_CASE("16-bit floats round to nearest even", "[base]") {
  const auto through = [](DType dtype, const Floats& values) {
    return cast(vector_of(values), dtype).to_vector();
  };
  CHECK(through(DType::float16, {2049, 2051, 65519, 65520, 0x1p-24F, 0x1p-25F, -0.5F}) ==
        Floats{2048, 2052, 65504, INFINITY, 0x1p-24F, 0, -0.5F});
  CHECK(through(DType::bfloat16, {257, 259, -INFINITY}) == Floats{256, 260, -INFINITY});
  CHECK(std::isnan(through(DType::float16, {NAN})[0]));
  CHECK(std::isnan(through(DType::bfloat16, {NAN})[0]));
}

TEST_CASE("every 16-bit float survives a round trip through float32", "[base]") {
  // The bits of infinity, above which the magnitudes are NaN.
  const auto [dtype, infinity] =
      GENERATE(std::pair(DType::float16, 0x7C00), std::pair(DType::bfloat16, 0x7F80));
  std::vector<std::uint16_t> all;
  for (int magnitude = 0; magnitude <= infinity; ++magnitude) {
    for (const int sign : {0, 0x8000}) all.push_back(static_cast<std::uint16_t>(sign | magnitude));
  }
  Floats wide(all.size());
  std::vector<std::uint16_t> again(all.size());
  convert_elements(all.data(), dtype, wide.data(), DType::float32, std::ssize(all));
  convert_elements(wide.data(), DType::float32, again.data(), dtype, std::ssize(all));
  CHECK(std::ranges::equal(again, all));
  CHECK(wide.back() == -INFINITY);
}

TEST_CASE("buffers share an arena only when their lifetimes are apart", "[base]") {
  random::seed(1);
  const Floats draws = random::uniform({900}).to_vector();
  std::vector<BufferLifetime> buffers;
  for (std::size_t i = 0; i < draws.size(); i += 3) {
    const auto first = static_cast<int>(draws[i] * 200);
    buffers.push_back({static_cast<std::size_t>(draws[i + 1] * 5000) + 1, first,
                       first + static_cast<int>(draws[i + 2] * 10)});
  }
  const ArenaLayout layout = plan_arena(buffers);
  int clashes = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    CHECK(layout.offsets[i] % memory_alignment == 0);
    CHECK(layout.offsets[i] + buffers[i].bytes <= layout.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      const bool together =
          buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
      const bool overlap = layout.offsets[i] < layout.offsets[j] + buffers[j].bytes &&
                           layout.offsets[j] < layout.offsets[i] + buffers[i].bytes;
      clashes += together && overlap ? 1 : 0;
    }
  }
  CHECK(clashes == 0);
  CHECK(plan_arena(std::vector<BufferLifetime>{{64, 0, 1}, {64, 1, 2}, {64, 2, 3}}).bytes == 128);
}

int twice(int value) { return 2 * value; }

TEST_CASE("a FunctionRef takes a plain function", "[base]") {
  const auto apply = [](FunctionRef<int(int)> function) { return function(4); };
  CHECK(apply(twice) == 8);
  CHECK(apply(&twice) == 8);
}

TEST_CASE("swapped letters count as one slip", "[base]") {
  CHECK(suggest("hup", {"onednn", "hpu"}) == "; did you mean 'hpu'?");
  CHECK(suggest("tpx", {"onednn", "hpu"}).empty());
}

}  // namespace
}  // namespace parton::test
