// A C program on MXNet's predict interface. It reads one input as float32 from standard input, and
// prints the first output, one number to a line:
//
//   predict net-symbol.json net-0000.params data 1 3 224 224 < image.f32
//   predict net.onnx /dev/null data 1 3 224 224 < image.f32
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <parton/c_predict_api.h>

enum { most_axes = 8 };

static void stop(const char* subject, const char* problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(int status) {
  if (status != 0) stop("predict", MXGetLastError());
}

// With a zero byte after the content.
static char* read_file(const char* path, int* size) {
  FILE* const file = fopen(path, "rb");
  if (file == NULL || fseek(file, 0, SEEK_END) != 0) stop(path, "cannot open it");
  const long length = ftell(file);
  rewind(file);
  char* const bytes = length < 0 || length > INT32_MAX ? NULL : calloc(length + 1, 1);
  if (bytes == NULL || fread(bytes, 1, length, file) != (size_t)length)
    stop(path, "cannot read it");
  fclose(file);
  *size = (int)length;
  return bytes;
}

static float* floats_for(const uint32_t* extents, uint32_t rank, uint32_t* count) {
  *count = 1;
  for (uint32_t axis = 0; axis < rank; ++axis) *count *= extents[axis];
  float* const floats = calloc(*count + 1, sizeof(float));
  if (floats == NULL) stop("predict", "out of memory");
  return floats;
}

int main(int argc, char** argv) {
  if (argc < 5 || argc > 4 + most_axes) stop("usage", "predict MODEL PARAMS INPUT EXTENT...");
  const char* name = argv[3];
  const uint32_t shape_starts[] = {0, argc - 4};
  uint32_t extents[most_axes];
  for (int i = 4; i < argc; ++i) extents[i - 4] = strtoul(argv[i], NULL, 10);

  int size = 0;
  char* const model = read_file(argv[1], &size);
  char* const params = read_file(argv[2], &size);
  PredictorHandle predictor = NULL;
  check(MXPredCreate(model, params, size, 1, 0, 1, &name, shape_starts, extents, &predictor));
  free(model);
  free(params);

  uint32_t count = 0;
  float* const input = floats_for(extents, shape_starts[1], &count);
  if (fread(input, sizeof(float), count, stdin) != count) stop("the input", "it is too short");
  check(MXPredSetInput(predictor, name, input, count));
  check(MXPredForward(predictor));

  int type = 0;
  check(MXPredGetOutputType(predictor, 0, &type));
  if (type != 0) stop("the output", "it is not float32");
  uint32_t* output_extents = NULL;
  uint32_t rank = 0;
  check(MXPredGetOutputShape(predictor, 0, &output_extents, &rank));
  float* const output = floats_for(output_extents, rank, &count);
  check(MXPredGetOutput(predictor, 0, output, count));
  for (uint32_t i = 0; i < count; ++i) printf("%.9g\n", output[i]);

  free(input);
  free(output);
  check(MXPredFree(predictor));
  return 0;
}
