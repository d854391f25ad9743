#include "formats/onnx/export/open_axes.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "graph/analysis.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::onnx::exporting {
namespace {

using AxisPlace = OpenAxis::Place;
using AxisPlaces = std::vector<AxisPlace>;

constexpr Index far_extent = 1'000'003;
constexpr std::size_t num_typical_probes = 8;
// Each subset of the axes that might share an extent costs a pass over the graph.
constexpr std::size_t most_partners_in_subsets = 5;

Symbol inferred_with(const Symbol& graph, const OpenAxes& axes, const Integers& extents) {
  std::vector<GraphInput> inputs = inputs_of(graph);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (const auto [variable, axis] : axes[i].places) {
      inputs[variable].spec.shape[axis] = extents[i];
    }
  }
  return graph.infer_all(inputs);
}

// Beyond every bound that an operator has, such as the end of a slice. Those from 2^31 - 1 on
// stand for no bound.
Index beyond_all_bounds(const Symbol& graph) {
  Index far = far_extent;
  visit_nested(graph, [&](const Node& node) {
    for (const auto& [key, text] : node.attrs()) {
      if (is_hidden_key(key)) continue;
      for (const std::string_view item : tuple_items(text)) {
        const Index number = parse_integer(item).value_or(0);
        constexpr Index limit = std::numeric_limits<std::int32_t>::max() - 3;
        if (number > -limit && number < limit) far = std::max(far, std::abs(number) + 3);
      }
    }
  });
  return far;
}

// How many steps the graph's first recurrence takes, or 0.
Index steps_in(const Symbol& graph) {
  const auto found = std::ranges::find_if(graph.nodes(), [](const Node& node) {
    return node.has_specs() && (node.op() == "RNN" || node.op() == "_foreach");
  });
  return found == graph.nodes().end() ? 0 : found->input_specs()[0].shape[0];
}

class AxisSearch {
 public:
  explicit AxisSearch(const ExportedModel& model) : model_(model), graph_(model.graph) {}

  OpenAxes run() {
    list_candidates();
    while (!candidates_.empty()) {
      const AxisPlace place = candidates_.front();
      candidates_.erase(candidates_.begin());
      examine(place);
    }
    const Index far = beyond_all_bounds(graph_);
    for (OpenAxis& axis : axes_) find_range(axis, far);
    // A narrow range is what the strides before a dense layer leave, and no open axis.
    std::erase_if(axes_, [](const OpenAxis& axis) {
      return !axis.is_counted && axis.has_limit && axis.most < 4 * axis.least;
    });
    for (OpenAxis& axis : axes_) {
      if (axis.name.empty()) axis.name = new_name_for(axis);
    }
    return axes_;
  }

 private:
  const Node& variable(std::size_t position) const {
    return graph_.node(graph_.inputs()[position]);
  }
  const Shape& shape_at(AxisPlace place) const {
    return variable(place.variable).output_specs()[0].shape;
  }
  Index sample_at(AxisPlace place) const { return shape_at(place)[place.axis]; }
  bool is_counted(AxisPlace place) const { return model_.sources[place.variable].argument < 0; }

  std::string given_name(AxisPlace place) const {
    const std::vector<std::string>& names = model_.sources[place.variable].axis_names;
    return place.axis < std::ssize(names) ? names[place.axis] : "";
  }

  void list_candidates() {
    for (std::size_t i = 0; i < model_.sources.size(); ++i) {
      const Shape& extents = model_.sources[i].extents;
      for (int axis = 0; axis < extents.rank(); ++axis) {
        if (extents[axis] < 0) candidates_.push_back({i, axis});
      }
    }
    std::ranges::stable_sort(candidates_, {}, [&](AxisPlace place) {
      return std::pair(is_counted(place), model_.sources[place.variable].argument);
    });
  }

  bool accepts(const OpenAxes& axes, const Integers& extents) const {
    try {
      inferred_with(graph_, axes, extents);
      return true;
    } catch (const Error&) {
      if (is_out_of_memory()) throw;
      return false;
    }
  }

