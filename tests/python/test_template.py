"""Templates that are defined in Python: their arguments, their geometry function, and defining one again."""

import concurrent.futures
import ctypes
import pathlib
import runpy

import numpy
import pytest
import torch

import rtkernels
from rtkernels import Config, Geometry, Template
from test_process import run

ROOT = pathlib.Path(__file__).parents[2]


def define(name, body="p.x[i] *= p.factor;", arguments=("x: inout f32[n]", "factor: f32"), **fields):
    """`body` runs once for each i below n, with a block or a task for each."""
    start = f"namespace rt::device {{ template <typename Spec> RT_FN void {name}(const typename Spec::Params& p"
    defaults = {
        "gpu_source": f"{start}) {{ const i64 i = block_index(); if (thread_index() == 0) {{ {body} }} }} }}",
        "cpu_source": f"{start}, i64 i) {{ {body} }} }}",
        "geometry": lambda choice: Geometry(blocks=choice["n"]),
    }
    return Template(name=name, arguments=arguments, **defaults | fields)


def test_a_template_marks_what_it_writes(device):
    scale, x = define("scale"), torch.arange(5.0)
    version = x._version
    scale(x, 2.0)
    assert x.tolist() == [0, 2, 4, 6, 8] and x._version > version
    assert repr(scale) == "<rtkernels.Template scale(x, factor)>"


def test_a_template_takes_the_arrays_of_another_framework(cpu):
    array = numpy.ones(3, numpy.float32)
    define("scale")(array, 3)
    assert array.tolist() == [3, 3, 3]


def test_numbers_arrive_as_their_declared_types(device):
    arguments = ["y: out f64[n]", "a: f32", "b: f64", "c: i32", "d: i64", "e: const"]
    body = "const f64 all[] = {f64(p.a), p.b, f64(p.c), f64(p.d), f64(Spec::e)}; p.y[i] = all[i];"
    numbers, y = define("numbers", body, arguments), torch.empty(5, dtype=torch.float64)
    numbers(y, 0.1, 0.1, -7, -(2**40), 9)
    assert y.tolist() == [float(numpy.float32(0.1)), 0.1, -7, -(2**40), 9]
    for values, error, words in [
        ((1e300, 0, 0, 0, 0), rtkernels.Error, "a is too large for an f32"),
        ((1e-300, 0, 0, 0, 0), rtkernels.Error, "a is too small for an f32"),
        (("1", 0, 0, 0, 0), TypeError, "a is '1'; it must be a float"),
        ((0, 0, 2**31, 0, 0), TypeError, "c is 2147483648; it must be an int of 32 bits"),
        ((0, 0, 0, 1.5, 0), TypeError, "d is 1.5"),
        ((0, 0, 0, 0), rtkernels.Error, r"it takes 6 \(y, a, b, c, d, e\)"),
        ((0, 0, 0, 0, 0, 0), TypeError, "takes 6 arguments"),
    ]:
        with pytest.raises(error, match=words):
            numbers(y, *values)


def test_a_communicator_arrives_as_its_view(cpu):
    world, y = define("world", "p.y[i] = p.peers.world;", ["peers: lamport", "y: out i32[n]"]), numpy.zeros(1, "i4")
    with rtkernels.Communicator(rank=0, world=1, capacity=64, device=cpu) as communicator:
        world(communicator, y)
    assert y.tolist() == [1]
    with pytest.raises(rtkernels.Error, match="closed"):
        world(communicator, y)
    with pytest.raises(TypeError, match="peers is a int; it must be a Communicator"):
        world(0, y)


