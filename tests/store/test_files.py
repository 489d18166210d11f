from contextlib import closing

from hotlap.store.files.blobs import BlobStore
from hotlap.store.files.logs import JobLog


def test_a_blob_is_moved_in_and_its_copy_outlives_it(tmp_path):
    blobs, upload = BlobStore(tmp_path), tmp_path / "upload"
    upload.write_bytes(b"weights")
    inode = upload.stat().st_ino
    blobs.put("old/model", upload)
    (tmp_path / "older").mkdir()
    blobs.copy("old/model", "older/model")
    blobs.delete_all("old")
    blobs.delete("old/model")
    assert not upload.exists() and blobs.stat("old/model") is None
    assert blobs.local_file("older/model").stat().st_ino == inode
    with blobs.open("older/model") as stream:
        assert (stream.read(), blobs.stat("older/model").size) == (b"weights", 7)


def test_a_log_is_read_as_written_or_step_by_step_and_can_be_set_aside(tmp_path):
    (tmp_path / "runs/1").mkdir(parents=True)
    log, lost = JobLog(tmp_path, 1, 2), JobLog(tmp_path, 1, 2, lost_attempt=1)
    with closing(log.writer()) as writer:
        writer.write(2, b"b\n")
        size = writer.size
        writer.write(1, b"never confirmed\n")
    with closing(log.writer(keep_bytes=size)) as writer:
        writer.write(1, b"a\n" * 500)
        writer.write(2, b"c\n")
    assert [step for step, *_ in log.read_from(size)] == [1, 2]
    assert list(log.read_from(0, size + 1)) == [(2, b"b\n", size)]
    log.set_aside(1)
    assert list(lost.read_steps()) == [(1, b"a\n" * 500), (2, b"b\n"), (2, b"c\n")]
    assert (log.stat(), list(log.read_steps()), log.tail(1, 5)) == (None, [], b"")
    assert [file.name for file in (tmp_path / "runs/1").iterdir()] == ["job-2.attempt-1.log"]


def test_a_log_cut_at_any_byte_gives_its_whole_blocks(tmp_path):
    blocks = [(1, b"short\n"), (1, b"long\n" * 200), (2, b"last\n")]
    log, file = JobLog(tmp_path, 1, 2), tmp_path / "runs/1/job-2.log"
    file.parent.mkdir(parents=True)
    with closing(log.writer()) as writer:
        for block in blocks:
            writer.write(*block)
    whole = file.read_bytes()
    assert log.tail(1, 2) == b"long\nlong\n"
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        assert list(log.read_steps()) in (blocks[:0], blocks[:1], blocks[:2])
