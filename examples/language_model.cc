// Trains a small language model on the bytes of a text file, on hpu, and lets it write.
#include <fstream>
#include <iterator>

#include "pretrained.h"

namespace {

using namespace parton;

constexpr const char* usage = R"(language_model TEXT [--steps 2000] [--prompt WORDS]

TEXT is any file of text. The model continues --prompt, by default the start of that file.)";

constexpr int context = 128;  // The bytes of a sample.
constexpr int batch_size = 8;
constexpr int reports = 10;

std::vector<std::int64_t> ids_of(std::string_view text) {
  std::vector<std::int64_t> ids;
  for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
  return ids;
}

// Samples from random places in the text. Each byte's label is the byte after it.
data::Dataset passages(const std::string& text, std::int64_t count) {
  return {count, [text](std::int64_t /*index*/) {
            const double share = random::uniform({1}).item();
            const auto start =
                static_cast<std::size_t>(share * static_cast<double>(text.size() - context));
            const auto from = [&](std::size_t first) {
              return Tensor::from(ids_of(text.substr(first, context)), {context});
            };
            return Tensors{from(start), from(start + 1)};
          }};
}

void train(zoo::Decoder& net, const std::string& text, std::int64_t steps) {
  Trainer trainer(net.collect_params(), "adamw",
                  {{"learning_rate", 0.003}, {"wd", 0.1}, {"clip_global_norm", 1}});
  const std::int64_t warmup = steps / 10;
  trainer.set_schedule(schedule::Warmup(warmup, schedule::Cosine(steps - warmup, 0.1)));
  loss::SoftmaxCrossEntropy cross_entropy;
  cross_entropy.hybridize({.backend = "hpu"});
  for (const Tensors& batch : data::DataLoader(passages(text, steps * batch_size), batch_size)) {
    Tensor losses;
    {
      const autograd::Record recording;
      losses = cross_entropy(net(batch[0]), batch[1]);
    }
    losses.backward();
    trainer.step(batch_size);
    if (const std::int64_t step = trainer.num_updates();
        step == 1 || step % (steps / reports) == 0) {
      std::cout << "step " << step << ": loss " << mean(losses).item() << ", gradient norm "
                << trainer.gradient_norm().item() << std::endl;
    }
  }
}

void train_and_write(const examples::CommandLine& given) {
  if (given.words.size() != 1) throw examples::WrongUsage();
  const int steps = given.options.get("steps", 2000);
  if (steps < reports) throw Error("--steps must be at least " + std::to_string(reports));
  std::ifstream file(given.words[0], std::ios::binary);
  if (!file) throw Error(given.words[0] + ": cannot open it");
  const std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.size() <= context) {
    throw Error(given.words[0] + ": it needs more than " + std::to_string(context) + " bytes");
  }
  const std::string prompt = given.options.get("prompt", text.substr(0, 16));
  if (prompt.empty()) throw Error("--prompt must not be empty");

  // With sliding-window attention, the model can write a text longer than its training samples, and
  // never attends over a distance that it was not trained on.
  constexpr int layers = 3;
  zoo::Decoder net({.vocabulary = 256,
                    .units = 96,
                    .hidden_units = 256,
                    .layers = layers,
                    .heads = 3,
                    .max_length = context,
                    .windows = std::vector<std::int64_t>(layers, context / 2)});
  net.initialize(init::Normal(0.02));
  net.hybridize({.backend = "hpu", .static_alloc = true});
  train(net, text, steps);

  std::cout << '\n' << prompt;
  const auto print = [](std::int64_t byte) {
    return (std::cout << static_cast<char>(byte) << std::flush).good();
  };
  generate(net, ids_of(prompt),
           {.max_tokens = 400, .sampling = {.temperature = 0.8, .top_k = 20}, .on_token = print});
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, usage, {"steps", "prompt"}, train_and_write);
}
