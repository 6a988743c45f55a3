import array
import collections

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import corten
import models
import peer

NATIVE = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]
SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
EXTENDED = [*SMALL_FLOATS, "float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"]
INTEGERS = [name for name in NATIVE if "int" in name]
IDENTITY = {name: corten.Session(models.identity(name), intra_threads=1) for name in NATIVE}
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)


def same(dtype, value, **options):
    return IDENTITY[dtype].run({"x": value}, **options)["y"]


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)[1:]
    moved = memory.view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def read_only(values):
    values.flags.writeable = False
    return values


LAYOUTS = [
    np.asarray,
    np.transpose,
    np.flip,
    unaligned,
    read_only,
    lambda values: np.stack([values, values], -1)[..., 0],
    lambda values: np.broadcast_to(values, (200, *values.shape)),
    lambda values: np.broadcast_to(values, (200, *values.shape)).copy(),
    lambda values: values.astype(values.dtype.newbyteorder()),
]


@given(st.data(), st.sampled_from(NATIVE), SHAPES, st.sampled_from([None, True]))
def test_any_dtype_shape_layout_and_byte_order_comes_back(data, dtype, shape, copy):
    values = data.draw(arrays.arrays(dtype, shape))
    for layout in data.draw(st.lists(st.sampled_from(LAYOUTS), max_size=2)):
        values = np.asarray(layout(values))
    result = same(dtype, values, copy=copy)
    np.testing.assert_array_equal(result, values.astype(dtype), strict=True)
    assert result.flags.writeable
    assert not np.shares_memory(result, values)


@given(st.data(), st.sampled_from(INTEGERS), st.sampled_from(INTEGERS), st.booleans())
def test_integers_convert_exactly_or_not_at_all(data, source, target, as_list):
    values = data.draw(arrays.arrays(source, 3))
    limits, fed = np.iinfo(target), values.tolist() if as_list else values
    if all(limits.min <= value <= limits.max for value in values.tolist()):
        assert same(target, fed).tolist() == values.tolist()
    else:
        with pytest.raises(
            corten.InputError, match=rf'"x" must be {target}, got .* at index \[\d\]'
        ):
            same(target, fed)


