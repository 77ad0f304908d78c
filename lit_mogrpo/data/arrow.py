"""Reading what comes as Arrow tables: Parquet files and Hugging Face datasets."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lit_mogrpo.data.columns import check_count
from lit_mogrpo.data.text_files import MAX_BYTES, Items
from lit_mogrpo.errors import loading, require

BATCH_ROWS = 1024


def check_size(size: int, source: object) -> None:
    require(size <= MAX_BYTES, f"{source} is larger than the limit of 2 GiB, once unpacked.")


def arrow_rows(batches: Iterable[Any], source: object) -> Items:
    size = number = 0
    for batch in batches:
        # Repeated text is stored once, so what a file says of its size can be far too little.
        size += batch.nbytes
        check_size(size, source)
        for row in batch.to_pylist():
            number += 1
            yield f"{source}, row {number}", row


def parquet_rows(path: Path) -> Items:
    from pyarrow import parquet

    with loading(f"{path} as Parquet"), parquet.ParquetFile(path) as file:
        about = file.metadata
        check_count(about.num_rows, path)
        check_size(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), path)
        yield from arrow_rows(file.iter_batches(BATCH_ROWS), path)
