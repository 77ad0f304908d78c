"""The user's own files and datasets, as people have them."""

import csv
import io
import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from servers import Handler, serve

from lit_mogrpo.data import (
    FileDataModule,
    HubDataModule,
    PromptDataModule,
    arrow,
    columns,
    readers,
    text_files,
)
from lit_mogrpo.errors import InputError

ROWS = [
    {"prompt": 'Say "hi", twice;\nplease', "reference": "007"},
    {"prompt": "日本語の表①", "reference": "NA"},
    {"prompt": "null", "reference": "1e5"},
]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "007"}]


def table(delimiter=",", header=("prompt", "reference"), rows=None, **options):
    text = io.StringIO()
    rows = [row.values() for row in ROWS] if rows is None else rows
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows([header, *rows])
    return text.getvalue()


def as_parquet(rows):
    sink = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue()


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return FileDataModule(folder / name, **options).read()


CSV, JSONL = table(), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
WINDOWS = CSV.replace("\n", "\r\n")
FILES = {
    "clean.csv": CSV,
    "UPPER.CSV": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": WINDOWS,
    "old_mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": table(";"),
    "says_its_separator.csv": "sep=;\n" + table(";"),
    "all_quoted.csv": table(quoting=csv.QUOTE_ALL),
    "tabs.tsv": table("\t"),
    "header.csv": table(header=(" Prompt ", " REFERENCE")),
    "spaces.csv": CSV.replace("prompt,", "prompt, ").replace(",007", ', "007"'),
    "title.csv": "My prompts,\n" + CSV,
    "title_with_commas.csv": "Exported,Monday,by me\n\n" + CSV,
    "dated_title.csv": "Exported Jan 4, 2027\n" + CSV,
    "wrapped_header.csv": table(header=("Prompt\n", "\nreference")),
    "stray_quote_in_title.csv": '"My title\n' + CSV,
    "idle_column.csv": "Exported,2024\n" + table(header=("prompt", "reference", "")),
    "spaces.txt": CSV.replace("prompt,", "prompt, "),
    "spaces_after_tabs.txt": table("\t", ("prompt", " reference")),
    "titled.txt": "My prompts\n" + CSV,
    "blank_rows.csv": CSV.replace("007\n", "007\n\n,\n") + "\n \n",
    "index.csv": table(
        header=("", "prompt", "reference"), rows=[(i, *r.values()) for i, r in enumerate(ROWS)]
    ),
    "utf_16.csv": WINDOWS.encode("utf-16"),
    "utf_16_big_endian.csv": ("\ufeff" + CSV).encode("utf-16-be"),
    "excel_unicode_text.txt": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "commas.txt": CSV,
    "clean.jsonl": JSONL,
    "clean.ndjson": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"prompt"', '"Prompt"'),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "lines.json": JSONL,
    "list.json": json.dumps(ROWS, indent=2),
    "clean.parquet": as_parquet(ROWS),
    "untidy.parquet": as_parquet(
        [{"Prompt ": r.get("prompt"), "Reference": r.get("reference")} for r in [{}, *ROWS]]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == ROWS


def test_shift_jis_is_never_guessed_and_is_read_when_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv, line 4 is not UTF-8 text.*data\.encoding: cp932"):
        read(tmp_path, "a.csv", WINDOWS.encode("cp932"))
    assert read(tmp_path, "a.csv", WINDOWS.encode("cp932"), encoding="cp932") == ROWS
    assert read(tmp_path, "marked.csv", "\ufeff" + CSV, encoding="cp932") == ROWS


def test_a_wrong_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="is not UTF-16 text"):
        read(tmp_path, "a.csv", "prompt\nabc", encoding="utf-16")


def test_a_comma_in_a_quoted_name_costs_no_cell_its_spaces(tmp_path):
    assert read(tmp_path, "a.csv", 'prompt,"a, b"\n  x, y') == [{"prompt": "  x", "a, b": " y"}]


def test_a_title_is_said_to_be_one(tmp_path, caplog):
    read(tmp_path, "a.csv", FILES["title.csv"])
    assert "1 line(s) above the header are taken for a title: 'My prompts,'" in caplog.text


LINES = ["Be quick, prompt, and kind", '"Hi," she said', "007", "a\u2028b\tc", "NA"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", " \n".join(LINES)),
        ("a.txt", ("\r\n \r\n".join(LINES) + "\r\n").encode("utf-16")),
        ("a.json", json.dumps(LINES)),
    ],
)
def test_bare_text_is_a_prompt_as_it_stands(tmp_path, name, content):
    assert read(tmp_path, name, content) == [{"prompt": line} for line in LINES]


CELL = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\t"), max_size=12)


