// A backend with two devices that have memory of their own.
#include <parton/plugin.h>

#include "mock_backend.h"

PARTON_PLUGIN() {
  parton::register_backend("mock")
      .set_summary("two pretended devices")
      .set_devices(mock::find_devices)
      .add_partitioner<mock::GraphPartitioner>();
}
