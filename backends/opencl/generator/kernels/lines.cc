#include "generator/kernels/lines.h"

#include <algorithm>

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

// Three passes, as in the lowering of `core.moments`: a mean that cannot overflow, its correction,
// and squares in a unit in which they neither overflow nor vanish.
void write_moments(Source& source, const Team& team, float epsilon) {
  source.argument("epsilon", Scalar::of(epsilon));
  source.write("const float share = 1.0f / extent;");
  const Total guess = team.total("guess", "add");
  team.for_each_term([&](const std::string& x) { guess.add(x + " * share"); });
  team.combine(guess);

  const Total offsets = team.total("offsets", "add");
  const Total farthest = team.total("farthest", "maximum");
  team.for_each_term([&](const std::string& x) {
    source.write("const float offset = $0 - guess;", x);
    offsets.add("offset");
    farthest.add("fabs(offset)");
  });
  team.combine(offsets);
  team.combine(farthest);
  source.write(R"(
      const float correction = finite_or_zero(offsets / extent);
      const float unit = fmax(farthest, fmax(sqrt(fabs(epsilon)), FLT_MIN));)");

  const Total squares = team.total("squares", "add");
  team.for_each_term([&](const std::string& x) {
    source.write("const float scaled = ($0 - guess - correction) / unit;", x);
    squares.add("scaled * scaled");
  });
  team.combine(squares);
  source.write(R"(
      const float mean = guess + correction, spread = squares / extent;
      const float residue = finite_or_zero(correction - (mean - guess));
      const float variance = spread * unit * unit;
      const float inverse = 1 / sqrt(spread + epsilon / unit / unit) / unit;)");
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
          viewed(position(Layout::dense(product_of(shape))), view)};
}

Expr reduce(Schedule& schedule, const Lines& lines, std::string_view function) {
  if (lines.extent == 1) return lines.terms;
  const Teams teams = Teams::of(lines, schedule.target(), true);
  const auto work = [function](Source& /*source*/, const Team& team) {
    const Total total = team.total("total", function);
    team.for_each_term([&](const std::string& x) { total.add(x); });
    team.combine(total);
    team.finish_line({total.name()});
  };
  const Expr partial =
      schedule.add(team_step("reduction", teams.parts * lines.count, lines, teams, work),
                   {lines.terms->dtype})[0];
  return reduce(schedule, lines_along(schedule, partial, {teams.parts, lines.count}, {0}),
                function);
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
  const auto work = [epsilon](Source& source, const Team& team) {
    write_moments(source, team, epsilon);
    team.finish_line({"mean", "residue", "variance", "inverse"});
  };
  return schedule.add(
      team_step("moments", lines.count, lines, Teams::of(lines, schedule.target()), work),
      std::vector(4, DType::float32));
}

Expr standardized(Schedule& schedule, const Lines& lines, float epsilon) {
  return for_each_element(schedule, "layer norm", lines, [=](Source& source, const Team& team) {
    write_moments(source, team, epsilon);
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
      source.write(R"(
          local $0 stretches[$1];
          stretches[item] = own;
          barrier(CLK_LOCAL_MEM_FENCE);)",
                   type_name(own.dtype()), source.group_size());
      source.block("for (int back = lane; back > 0; --back)",
                   [&] { running.add("stretches[item - back * spacing]"); });
    }
    team.for_each_term(over_stretch, [&](const std::string& x) {
      running.add(x);
      team.finish_element("running");
    });
  });
}

}  // namespace parton::opencl
