// A tokenizer's "post_processor": the tokens that it puts around a single text.
#pragma once

#include <parton/tokenizer.h>

#include "formats/json.h"

namespace parton::data {

struct PostProcessor {
  explicit PostProcessor(const Json& settings);

  TokenIds before;
  TokenIds after;
};

}  // namespace parton::data
