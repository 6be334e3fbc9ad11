"""Blobs in a folder, and in the slow tests on a real S3 server."""

import os
import random
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from qitos.cluster.bucket import Bucket
from qitos.cluster.store import Store
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.store_url import StoreError, folder_of
from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled, UsageError
from qitos.engine.blobs import CHUNK_BYTES, Contents, MissingBlob, by_blob, digest_of

MIB = 1 << 20


def named(*contents):
    return {digest_of(one): one for one in contents}


def opened(url, **options):
    return StoreBlobs(Store(url), **options)


@pytest.fixture
def requests(monkeypatch):
    counted = []

    def count(name, method):
        return lambda *given: counted.append((name, given[1].partition("/")[0])) or method(*given)

    for name in ("has", "write"):
        monkeypatch.setattr(Bucket, name, count(name, getattr(Bucket, name)))
    return counted


def test_blobs_of_any_size_come_back_in_their_chunks(store_url):
    sizes = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES, 11 * MIB]
    blobs = named(*map(os.urandom, sizes), bytes(20 * MIB))
    opened(store_url).put_blobs(blobs)
    assert list(opened(store_url).chunks(blobs)) == list(Contents(blobs).chunks(blobs))
    with pytest.raises(MissingBlob, match="no longer has"):
        opened(store_url).get_blob(digest_of(b"never stored"))


def test_a_large_blob_is_never_held_whole(store_url):
    blobs = named(random.randbytes(48 * MIB))
    store = opened(store_url)
    tracemalloc.start()
    try:
        store.put_blobs(blobs)
        sizes = [sum(map(len, parts)) for _, parts in by_blob(store.chunks(blobs))]
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()
    assert sizes == [48 * MIB]


def test_samples_that_share_files_upload_them_once_and_then_ask_little(store_url, requests):
    blobs, store = named(*(b"%d" % n for n in range(1200))), opened(store_url)
    with ThreadPoolExecutor(8) as samples:
        list(samples.map(store.put_blobs, [blobs] * 8))
    assert Counter(requests)["write", "blobs"] == Counter(requests)["has", "blobs"] == 1200
    requests.clear()
    opened(store_url).take(blobs, Contents({}))
    assert requests == [("has", "bundles")] * 2
    requests.clear()
    own = named(b"one sample's own")
    opened(store_url).take(blobs | own, Contents(own))
    assert Counter(requests)["write", "blobs"] == 1
    assert Counter(requests)["has", "blobs"] < 700


def test_a_take_that_breaks_off_leaves_no_part_of_a_blob(store_url):
    class Breaking(Contents):
        def chunks(self, digests):
            for chunk in super().chunks(digests):
                if chunk.number == 30:
                    raise UsageError("The file has changed.")
                yield chunk

    large, store = os.urandom(10 * MIB), opened(store_url)
    blobs = named(large, *(b"%d" % n for n in range(20)))
    with pytest.raises(UsageError, match="has changed"):
        store.take(blobs, Breaking(blobs))
    with pytest.raises(MissingBlob):
        store.get_blob(digest_of(large))
    store.put_blobs(blobs)
    assert store.get_blob(digest_of(large)) == large


def test_a_cancel_stops_a_long_transfer(store_url):
    blobs, cancel = named(bytes(10 * MIB)), CancelToken()
    cancel.cancel(Cancelled())
    with pytest.raises(Cancelled):
        opened(store_url, cancel=cancel).put_blobs(blobs)
    opened(store_url).put_blobs(blobs)
    with pytest.raises(Cancelled):
        list(opened(store_url, cancel=cancel).chunks(blobs))


@pytest.mark.parametrize("damage", [b"", b"junk", zstandard.compress(b"another"), None], ids=repr)
def test_a_damaged_blob_is_refused(tmp_path, damage):
    url, content = (tmp_path / "store").as_uri(), os.urandom(MIB)
    opened(url).put_blobs(named(content))
    [path] = folder_of(url).glob("blobs/*/*")
    path.write_bytes(path.read_bytes()[:-100] if damage is None else damage)
    with pytest.raises(StoreError, match=f"{path.name} is damaged"):
        opened(url).get_blob(path.name)


def test_hosts_that_begin_at_once_agree_on_the_id(store_url):
    with ThreadPoolExecutor(8) as hosts:
        assert len(set(hosts.map(lambda _: Store(store_url).prepare(), range(8)))) == 1
