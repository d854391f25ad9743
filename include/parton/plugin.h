// The entry point of a plugin.
#pragma once

#include <parton/backend.h>
#include <parton/operator.h>

namespace parton {

/// Rises whenever a plugin's binary would no longer fit. Its source keeps compiling.
inline constexpr int plugin_interface_version = 2;

/// What PARTON_PLUGIN() hands to the loader. Its layout is the same in every version.
struct PluginEntry {
  int interface_version;
  void (*register_all)();
};

}  // namespace parton

/// Starts the function in which a plugin registers its backends and operators. It runs once, and if
/// it throws, nothing that it registered remains:
///
///     PARTON_PLUGIN() { parton::register_backend("mine").add_partitioner<Mine>(); }
#define PARTON_PLUGIN()                                                          \
  static void parton_plugin_register_all();                                      \
  extern "C" PARTON_API const ::parton::PluginEntry* parton_plugin() {           \
    static const ::parton::PluginEntry entry{::parton::plugin_interface_version, \
                                             parton_plugin_register_all};        \
    return &entry;                                                               \
  }                                                                              \
  static void parton_plugin_register_all()
