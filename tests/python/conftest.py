import functools

import pytest
import torch

import rtkernels


@functools.cache
def why_missing(name):
    backend = next(backend for backend in rtkernels.report.info()["backends"] if backend["name"] == name)
    if name == "cuda" and not torch.cuda.is_available():
        return "PyTorch has no CUDA device"
    return backend.get("devices_missing") or backend.get("compiler_missing")


def require(name):
    if reason := why_missing(name):
        pytest.skip(reason)
    return name


def require_fp8_product(device):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8 products")
    if device == "cpu" and torch.__version__ < "2.9":
        pytest.skip("this PyTorch has no fp8 product with a scale for each row on a CPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Neither the user's tuning records nor their cache are read or changed, by this process or its children.

    Nothing compiles in the background, so that a test of a call runs that call's own kernel.
    """
    folder = tmp_path_factory.mktemp("cache")
    rtkernels.configure(cache_dir=folder, tuning_file=folder / "tuning.json", background_compile=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTK_CACHE_DIR", str(folder))
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Also PyTorch's default device, for the length of the test."""
    torch.manual_seed(0)
    with torch.device(require(request.param)):
        yield request.param


@pytest.fixture
def cpu():
    return require("cpu")


@pytest.fixture
def cuda():
    with torch.device(require("cuda")):
        yield "cuda"
