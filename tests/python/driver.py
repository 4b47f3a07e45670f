"""GPU arrays and streams straight from the CUDA driver, so that they work on its double too."""

import ctypes
import re
import weakref
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

NON_BLOCKING = 1


def spin_ptx():
    source = (Path(__file__).parent.parent / "doubles/spin.h").read_text()
    return "\n".join(re.findall(r'"(.*)\\n"', source)).encode()


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.context, module, self._spin = c_void_p(), c_void_p(), c_void_p()
        name = ctypes.create_string_buffer(100)
        self.call("cuInit", 0)
        self.call("cuDeviceGetName", name, len(name), 0)
        self.is_double = b"double" in name.value
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), 0)
        self.call("cuCtxSetCurrent", self.context)
        self.call("cuModuleLoadData", byref(module), spin_ptx())
        self.call("cuModuleGetFunction", byref(self._spin), module, b"spin")

    def call(self, name, *arguments):
        if status := getattr(self.library, name)(*arguments):
            raise OSError(f"{name} gave error {status}")

    def current_context(self):
        context = c_void_p()
        self.call("cuCtxGetCurrent", byref(context))
        return context.value

    def stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), NON_BLOCKING)
        return stream.value

    def spin(self, seconds, stream=None):
        """Keeps the stream busy."""
        length = c_uint64(int(seconds * 1e9))
        arguments = (c_void_p * 1)(ctypes.addressof(length))
        grid = (1, 1, 1, 1, 1, 1, 0)
        self.call("cuLaunchKernel", self._spin, *grid, c_void_p(stream), arguments, None)

    def array(self, content, stream=None):
        return Array(self, content, stream)


class Array:
    """Bytes on the GPU with the CUDA array interface, whose work is queued on `stream`."""

    def __init__(self, driver, content, stream):
        self.size, self.stream, self._call = len(content), stream, driver.call
        self._address = c_uint64()
        self._call("cuMemAlloc_v2", byref(self._address), c_size_t(self.size))
        weakref.finalize(self, driver.library.cuMemFree_v2, self._address).atexit = False
        self._call("cuMemcpyHtoD_v2", self._address, bytes(content), c_size_t(self.size))
        self._call("cuStreamSynchronize", None)
        self.__cuda_array_interface__ = self.view(0, self.size).__cuda_array_interface__

    def view(self, start, size, **overrides):
        interface = {
            "version": 3,
            "data": (self._address.value + start, False),
            "shape": (size,),
            "typestr": "|u1",
            "stream": self.stream,
        }
        return type("View", (), {"__cuda_array_interface__": interface | overrides})()

    def fill_later(self, value):
        stream = c_void_p(self.stream)
        self._call("cuMemsetD8Async", self._address, value, c_size_t(self.size), stream)

    def tobytes(self):
        self._call("cuStreamSynchronize", c_void_p(self.stream))
        host = ctypes.create_string_buffer(self.size)
        self._call("cuMemcpyDtoH_v2", host, self._address, c_size_t(self.size))
        return host.raw
