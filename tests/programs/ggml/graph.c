/* Computes a small graph twice, and prints its result: graph ENTRY_POINT LOWEST_INPUT. */
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef LINKED_IN
#include <tensorblame/ggml_record.h>
#endif

static bool print_root(struct ggml_tensor* node, bool ask, void* data) {
  const bool is_wanted = strcmp(node->name, "root") == 0;
  if (!ask) printf("%s %s\n", (const char*)data, node->name);
  return !ask || is_wanted;
}

int run_graph(const char* entry, float lowest) {
  const bool has_backend = strcmp(entry, "context") != 0;
  const struct ggml_init_params parameters = {1 << 20, NULL, has_backend};
  struct ggml_context* context = ggml_init(parameters);
  struct ggml_tensor* x = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_F32, 8, 8), "x");
  ggml_set_input(x);
  struct ggml_tensor* root = ggml_set_name(ggml_sqrt(context, ggml_scale(context, x, 2)), "root");
  struct ggml_tensor* scores =
      ggml_mul_mat(context, root, ggml_cont(context, ggml_transpose(context, root)));
  struct ggml_tensor* masked = ggml_diag_mask_inf(context, scores, 0);
  struct ggml_tensor* result = ggml_set_name(ggml_soft_max(context, masked), "result");
  result = ggml_set_name(ggml_add(context, result, root), "sum");
  struct ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, result);

  ggml_backend_t backend = ggml_backend_cpu_init();
  ggml_backend_sched_t scheduler = NULL;
  if (strcmp(entry, "scheduler") == 0) {
    scheduler = ggml_backend_sched_new(&backend, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
    ggml_backend_sched_set_eval_callback(scheduler, print_root, "callback");
    ggml_backend_sched_alloc_graph(scheduler, graph);
  } else if (has_backend) {
    ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_cpu_buffer_type()), graph);
  }
  for (int step = 0; step < 2; ++step) {
    float* values = (float*)x->data;
    for (int i = 0; i < 64; ++i) values[i] = (float)i / 64;
    if (step == 1) values[11] = lowest;
    if (scheduler != NULL) {
      ggml_backend_sched_graph_compute(scheduler, graph);
    } else if (has_backend) {
      ggml_backend_graph_compute(backend, graph);
    } else {
      ggml_graph_compute_with_ctx(context, graph, 2);
    }
    for (int i = 0; i < 64; ++i) printf("%a ", ((const float*)result->data)[i]);
  }
  return fflush(stdout);
}

int main(int argc, char** argv) {
  return argc == 3 ? run_graph(argv[1], strtof(argv[2], NULL)) : 2;
}