  // Adds the axis if it can be both longer and shorter than those before it that had its extent.
  bool try_to_add(OpenAxis axis, bool upwards) {
    const auto count = std::ssize(axes_);
    const Index sample = axis.sample;
    const Index first = upwards ? sample + 1 + count : std::max<Index>(sample - 1 - count, 1);
    const Index second = upwards ? sample + std::max<Index>(9 - count, 1) : (sample + 1) / 2;
    if (first == sample) return false;
    axes_.push_back(std::move(axis));
    trials_[0].push_back(first);
    trials_[1].push_back(second);
    if (accepts(axes_, trials_[0]) && accepts(axes_, trials_[1])) return true;
    axes_.pop_back();
    for (Integers& trial : trials_) trial.pop_back();
    return false;
  }

  bool try_to_join(const AxisPlaces& places) {
    for (OpenAxis& axis : axes_) {
      if (axis.sample != sample_at(places[0])) continue;
      axis.places.insert(axis.places.end(), places.begin(), places.end());
      if (accepts(axes_, trials_[0]) && accepts(axes_, trials_[1])) return true;
      axis.places.resize(axis.places.size() - places.size());
    }
    return false;
  }

  // The sets of later axes that might have to share an extent with this one, the smallest first.
  // Those of its name always do, but a file may also give one extent several names.
  std::vector<AxisPlaces> partner_sets(AxisPlace place) const {
    const std::string name = given_name(place);
    AxisPlaces namesakes;
    AxisPlaces alike;
    for (const AxisPlace other : candidates_) {
      if (sample_at(other) != sample_at(place) || is_counted(other)) continue;
      (!name.empty() && given_name(other) == name ? namesakes : alike).push_back(other);
    }
    std::vector<AxisPlaces> sets(std::size_t{1}
                                 << std::min(alike.size(), most_partners_in_subsets));
    for (std::size_t chosen = 0; chosen < sets.size(); ++chosen) {
      for (std::size_t i = 0; i < most_partners_in_subsets; ++i) {
        if (((chosen >> i) & 1) != 0) sets[chosen].push_back(alike[i]);
      }
    }
    if (alike.size() > most_partners_in_subsets) {
      sets.push_back(alike);
      std::erase_if(alike, [&](AxisPlace other) { return other.axis != place.axis; });
      sets.push_back(alike);
    }
    std::ranges::stable_sort(sets, {}, &AxisPlaces::size);
    for (AxisPlaces& set : sets) set.insert(set.end(), namesakes.begin(), namesakes.end());
    return sets;
  }

  void examine(AxisPlace place) {
    if (is_counted(place)) {
      axes_.push_back({.places = {place}, .sample = sample_at(place), .is_counted = true});
      for (Integers& trial : trials_) trial.push_back(sample_at(place));
      return;
    }
    const std::string name = given_name(place);
    const std::vector<AxisPlaces> sets = partner_sets(place);
    for (const bool upwards : {true, false}) {
      for (const AxisPlaces& partners : sets) {
        AxisPlaces places{place};
        places.insert(places.end(), partners.begin(), partners.end());
        if (try_to_add({places, sample_at(place), name}, upwards)) return take(partners);
        if (upwards && &partners == sets.data() && try_to_join(places)) return take(partners);
      }
    }
    if (!name.empty()) take(sets[0]);
  }

  void take(const AxisPlaces& places) {
    std::erase_if(candidates_, [&](AxisPlace candidate) {
      return std::ranges::any_of(places, [&](AxisPlace place) {
        return place.variable == candidate.variable && place.axis == candidate.axis;
      });
    });
  }

  // The last extent on the way from `good` to `bad` that the model takes.
  Index bisect(const OpenAxis& axis, Index good, Index bad) const {
    while (std::abs(bad - good) > 1) {
      const Index middle = (good + bad) / 2;
      (accepts({axis}, {middle}) ? good : bad) = middle;
    }
    return good;
  }

