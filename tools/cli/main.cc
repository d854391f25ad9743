// The parton command: parsing, and exit statuses.
#include <array>
#include <iostream>
#include <map>

#include <CLI/CLI.hpp>

#include <parton/backend.h>
#include <parton/error.h>
#include <parton/threads.h>
#include <parton/version.h>

#include "commands.h"
#include "via.h"

namespace parton::cli {
namespace {

constexpr int failed = 1;
constexpr int misused = 2;

constexpr std::array<std::string_view, 17> examples{
    "inspect resnet",
    "inspect resnet --input data=1x3x224x224 --backend hpu --profile --html resnet.html",
    "run resnet --input data=photo.npy --backend hpu --output scores.npz",
    "run resnet --input all.npz --output-node pool1",
    "optimize resnet --input data=1x3x224x224 --backend hpu --option bf16=true --output fast",
    "optimize resnet --input data=1x3x224x224 --backend quantize --option calibration=photos.npz "
    "--backend hpu --output small",
    "optimize resnet --input data=1x3x224x224 --output resnet.onnx",
    "bench minilm.onnx --input tokens.npz --backend hpu",
    "bench fast --input data=1x3x224x224 --threads 2",
    "profile resnet --input data=1x3x224x224 --backend hpu --trace run.json",
    "profile resnet --input data=1x3x224x224 --metric os::page_faults --csv",
    "generate SmolLM2-135M-Instruct --prompt 'Why is the sky blue?'",
    "generate SmolLM2-135M-Instruct --prompt Hello --backend quantize --option mode=w4",
    "generate distilgpt2 --prompt 'Once upon a time' --temperature 0.8 --top-p 0.9 --seed 7",
    "backends --library ./mine.so",
    "ops",
    "check-backend mine --library ./mine.so"};

// With no command, all of them.
std::string examples_of(std::string_view command) {
  std::string text = "Examples:\n";
  for (const std::string_view example : examples) {
    if (example.starts_with(command)) text.append("  parton ").append(example).append("\n");
  }
  if (text.find("resnet") != std::string::npos) {
    text += "A model is named by its .onnx file, its -symbol.json file, or that file's prefix.\n";
  }
  return text + "\nExit status: 0 done, 1 failed, 2 wrong usage.";
}

// Empty if every word is known.
std::string describe_unknown_word(const CLI::App& app) {
  const bool has_command = !app.get_subcommands().empty();
  const CLI::App& chosen = has_command ? *app.get_subcommands().front() : app;
  std::vector<std::string> known;
  for (const CLI::Option* option : chosen.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (const CLI::App* command : chosen.get_subcommands({})) known.push_back(command->get_name());
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    const bool is_option = word.starts_with('-');
    if (!is_option && has_command) continue;
    const std::string name = word.substr(0, word.find('='));
    return std::string(is_option ? "unknown option '" : "unknown command '") + name + "'" +
           suggest(name, known);
  }
  return "";
}

class CommandLine {
 public:
  CommandLine()
      : app_("Runs, partitions and inspects MXNet models, and generates text.", "parton") {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", std::string("parton ") + version());

    CLI::App& run_command = model_command("run", "Run a model", run);
    run_command.add_option("--output", arguments_.output, "Store output0, output1, ...")
        ->type_name("FILE.npz");

    CLI::App& optimize_command =
        model_command("optimize", "Partition a model and export it", optimize);
    optimize_command
        .add_option("--output", arguments_.output,
                    "Write PREFIX-symbol.json and its parameters, or an ONNX model")
        ->type_name("PREFIX|FILE.onnx")
        ->required();
    optimize_command
        .add_option("--epoch", arguments_.epoch, "The number in the parameter file's name")
        ->check(CLI::NonNegativeNumber);

    optimize_command.add_flag("--flatten", arguments_.export_options.flatten_subgraphs,
                              "Write no subgraphs, for tools that know only plain MXNet graphs");
    optimize_command.add_flag("--store-recipes", arguments_.export_options.recipes,
                              "Also write the compiled subgraphs, to PREFIX-recipes.npz");
    optimize_command.add_flag("--fixed-shapes", arguments_.onnx_options.fixed_shapes,
                              "For ONNX: leave neither batch nor length open");
    optimize_command.add_flag("--external-data", arguments_.onnx_options.external_data,
                              "For ONNX: put the weights in FILE.onnx.data");
    optimize_command
        .add_option("--input-name", arguments_.export_options.input_names,
                    "A new name; repeat it for each input, in their order")
        ->type_name("NAME")
        ->allow_extra_args(false);
    optimize_command
        .add_option("--output-name", arguments_.export_options.output_names,
                    "The same for the outputs")
        ->type_name("NAME")
        ->allow_extra_args(false);

    CLI::App& bench_command =
        model_command("bench", "Time a model in steady state, with the static flags on", bench);
    add_measuring(bench_command);
    bench_command.add_option("--seconds", arguments_.seconds, "How long to measure")
        ->check(CLI::Range(0.0, 3600.0))
        ->excludes("--repeat")
        ->capture_default_str();

    add_profiling(
        model_command("profile", "Show where a model's time goes, kernel by kernel", profile));

    add_inspecting(
        command("inspect", "Describe or draw a model; with --input, its shapes too", inspect));
    add_generating(command("generate", "Continue a text with a language model", generate_text));
    command("backends", "List the backends, with their devices and options", list_backends);
    command("ops", "List the operators, and which are core or lower", list_operators);

    CLI::App& check =
        command("check-backend", "Test a backend against the default kernels", check_backend);
    check.add_option("NAME", checked_backend_, "The backend")->required();
    add_repeated(check, "--option", "KEY=VALUE", "An option for the backend");
    add_threads(check);
    check.add_option("--seed", arguments_.seed, "Chooses the cases")->capture_default_str();
    check.add_option("--variants", arguments_.variants, "Cases for each operator")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    check
        .add_option("--graphs", arguments_.graphs,
                    "Random graphs, of ordinary and of core operators each")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    check
        .add_option("--output", arguments_.output,
                    "Where to write failures (default: parton-failures)")
        ->type_name("FOLDER");
  }

