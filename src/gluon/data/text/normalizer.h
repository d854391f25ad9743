// A tokenizer's "normalizer": Unicode's normal forms, case and accents.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace parton::data {

class Normalizer {
 public:
  explicit Normalizer(const Json& settings);

  std::string operator()(std::string_view text) const;

 private:
  std::vector<void (*)(std::u32string&)> steps_;
};

}  // namespace parton::data
