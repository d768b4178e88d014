/* Dumps ggml tensors of several types and layouts, from a graph whose buffers are reused. */
#include <ggml-alloc.h>
#include <tensorblame/ggml.h>

enum { ROWS = 2, COLUMNS = 32, SIZE = ROWS * COLUMNS };

int main(void) {
  ggml_backend_load_all();
  ggml_backend_t backend = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
  struct ggml_context* context = ggml_init((struct ggml_init_params){1 << 22, NULL, true});
  struct ggml_tensor* x = ggml_new_tensor_2d(context, GGML_TYPE_F32, COLUMNS, ROWS);
  ggml_set_input(x);
  struct ggml_tensor* doubled = tb_ggml_mark(ggml_scale(context, x, 2));
  struct ggml_tensor* last = ggml_neg(context, ggml_scale(context, doubled, 3));
  struct ggml_tensor* transposed = tb_ggml_mark(ggml_transpose(context, last));
  struct ggml_tensor* half = tb_ggml_mark(ggml_cast(context, last, GGML_TYPE_F16));
  struct ggml_tensor* quantised = tb_ggml_mark(ggml_cast(context, last, GGML_TYPE_Q8_0));
  struct ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, transposed);
  ggml_build_forward_expand(graph, half);
  ggml_build_forward_expand(graph, quantised);
  ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
  ggml_gallocr_alloc_graph(allocator, graph);

  float values[SIZE];
  for (int i = 0; i < SIZE; ++i) values[i] = (float)i;
  ggml_backend_tensor_set(x, values, 0, sizeof values);
  ggml_backend_graph_compute(backend, graph);

  tb_ggml_dump("doubled", doubled, "encoder");
  tb_ggml_dump("transposed", transposed, NULL);
  tb_ggml_dump("half", half, NULL);
  tb_ggml_dump("quantised", quantised, NULL);
  tb_ggml_dump("missing", NULL, NULL);
  return 0;
}
