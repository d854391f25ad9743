// The entry point of a plugin.
#pragma once

#include <parton/backend.h>
#include <parton/operator.h>

namespace parton {

/// Rises whenever a plugin's binary would no longer fit. Its source keeps compiling.
inline constexpr int plugin_interface_version = 3;

/// The C++ ABI of the code that includes this header. A plugin's must be the library's.
constexpr const char* cxx_abi =
#if defined(_LIBCPP_VERSION)
    "libc++"
#elif _GLIBCXX_USE_CXX11_ABI
    "libstdc++ with _GLIBCXX_USE_CXX11_ABI=1"
#else
    "libstdc++ with _GLIBCXX_USE_CXX11_ABI=0"
#endif
#ifdef _GLIBCXX_DEBUG
    " and _GLIBCXX_DEBUG"
#endif
    ;

/// What PARTON_PLUGIN() hands to the loader. Every version starts with the same two members.
struct PluginEntry {
  int interface_version;
  void (*register_all)();
  const char* abi = cxx_abi;
};

/// For PARTON_PLUGIN() with a static Parton. `register_all` runs when a backend is next looked for.
PARTON_API bool add_linked_plugin(void (*register_all)()) noexcept;

}  // namespace parton

/// Starts the function in which a plugin registers its backends and operators. It runs once, and if
/// it throws, nothing that it registered remains:
///
///     PARTON_PLUGIN() { parton::register_backend("mine").add_partitioner<Mine>(); }
///
/// A static Parton loads no plugins. Their sources are linked into the program.
#ifdef PARTON_STATIC
#define PARTON_PLUGIN()                                        \
  static void parton_plugin_register_all();                    \
  [[maybe_unused]] static const bool parton_plugin_is_linked = \
      ::parton::add_linked_plugin(parton_plugin_register_all); \
  static void parton_plugin_register_all()
#else
#define PARTON_PLUGIN()                                                                      \
  static void parton_plugin_register_all();                                                  \
  extern "C" PARTON_API const ::parton::PluginEntry* parton_plugin() {                       \
    static const ::parton::PluginEntry entry{::parton::plugin_interface_version,             \
                                             parton_plugin_register_all, ::parton::cxx_abi}; \
    return &entry;                                                                           \
  }                                                                                          \
  static void parton_plugin_register_all()
#endif
