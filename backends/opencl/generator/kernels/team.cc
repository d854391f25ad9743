#include "generator/kernels/team.h"

#include <algorithm>
#include <utility>

namespace parton::opencl {
namespace {

const char* identity_of(std::string_view function, DType dtype) {
  if (function == "add") return "0";
  if (function == "multiply") return "1";
  const bool is_lowest = function == "maximum";
  switch (dtype) {
    case DType::float32: return is_lowest ? "-INFINITY" : "INFINITY";
    case DType::int64: return is_lowest ? "LONG_MIN" : "LONG_MAX";
    case DType::int32: return is_lowest ? "INT_MIN" : "INT_MAX";
    case DType::int8: return is_lowest ? "CHAR_MIN" : "CHAR_MAX";
    default: return is_lowest ? "0" : "UCHAR_MAX";
  }
}

}  // namespace

Total::Total(Source& source, std::string name, std::string_view function, DType dtype, bool is_wide)
    : source_(source),
      variables_{std::move(name)},
      function_(*find_function(function)),
      dtype_(dtype) {
  if (is_wide) variables_.push_back(variables_[0] + "_low");
  for (const std::string& variable : variables_) {
    source_.write("$0 $1 = $2;", type_name(dtype), variable, identity_of(function, dtype));
  }
}

void Total::add(const std::string& value) const {
  const std::string& name = variables_[0];
  if (variables_.size() > 1) return source_.write("add_wide(&$0, &$0_low, $1, 0);", name, value);
  source_.write("$0 = $1;", name, function_.spelled(dtype_, {name, value}));
}

void Total::declare_shared() const {
  for (const std::string& variable : variables_) {
    source_.write("local $0 shared_$1[$2];", type_name(dtype_), variable, source_.group_size());
  }
}

void Total::share() const {
  for (const std::string& variable : variables_) source_.write("shared_$0[item] = $0;", variable);
}

void Total::add_shared(const Total& other, const std::string& item) const {
  if (variables_.size() == 1) return add(filled("shared_$0[$1]", other.variables_[0], item));
  source_.write("add_wide(&$0, &$0_low, shared_$1[$2], shared_$1_low[$2]);", variables_[0],
                other.variables_[0], item);
}

void Total::take_shared(const std::string& item) const {
  for (const std::string& variable : variables_)
    source_.write("$0 = shared_$0[$1];", variable, item);
}

Teams Teams::of(const Lines& lines, const Target& target, bool may_cut) {
  // Below this many terms, a line spans few cache lines, and a tree costs more than it saves.
  constexpr Index short_line = 32;
  constexpr Index terms_per_lane = 8;
  constexpr Index terms_per_lane_of_a_part = 64;
  constexpr Index coalesced_lines = 32;

  const Index size = target.group_size;
  const bool is_contiguous = runs_along_last(lines.terms, {lines.count, lines.extent});
  Teams teams;
  const auto gains_from_more_lanes = [&] {
    if (lines.extent < short_line || 2 * teams.lanes * terms_per_lane > lines.extent) return false;
    return is_contiguous || (lines.count * teams.lanes < target.enough_groups() * size &&
                             size / (2 * teams.lanes) >= std::min(lines.count, coalesced_lines));
  };
  while (teams.lanes < size && gains_from_more_lanes()) teams.lanes *= 2;
  teams.spacing = is_contiguous ? 1 : size / teams.lanes;
  const Index teams_per_group = size / teams.lanes;
  if (may_cut) {
    teams.parts =
        std::max<Index>(1, std::min(target.enough_groups() * teams_per_group / lines.count,
                                    lines.extent / (teams.lanes * terms_per_lane_of_a_part)));
  }
  teams.groups = divide_up(lines.count * teams.parts, teams_per_group);
  return teams;
}

Team::Team(Source& source, const Lines& lines, const Teams& teams)
    : source_(source), lines_(lines), teams_(teams) {
  source.argument("lines", lines.count);
  source.argument("extent", lines.extent);
  if (teams.lanes == 1) {
    source.write("const int lanes = 1, lane = 0, team = get_global_id(0);");
  } else {
    source.argument("lanes", teams.lanes);
    source.argument("spacing", teams.spacing);
    source.write(R"(
        const int item = get_local_id(0), lane = item / spacing % lanes;
        const int team = (int)get_group_id(0) * ($0 / lanes) +
                         item / (spacing * lanes) * spacing + item % spacing;)",
                 source.group_size());
  }
  if (teams.parts == 1) {
    source.write(R"(
        const bool has_line = team < lines;
        const int line = team, first = 0, last = has_line ? extent : 0;)");
  } else {
    source.argument("parts", teams.parts);
    source.argument("part_size", divide_up(lines.extent, teams.parts));
    source.write(R"(
        const bool has_line = team < lines * parts;
        const int line = team % lines, first = has_line ? team / lines * part_size : 0;
        const int last = has_line ? min(extent, first + part_size) : 0;)");
  }
}

Total Team::total(std::string name, std::string_view function) const {
  return {source_, std::move(name), function, lines_.terms->dtype,
          function == "add" && lines_.has_wide_sums()};
}

void Team::for_each_term(FunctionRef<void(const std::string&)> body) const {
  for_each_term("for (int k = first + lane; k < last; k += lanes)", body);
}

void Team::for_each_term(const std::string& head,
                         FunctionRef<void(const std::string&)> body) const {
  source_.block(head, [&] { body(source_.evaluate(lines_.terms, at())); });
}

void Team::combine(const Total& total) const {
  if (teams_.lanes == 1) return;
  total.declare_shared();
  total.share();
  source_.write("barrier(CLK_LOCAL_MEM_FENCE);");
  source_.block("for (int reach = lanes / 2; reach > 0; reach /= 2)", [&] {
    source_.block("if (lane < reach)", [&] {
      total.add_shared(total, "item + reach * spacing");
      total.share();
    });
    source_.write("barrier(CLK_LOCAL_MEM_FENCE);");
  });
  total.take_shared("item - lane * spacing");
}

void Team::finish_line(const std::vector<std::string>& results) const {
  source_.block("if (has_line && lane == 0)", [&] { source_.finish("team", results); });
}

void Team::finish_element(const std::string& formula) const {
  source_.write("const $0 result = $1;", type_name(lines_.terms->dtype), formula);
  source_.finish(source_.evaluate(lines_.places, at()), {"result"});
}

}  // namespace parton::opencl
