"""Run inside gdb. It only reads the program's memory, so it works on core files too."""

import math
import re
import subprocess
import tempfile

import gdb  # type: ignore[import-untyped]

EXECUTABLE = "tensorblame"


def _dtype_of(element: gdb.Type) -> str:
    element = element.strip_typedefs().unqualified()
    bits = 8 * element.sizeof
    if element.code == gdb.TYPE_CODE_FLT:
        return "bfloat16" if "bf16" in str(element) else f"float{bits}"
    if element.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR):
        return f"uint{bits}" if "unsigned" in str(element) else f"int{bits}"
    raise gdb.GdbError(f"name the dtype of {element}, as in: tensor-summary data 4,8 float16")


class TensorSummary(gdb.Command):  # type: ignore[misc]
    """Summarise a dense tensor: tensor-summary POINTER SHAPE [DTYPE].

    POINTER and each extent of SHAPE are expressions, as in: tensor-summary logits rows,n_vocab
    """

    def invoke(self, text: str, from_terminal: bool) -> None:
        words = gdb.string_to_argv(text)
        if len(words) not in (2, 3):
            raise gdb.GdbError("usage: tensor-summary POINTER SHAPE [DTYPE]")
        pointer = gdb.parse_and_eval(words[0])
        if pointer.type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY:
            pointer = pointer[0].address
        shape = [int(gdb.parse_and_eval(extent)) for extent in words[1].split(",")]
        dtype = words[2] if len(words) == 3 else _dtype_of(pointer.type.strip_typedefs().target())
        bits = re.search(r"\d+", dtype)
        size = math.prod(shape) * (int(bits[0]) // 8 if bits else 1)
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/tensor", "wb") as file:
                file.write(gdb.selected_inferior().read_memory(int(pointer), size))
            options = ["--dtype", dtype, "--shape", ",".join(map(str, shape))]
            command = [EXECUTABLE, "show", file.name, *options]
            shown = subprocess.run(command, capture_output=True, text=True)
        gdb.write(shown.stdout + shown.stderr)


TensorSummary("tensor-summary", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)
