// Two backends, neither of which has the file's name.
#include <parton/plugin.h>

namespace {

struct ClaimsAll : parton::Partitioner {
  parton::Verdict supports(const parton::Node& /*node*/) override { return true; }
};

}  // namespace

PARTON_PLUGIN() {
  parton::backend_names();  // That searches the folder which this plugin is being loaded from.
  parton::register_backend("first_of_two").add_partitioner<ClaimsAll>();
  parton::register_backend("second_of_two").add_partitioner<ClaimsAll>();
}