  int execute(const std::vector<std::string>& words, Redirect redirect) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::CallForHelp&) {  // Newer versions of CLI11 would reflow a footer.
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      std::cout << app_.help() << '\n'
                << examples_of(chosen.empty() ? "" : chosen[0]->get_name()) << '\n';
      return 0;
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      const std::string unknown = describe_unknown_word(app_);
      throw UsageError(unknown.empty() ? error.what() : unknown);
    }
    if (app_.get_subcommands().empty()) throw UsageError("name a command");
    const CLI::App& chosen = *app_.get_subcommands().front();
    collect_backends(chosen);
    redirect(arguments_);
    if (!arguments_.via.empty()) return run_via(arguments_, words);
    if (arguments_.threads) set_num_threads(*arguments_.threads);
    for (const std::string& library : arguments_.libraries) load_library(library);
    if (!arguments_.recipes.empty()) load_recipes(arguments_.recipes);
    return handlers_.at(&chosen)(arguments_);
  }

 private:
  using Handler = int (*)(const Arguments&);

  static CLI::Option* add_repeated(CLI::App& command, const char* name, const char* type,
                                   const char* help) {
    return command.add_option(name)->description(help)->type_name(type)->expected(1)->take_all();
  }

  template <class T>
  static CLI::Option* add_setting(CLI::App& command, const char* name, std::optional<T>& target,
                                  const char* help) {
    if constexpr (std::is_same_v<T, bool>) {
      return command.add_flag_function(
          name, [&target](std::int64_t count) { target = count > 0; }, help);
    } else {
      return command.add_option_function<T>(
          name, [&target](const T& value) { target = value; }, help);
    }
  }

  CLI::App& command(const char* name, const char* help, Handler handler) {
    CLI::App& made = *app_.add_subcommand(name, help);
    handlers_[&made] = handler;
    made.add_option("--library", arguments_.libraries, "Load a plugin or an MXNet extension first")
        ->type_name("PLUGIN")
        ->allow_extra_args(false);
    return made;
  }

  void add_threads(CLI::App& command) {
    add_setting(command, "--threads", arguments_.threads,
                "By default, all that the process may use")
        ->check(CLI::Range(1, max_num_threads));
  }

  CLI::Option* add_model(CLI::App& command) {
    command
        .add_option("MODEL", arguments_.model,
                    "An .onnx file, or a -symbol.json file or its prefix")
        ->required();
    command
        .add_option("--params", arguments_.params,
                    "The parameters, if they are not beside the model, or 'random'")
        ->type_name("FILE");
    command
        .add_option("--output-node", arguments_.output_nodes,
                    "Take the graph only up to this node; repeat it for more outputs")
        ->type_name("NAME")
        ->allow_extra_args(false);
    return command
        .add_option("--input", arguments_.inputs,
                    "An input from a file, random values of a shape, or all inputs by name")
        ->type_name("NAME=FILE.npy|NAME=1x3x224x224|FILE.npz")
        ->allow_extra_args(false);
  }

