/* How calls into ggml reach the recorder, from the preloaded library and from ggml_record.h. It
 * needs none of ggml's headers, whose structures change between releases. */
#ifndef TENSORBLAME_GGML_HOOKS_H
#define TENSORBLAME_GGML_HOOKS_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* clang-format off */
#define TB_GGML_FUNCTIONS(X) \
  X(ggml_init) X(ggml_free) X(ggml_new_tensor_4d) X(ggml_add) X(ggml_view_1d) X(ggml_set_output) \
  X(ggml_get_data) X(ggml_get_name) X(ggml_nbytes) X(ggml_op_desc) X(ggml_new_graph_custom) \
  X(ggml_build_forward_expand) X(ggml_graph_n_nodes) X(ggml_graph_node) X(ggml_graph_clear) \
  X(ggml_graph_add_node) X(ggml_backend_buffer_is_host) X(ggml_backend_buffer_get_usage) \
  X(ggml_backend_buffer_name) X(ggml_backend_tensor_get) X(ggml_backend_tensor_set) \
  X(ggml_backend_graph_compute) X(ggml_backend_graph_compute_async) \
  X(ggml_backend_sched_graph_compute) X(ggml_backend_sched_graph_compute_async) \
  X(ggml_backend_sched_set_eval_callback) X(ggml_backend_sched_free) \
  X(ggml_graph_plan) X(ggml_graph_compute) X(ggml_graph_compute_with_ctx)
/* clang-format on */

typedef void (*tb_function)(void);

/* One copy of ggml, with its own functions. Any that it lacks is null. It must never be freed. */
typedef struct {
#define TB_GGML_FIELD(name) tb_function name##_;
  TB_GGML_FUNCTIONS(TB_GGML_FIELD)
#undef TB_GGML_FIELD
} tb_ggml;

/* Each does what ggml's function of that name does, and records it under `tensorblame run`. */
int tb_ggml_backend_sched_graph_compute(const tb_ggml* ggml, void* scheduler, void* graph);
int tb_ggml_backend_sched_graph_compute_async(const tb_ggml* ggml, void* scheduler, void* graph);
int tb_ggml_backend_graph_compute(const tb_ggml* ggml, void* backend, void* graph);
int tb_ggml_backend_graph_compute_async(const tb_ggml* ggml, void* backend, void* graph);
int tb_ggml_graph_compute(const tb_ggml* ggml, void* graph, void* plan);
int tb_ggml_graph_compute_with_ctx(const tb_ggml* ggml, void* context, void* graph, int threads);
void tb_ggml_backend_sched_set_eval_callback(const tb_ggml* ggml, void* scheduler,
                                             tb_function callback, void* data);
void tb_ggml_backend_sched_free(const tb_ggml* ggml, void* scheduler);
void tb_ggml_backend_tensor_set(const tb_ggml* ggml, void* tensor, const void* data, size_t offset,
                                size_t size);

#ifdef __cplusplus
}
#endif

#endif
