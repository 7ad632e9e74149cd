"""Times log_spark in Spark's local mode: python -m benchmarks.spark [PAIRS] [PARTITIONS]."""

import os
import sys
import tempfile
import time

from pyspark.sql import SparkSession

import evalbook
from tests.support.server import Server

LOOPBACK = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
}


def main(pairs=20_000_000, partitions=8):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = SparkSession.builder.master("local[2]").config(map=LOOPBACK)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"{folder}/evalbook.db") as server,
        builder.getOrCreate() as spark,
    ):
        df = spark.range(0, pairs, 1, partitions).selectExpr("id", "rand(1) as y", "rand(2) as p")
        started = time.perf_counter()
        run = evalbook.log_spark(df, "large", actual="y", predicted="p", id="id", url=server.url)
        print(f"{run.n:,} pairs in {partitions:,} partitions: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
