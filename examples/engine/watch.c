/* Watches a value that doubles on every step, from C. With an argument it traps into gdb. */
#include <stdio.h>
#include <tensorblame/c_api.h>

static void print_hit(const tb_hit* hit, void* context) {
  (void)context;
  printf("%s at step %d: %s = %g\n", hit->tensor, (int)hit->step, hit->statistics[0],
         hit->values[0]);
}

int main(int argc, char** argv) {
  (void)argv;
  float state[2][3] = {{1, 2, 3}, {-1, -2, -3}};
  const int64_t shape[] = {2, 3};
  const tb_view view = {state, TB_FLOAT32, 2, shape, nullptr};

  tb_debugger* debugger = tb_create(0);
  uint32_t rule = 0;
  if (tb_watch(debugger, "state if abs_max > 100", &rule) != TB_OK) {
    fprintf(stderr, "%s\n", tb_last_error());
    return 2;
  }
  tb_break_on_rule(debugger, rule, argc > 1 ? tb_trap : print_hit, nullptr);

  while (!tb_triggered(debugger)) {
    tb_op* op = tb_op_begin(debugger, "mul", &view, 1, TB_HERE);
    for (int i = 0; i < 6; ++i) state[i / 3][i % 3] *= 2;
    tb_op_end(op, &view, 1);
    tb_record(debugger, "state", &view, TB_ACTIVATION, TB_HERE, nullptr);
    tb_next_step(debugger);
  }
  tb_print_report(debugger);
  tb_destroy(debugger);
  return 0;
}
