"""DuckDB only splitting on spaces, counting (class, word) and writing Parquet: DATA OUTPUT"""

import sys

import duckdb

data, output = sys.argv[1:]
lines = duckdb.read_csv(
    data, sep="\t", header=False, quotechar="", columns={"label": "VARCHAR", "text": "VARCHAR"}
)
words = lines.project("label, unnest(string_split(text, ' ')) AS word")
words.aggregate("label, word, count(*) AS count").write_parquet(output)
