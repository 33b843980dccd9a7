"""Spark MLlib on local[2], HashingTF + NaiveBayes: DATA MODEL"""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.classification import NaiveBayes
from pyspark.ml.feature import HashingTF, StringIndexer, Tokenizer
from pyspark.sql import SparkSession

data, model = sys.argv[1:]
settings = {
    "driver.memory": "8g",
    "driver.host": "127.0.0.1",
    "driver.bindAddress": "127.0.0.1",
    "ui.enabled": "false",
}
builder = SparkSession.builder.master("local[2]")
spark = builder.config(map={f"spark.{name}": value for name, value in settings.items()}).getOrCreate()
rows = spark.read.csv(data, sep="\t", quote="", schema="class string, text string")
stages = [
    StringIndexer(inputCol="class", outputCol="label"),
    Tokenizer(inputCol="text", outputCol="words"),
    HashingTF(inputCol="words", outputCol="features"),  # 262,144 buckets, its default, for 2 million terms
    NaiveBayes(),
]
Pipeline(stages=stages).fit(rows).write().overwrite().save(model)
