// Lets Python tests drive a tokenizer: tokenize FILE_OR_FOLDER
// Each line of input is a JSON text or conversation, and gets a line of JSON with the results.
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <parton/error.h>
#include <parton/tokenizer.h>

namespace {

using nlohmann::json;
using namespace parton::data;

json results_for_text(const Tokenizer& tokenizer, const std::string& text) {
  const TokenIds ids = tokenizer.encode(text);
  return {{"ids", ids},
          {"plain_ids",
           tokenizer.encode(text, {.add_special_tokens = false, .match_special_tokens = false})},
          {"decoded", tokenizer.decode(ids)},
          {"decoded_with_special", tokenizer.decode(ids, false)}};
}

json ids_for_chat(const char* folder, const Tokenizer& tokenizer, const json& conversation) {
  std::vector<ChatMessage> messages;
  for (const json& message : conversation)
    messages.push_back({message["role"], message["content"]});
  const auto chat = ChatTemplate::load(folder, tokenizer);
  return chat ? json(chat->encode(messages)) : json();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw parton::Error("usage: tokenize FILE_OR_FOLDER");
  const Tokenizer tokenizer(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    std::cout << (request.is_string() ? results_for_text(tokenizer, request)
                                      : ids_for_chat(argv[1], tokenizer, request))
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
