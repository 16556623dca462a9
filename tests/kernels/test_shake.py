import hashlib

import numpy as np
import pytest

from mcsim.core import seeds
from mcsim.core.seeds import RandomStream
from mcsim.kernels.shake import hashed_numbers


@pytest.mark.parametrize("first", [0, 10**7 - 70, 10**8 - 70, 10**15 - 70, 10**16 - 70, 2**62])
def test_the_hashes_are_those_of_hashlib(first):
    prefix = hashlib.sha256(b"%d" % first).digest()
    expected = [hashlib.shake_128(b"%b%d" % (prefix, number)).digest(24) for number in range(first, first + 130)]
    assert hashed_numbers(np.frombuffer(prefix, np.uint64), first, 130).tobytes() == b"".join(expected)


def test_a_stream_gives_the_same_generators_in_order_as_one_at_a_time(monkeypatch):
    monkeypatch.setattr(seeds, "_WORTH_A_KERNEL", 0)

    def draws(rng):
        return rng.random(), rng.spawn(2)[1].random(), *rng.bit_generator.seed_seq.generate_state(2)

    stream, numbers = RandomStream("key"), range(600)
    assert [draws(stream.quick(number)) for number in numbers] == [
        draws(RandomStream("key").quick(number)) for number in numbers
    ]
