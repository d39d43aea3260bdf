"""Look for text in a store's files."""

import subprocess

import zstandard


def traces(db, secret):
    """The files that hold it, in the clear or in any compressed blob, live or not."""
    holding = []
    for path in db.parent.glob(f"{db.name}*"):
        # Closing any handle would lift this process's locks on the file.
        data = subprocess.run(["cat", path], capture_output=True).stdout
        texts = [data]
        for frame in data.split(zstandard.FRAME_HEADER)[1:]:
            stream = zstandard.ZstdDecompressor().decompressobj()
            try:
                texts.append(stream.decompress(zstandard.FRAME_HEADER + frame))
            except zstandard.ZstdError:
                continue
        holding += [path.name] * any(secret.encode() in text for text in texts)
    return holding
