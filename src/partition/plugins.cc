#include "partition/plugins.h"

#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <link.h>
#include <map>
#include <mutex>
#include <set>

#include <parton/plugin.h>

#include "base/error.h"
#include "base/registry.h"
#include "base/symbols.h"
#include "base/text.h"
#include "partition/mxnet/extension.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

#ifdef PARTON_STATIC
constexpr bool is_static = true;
#else
constexpr bool is_static = false;
#endif
// A plugin would bring a second Parton, and register with that one.
constexpr std::string_view static_refusal =
    "this Parton is a static library, which loads no plugins; link its sources into the program";

fs::path find_own_folder() noexcept {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&find_own_folder), &library) == 0) return {};
  std::error_code error;
  const fs::path file = fs::canonical(library.dli_fname, error);
  return error ? fs::path() : file.parent_path() / PARTON_BACKEND_FOLDER;
}

// Found at load time: the loader's path may be relative to a directory that the program leaves.
const fs::path own_folder = find_own_folder();

std::vector<fs::path> backend_folders() {
  std::vector<fs::path> folders;
  if (const char* const list = std::getenv("PARTON_BACKEND_PATH")) {
    for (const std::string_view folder : split(list, ':')) folders.emplace_back(folder);
  }
  folders.push_back(own_folder);
  return folders;
}

void register_plugin(void* library) {
  using EntryPoint = const PluginEntry* (*)();
  const auto entry_point = reinterpret_cast<EntryPoint>(dlsym(library, "parton_plugin"));
  if (entry_point == nullptr && mxnet::is_extension(library)) {
    return mxnet::register_extension(library);
  }
  require(
      entry_point != nullptr,
      "it is a library but no plugin: it has no PARTON_PLUGIN() entry, and is no MXNet extension");
  require(!is_static, "{}", static_refusal);
  const PluginEntry& entry = *entry_point();
  require(
      entry.interface_version == plugin_interface_version,
      "it was built for plugin interface version {}, but this Parton has version {}; rebuild it",
      entry.interface_version, +plugin_interface_version);
  require(entry.abi == std::string_view(cxx_abi),
          "it was built for another C++ ABI: it has {}, and this Parton has {}; rebuild it",
          entry.abi, cxx_abi);
  entry.register_all();
}

// Each C++ ABI spells a function of strings in its own way, so a plugin of another one asks the
// loader for names that Parton does not have.
std::string explain_load_error(const std::string& error) {
  if (is_static && error.starts_with("libparton.so")) return std::string(static_refusal);
  constexpr std::string_view marker = "undefined symbol: ";
  const std::size_t found = error.find(marker);
  if (found == std::string::npos) return error;
  const std::size_t start = found + marker.size();
  const std::string symbol = demangled(error.substr(start, error.find(',', start) - start));
  if (symbol.find("parton::") == std::string::npos) return "no library provides " + symbol;
  return fmt::format(
      "it was built for another C++ ABI or another version of Parton: it needs {}, which this one "
      "lacks; rebuild it with these headers and {}",
      symbol.substr(0, symbol.find('(')), cxx_abi);
}

// By the stem of the file's name, of which the first folder that has it wins. A backend's name is
// only ever compared with these, so one from a model's file never becomes a path.
std::map<std::string, fs::path, std::less<>> installed_plugins() {
  std::map<std::string, fs::path, std::less<>> plugins;
  for (const fs::path& folder : backend_folders()) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      if (entry->path().extension() == ".so") {
        plugins.emplace(entry->path().stem().string(), entry->path());
      }
    }
  }
  return plugins;
}