def test_a_tensor_for_a_map_reaches_the_library(cpu):
    tiles = define("tiles", "", ["x: load f32[m, n] tile=8,8"])
    with pytest.raises(rtkernels.Error, match="needs tensor maps"):
        tiles(torch.ones(8, 8))


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"cpu_source": "int a;\0"}, rtkernels.Error, "cpu_source has a zero byte"),
        ({"file": "\udc80"}, rtkernels.Error, "file has a zero byte or a surrogate"),
        ({"gpu_source": b"int a;"}, TypeError, "gpu_source is a bytes"),
        ({"gpu_source": "", "cpu_source": ""}, rtkernels.Error, "it has no source"),
        ({"arguments": ["x: inuot f32[n]"]}, rtkernels.Error, "did you mean 'inout'"),
        ({"space": [{"num_warps": 4}]}, TypeError, "it takes rtkernels.Config"),
        ({"space": [Config(block_n=2**31)]}, rtkernels.Error, "block_n is 2147483648"),
        ({"space": [Config(num_warps=3)]}, rtkernels.Error, "num_warps"),
        ({"geometry": Geometry(1)}, TypeError, "it must be a function"),
        ({"replace": False}, rtkernels.Error, "already registered"),
    ],
)
def test_a_bad_definition_is_refused_and_leaves_the_name_with_the_earlier_one(fields, error, words):
    define("kept", arguments="x: inout f32[earlier]\nfactor: f32", geometry=lambda choice: Geometry(1))
    with pytest.raises(error, match=words):
        define("kept", **fields)
    assert [field.name for field in rtkernels._native.find("user.kept").parameters] == ["x", "factor"]
    assert "earlier=4" in rtkernels.report.explain("user.kept earlier=4", "sm_80")["problem"]


def test_a_compile_error_has_the_users_file_and_line(cpu):
    broken = define("broken", cpu_source="\nnot_a_type wrong;", file=pathlib.Path("my/kernel.h"))
    with pytest.raises(rtkernels.Error, match=r"my/kernel\.h:2") as caught:
        broken(torch.ones(1), 1.0)
    assert caught.value.kind is rtkernels.ErrorKind.compile


def test_the_geometry_is_asked_once_for_each_choice(device):
    asked = []

    def geometry(choice):
        asked.append((choice["n"], choice["block_n"], choice["max_sms"], choice.tiles("n", "block_n")))
        return Geometry(numpy.int64(choice["n"]))

    counted = define("counted", geometry=geometry, space=[Config(block_n=4)])
    x = torch.ones(9)
    for _ in range(3):
        counted(x, 2.0)
        counted(x[1:5], 1.0)
        counted(x, 1.0, config=Config(block_n=2))
        counted(x, 1.0, max_sms=1)
    assert asked == [(9, 4, 0, 3), (4, 4, 0, 1), (9, 2, 0, 5), (9, 4, 1, 3)]
    assert x.tolist() == [8] * 9


def test_threads_share_the_answers_for_more_sizes_than_there_are_chains(cpu):
    asked = []

    def geometry(choice):
        asked.append(choice["m"])
        return Geometry(1 + choice["m"] % 3)

    marks = define("marks", "p.y[i] = 1;", ["x: in f32[m]", "y: inout i32[3]"], geometry=geometry)
    x, sizes = numpy.ones(5000, numpy.float32), range(1, 5001)

    def sweep(_):
        for m in sizes:
            y = numpy.zeros(3, numpy.int32)
            marks(x[:m], y)
            assert y.sum() == 1 + m % 3

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(sweep, range(4)))
    assert set(asked) == set(sizes)
    asked.clear()
    sweep(0)
    assert asked == []


@pytest.mark.parametrize("raised", [ZeroDivisionError("mine"), KeyboardInterrupt()], ids=repr)
def test_an_exception_of_the_geometry_reaches_the_caller_and_is_not_remembered(cpu, raised):
    def geometry(choice):
        if fails:
            raise raised
        return Geometry(choice["n"])

    fails, failing, x = True, define("failing", geometry=geometry), torch.ones(4)
    for work in (
        lambda: failing(x, 2.0),
        lambda: rtkernels.autotune("user.failing n=4", cpu),
        lambda: rtkernels.report.bench("user.failing n=4", cpu),
    ):
        with pytest.raises(type(raised)) as caught:
            work()
        assert caught.value is raised
    fails = False
    failing(x, 2.0)
    assert x.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("geometry", "error", "words"),
    [
        (lambda choice: choice["n"], TypeError, "returned 4; it must return an rtkernels.Geometry"),
        (lambda choice: Geometry(choice["n"] / 2), TypeError, "blocks is 2.0; it must be an int"),
        (lambda choice: Geometry(2**63), rtkernels.Error, "must fit in 64 bits"),
        (lambda choice: Geometry(-1), rtkernels.Error, "its geometry has -1 blocks"),
        (lambda choice: Geometry(choice["m"]), KeyError, "nothing named 'm'; it has n, block_m"),
        (lambda choice: Geometry(choice.tiles("n", "block_n")), ValueError, "block_n is 0"),
    ],
)
def test_a_wrong_geometry_is_explained(cpu, geometry, error, words):
    with pytest.raises(error, match=words):
        define("failing", geometry=geometry)(torch.ones(4), 2.0)


