// Libraries that must not load. The build defines which one this is.
#include <parton/error.h>
#include <parton/plugin.h>

#if defined(FAULT_other_version)

extern "C" PARTON_API const parton::PluginEntry* parton_plugin() {
  static const parton::PluginEntry entry{999, [] { parton::register_backend("from_the_future"); }};
  return &entry;
}

#elif defined(FAULT_abi)

PARTON_PLUGIN() { parton::register_backend("of_another_abi"); }

#elif !defined(FAULT_no_entry)

namespace {

struct Identity : parton::Operator {
  parton::TensorSpecs infer(parton::ShapeInputs& inputs) const override { return {inputs[0]}; }
};

}  // namespace

PARTON_PLUGIN() {
  parton::register_backend("half_registered");
  parton::register_operator<Identity>({"half_registered", {"data"}, parton::OpKind::view});
#ifdef FAULT_name_taken
  parton::register_operator<Identity>({"exp", {"data"}, parton::OpKind::view});
#else
  throw std::runtime_error("no licence found");
#endif
}

#endif
