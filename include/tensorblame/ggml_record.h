/* Lets `tensorblame run` record a program that links ggml statically. Include it in each file that
 * computes graphs or sets an evaluation callback, and link libtensorblame. It reroutes those calls,
 * which outside `tensorblame run` go straight on to ggml. */
#ifndef TENSORBLAME_GGML_RECORD_H
#define TENSORBLAME_GGML_RECORD_H

#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include "tensorblame/ggml_hooks.h"

#define TB_GGML_ADDRESS(name) (tb_function)(name),
__attribute__((unused)) static const tb_ggml tb_linked_ggml = {TB_GGML_FUNCTIONS(TB_GGML_ADDRESS)};
#undef TB_GGML_ADDRESS

#define TB_GGML_STATUS(name, ...) ((enum ggml_status)tb_##name(&tb_linked_ggml, __VA_ARGS__))
#define ggml_backend_sched_graph_compute(...) \
  TB_GGML_STATUS(ggml_backend_sched_graph_compute, __VA_ARGS__)
#define ggml_backend_sched_graph_compute_async(...) \
  TB_GGML_STATUS(ggml_backend_sched_graph_compute_async, __VA_ARGS__)
#define ggml_backend_graph_compute(...) TB_GGML_STATUS(ggml_backend_graph_compute, __VA_ARGS__)
#define ggml_backend_graph_compute_async(...) \
  TB_GGML_STATUS(ggml_backend_graph_compute_async, __VA_ARGS__)
#define ggml_graph_compute(...) TB_GGML_STATUS(ggml_graph_compute, __VA_ARGS__)
#define ggml_graph_compute_with_ctx(...) TB_GGML_STATUS(ggml_graph_compute_with_ctx, __VA_ARGS__)
#define ggml_backend_sched_set_eval_callback(scheduler, callback, data) \
  tb_ggml_backend_sched_set_eval_callback(                              \
      &tb_linked_ggml, scheduler, (tb_function)(ggml_backend_sched_eval_callback)(callback), data)
#define ggml_backend_sched_free(...) tb_ggml_backend_sched_free(&tb_linked_ggml, __VA_ARGS__)
#define ggml_backend_tensor_set(...) tb_ggml_backend_tensor_set(&tb_linked_ggml, __VA_ARGS__)

#endif
