"""What the simulator replaces, by its dotted name, and what goes with those parts."""

from typing import Any

import torch

from stridewise._torch.lookup import SIMULATOR, look_up, needed_by

CUDA_SLEEP = "torch.cuda._sleep"
CUDA_START = "torch.cuda._lazy_init"
WRITE_STORAGE = "torch.UntypedStorage._write_file"
READ_STORAGE = "torch.UntypedStorage._set_from_file"
SHARE_STORAGE = "torch.UntypedStorage._share_cuda_"
EXCHANGE_DEVICE = ["torch.cuda._exchange_device", "torch.cuda._maybe_exchange_device"]
ACCELERATOR = ["torch._C._accelerator_getAccelerator", "torch._C._get_accelerator"]
SCATTER, GATHER, BROADCAST = "torch._C._scatter", "torch._C._gather", "torch._C._broadcast"
DUMP_SNAPSHOT = "torch.cuda.memory._dump_snapshot"
OPEN_ARCHIVE = "torch.serialization._open_zipfile_writer_file.__init__"
SAVE_SCRIPT = "torch.jit.RecursiveScriptModule.save"
CALL_MODULE = "torch.nn.Module._call_impl"
CHOOSE_COMPILER = "torch._dynamo.eval_frame._callback_from_stance"
GROUP_BY_DEVICE = "torch._C._group_tensors_by_device_and_dtype"
PUSH_SAVED_TENSOR_HOOKS = "torch._C._autograd._push_saved_tensors_default_hooks"
RUN_BACKWARD = ["torch.autograd._engine_run_backward", "torch.autograd.graph._engine_run_backward"]
THREAD_ENTRIES = ["threading.Thread._bootstrap_inner", "concurrent.futures.thread._WorkItem.run"]
START_LOADER = "torch.utils.data.dataloader._BaseDataLoaderIter.__init__"
NEXT_BATCH = "torch.utils.data.dataloader._BaseDataLoaderIter.__next__"
ANY_OTHER_NAME, ONLY_FOR_CUDA = "torch._C.__getattr__", ("_cuda", "_cudnn", "_nccl")
COMPILED_VERSION = "torch._C._cuda_getCompiledVersion"
# What libraries call past `torch.cuda`, by the public function that does the same.
DEVICE_CALLS = {
    "device_count": "torch._C._cuda_getDeviceCount",
    "current_device": "torch._C._cuda_getDevice",
    "set_device": "torch._C._cuda_setDevice",
    "synchronize": "torch._C._cuda_synchronize",
    "is_current_stream_capturing": "torch._C._cuda_isCurrentStreamCapturing",
}
RAW_STREAM = "torch._C._cuda_getCurrentRawStream"
CLEAR_WORKSPACES = "torch._C._cuda_clearCublasWorkspaces"

# What `torch.cuda.memory` and `torch.accelerator.memory` call. A CPU build lacks most of them.
MEMORY_CALLS = {
    "is ready": [
        "torch.cuda.memory.is_initialized",
        "torch._C._accelerator_isAllocatorInitialized",
    ],
    "start": ["torch.cuda.memory._lazy_init"],
    "statistics": ["torch._C._cuda_memoryStats", "torch._C._accelerator_getDeviceStats"],
    "reset peaks": ["torch._C._cuda_resetPeakMemoryStats", "torch._C._accelerator_resetPeakStats"],
    "reset totals": [
        "torch._C._cuda_resetAccumulatedMemoryStats",
        "torch._C._accelerator_resetAccumulatedStats",
    ],
    "empty the cache": ["torch._C._cuda_emptyCache", "torch._C._accelerator_emptyCache"],
    "empty the pinned cache": ["torch._C._host_emptyCache", "torch._C._accelerator_emptyHostCache"],
    "free and total": ["torch._C._accelerator_getMemoryInfo"],
    "set the fraction": ["torch._C._cuda_setMemoryFraction"],
    "fraction": ["torch._C._cuda_getMemoryFraction"],
    "configure": ["torch._C._accelerator_setAllocatorSettings"],
    "settings": ["torch._C._accelerator_getAllocatorSettings"],
    "backend": ["torch._C._cuda_getAllocatorBackend"],
    "record": ["torch._C._cuda_record_memory_history"],
    "record in the old form": ["torch._C._cuda_record_memory_history_legacy"],
    "snapshot": ["torch._C._cuda_memorySnapshot"],
}


@needed_by(SIMULATOR)
def run_cuda_kernel(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs what a library has registered for CUDA, or else for all devices, on any tensors."""
    keys = torch._C.DispatchKey
    has_own = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), keys.CUDA)
    return operator._op_dk(
        keys.CUDA if has_own else keys.CompositeExplicitAutograd, *args, **kwargs
    )


def pin_batch(batch: Any) -> Any:
    return look_up("torch.utils.data._utils.pin_memory.pin_memory")(batch)


@needed_by(SIMULATOR)
def take_over_pinning(loader_iterator: Any) -> bool:
    """Stop a DataLoader's iterator from pinning, and say whether it would have."""
    would, loader_iterator._pin_memory = loader_iterator._pin_memory, False
    return bool(would)