// dlopen() would die of a bus error. A linker puts the section headers last.
bool is_cut_short(const fs::path& library) {
  ElfW(Ehdr) header{};
  std::ifstream(library, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_shoff + header.e_shnum * header.e_shentsize > fs::file_size(library);
}

struct Loader {
  std::recursive_mutex mutex;              // A plugin may load another, or look for a backend.
  std::set<void*> libraries;               // Those that are loaded, or are registering right now.
  std::map<fs::path, std::string> errors;  // Of installed plugins, which are not tried again.
  std::vector<void (*)()> linked;          // Plugins inside the program that have yet to register.

  static Loader& get() {
    static Loader& loader = *new Loader;  // Never destroyed, like the libraries.
    return loader;
  }

  void register_linked() {
    const std::lock_guard lock(mutex);
    while (!linked.empty()) {
      const auto register_all = linked.back();
      linked.pop_back();  // First, since it may look for a backend itself.
      try {
        registry::Transaction registrations;
        register_all();
        registrations.commit();
      } catch (...) {
        if (is_out_of_memory()) linked.push_back(register_all);
        throw;
      }
    }
  }

  // Returns why the plugin cannot be loaded, or nothing.
  std::string try_to_load(const fs::path& plugin) {
    const std::lock_guard lock(mutex);
    if (const auto known = errors.find(plugin); known != errors.end()) return known->second;
    try {
      load_library(plugin);
      return "";
    } catch (const Error& error) {
      if (is_out_of_memory()) throw;
      return errors[plugin] = error.what();
    }
  }
};

const Backend* registered_backend(std::string_view name) {
  return static_cast<const Backend*>(registry::find(registry::Table::backends, name));
}

}  // namespace

void load_library(const fs::path& plugin) {
  Loader& loader = Loader::get();
  const std::lock_guard lock(loader.mutex);
  const auto load = [&] {
    require(fs::is_regular_file(plugin), "there is no such file");
    require(!is_cut_short(plugin), "the file is cut short");
    registry::Transaction registrations;  // Open already, for static initializers.
    // Never closed: objects and exceptions that it made may outlive even a failed load.
    void* const library = dlopen(fs::absolute(plugin).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Error(explain_load_error(dlerror()));
    if (!loader.libraries.insert(library).second) return;
    try {
      register_plugin(library);
      registrations.commit();
    } catch (...) {
      loader.libraries.erase(library);
      throw;
    }
  };
  with_context([&] { return "cannot load " + plugin.string(); }, load);
}

bool add_linked_plugin(void (*register_all)()) noexcept {
  const std::lock_guard lock(Loader::get().mutex);
  Loader::get().linked.push_back(register_all);
  return true;
}

const Backend* try_find_backend(std::string_view name) {
  if (const Backend* const backend = registered_backend(name)) return backend;
  Loader::get().register_linked();
  if (const Backend* const backend = registered_backend(name)) return backend;
  const auto plugins = installed_plugins();
  // The plugin of that name goes first, which usually spares loading the others.
  const auto namesake = plugins.find(name);
  const std::string error =
      namesake == plugins.end() ? "" : Loader::get().try_to_load(namesake->second);
  for (const auto& [stem, file] : plugins) {
    if (registered_backend(name) == nullptr) Loader::get().try_to_load(file);
  }
  const Backend* const backend = registered_backend(name);
  require(backend != nullptr || error.empty(), "{}", error);
  return backend;
}

const Backend& find_backend(std::string_view name) {
  if (const Backend* const backend = try_find_backend(name)) return *backend;
  std::vector<std::string> names;
  std::vector<std::string> broken;
  for (std::string& known : backend_names()) {
    (registered_backend(known) != nullptr ? names : broken).push_back(std::move(known));
  }
  fail("unknown backend '{}'; the backends are: {}{}{}", name, join(names),
       broken.empty() ? "" : "; these plugins cannot be loaded: " + join(broken),
       suggest(name, names));
}

std::vector<std::string> backend_names() {
  Loader::get().register_linked();
  std::set<std::string> names;
  for (const auto& [stem, file] : installed_plugins()) {
    if (!Loader::get().try_to_load(file).empty()) names.insert(stem);
  }
  for (std::string& name : registry::names(registry::Table::backends))
    names.insert(std::move(name));
  return {names.begin(), names.end()};
}

}  // namespace parton
