// Changing what a graph's inputs and outputs are called.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <parton/symbol.h>

namespace parton {

/// `new_names` maps present names to new ones. Throws if two variables would share a name.
Symbol with_input_names(const Symbol& graph, const std::map<std::string, std::string>& new_names);

/// Each output comes from a `_copy` node of its name, which no other node has.
Symbol with_output_names(const Symbol& graph, const std::vector<std::string>& names);

}  // namespace parton
