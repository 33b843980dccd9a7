"""A job whose mapper waits for the HDFS file that its input names, copies it and emits its text."""

import time

from mrjob.job import MRJob
from mrjob.protocol import TextProtocol

from nbayes import storage


class Probe(MRJob):
    OUTPUT_PROTOCOL = TextProtocol

    def mapper(self, _, path):
        hdfs = storage.get_filesystem(path)
        with hdfs.create(f"{path}.awaited"):
            pass
        deadline = time.monotonic() + 60
        while not hdfs.stat(path) and time.monotonic() < deadline:
            time.sleep(0.1)
        with hdfs.open(path) as source, hdfs.create(f"{path}.copy") as copy:
            copy.write(content := source.read())
        yield content.decode(), 1

    def reducer(self, text, counts):
        yield text, str(sum(counts))


if __name__ == "__main__":
    Probe.run()
