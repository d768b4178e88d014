/* Stage dumps of ggml tensors, for C and C++. It is compiled into your program, against your own
 * ggml, whose structures change between releases. See dump.h. */
#ifndef TENSORBLAME_GGML_H
#define TENSORBLAME_GGML_H

#include <ggml-backend.h>
#include <ggml.h>
#include <stdlib.h>
#include <string.h>

#include "tensorblame/c_api.h"

/* Call while building the graph, so that the tensor's memory is not reused before it is dumped. */
static inline struct ggml_tensor* tb_ggml_mark(struct ggml_tensor* tensor) {
  if (!tb_dump_enabled() || tensor == NULL) return tensor;
  ggml_set_output(tensor);
  if (tensor->view_src != NULL)
    ggml_set_output(tensor->view_src); /* A view has no memory of its own. */
  return tensor;
}

/* Rows of a quantised type, in whatever order its strides give, as floats. NULL if it cannot. */
static inline float* tb_ggml_dequantize(const struct ggml_tensor* tensor, const char* bytes) {
  const ggml_to_float_t to_float = ggml_get_type_traits(tensor->type)->to_float;
  if (to_float == NULL || tensor->nb[0] != ggml_type_size(tensor->type)) return NULL;
  float* values = (float*)malloc((size_t)ggml_nelements(tensor) * sizeof(float) + 1);
  for (int64_t row = 0; values != NULL && row < ggml_nrows(tensor); ++row) {
    const int64_t matrix = row / tensor->ne[1];
    const size_t offset = (size_t)(row % tensor->ne[1]) * tensor->nb[1] +
                          (size_t)(matrix % tensor->ne[2]) * tensor->nb[2] +
                          (size_t)(matrix / tensor->ne[2]) * tensor->nb[3];
    to_float(bytes + offset, values + row * tensor->ne[0], tensor->ne[0]);
  }
  return values;
}

/* Call after the graph has run. It takes any backend, type and strides. `stage` may be NULL. */
static inline void tb_ggml_dump(const char* name, const struct ggml_tensor* tensor,
                                const char* stage) {
  if (!tb_dump_wanted(name)) return;
  const size_t size = tensor != NULL && tensor->data != NULL ? ggml_nbytes(tensor) : 0;
  char* bytes = size > 0 ? (char*)malloc(size) : NULL;
  if (bytes == NULL) {
    tb_dump_refuse(name, "the tensor is empty, has no memory yet, or is too large to copy");
    return;
  }
  if ((tensor->view_src != NULL ? tensor->view_src : tensor)->buffer != NULL) {
    ggml_backend_tensor_get(tensor, bytes, 0, size);
  } else {
    memcpy(bytes, tensor->data, size);
  }

  int64_t shape[GGML_MAX_DIMS];
  int64_t strides[GGML_MAX_DIMS];
  tb_view view = {bytes, TB_FLOAT32, (size_t)ggml_n_dims(tensor), shape, strides};
  for (size_t axis = 0; axis < view.rank; ++axis) {
    shape[axis] = tensor->ne[view.rank - 1 - axis];
    strides[axis] = (int64_t)tensor->nb[view.rank - 1 - axis];
  }
  float* decoded = NULL;
  switch (tensor->type) {
    case GGML_TYPE_F32: break;
    case GGML_TYPE_F64: view.dtype = TB_FLOAT64; break;
    case GGML_TYPE_F16: view.dtype = TB_FLOAT16; break;
    case GGML_TYPE_BF16: view.dtype = TB_BFLOAT16; break;
    case GGML_TYPE_I8: view.dtype = TB_INT8; break;
    case GGML_TYPE_I16: view.dtype = TB_INT16; break;
    case GGML_TYPE_I32: view.dtype = TB_INT32; break;
    case GGML_TYPE_I64: view.dtype = TB_INT64; break;
    default: view.data = decoded = tb_ggml_dequantize(tensor, bytes); view.strides = NULL;
  }
  if (view.data != NULL) {
    tb_dump(name, &view, stage);
  } else {
    tb_dump_refuse(name, "ggml cannot turn this type, with these strides, into floats");
  }
  free(decoded);
  free(bytes);
}

#endif