  void add_backends(CLI::App& command) {
    add_repeated(command, "--backend", "NAME", "Partition for a backend; repeat it to chain");
    add_repeated(command, "--option", "KEY=VALUE", "An option for the backend before it");
    add_threads(command);
  }

  void add_inspecting(CLI::App& command) {
    CLI::Option* const input = add_model(command);
    for (const auto& [format, help] :
         {std::pair<std::string, const char*>{"dot", "Draw it in Graphviz's language"},
          {"svg", "Draw it as an image; needs Graphviz"},
          {"html", "Draw it as one page to zoom and search in; needs Graphviz"}}) {
      const auto set = [this, format = format](const std::vector<std::string>& file) {
        arguments_.pictures[format] = file.empty() ? "" : file[0];
        return true;
      };
      command.add_option("--" + format, CLI::callback_t(set), help)
          ->type_name("[FILE]")
          ->expected(0, 1);
    }
    add_backends(command);
    command.get_option("--backend")->needs(input);
    command.add_flag("--profile", arguments_.show_times, "Run it, and draw each kernel's time")
        ->needs(input);
  }

  void add_generating(CLI::App& command) {
    command
        .add_option("FOLDER", arguments_.model,
                    "With config.json, tokenizer.json and safetensors, as on a model hub")
        ->required();
    command.add_option("--prompt", arguments_.prompt, "The user's message, or the text's start")
        ->required();
    CLI::Option* const raw =
        command.add_flag("--raw", arguments_.raw, "Leave out the model's chat template");
    add_setting(command, "--system", arguments_.system_message, "The system message")
        ->excludes(raw);
    command.add_option("--max-tokens", arguments_.generation.max_tokens, "The most new tokens")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    command.add_flag("--ignore-eos", arguments_.ignore_eos, "Go on past the end token");
    SamplingOptions& sampling = arguments_.generation.sampling;
    CLI::Option* const temperature =
        command
            .add_option("--temperature", sampling.temperature,
                        "Draw each token; by default the likeliest is taken")
            ->check(CLI::NonNegativeNumber);
    command.add_option("--top-k", sampling.top_k, "Draw among that many of the likeliest")
        ->check(CLI::NonNegativeNumber)
        ->needs(temperature);
    command
        .add_option("--top-p", sampling.top_p, "And among the fewest that reach this probability")
        ->check(CLI::Range(0.0, 1.0))
        ->needs(temperature);
    command.add_option("--seed", sampling.seed, "Chooses the draws")
        ->check(CLI::NonNegativeNumber)
        ->needs(temperature)
        ->capture_default_str();
    command.add_flag("--json", arguments_.json, "Print the text, ids, rates and memory at the end");
    add_backends(command);
    command.get_option("--backend")
        ->description("By default hpu, and 'cpu' for the default kernels; repeat it to chain");
  }

  CLI::App& model_command(const char* name, const char* help, Handler handler) {
    CLI::App& made = command(name, help, handler);
    add_model(made);
    add_backends(made);
    made.add_option("--recipes", arguments_.recipes, "Compiled subgraphs, from --store-recipes")
        ->type_name("FILE.npz");
    HybridizeFlags& flags = arguments_.flags;
    add_setting(made, "--static-alloc,!--no-static-alloc", flags.static_alloc,
                "Keep one planned arena between calls");
    add_setting(made, "--static-shape,!--no-static-shape", flags.static_shape,
                "Bind addresses ahead too");
    add_setting(made, "--partition-if-dynamic,!--no-partition-if-dynamic",
                flags.partition_if_dynamic,
                "Plan the static regions around a data-dependent shape");
    add_setting(made, "--inline-limit", flags.inline_limit,
                "Record a graph this small operator by operator")
        ->check(CLI::NonNegativeNumber);
    add_setting(made, "--forward-bulk-size", flags.forward_bulk_size,
                "The most operators in one segment")
        ->check(CLI::NonNegativeNumber);
    add_setting(made, "--backward-bulk-size", flags.backward_bulk_size, "The same for backward")
        ->check(CLI::NonNegativeNumber);
    return made;
  }