@pytest.mark.parametrize("name", ["float16", "float32", *SMALL_FLOATS])
def test_floats_round_up_to_the_edge_of_overflow(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    session = corten.Session(models.pass_through(dtype))
    largest = float(ml_dtypes.finfo(dtype).max)
    for value in [1e-60, -0.3, *(largest * np.linspace(1, 1.2, 41)), largest * (1 + 2**-25)]:
        with np.errstate(all="ignore"):
            rounded = np.array([value]).astype(dtype)
        if np.isfinite(rounded).all():
            assert session.run(np.array([value]))["x"].tobytes() == rounded.tobytes()
        else:
            with pytest.raises(corten.InputError, match="out-of-range"):
                session.run(np.array([value]))


def test_infinity_and_nan_pass_where_the_type_has_them():
    special = [np.inf, -np.inf, np.nan]
    with np.errstate(all="raise"):
        np.testing.assert_array_equal(same("float32", np.array([*special, 1e-60])), [*special, 0])
    with pytest.raises(corten.InputError, match="inf"):
        corten.Session(models.pass_through(ml_dtypes.float8_e4m3fn)).run(np.array(special))
    if np.dtype(np.longdouble).itemsize > 8:
        with pytest.raises(corten.InputError, match="out-of-range"):
            same("float64", np.array([np.finfo(np.longdouble).max]))


@pytest.mark.parametrize("name", EXTENDED)
@pytest.mark.parametrize("count", [0, 1, 7, 70_001])
def test_extended_types_cross_as_ml_dtypes_arrays(name, count):
    dtype = np.dtype(getattr(ml_dtypes, name))
    pool = {"i": [-2, 1, -1], "u": [3, 0, 2]}.get(name[0], [0.5, 4, 1])
    numbers = np.resize(np.float32(pool), count)
    values = numbers.astype(dtype)
    peer.assert_same(corten.Session(models.pass_through(dtype)).run(values)["x"], values)
    if name != "float4_e2m1fn":  # The CPU provider has no Cast for it.
        peer.assert_same(corten.Session(models.cast(dtype, np.float32)).run(values)["y"], numbers)
        peer.assert_same(corten.Session(models.cast(np.float32, dtype)).run(numbers)["y"], values)


def test_int4_has_a_range_too():
    session = corten.Session(models.cast(ml_dtypes.int4, np.float32))
    assert session.run({"x": [-8, 7]})["y"].tolist() == [-8, 7]
    with pytest.raises(corten.InputError, match="out-of-range value 8"):
        session.run({"x": [8]})


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return np.float32([[1, 2]])


@pytest.mark.parametrize(
    "value",
    [
        np.array([[1, 2]], ">f4"),
        [[1, 2.0]],
        ((True, np.int64(2)),),
        [np.float32([1, 2])],
        [[np.array(1.0), np.array(2.0)]],
        np.array([[1, 2.0]], object),
        np.ma.array([[1.0, 2.0]]),
        np.array([[1, 2]], np.longdouble),
        np.array([[1, 2]], ml_dtypes.bfloat16),
        pd.DataFrame({"a": [1.0], "b": [2.0]}),
        pd.DataFrame({"a": [True], "b": [2]}),
        OnlyDLPack(np.float32([[1, 2]])),
        OnlyArray(),
        memoryview(array.array("f", [1, 2])).cast("B").cast("f", (1, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arrays_as_users_make_them(value):
    peer.assert_same(same("float32", value), np.float32([[1, 2]]))


def test_scalars():
    session = corten.Session(models.identity(np.int64, []))
    for inputs in ({"x": 3}, {"x": 3.0}, {"x": np.int32(3)}, np.int64(3), [np.array(3)]):
        peer.assert_same(session.run(inputs)["y"], np.array(3))
    with pytest.raises(corten.InputError, match=r"must be int64 \[\], got int64 \[1\]"):
        session.run({"x": np.array([3])})


def test_large_python_integers_stay_exact():
    assert same("int64", [2**53 + 1, 2.0]).tolist() == [2**53 + 1, 2]
    assert same("uint64", [2**64 - 1, 0]).tolist() == [2**64 - 1, 0]


def endless():
    nest = []
    nest.append(nest)
    return nest


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int64", [1.9], r"got 1.9 at index \[0\]"),
        ("int64", [[0, 2**70]], r"at index \[0, 1\]"),
        ("int64", [float("nan")], "got nan"),
        ("int64", np.float32([1]), r"got float32 \[1\]"),
        ("float32", np.zeros((2, 3), np.uint8), r"must be float32, got uint8 \[2, 3\]"),
        ("float32", [10**400], "a huge number"),
        ("float32", np.complex64([1]), "complex64"),
        ("float32", np.array(["1"]), "<U1"),
        ("float32", np.zeros(1, "f4,f4"), "f0"),
        ("float32", np.zeros(1, "datetime64[s]"), "datetime64"),
        ("float32", ["1"], "a str"),
        ("float32", [1, None], r"None.*NaN.* at index \[1\]"),
        ("float32", None, "got None"),
        ("float32", {1: 2}, "a dict"),
        ("float32", [[1], [1, 2]], "ragged"),
        ("float32", [[1], 2], "ragged"),
        ("float32", [np.zeros(1), np.zeros(2)], "inhomogeneous"),
        ("float32", endless(), "nested over 64"),
        ("float32", np.ma.array([1.0, 2.0], mask=[0, 1]), "masked"),
        ("float32", [np.ma.array([1.0, 2.0], mask=[0, 1])], "masked"),
        ("bool", np.array([0, 1]), "int64"),
        ("bool", [0, 1], "got 0"),
    ],
)
def test_bad_values_are_named_and_the_session_goes_on(dtype, value, message):
    with pytest.raises(corten.InputError, match=f'^input "x".*{message}'):
        same(dtype, value)
    assert same(dtype, [True]).tolist() == [1]


def test_the_wrong_one_of_five_inputs_is_named_with_both_dtypes():
    inputs = {f"feature_{index}": np.float32([[1]]) for index in range(5)}
    expected = r'input "feature_3" must be float32 \[batch, 1\], got int32 \[1, 1\]'
    with pytest.raises(corten.InputError, match=expected):
        corten.Session(models.concat(5)).run({**inputs, "feature_3": np.int32([[1]])})


def test_any_mapping_will_do_and_none_gains_keys():
    session, one = corten.Session(models.sum_and_difference()), np.float32([1])
    assert session.run(collections.ChainMap({"a": one}, {"b": one}))["sum"] == 2
    partial = collections.defaultdict(lambda: one, a=one)
    with pytest.raises(corten.InputError, match='"b" is missing'):
        session.run(partial)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["f4", "f8", ">f4"]), st.booleans()),
        min_size=1,
        max_size=4,
    )
)
def test_a_list_of_arrays_is_stacked_as_numpy_would(rows):
    arrays = [
        (np.arange(2 * size) + at).astype(dtype)[::2] for at, (size, dtype, _) in enumerate(rows)
    ]
    arrays = [it.copy() if packed else it for it, (*_, packed) in zip(arrays, rows, strict=True)]
    session = corten.Session(models.identity(), intra_threads=1)
    if len({it.shape for it in arrays}) > 1:
        with pytest.raises(corten.InputError):
            session.run({"x": arrays})
    else:
        np.testing.assert_array_equal(
            session.run({"x": arrays})["y"], np.array(arrays, "f4"), strict=True
        )
