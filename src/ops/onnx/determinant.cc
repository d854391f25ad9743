// ONNX's Det.
#include "ops/common.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {
namespace {

const ops::Family determinant_definition([] {
  define({{"Det", "X", "", [](const Call& call) { return invoke("_npi_det", {call.x()}); }}});
});

}  // namespace
}  // namespace parton::onnx
