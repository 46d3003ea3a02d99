"""What an error in a pack means: too little memory, or a process that can use its card no more."""

import torch

# Only torch's own allocator for CUDA has a class for it. The libraries say it in words.
_OUT_OF_MEMORY = (
    "can't allocate memory",
    "bad_alloc",
    "CUDA error: out of memory",
    "_ALLOC_FAILED",  # cuBLAS, cuFFT and cuSOLVER.
    "_ALLOCATION_FAILED",  # cuDNN.
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether it, or an error that caused it, says so."""
    return error is not None and (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or any(words in str(error) for words in _OUT_OF_MEMORY)
        or is_out_of_memory(error.__cause__)
    )


def fatal_cuda_error() -> str | None:
    """The error that has ruined this process's CUDA context, if one has.

    After an illegal address, a device assert or a launch failure, every CUDA call fails until the
    process ends.
    """
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            return str(error).partition("\n")[0]
    return None