  // Returns the options of the time evaluator.
  std::vector<CLI::Option*> add_measuring(CLI::App& command) {
    command.add_flag("--json", arguments_.json, "Print JSON");
    CLI::Option* const via =
        command
            .add_option("--via", arguments_.via, "Measure through a command such as 'ssh board'")
            ->type_name("COMMAND");
    command
        .add_option("--remote-parton", arguments_.remote_parton, "The program that it starts there")
        ->needs(via)
        ->capture_default_str();
    profiler::TimingOptions& timing = arguments_.timing;
    const auto add = [&](const char* name, auto& target, const char* help,
                         const CLI::Validator& range) {
      return command.add_option(name, target, help)->check(range)->capture_default_str();
    };
    return {add("--number", timing.number, "Calls in a batch, at first", CLI::PositiveNumber),
            add_setting(command, "--repeat", arguments_.repeat, "How many batches are samples")
                ->check(CLI::PositiveNumber),
            add("--min-repeat-ms", timing.min_repeat_ms, "A shorter batch grows",
                CLI::NonNegativeNumber),
            add("--limit-zero-time-iterations", timing.limit_zero_time_iterations,
                "How many batches may measure zero", CLI::NonNegativeNumber),
            add("--cooldown-interval-ms", timing.cooldown_interval_ms, "A sleep between samples",
                CLI::NonNegativeNumber),
            add("--repeats-to-cooldown", timing.repeats_to_cooldown, "Samples between sleeps",
                CLI::PositiveNumber),
            add("--cache-flush-bytes", timing.cache_flush_bytes,
                "Other memory to write before each call", CLI::NonNegativeNumber)};
  }

  void add_profiling(CLI::App& command) {
    const std::vector<CLI::Option*> timing = add_measuring(command);
    CLI::Option* const alone = command.add_flag("--each-alone", arguments_.each_alone,
                                                "Also time each kernel by itself, in batches");
    for (CLI::Option* option : timing) option->needs(alone);
    command.add_flag("--csv", arguments_.csv, "Print CSV")->excludes("--json");
    command.add_option("--runs", arguments_.profile.runs, "How many calls are measured")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    CLI::Option* const metric =
        command
            .add_option("--metric", arguments_.profile.metrics,
                        "A counter, such as os::page_faults or any PAPI event")
            ->type_name("EVENT")
            ->allow_extra_args(false);
    command.add_option("--trace", arguments_.trace, "Write a timeline that Perfetto opens")
        ->type_name("FILE.json");
    command
        .add_option("--compare", arguments_.compare,
                    "Set another backend, or 'cpu', beside it block by block")
        ->type_name("BACKEND")
        ->excludes(metric, alone);
    for (CLI::Option* debugging :
         {command
              .add_option("--dump", arguments_.dump,
                          "In place of timing: store every intermediate value")
              ->type_name("FILE.npz"),
          command.add_flag("--find-nan", arguments_.find_nan,
                           "In place of timing: name the first node that gives NaN or infinity")}) {
      debugging->excludes("--json", "--csv", "--runs", "--metric", "--trace", "--compare",
                          "--each-alone");
    }
  }

  // An --option belongs to the --backend before it, so the order of the two matters.
  void collect_backends(const CLI::App& chosen) {
    std::vector<BackendCall>& backends = arguments_.backends;
    if (chosen.get_name() == "check-backend") backends.push_back({checked_backend_});
    std::map<const CLI::Option*, std::size_t> taken;
    for (const CLI::Option* option : chosen.parse_order()) {
      const std::string name = option->get_name();
      if (name != "--backend" && name != "--option") continue;
      const std::string& text = option->results().at(taken[option]++);
      if (name == "--backend") {
        backends.push_back({text});
        continue;
      }
      const std::size_t equals = text.find('=');
      if (equals == std::string::npos || equals == 0) {
        throw UsageError("--option is '" + text + "', but must be KEY=VALUE");
      }
      if (backends.empty()) {
        throw UsageError("--option " + text + " must come after the --backend that it is for");
      }
      backends.back().options.set(text.substr(0, equals), text.substr(equals + 1));
    }
  }

  CLI::App app_;
  Arguments arguments_;
  std::string checked_backend_;
  std::map<const CLI::App*, Handler> handlers_;
};

}  // namespace
}  // namespace parton::cli

int main(int argc, char** argv) {
  using namespace parton::cli;
  try {
    const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    const int status = words == std::vector<std::string>{serve_command}
                           ? serve([](const auto& sent, Redirect redirect) {
                               CommandLine().execute(sent, redirect);
                             })
                           : CommandLine().execute(words, [](Arguments& /*as_they_are*/) {});
    if (!std::cout.flush()) throw parton::Error("cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    std::cerr << "parton: " << error.what() << "\nTry 'parton --help'.\n";
    return misused;
  } catch (const std::bad_alloc&) {
    std::cerr << "parton: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "parton: " << error.what() << '\n';
  }
  return failed;
}