  void find_range(OpenAxis& axis, Index far) const {
    axis.least = accepts({axis}, {1}) ? 1 : bisect(axis, axis.sample, 1);
    const Index beyond = std::max(far, 2 * axis.sample);
    axis.most = accepts({axis}, {beyond}) ? beyond : bisect(axis, axis.sample, beyond);
    axis.has_limit = axis.most < beyond;
  }

  bool is_time(const OpenAxis& axis) const {
    const Index other = axis.sample < axis.most ? axis.sample + 1 : axis.sample - 1;
    return steps_in(graph_) > 0 && accepts({axis}, {other}) &&
           steps_in(inferred_with(graph_, {axis}, {other})) != steps_in(graph_);
  }

  bool is_free(const std::string& name) const {
    return std::ranges::count(axes_, name, &OpenAxis::name) == 0;
  }

  // A recurrent model may have time before batch.
  std::string usual_name_for(const OpenAxis& axis) const {
    const AxisPlace place = axis.places[0];
    if (axis.is_counted) return "kept";
    if (is_time(axis)) return "length";
    if (place.axis == 0 || (place.axis == 1 && is_free("batch") && !is_free("length")))
      return "batch";
    if (shape_at(place).rank() == 4)
      return std::array{"channels", "height", "width"}[place.axis - 1];
    return "length";
  }

  std::string new_name_for(const OpenAxis& axis) const {
    const std::string usual = usual_name_for(axis);
    std::string name = usual;
    for (int number = 2; !is_free(name); ++number) name = fmt::format("{}{}", usual, number);
    return name;
  }

  const ExportedModel& model_;
  const Symbol& graph_;
  AxisPlaces candidates_;
  OpenAxes axes_;
  std::array<Integers, 2> trials_;  // Two choices of the axes' extents that the model takes.
};

// Over the typical probes, an axis meets every remainder of a division by 2, 3, 4, 6 or 8.
Index typical_extent(const OpenAxis& axis, std::size_t position, std::size_t probe) {
  constexpr Index period = 24;
  const Index periods = (probe % 2 == 0 ? 2 : 4) * (2 + axis.sample / period);
  const auto drawn = static_cast<Index>(random_bits(position, probe) % periods);
  const auto remainder = static_cast<Index>((probe + 3 * position) % num_typical_probes);
  // Very short extents are left to the other probes, if the range has room.
  const Index first = std::min(axis.least + (axis.most > 4 * period ? period : 1), axis.most);
  return first + (drawn * period + remainder) % (axis.most - first + 1);
}

}  // namespace

OpenAxes find_open_axes(const ExportedModel& model) { return AxisSearch(model).run(); }

Probes probes_for(const Symbol& graph, const OpenAxes& axes) {
  if (axes.empty()) return {{graph}, 1};
  const auto choice = [&](FunctionRef<Index(const OpenAxis&, std::size_t)> extent_of) {
    Integers extents;
    for (const OpenAxis& axis : axes) extents.push_back(extent_of(axis, extents.size()));
    return extents;
  };
  std::vector<Integers> choices;
  for (std::size_t probe = 0; probe < num_typical_probes; ++probe) {
    choices.push_back(choice(
        [&](const OpenAxis& axis, std::size_t at) { return typical_extent(axis, at, probe); }));
  }
  const auto add = [&](const Integers& extents) {
    if (std::ranges::count(choices, extents) == 0) choices.push_back(extents);
  };
  add(choice([](const OpenAxis& axis, std::size_t) { return std::max(axis.sample, axis.least); }));
  for (const Index above : {0, 1, 2}) {
    add(choice([&](const OpenAxis& axis, std::size_t) {
      return std::min(axis.least + above, axis.most);
    }));
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (const Index end : {axes[i].least, axes[i].most}) {
      Integers extents = choices[0];
      extents[i] = end;
      add(extents);
    }
  }
  Probes probes{{}, num_typical_probes};
  for (const Integers& extents : choices) {
    probes.graphs.push_back(inferred_with(graph, axes, extents));
  }
  return probes;
}

}  // namespace parton::onnx::exporting
