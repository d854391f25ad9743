#include "generator/kernels/lines.h"

#include <algorithm>
#include <bit>

namespace parton::opencl {
namespace {

using TeamWork = std::function<void(Source& source, const Team& team)>;

Step team_step(std::string algorithm, Index count, const Lines& lines, const Teams& teams,
               TeamWork work) {
  return {std::move(algorithm), count, {lines.terms}, [=, work = std::move(work)](Source& source) {
            work(source, Team(source, lines, teams));
            return teams.groups;
          }};
}

Expr for_each_element(Schedule& schedule, std::string algorithm, const Lines& lines,
                      TeamWork work) {
  return schedule.add(team_step(std::move(algorithm), lines.count * lines.extent, lines,
                                Teams::of(lines, schedule.target()), std::move(work)),
                      {lines.terms->dtype})[0];
}

// A power of two, by which terms can be scaled exactly so that their sum cannot overflow.
float overflow_guard(const Lines& lines) {
  return 1.0F / static_cast<float>(std::bit_ceil<std::uint64_t>(lines.extent));
}

// The second pass takes its squares in a unit in which they neither overflow nor vanish.
void write_moments(Source& source, const Team& team, const Lines& lines, float epsilon) {
  source.argument("epsilon", Scalar::of(epsilon));
  source.argument("guard", Scalar::of(overflow_guard(lines)));
  const Total sum = team.total("sum", "add");
  const Total top = team.total("top", "maximum");
  const Total bottom = team.total("bottom", "minimum");
  team.for_each_term([&](const std::string& x) {
    sum.add(x + " * guard");
    top.add(x);
    bottom.add(x);
  });
  for (const Total* total : {&sum, &top, &bottom}) team.combine(*total);
  source.write(R"(
      const float weight = extent * guard, guess = sum / weight;
      const float correction = finite_or_zero((fma(-guess, weight, sum) + sum_low) / weight);
      const float mean = guess + correction, residue = finite_or_zero(correction - (mean - guess));
      const float farthest = fmax(top - mean, mean - bottom);
      const float unit = fmax(farthest, fmax(sqrt(fabs(epsilon)), FLT_MIN));)");

  const Total squares = team.total("squares", "add");
  team.for_each_term([&](const std::string& x) {
    source.write("const float scaled = ($0 - mean - residue) / unit;", x);
    squares.add("scaled * scaled");
  });
  team.combine(squares);
  source.write(R"(
      const float spread = squares / extent, variance = spread * unit * unit;
      const float inverse = 1 / sqrt(spread + epsilon / unit / unit) / unit;)");
}

// The lines that are left when each part has its total. Those of wide sums have both halves.
Lines lines_of_parts(const std::vector<Expr>& totals, Index parts, Index count) {
  const Index halves = std::ssize(totals);
  const View by_line{{parts, count}, {{1, count}, {0, parts}, {View::repeated, halves}}};
  Expr terms = viewed(totals[0], by_line);
  if (halves == 2) {
    const Expr is_low = position(Layout::strided({count * parts, 2}, {0, 1}));
    terms = call("select", {is_low, viewed(totals[1], by_line), terms});
  }
  return {.terms = terms, .count = count, .extent = parts * halves, .may_round = halves == 1};
}

}  // namespace

Lines lines_along(Schedule& schedule, const Expr& x, const Extents& shape,
                  const std::vector<int>& axes) {
  std::vector<int> order;
  Index count = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    order.push_back(axis);
    count *= shape[axis];
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const View view = View::transposed(shape, order);
  return {schedule.view(x, view), count, product_of(shape) / count,
          viewed(position(Layout::dense(product_of(shape))), view), /*may_round=*/false};
}

Expr reduce(Schedule& schedule, const Lines& lines, std::string_view function) {
  if (lines.extent == 1) return lines.terms;
  const Teams teams = Teams::of(lines, schedule.target(), true);
  const bool keeps_low = teams.parts > 1 && function == "add" && lines.has_wide_sums();
  const std::vector<DType> dtypes(keeps_low ? 2 : 1, lines.terms->dtype);
  const auto work = [=](Source& /*source*/, const Team& team) {
    const Total total = team.total("total", function);
    team.for_each_term([&](const std::string& x) { total.add(x); });
    team.combine(total);
    team.finish_line(keeps_low ? total.variables() : std::vector{total.variables()[0]});
  };
  const std::vector<Expr> totals =
      schedule.add(team_step("reduction", teams.parts * lines.count, lines, teams, work), dtypes);
  return reduce(schedule, lines_of_parts(totals, teams.parts, lines.count), function);
}

Expr mean(Schedule& schedule, Lines lines) {
  const float guard = overflow_guard(lines);
  lines.terms = call("multiply", {lines.terms, literal(Scalar::of(guard))});
  return call("divide", {reduce(schedule, lines, "add"),
                         literal(Scalar::of(static_cast<float>(lines.extent) * guard))});
}

Expr first_maximum(Schedule& schedule, const Lines& lines, const Expr& counts) {
  const Expr& x = lines.terms;
  const Extents shape{lines.count, lines.extent};
  const Expr top =
      schedule.view(reduce(schedule, lines, "maximum"), View::broadcast({lines.count, 1}, shape));
  Expr wins = call("or", {call("equal", {x, top}), call("not_equal", {x, x})});
  if (counts) wins = call("and", {wins, counts});
  const Expr k = position(Layout::strided(shape, {0, 1}));
  return reduce(schedule,
                {call("select", {wins, k, index_literal(lines.extent)}), lines.count, lines.extent},
                "minimum");
}

std::vector<Expr> moments(Schedule& schedule, const Lines& lines, float epsilon) {
  const auto work = [=](Source& source, const Team& team) {
    write_moments(source, team, lines, epsilon);
    team.finish_line({"mean", "residue", "variance", "inverse"});
  };
  return schedule.add(
      team_step("moments", lines.count, lines, Teams::of(lines, schedule.target()), work),
      std::vector(4, DType::float32));
}

Expr standardized(Schedule& schedule, const Lines& lines, float epsilon) {
  return for_each_element(schedule, "layer norm", lines, [=](Source& source, const Team& team) {
    write_moments(source, team, lines, epsilon);
    team.for_each_term([&](const std::string& x) {
      team.finish_element(filled("($0 - mean - residue) * inverse", x));
    });
  });
}

Expr softmax(Schedule& schedule, const Lines& lines, bool logarithm) {
  return for_each_element(schedule, "softmax", lines, [=](Source& source, const Team& team) {
    const Total top = team.total("top", "maximum");
    team.for_each_term([&](const std::string& x) { top.add(x); });
    team.combine(top);
    const Total sum = team.total("sum", "add");
    team.for_each_term([&](const std::string& x) { sum.add(filled("exp($0 - top)", x)); });
    team.combine(sum);
    if (logarithm) source.write("const float log_sum = log(sum);");
    team.for_each_term([&](const std::string& x) {
      team.finish_element(filled(logarithm ? "$0 - top - log_sum" : "exp($0 - top) / sum", x));
    });
  });
}

// Each lane sums a stretch of the line, and then goes over it again from the sum of those before.
Expr running_sums(Schedule& schedule, const Lines& lines) {
  const bool has_lanes = Teams::of(lines, schedule.target()).lanes > 1;
  return for_each_element(schedule, "running sums", lines, [=](Source& source, const Team& team) {
    source.write(R"(
        const int stretch = (extent + lanes - 1) / lanes;
        const int begin = lane * stretch, end = min(last, begin + stretch);)");
    const std::string over_stretch = "for (int k = begin; k < end; ++k)";
    const Total running = team.total("running", "add");
    if (has_lanes) {
      const Total own = team.total("own", "add");
      team.for_each_term(over_stretch, [&](const std::string& x) { own.add(x); });
      own.declare_shared();
      own.share();
      source.write("barrier(CLK_LOCAL_MEM_FENCE);");
      source.block("for (int back = lane; back > 0; --back)",
                   [&] { running.add_shared(own, "item - back * spacing"); });
    }
    team.for_each_term(over_stretch, [&](const std::string& x) {
      running.add(x);
      team.finish_element("running");
    });
  });
}

}  // namespace parton::opencl
