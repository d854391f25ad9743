// Translating between a file's names for arrays and a block's paths.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <parton/visibility.h>

namespace parton {

/// Rules that work in both directions, so one map serves loading and saving. A `*` stands for one
/// whole part between dots, and a `**` for one or more. The stars of a rule's two sides correspond
/// in order:
///
///     NameMap names{{"encoder.layer.*.dense.*", "layers.*.*"}, {"position_ids", ""}};
///
/// The first rule that matches applies, and a name that none matches stays as it is. An empty side
/// leaves the array out.
class PARTON_API NameMap {
 public:
  /// The names of the same arrays in a file and in a block.
  struct Rule {
    std::string in_file;
    std::string in_block;
  };

  /// With no rules, every name stays as it is. Rules are checked as by add().
  NameMap() = default;
  NameMap(std::initializer_list<Rule> rules);

  /// Appends a rule. Earlier rules take precedence. Throws if the two sides have different stars,
  /// if a star is not a whole part, or if a side has more than one `**`.
  NameMap& add(std::string in_file, std::string in_block);

  /// Translate a name in either direction. They return an empty name for an array that is left out.
  std::string to_block(std::string_view name) const;
  std::string to_file(std::string_view path) const;

 private:
  std::vector<Rule> rules_;
};

}  // namespace parton