@given(
    rows=st.lists(st.tuples(CELL.filter(str.strip), CELL), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;|\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_cell_comes_back_as_it_was_written(tmp_path_factory, rows, delimiter, encoding):
    content = table(delimiter, rows=rows).encode(encoding)
    assert [tuple(row.values()) for row in read(tmp_path_factory.getbasetemp(), "a.csv", content)] == rows


def test_parquet_keeps_chats_and_types(tmp_path):
    rows = [{"prompt": CHAT, "answer": 7, "tags": ["a"]}]
    assert read(tmp_path, "a.parquet", as_parquet(rows)) == rows


def test_a_chats_answer_is_pointed_out_and_can_be_the_reference(tmp_path, caplog):
    rows = [{"messages": [*CHAT, {"role": "assistant", "content": "Bond"}]}]
    mapping = {"prompt": "messages", "reference": "messages"}
    assert read(tmp_path, "a.json", json.dumps(rows), columns=mapping) == [
        {"prompt": CHAT, "reference": "Bond"}
    ]
    assert not caplog.text
    read(tmp_path, "a.json", json.dumps(rows), columns={"prompt": "messages"})
    assert "set data.columns.reference=messages" in caplog.text
    with pytest.raises(InputError, match="item 2: the chat does not end in an answer"):
        read(tmp_path, "a.json", json.dumps([*rows, {"messages": CHAT}]), columns=mapping)


THEIRS = [{" Question": r["prompt"], "正解": r["reference"], "prompt": "unused", "spec": "x"} for r in ROWS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "A title\n" + table(";", THEIRS[0], [row.values() for row in THEIRS])),
        ("a.json", json.dumps(THEIRS)),
        ("a.parquet", as_parquet(THEIRS)),
    ],
)
def test_columns_are_mapped(tmp_path, name, content):
    mapping = {"prompt": "question", "reference": "正解", "answer": "正解", "wish": "spec"}
    expected = [row | {"answer": row["reference"], "wish": "x"} for row in ROWS]
    assert read(tmp_path, name, content, columns=mapping) == expected
    with pytest.raises(InputError, match=r"no 'anwser' column, only: .*正解.*data\.columns\.reference="):
        read(tmp_path, name, content, columns=mapping | {"reference": "anwser"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answer\na,b\n", "no 'prompt' column.*question,answer.*data.columns.prompt"),
        ("a.csv", "prompt\nhello, world\n", "line 2 has a cell under no column"),
        ("a.csv", "prompt,,reference\na,b,c\n", "line 2 has a cell under no column"),
        ("a.csv", 'prompt,reference\n"a\n\na",b\n,c\n', "line 5: the prompt must be text"),
        ("a.csv", 'prompt,reference\n"a,b\nc,d\n', "line 2 has a misplaced quotation mark"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns named 'prompt'"),
        ("a.csv", "prompt,id,id\na,b,c\n", "line 1 has two columns named 'id'"),
        ("a.csv", "prompt\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.csv", "prompt,reference\na,b\nExported on Monday\n", "line 3 has 1 cell"),
        ("a.csv", b"prompt\n" + b"a\r\n" * 9000 + b"caf\xe9\n", "line 9002 is not UTF-8"),
        ("a.csv", CSV.encode("utf-16")[:-1], "line 5 is not UTF-16"),
        ("a.tsv", 'prompt\treference\n"a\tb\nc"\td\n', "line 2 opens a quotation mark"),
        ("a.csv", "kind,text\nprompt,a\nprompt,b\n", "line 2 may be the header, or data"),
        ("a.txt", "question\tanswer\na\tb\n", "no 'prompt' column"),
        ("a.txt", "quick, prompt, fast\nhot, warm, tepid", "line 1 may be a header"),
        ("a.csv", "question, kind\nWhat, x\nhello,prompt\nfoo,bar", "line 3 may be the header"),
        ("a.txt", "quick\nprompt\nfast\n", "line 2 may be a header"),
        ("a.txt", JSONL, "looks like JSON Lines"),
        ("a.jsonl", '{"prompt": "cut \\ud83d"}', "half of a character"),
        ("a.jsonl", '{"prompt": "a"}\n{"text": "b"}', "line 2 has no 'prompt' column, only: text"),
        ("a.jsonl", '{"prompt": "a"}\n\n{oops', "line 3 is not valid JSON"),
        ("a.jsonl", '{"prompt": [{"content": "a"}]}', "role/content"),
        ("a.json", json.dumps({"rows": ROWS}, indent=1), "list of objects"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "[1]", "item 1 must be an object"),
        ("a.parquet", CSV, "as Parquet"),
        ("a.parquet", as_parquet([ROWS[0], {"reference": "b"}]), "row 2: the prompt must be text"),
        ("a.xlsx", "", "Save a workbook as CSV"),
    ],
    ids=lambda value: value if len(value) < 40 else "...",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(text_files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        FileDataModule(tmp_path / "a.csv").read()


@pytest.mark.parametrize("name", ["blank_rows.csv", "windows.jsonl", "clean.parquet", "list.json"])
def test_rows_are_limited_and_lines_are_not(tmp_path, monkeypatch, name):
    def limit(rows):
        for module in (columns, readers):
            monkeypatch.setattr(module, "MAX_ROWS", rows)

    limit(3)
    assert read(tmp_path, name, FILES[name]) == ROWS
    limit(2)
    if name != "list.json":
        monkeypatch.delattr(columns, "check_row")  # No row is made first.
    with pytest.raises(InputError, match="limit of 2 rows"):
        read(tmp_path, name, FILES[name])


def test_parquet_is_limited_by_what_it_unpacks_to(tmp_path, monkeypatch):
    content = as_parquet([{"prompt": "a" * 1000}] * 5000)
    monkeypatch.setattr(arrow, "MAX_BYTES", 100 * len(content))
    with pytest.raises(InputError, match="once unpacked"):
        read(tmp_path, "a.parquet", content)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """A folder laid out as a dataset's repository."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    (tmp_path / "repository").mkdir()
    return tmp_path / "repository"


@pytest.mark.parametrize("name", ["clean.csv", "tabs.tsv", "clean.jsonl", "clean.parquet"])
def test_a_datasets_cells_stay_text(dataset, name):
    content = FILES[name]
    (dataset / f"train.{name.split('.')[1]}").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    assert HubDataModule(dataset).read() == ROWS


@pytest.mark.parametrize(("rows", "message"), [("Hi, you,a", "more cells"), ("a,b\nHi, you,a", "in line 3")])
def test_a_datasets_unquoted_commas_shift_no_column(dataset, rows, message):
    (dataset / "train.csv").write_text(f"prompt,reference\n{rows}\n")
    with pytest.raises(InputError, match=message):
        HubDataModule(dataset).read()


def test_a_datasets_subset_splits_and_columns_are_chosen(dataset):
    card = "---\nconfigs:\n" + "".join(f"- {{config_name: {n}, data_dir: {n}}}\n" for n in "ab") + "---\n"
    (dataset / "README.md").write_text(card)
    for subset in "ab":
        (dataset / subset).mkdir()
        for split in ("train", "validation", "test"):
            rows = [{"q": f"{subset} {split} {i}"} for i in range(3)]
            (dataset / subset / f"{split}.parquet").write_bytes(as_parquet(rows))
    data = HubDataModule(dataset, "b", None, "train[1:]", "validation", "test[:1]", {"prompt": "q"})
    data.setup()
    data.setup("test")
    served = [[row["prompt"] for row in rows] for rows in (data.train_rows, data.val_rows, data.test_rows)]
    assert served == [["b train 1", "b train 2"], [f"b validation {i}" for i in range(3)], ["b test 0"]]
    with pytest.raises(InputError, match=r"Unknown split.*validation"):
        HubDataModule(dataset, "a", split="dev").read()
    with pytest.raises(InputError, match=r"\['a', 'b'\]"):
        HubDataModule(dataset).read()


def test_a_dataset_object_serves_as_rows():
    assert PromptDataModule(Dataset.from_list(ROWS)).read() == ROWS


class Hub(Handler):
    """As much of the Hugging Face Hub as it takes to load the dataset someone/prompts."""

    def do_GET(self):
        path, content, commit = self.path.partition("?")[0], FILES["clean.parquet"], "a" * 40
        listed = [{"type": "file", "path": "train.parquet", "size": len(content), "oid": "b" * 40}]
        about = {"id": "someone/prompts", "sha": commit, "siblings": [{"rfilename": "train.parquet"}]}
        if "someone/prompts" not in path:
            return self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        if "/resolve/" in path and path.endswith("/train.parquet"):
            headers = {"ETag": '"b"', "X-Repo-Commit": commit}
            return self.answer(content, 200, headers, 0 if self.command == "HEAD" else None)
        if "/resolve/" in path or ("/tree/" in path and not path.endswith(commit)):
            return self.answer(b"", 404, {"X-Error-Code": "EntryNotFound"})
        self.answer(json.dumps(listed if "/tree/" in path or "paths-info" in path else about).encode())

    do_HEAD = do_GET

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


BY_ID = """
import json, datasets
from lit_mogrpo.data import HubDataModule
datasets.config.USE_PARQUET_EXPORT = False  # It would ask another host.
print(json.dumps(HubDataModule("someone/prompts").read()))
HubDataModule("someone/else").read()
"""


def test_a_dataset_is_fetched_by_its_id(tmp_path):
    with serve(Hub) as hub:
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
        done = subprocess.run([sys.executable, "-c", BY_ID], env=variables, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == ROWS, done.stderr
    assert "InputError: Cannot load the dataset someone/else (train): " in done.stderr
