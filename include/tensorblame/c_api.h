/* The C API, over the C++ one in debugger.h. No function throws. One that returns tb_status leaves
 * its reason in tb_last_error() when it fails. */
#ifndef TENSORBLAME_C_API_H
#define TENSORBLAME_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(performance-enum-size, readability-identifier-naming) */
typedef enum { TB_OK, TB_FAILED } tb_status;

typedef enum {
  TB_FLOAT64,
  TB_FLOAT32,
  TB_FLOAT16,
  TB_BFLOAT16,
  TB_FLOAT8_E3M4,
  TB_FLOAT8_E4M3,
  TB_FLOAT8_E4M3B11FNUZ,
  TB_FLOAT8_E4M3FN,
  TB_FLOAT8_E4M3FNUZ,
  TB_FLOAT8_E5M2,
  TB_FLOAT8_E5M2FNUZ,
  TB_FLOAT8_E5M3FNU,
  TB_FLOAT8_E8M0FNU,
  TB_INT8,
  TB_INT16,
  TB_INT32,
  TB_INT64,
  TB_UINT8,
  TB_UINT16,
  TB_UINT32,
  TB_UINT64,
  TB_BOOL,
  TB_COMPLEX128,
  TB_COMPLEX64,
  TB_COMPLEX32,
  TB_BCOMPLEX32
} tb_dtype;

typedef enum { TB_ACTIVATION, TB_WEIGHT, TB_GRADIENT, TB_STATISTIC } tb_role;
typedef enum { TB_INFO, TB_WARNING, TB_ERROR, TB_CRITICAL } tb_severity;

typedef struct {
  const void* data;
  tb_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In bytes. NULL for dense row-major. */
} tb_view;

/* Statistics cover the finite elements, and are NaN if there is none. */
typedef struct {
  int64_t count, nan, pos_inf, neg_inf, zero, negative, positive, first_bad;
  double min, max, abs_min, abs_max, mean, abs_mean, std, norm;
} tb_summary;

typedef struct {
  const char* file;
  uint32_t line;
  const char* function;
} tb_location;

/* Its pointers last for the callback that is given it. */
typedef struct {
  const char *rule, *tensor, *op, *file, *text;
  tb_severity severity;
  uint32_t rule_id, line, error;
  int64_t step, time;
  size_t measurements;
  const char* const* statistics;
  const double* values;
} tb_hit;

typedef struct {
  const char *name, *scope, *file, *failure;
  uint32_t line;
  int64_t step, duration;
  size_t inputs, outputs;
  const tb_view* operands; /* The inputs and then the outputs, with no data. */
} tb_trace;

typedef struct tb_debugger tb_debugger;
typedef struct tb_op tb_op;
typedef struct tb_scope tb_scope;
typedef void (*tb_hit_callback)(const tb_hit* hit, void* context);
typedef void (*tb_trace_callback)(const tb_trace* trace, void* context);
typedef int (*tb_predicate)(const char* tensor, const tb_summary* summary, void* context);
/* NOLINTEND(performance-enum-size, readability-identifier-naming) */

#ifdef __cplusplus
#define TB_HERE (tb_location{__FILE__, __LINE__, __func__})
#else
#define TB_HERE ((tb_location){__FILE__, __LINE__, __func__})
#endif

/* This thread's latest failure. */
const char* tb_last_error(void);

tb_status tb_summarize(const tb_view* tensor, tb_summary* summary);
/* `slots` must have room for 11. `mode` is TensorFlow's name, such as "FULL_HEALTH". */
tb_status tb_health(const tb_view* tensor, const char* mode, int64_t tensor_id, double* slots,
                    size_t* count);
tb_status tb_check_numerics(const tb_view* tensor, const char* message);

/* The process's own debugger, which is enabled only under `tensorblame run`. */
tb_debugger* tb_default_debugger(void);
tb_debugger* tb_create(int keep_values);
void tb_destroy(tb_debugger* debugger);
void tb_enable(tb_debugger* debugger, int on);

/* `summary` may be NULL. */
tb_status tb_record(tb_debugger* debugger, const char* name, const tb_view* tensor, tb_role role,
                    tb_location where, tb_summary* summary);
tb_status tb_expect(tb_debugger* debugger, const char* name, const tb_view* tensor,
                    const tb_view* like, tb_location where);
tb_status tb_get_summary(tb_debugger* debugger, const char* name, tb_summary* summary);
/* Copies the kept values as float32. `capacity` is in elements. */
tb_status tb_get_values(tb_debugger* debugger, const char* name, float* values, size_t capacity);

/* Each begin needs one end or fail, which frees it. NULL, as returned while disabled, is fine. */
tb_op* tb_op_begin(tb_debugger* debugger, const char* name, const tb_view* inputs, size_t count,
                   tb_location where);
tb_status tb_op_end(tb_op* op, const tb_view* outputs, size_t count);
tb_status tb_op_fail(tb_op* op, const char* reason);
tb_scope* tb_scope_begin(tb_debugger* debugger, const char* name);
void tb_scope_end(tb_scope* scope);
tb_status tb_next_step(tb_debugger* debugger);

/* `id` may be NULL. */
tb_status tb_watch(tb_debugger* debugger, const char* rule, uint32_t* id);
tb_status tb_watch_predicate(tb_debugger* debugger, const char* pattern, const char* description,
                             tb_predicate predicate, void* context, uint32_t* id);
tb_status tb_unwatch(tb_debugger* debugger, uint32_t id);
tb_status tb_hit_count(tb_debugger* debugger, uint32_t id, uint64_t* count);

/* These return how many entries the list has dropped. */
uint64_t tb_for_each_issue(tb_debugger* debugger, tb_hit_callback callback, void* context);
uint64_t tb_for_each_trace(tb_debugger* debugger, tb_trace_callback callback, void* context);
void tb_clear_issues(tb_debugger* debugger);
void tb_clear_traces(tb_debugger* debugger);
void tb_print_report(tb_debugger* debugger); /* To stderr. */

/* Every breakpoint sets the flag. `callback` may be NULL, or tb_trap to stop in gdb. */
void tb_break_on_severity(tb_debugger* debugger, tb_severity least, tb_hit_callback callback,
                          void* context);
void tb_break_on_rule(tb_debugger* debugger, uint32_t id, tb_hit_callback callback, void* context);
void tb_trap(const tb_hit* hit, void* context);
int tb_triggered(tb_debugger* debugger);
void tb_clear_triggered(tb_debugger* debugger);

/* Stage dumps, which dump.h describes. `stage` may be NULL. */
int tb_dump_enabled(void);
int tb_dump_wanted(const char* name);
void tb_dump(const char* name, const tb_view* tensor, const char* stage);
void tb_dump_refuse(const char* name, const char* reason); /* Says why a tensor was not dumped. */
void tb_dump_push_prefix(const char* prefix);
void tb_dump_pop_prefix(void);

#ifdef __cplusplus
}
#endif

#endif
