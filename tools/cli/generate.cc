// The generate command.
#include <chrono>
#include <fstream>
#include <iostream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <parton/decoder.h>
#include <parton/error.h>
#include <parton/tokenizer.h>

#include "commands.h"

namespace parton::cli {
namespace {

struct Request {
  data::TokenIds prompt;
  GenerateOptions options;
};

std::optional<data::ChatTemplate> chat_template(const Arguments& arguments,
                                                const data::Tokenizer& tokenizer) try {
  return arguments.raw ? std::nullopt : data::ChatTemplate::load(arguments.model, tokenizer);
} catch (const Error& error) {
  throw Error(fmt::format("{}; --raw takes the prompt as it is", error.what()));
}

Request make_request(const Arguments& arguments, const data::Tokenizer& tokenizer,
                     std::int64_t max_length) {
  Request request{{}, arguments.generation};
  request.options.end_tokens = read_end_tokens(arguments.model);
  if (const std::optional<data::ChatTemplate> chat = chat_template(arguments, tokenizer)) {
    std::vector<data::ChatMessage> messages{{"user", arguments.prompt}};
    if (arguments.system_message)
      messages.insert(messages.begin(), {"system", *arguments.system_message});
    request.prompt = chat->encode(messages);
    request.options.end_tokens.push_back(chat->end_of_turn());
  } else if (arguments.system_message) {
    throw UsageError("--system needs a chat template, and this model has none");
  } else {
    request.prompt = tokenizer.encode(arguments.prompt);
  }
  if (arguments.ignore_eos) request.options.end_tokens.clear();
  if (request.prompt.empty()) throw UsageError("--prompt is empty");
  // The last new token is never fed back.
  const std::int64_t room = max_length + 1 - std::ssize(request.prompt);
  if (room < 1) {
    throw Error(fmt::format("the prompt has {} tokens, but the model takes at most {}",
                            request.prompt.size(), max_length));
  }
  request.options.max_tokens = std::min(request.options.max_tokens, room);
  return request;
}

void apply_backends(const Arguments& arguments, zoo::Decoder& model) {
  model.hybridize({.static_alloc = true, .static_shape = true});
  std::vector<BackendCall> backends = arguments.backends;
  // `quantize` only rewrites the graph, so hpu follows it to run the result.
  if (backends.empty() || backends.back().name == "quantize") backends.push_back({"hpu"});
  for (const auto& [name, options] : backends) {
    model.hybridize({.backend = name == "cpu" ? "" : name, .clear = false}, options);
  }
}

// Unlike getrusage(), this leaves out the process that started this one.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024 / 1e6;
}

data::TokenIds stream_text(zoo::Decoder& model, const data::Tokenizer& tokenizer, Request request) {
  data::TextStream text(tokenizer);
  request.options.on_token = [&](std::int64_t token) {
    return !(std::cout << text.push(token) << std::flush).fail();
  };
  data::TokenIds ids = generate(model, request.prompt, request.options);
  std::cout << text.finish() << '\n';
  return ids;
}

data::TokenIds print_measured(zoo::Decoder& model, const data::Tokenizer& tokenizer,
                              Request request) {
  using Clock = std::chrono::steady_clock;
  // The warm-up compiles for the prompt and for a step, with a cache of the same capacity.
  request.options.on_token = [count = 0](std::int64_t /*token*/) mutable { return ++count < 2; };
  generate(model, request.prompt, request.options);
  std::vector<Clock::time_point> times{Clock::now()};
  request.options.on_token = [&](std::int64_t /*token*/) {
    times.push_back(Clock::now());
    return true;
  };
  data::TokenIds ids = generate(model, request.prompt, request.options);
  const auto rate = [](std::size_t tokens, Clock::duration time) -> nlohmann::ordered_json {
    if (tokens == 0) return nullptr;
    return static_cast<double>(tokens) / std::chrono::duration<double>(time).count();
  };
  const nlohmann::ordered_json report{
      {"text", tokenizer.decode(ids)},
      {"prompt_ids", request.prompt},
      {"ids", ids},
      {"prompt_tokens_per_s", rate(request.prompt.size(), times[1] - times[0])},
      {"decode_tokens_per_s", rate(ids.size() - 1, times.back() - times[1])},
      {"peak_mb", peak_megabytes()}};
  std::cout << report.dump() << '\n';
  return ids;
}

}  // namespace

int generate_text(const Arguments& arguments) {
  zoo::Decoder model = zoo::Decoder::from_folder(arguments.model);
  const data::Tokenizer tokenizer(arguments.model);
  const std::int64_t max_length = model.options().max_length;
  const Request request = make_request(arguments, tokenizer, max_length);
  apply_backends(arguments, model);
  const auto count =
      std::ssize((arguments.json ? print_measured : stream_text)(model, tokenizer, request));
  if (count == request.options.max_tokens && count < arguments.generation.max_tokens) {
    std::cerr << "parton: the text has reached the model's limit of " << max_length << " tokens\n";
  }
  return 0;
}

}  // namespace parton::cli
