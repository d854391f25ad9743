// What a picture of a graph shows, whatever it is drawn with.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <parton/profiler.h>
#include <parton/symbol.h>

namespace parton::cli {

struct Picture {
  static constexpr int outside = -1;

  /// A subgraph.
  struct Box {
    std::string name;
    std::string backend;
    int parent;
  };
  /// An input, an operator or an output. Weights are not drawn, but listed by their readers.
  struct Item {
    std::string name;
    std::string op{};  ///< Empty for an input or an output.
    int box = outside;
    std::vector<std::string> specs{};  ///< Of its results, where they are known.
    std::vector<std::string> weights{};
    Options attrs{};
    std::string block{};
    std::vector<std::string> reasons{};  ///< Why each backend left it out.
    int kernel = -1;                     ///< The row of the profile that covers it.
  };

  /// Whether its kernel is named after it. Only that item shows the kernel's time.
  bool leads_kernel(const Item& item) const {
    return item.kernel >= 0 && kernels[item.kernel].name == item.name;
  }

  std::string title;
  std::vector<Box> boxes{};  ///< Each after its parent.
  std::vector<Item> items{};
  std::set<std::pair<int, int>> arrows{};
  std::vector<profiler::Row> kernels{};
};

/// By node name.
using Reasons = std::map<std::string, std::vector<std::string>>;

/// `inputs` names the variables that are no weights.
Picture picture_of(std::string title, const Symbol& graph, const std::set<std::string>& inputs,
                   const Reasons& reasons, std::vector<profiler::Row> kernels);

/// A light colour of the backend's own, such as "#dbeafe".
std::string colour_of(const Picture& picture, const std::string& backend);
/// Such as "0.42 ms, 3.1%".
std::string time_of(const profiler::Row& kernel);

/// In the last two, the element of item 7 has the id "n7".
std::string to_dot(const Picture& picture);
std::string to_svg(const Picture& picture);
std::string to_html(const Picture& picture);

}  // namespace parton::cli
