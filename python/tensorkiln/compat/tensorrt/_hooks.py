"""What scripts subclass to steer or watch TensorRT. Setting one has no effect, with a warning."""


class IAlgorithmSelector:
    pass


class IErrorRecorder:
    pass


class IGpuAllocator:
    pass


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IProgressMonitor:
    pass
