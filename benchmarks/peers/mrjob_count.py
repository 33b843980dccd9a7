"""An ordinary mrjob that only counts (class, word) pairs, a line at a time."""

from collections.abc import Iterator

from mrjob.job import MRJob


class WordClassCount(MRJob):
    def mapper(self, _: None, line: str) -> Iterator[tuple[tuple[str, str], int]]:
        label, _tab, text = line.partition("\t")
        for word in text.split():
            yield (label, word), 1

    def reducer(self, key: list[str], counts: Iterator[int]) -> Iterator[tuple[list[str], int]]:
        yield key, sum(counts)

    combiner = reducer


if __name__ == "__main__":
    WordClassCount.run()
