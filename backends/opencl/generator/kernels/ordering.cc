#include "generator/kernels/ordering.h"

#include <algorithm>

namespace parton::opencl {
namespace {

// A pass of a merge sort, which joins `ways` sorted runs. Each element finds its new place by a
// binary search in each of those runs.
struct Merge {
  Expr keys;
  Expr order;
  Index count;
  Index extent;
  Index run;
  Index ways;

  Index operator()(Source& source) const {
    source.argument("extent", extent);
    source.argument("run", run);
    source.argument("span", std::min(extent, run * ways));
    // The position in the line, and the key, of whatever is at `slot` of the present order.
    const auto entry_at = [&](const std::string& slot) {
      const std::string k = source.evaluate(order, {{"line", count}, {slot, extent}});
      return std::pair(k, source.evaluate(keys, {{"line", count}, {k, extent}}));
    };
    return source.for_each_index([&] {
      source.write(R"(
          const int line = index / extent, slot = index % extent;
          const int first = slot - slot % span, last = first + min(span, extent - first);
          int place = line * extent + first;)");
      const auto own = entry_at("slot");
      source.block("for (int begin = first, end; begin < last; begin = end)", [&] {
        source.write("end = begin + min(run, last - begin);\nint low = begin, high = end;");
        source.block("while (low < high)", [&] {
          source.write("const int middle = low + (high - low) / 2;");
          const auto other = entry_at("middle");
          source.write(R"(
              if ($0 < $1 || ($0 == $1 && $2 < $3)) low = middle + 1;
              else high = middle;)",
                       other.second, own.second, other.first, own.first);
        });
        source.write("place += low - begin;");
      });
      source.finish("place", {own.first});
    });
  }
};

// Each element of the result looks up its updates among the sorted targets. It gives whether there
// are any, and their sum or the last of them.
struct Collection {
  Scatter scatter;
  Expr order;

  Index operator()(Source& source) const {
    const Extents shape{scatter.outer, scatter.extent, scatter.inner};
    const auto coordinate = [&](const Extents& strides) {
      return source.evaluate(position(Layout::strided(shape, strides)),
                             {{"index", product_of(shape)}});
    };
    const auto update_at = [&](const char* slot) {
      return source.evaluate(order, {{slot, scatter.count}});
    };
    const auto target_at = [&](const char* slot) {
      return source.evaluate(scatter.targets, {{update_at(slot), scatter.count}});
    };
    source.argument("updates", scatter.count);
    return source.for_each_index([&] {
      const std::string outer = coordinate({1, 0, 0});
      const std::string row = coordinate({0, 1, 0});
      const std::string inner = coordinate({0, 0, 1});
      source.write("int low = 0, high = updates;\nuchar is_hit = 0;");
      source.block("while (low < high)", [&] {
        source.write("const int middle = low + (high - low) / 2;");
        source.write("if ($0 < $1) low = middle + 1;\nelse high = middle;", target_at("middle"),
                     row);
      });
      const DType dtype = scatter.x->dtype;
      const Total total(source, "total", "add", dtype, scatter.adds && dtype == DType::float32);
      source.block("for (int slot = low; slot < updates; ++slot)", [&] {
        source.write("if ($0 != $1) break;\nis_hit = 1;", target_at("slot"), row);
        const std::string update = source.evaluate(
            scatter.updates,
            {{outer, scatter.outer}, {update_at("slot"), scatter.count}, {inner, scatter.inner}});
        scatter.adds ? total.add(update) : source.write("total = $0;", update);
      });
      source.finish("index", {"is_hit", "total"});
    });
  }
};

}  // namespace

Expr sorted_order(Schedule& schedule, const Lines& keys) {
  const Index size = keys.count * keys.extent;
  Expr order = position(Layout::strided({keys.count, keys.extent}, {0, 1}));
  for (Index run = 1; run < keys.extent;) {
    // A run of one element takes one comparison, so the first pass can join many.
    const Index ways = run == 1 ? 128 : 8;
    const Expr dense = schedule.stored(keys.terms, size);
    order = schedule.add({"merge sort",
                          size,
                          {dense, order},
                          Merge{dense, order, keys.count, keys.extent, run, ways}},
                         {DType::int32})[0];
    run *= ways;
  }
  return order;
}

Expr scattered(Schedule& schedule, const Scatter& scatter) {
  Scatter ready = scatter;
  ready.targets = schedule.stored(scatter.targets, scatter.count);
  ready.updates = schedule.view(
      scatter.updates, View::transposed({scatter.outer, scatter.count, scatter.inner}, {0, 1, 2}));
  const Expr order = sorted_order(schedule, {ready.targets, 1, scatter.count});
  const std::vector<Expr> found = schedule.add({"scatter",
                                                scatter.outer * scatter.extent * scatter.inner,
                                                {ready.targets, ready.updates, order},
                                                Collection{ready, order}},
                                               {DType::boolean, scatter.x->dtype});
  const Expr updated = scatter.adds ? call("add", {scatter.x, found[1]}) : found[1];
  return call("select", {found[0], updated, scatter.x});
}

}  // namespace parton::opencl
