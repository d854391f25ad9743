#include "partition/plugins.h"

#include <cstdlib>
#include <dlfcn.h>
#include <mutex>
#include <set>

#include <parton/plugin.h>

#include "base/error.h"
#include "base/registry.h"
#include "base/text.h"
#include "partition/mxnet/extension.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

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
  const PluginEntry& entry = *entry_point();
  require(
      entry.interface_version == plugin_interface_version,
      "it was built for plugin interface version {}, but this Parton has version {}; rebuild it",
      entry.interface_version, +plugin_interface_version);
  entry.register_all();
}

}  // namespace

std::map<std::string, fs::path> installed_plugins() {
  std::map<std::string, fs::path> plugins;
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

void load_library(const fs::path& plugin) {
  static std::recursive_mutex mutex;  // A plugin may load another.
  static std::set<void*> loaded;
  const std::lock_guard lock(mutex);
  with_context([&] { return "cannot load " + plugin.string(); },
               [&] {
                 require(fs::is_regular_file(plugin), "there is no such file");
                 registry::Transaction registrations;  // Open already, for static initializers.
                 // Never closed: objects and exceptions that it made may outlive even a failed
                 // load.
                 void* const library = dlopen(fs::absolute(plugin).c_str(), RTLD_NOW | RTLD_LOCAL);
                 if (library == nullptr) throw Error(dlerror());
                 if (loaded.contains(library)) return;
                 register_plugin(library);
                 std::set<void*> entry{library};  // Nothing may fail after the commit.
                 registrations.commit();
                 loaded.merge(entry);
               });
}

}  // namespace parton
