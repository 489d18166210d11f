"""Compresses or decompresses a file. It is a program, so that a job's data never fills a server."""

import sys

import zstandard


def main(direction: str, source: str, target: str) -> None:
    compresses = direction == "compress"
    codec = zstandard.ZstdCompressor(threads=-1) if compresses else zstandard.ZstdDecompressor()
    try:
        with open(source, "rb") as reading, open(target, "wb") as writing:
            codec.copy_stream(reading, writing)
    except (OSError, zstandard.ZstdError) as error:
        sys.exit(f"cannot {direction} the cache: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
