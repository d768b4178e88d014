"""Arrays that the buffer protocol and DLPack's C interface do not cover."""

import sys
from typing import Any, NamedTuple

from tensorblame._core import Error, Tensor


class Memory(NamedTuple):
    owner: object
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


# By DLPack's device type: CUDA, managed CUDA memory and ROCm. We read on the default stream, which
# the producer then makes wait for the values. Left unnamed, some producers order nothing.
_DEFAULT_STREAMS = {2: 1, 13: 1, 10: 0}


def _export(array: Any) -> object:
    device_type = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else None
    order = {"stream": _DEFAULT_STREAMS[device_type]} if device_type in _DEFAULT_STREAMS else {}
    try:
        return array.__dlpack__(**order, max_version=(1, 0))
    except TypeError:  # The producer predates DLPack 1.0.
        return array.__dlpack__(**order)


def describe(array: Any) -> object:
    """Return a `Memory`, a sparse `Tensor` or a DLPack capsule."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if array.is_cuda and array.layout == torch.strided and not array.is_nested:
            with torch.cuda.device(array.device):
                return _export(array.detach().resolve_neg().resolve_conj())
        if array.is_cuda and not array.is_nested:
            array = array.cpu()
        if array.device.type != "cpu" or array.is_mkldnn or array.is_nested:
            raise Error(f"cannot read a {array.layout} tensor on {array.device}")
        if array.layout != torch.strided:
            entries = array.detach().to_sparse_coo()
            return Tensor.coo(entries._indices(), entries._values(), entries.shape)
        tensor = array.detach().resolve_neg()
        if tensor.numel() and not tensor.data_ptr():
            raise Error("the tensor has no memory behind it")
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        dtype = str(tensor.dtype).removeprefix("torch.")
        return Memory(tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), strides)
    if not hasattr(array, "__dlpack__"):
        raise TypeError(
            f"expected an array with DLPack or the buffer protocol, not {type(array).__name__}"
        )
    return _export(array)


def to_numpy(tensor: Tensor) -> Any:
    import numpy

    values = numpy.asarray(tensor.to("cpu").to_dense())
    if values.dtype.kind != "V":
        return values
    if tensor.dtype.endswith("complex32"):
        raise Error(f"NumPy has no {tensor.dtype}")
    try:
        import ml_dtypes

        return values.view(getattr(ml_dtypes, tensor.dtype))
    except (ImportError, AttributeError):
        return numpy.asarray(tensor.to_float32())