def test_the_tuner_skips_a_config_whose_geometry_raises_but_stops_at_ctrl_c(cpu):
    def tune(name, raised):
        def geometry(choice):
            asked.add(choice["block_n"])
            if choice["block_n"] == 2:
                raise raised
            return Geometry(choice["n"])

        asked.clear()
        define(name, geometry=geometry, space=[Config(block_n=side) for side in (1, 2, 3)])
        return rtkernels.autotune(f"user.{name} n=64", cpu, seconds=60)

    asked = set()
    result = tune("picky", ValueError("too narrow"))
    assert (result.tried, result.skipped) == (2, 1) and "ValueError('too narrow')" in result.skip_reasons
    with pytest.raises(KeyboardInterrupt):
        tune("stopped", KeyboardInterrupt())
    assert asked == {1, 2}


def test_a_geometry_may_call_the_library(cpu):
    inner, x = define("scale"), torch.ones(3)

    def geometry(choice):
        inner(x, 2.0)
        with pytest.raises(ZeroDivisionError):
            define("failing", geometry=lambda choice: 1 // 0)(x, 2.0)
        return Geometry(choice["n"])

    define("outer", geometry=geometry)(x, 5.0)
    assert x.tolist() == [10] * 3


def test_a_thread_that_python_has_never_seen_may_launch(cpu):
    """A kernel stands in for a C program: it starts a thread, which tunes the template through the C ABI."""
    sizes = []
    define("scale", geometry=lambda choice: sizes.append(choice["n"]) or Geometry(choice["n"]))
    starter = define(
        "starter",
        arguments=["status: out i32[n]", "tune: i64"],
        cpu_source="""
        extern "C" int pthread_create(unsigned long*, const void*, void* (*)(void*), void*);
        extern "C" int pthread_join(unsigned long, void**);
        struct Device { int kind = 0, index = 0; };  // The CPU.
        template <typename Spec> void starter(const typename Spec::Params& p, long) {
          const auto tune = [](void* given) -> void* {
            const auto& p = *static_cast<const typename Spec::Params*>(given);
            const auto autotune = reinterpret_cast<int (*)(const char*, Device, void*, void*)>(p.tune);
            *p.status = autotune("user.scale n=1", Device{}, nullptr, nullptr);
            return nullptr;
          };
          unsigned long thread = 0;
          if (pthread_create(&thread, nullptr, tune, (void*)&p) == 0) pthread_join(thread, nullptr);
        }""",
    )
    library = ctypes.CDLL(str(pathlib.Path(rtkernels._native.__file__).with_name("librtkernels.so.1")))
    status = numpy.full(1, -1, numpy.int32)
    starter(status, ctypes.cast(library.rt_autotune, ctypes.c_void_p).value)
    assert (status.tolist(), sizes) == ([0], [1])


def test_defining_a_name_again_replaces_it(device, tmp_path):
    x = torch.ones(3)
    first = define("cell", "p.x[i] += p.factor;")
    first(x, 1.0)
    rtkernels.autotune("user.cell n=3", device, seconds=1)
    second = define("cell", "p.x[i] = 10 * p.x[i];", ["x: inout f32[k]"], geometry=lambda c: Geometry(c["k"]))
    second(x)
    first(x, 1.0)
    assert x.tolist() == [21] * 3

    used = [line for line in rtkernels.used_problems() if line.startswith("user.cell")]
    assert used == ["user.cell", "user.cell k=3"]
    assert [op.name for op in rtkernels._native.ops()].count("user.cell") == 1
    assert rtkernels.autotune(used, device, seconds=1)[1].tried == 1

    compiles = rtkernels.stats().compiles
    define("cell", "p.x[i] += p.factor;")(x, 1.0)
    assert x.tolist() == [22] * 3 and rtkernels.stats().compiles == compiles


def test_a_template_is_warmed_up_tuned_and_frozen(device):
    x = torch.ones(64)
    served = define("served", space=[Config(num_warps=1), Config(num_warps=2)])
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(rtkernels.autotune, "user.served n=64", device, seconds=60).result(90).tried == 2
        pool.submit(rtkernels.warm_up, "user.served", device).result(90)
    loads = rtkernels.stats().loads
    rtkernels.freeze()
    try:
        served(x[1:], 2.0)
    finally:
        rtkernels.unfreeze()
    assert x.tolist() == [1] + [2] * 63 and rtkernels.stats().loads == loads


SCALE = """
        def define(geometry):
            source = "template <typename S> void scale(const typename S::Params& p, long) { p.x[0] *= 2; }"
            return rtkernels.Template(name="scale", cpu_source=source, arguments=["x: inout f32[n]"], geometry=geometry)
"""


def test_python_exits_cleanly_with_a_template_defined(cpu, tmp_path):
    """The geometry refers to the program's globals. Were it never released, they would not be finalised."""
    program = f"""
        class Last:
            def __del__(self):
                print("finalised")

        last, unflushed = Last(), open({str(tmp_path / "log")!r}, "w")
        unflushed.write("kept")
        define(lambda choice: rtkernels.Geometry(1))(x[0])
    """
    assert run(SCALE + program) == ["finalised"]
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.parametrize("work", ["scale(row[:n])", "rtkernels.autotune(f'user.scale n={n}', 'cpu', seconds=0.01)"])
def test_python_may_exit_while_daemon_threads_ask_for_geometries(cpu, work):
    program = f"""
        class SlowToExit:  # It lets the threads ask for the GIL after finalisation has begun.
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        def geometry(choice):
            asked.set()
            time.sleep(0.001)
            return rtkernels.Geometry(1)

        def loop(sizes):
            row = numpy.zeros(1 << 20, numpy.float32)
            for n in sizes:
                {work}

        asked, scale, sys.slow = threading.Event(), define(geometry), SlowToExit()
        for first in range(1, 4):
            threading.Thread(target=loop, args=(range(first, 1 << 20, 3),), daemon=True).start()
        print(asked.wait(60))
        time.sleep(0.1)
    """
    assert run(SCALE + program) == ["True"]


@pytest.fixture(scope="module")
def softmax():
    return runpy.run_path(ROOT / "examples/python/softmax_kernel.py")["softmax"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_the_softmax_example_takes_rows_with_a_stride(device, softmax, dtype):
    x = (4 * torch.randn(5, 400)).to(dtype)[:, 3:336]
    y = torch.empty(x.shape, dtype=dtype)
    softmax(x, 0.5, y)
    expected = torch.softmax(x.double() * 0.5, dim=1)
    step = torch.finfo(dtype)
    torch.testing.assert_close(y.double(), expected, rtol=max(step.eps, 1e-5), atol=step.smallest_normal * step.eps)


def test_the_softmax_example_runs(cpu, capsys):
    runpy.run_path(ROOT / "examples/python/softmax_kernel.py", run_name="__main__")
    assert "It agrees" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", "gfx1100"])
def test_the_softmax_example_compiles_for_gpus(softmax, target):
    about = rtkernels.report.explain("user.softmax dtype=bf16 m=64 n=4000", target)
    if "compiler_missing" in about:
        pytest.skip(about["compiler_missing"])
    assert ("shfl.sync" if target.startswith("sm_") else "s_barrier") in about["assembly"]


def test_the_package_has_the_headers_that_a_template_may_include():
    installed = pathlib.Path(rtkernels._native.__file__).with_name("templates")
    for header in (ROOT / "templates").rglob("*.*"):
        assert (installed / header.relative_to(ROOT / "templates")).read_bytes() == header.read_bytes()
