// The decoders with random weights that Transformers made, and its answers.
#pragma once

#include "support/support.h"

namespace parton::test {

struct TinyDecoder {
  explicit TinyDecoder(const std::string& name)
      : folder(fixture("transformers/" + name)), net(zoo::Decoder::from_folder(folder)) {
    for (const auto& [key, value] : load_tensors(folder / "answers.npz")) answers[key] = value;
  }

  Tensor ids(int begin, int end) const { return slice_axis(answers.at("ids"), 1, begin, end); }
  /// Those after the token at that position.
  Tensor logits(int position, const std::string& key = "logits") const {
    return flatten(slice_axis(answers.at(key), 1, position, position + 1));
  }

  std::filesystem::path folder;
  zoo::Decoder net;
  TensorMap answers;
};

}  // namespace parton::test
