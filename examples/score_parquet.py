"""Scores a folder of Parquet files on Ray: python score_parquet.py MODEL INPUT_FOLDER OUTPUT_FOLDER

Each input of the model comes from the column of its name, and each output becomes a new column.
"""

import sys

import ray

from corten.ray import Predictor


def main(model: str, source: str, target: str) -> None:
    ray.init(include_dashboard=False)
    # Reading and writing need a CPU too.
    actors = max(1, int(ray.cluster_resources()["CPU"]) - 1)
    scored = ray.data.read_parquet(source).map_batches(
        Predictor,
        fn_constructor_args=[model],
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=1,
        batch_size=1024,
        # In numpy batches, Ray has replaced a missing category with the last one.
        batch_format="pyarrow",
    )
    scored.write_parquet(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
