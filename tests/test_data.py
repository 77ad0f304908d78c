import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lit_mogrpo.data import (
    FileDataModule,
    PromptDataModule,
    SimplificationDataModule,
    WMTDataModule,
    readers,
    wmt,
)
from lit_mogrpo.errors import InputError

ROWS = [
    {"prompt": 'Say "hi", twice;\nplease', "reference": "007"},
    {"prompt": "日本語\u2028", "reference": "NA"},
]
CSV = 'prompt,reference\n"Say ""hi"", twice;\nplease",007\n日本語\u2028,NA\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def separated(separator):
    return CSV.replace(",r", separator + "r").replace(",0", separator + "0").replace(",N", separator + "N")


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return FileDataModule(path).read()


def ready(data):
    data.prepare_data()
    data.setup()
    return data


def prompts(rows):
    return [row["prompt"] for row in rows]


FILES = {
    "clean.csv": CSV,
    "UPPER.CSV": CSV,
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": separated(";"),
    "tabs.tsv": separated("\t"),
    "header.csv": CSV.replace("prompt,reference", " Prompt , REFERENCE"),
    "spaces.csv": CSV.replace("prompt,", "prompt, ").replace(",007", ', "007"'),
    "title.csv": "My prompts,\n\n" + CSV,
    "blank_rows.csv": CSV.replace("007\n", "007\n\n,\n") + "\n \n",
    "index.csv": ',prompt,reference\n0,"Say ""hi"", twice;\nplease",007\n1,日本語\u2028,NA\n',
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"prompt"', '"Prompt"'),
    "list.json": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answer\na,b\n", "no 'prompt' column.*question,answer"),
        ("a.csv", "prompt\nhello, world\n", "line 2 has a cell under no column"),
        ("a.csv", "prompt,reference\na,b\n,c\n", "line 3: the prompt must be text"),
        ("a.csv", 'prompt,reference\n"a,b\nc,d\n', "line 2 has a misplaced quotation mark"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns named 'prompt'"),
        ("a.csv", "prompt\n", "has no rows"),
        ("a.csv", "prompt,reference\na,b\nExported on Monday\n", "line 3 has 1 cell"),
        ("a.tsv", 'prompt\treference\n"a\tb\nc"\td\n', "line 2 opens a quotation mark"),
        ("a.csv", "kind,text\nprompt,a\nprompt,b\n", "no 'prompt' column"),
        ("a.jsonl", '{"prompt": "cut \\ud83d"}', "half of a character"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n{"text": "b"}', "line 2 has no 'prompt' column, only: text"),
        ("a.jsonl", '{"prompt": "a"}\n\n{oops', "line 3 is not valid JSON"),
        ("a.jsonl", '{"prompt": [{"content": "a"}]}', "role/content"),
        ("a.json", JSONL, "must end in .jsonl"),
        ("a.json", '{"prompt": ["a"]}', "list of objects"),
        ("a.xlsx", "", "ending in one of .jsonl"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(readers.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        FileDataModule(tmp_path / "a.csv").read()


def test_held_out_prompts_ignore_the_seed_and_no_copy_is_trained_on():
    rows = [{"prompt": f"p{i % 20}", "id": i} for i in range(60)]
    first, second = (ready(PromptDataModule(rows, seed=seed)) for seed in (0, 1))
    assert first.val_rows == second.val_rows
    assert (len(first.val_rows), len(first.train_rows)) == (4, 48)
    assert not set(prompts(first.val_rows)) & set(prompts(first.train_rows))


def test_an_epoch_serves_each_row_once_in_an_order_set_by_the_seed():
    rows = [{"prompt": f"p{i}"} for i in range(12)]
    orders = []
    for seed in (0, 0, 1):
        data = ready(PromptDataModule(rows, seed=seed))
        orders.append([prompt for batch in data.train_dataloader() for prompt in batch["prompt"]])
        assert sorted(orders[-1]) == sorted(prompts(data.train_rows))
    assert orders[0] == orders[1] != orders[2]


def test_a_validation_file_is_used_whole_and_kept_out_of_training(tmp_path):
    (tmp_path / "train.csv").write_text("prompt\na\nb\nc\n")
    (tmp_path / "val.csv").write_text("prompt\nc\nd\nd\n")
    data = ready(FileDataModule(tmp_path / "train.csv", tmp_path / "val.csv"))
    assert (prompts(data.train_rows), prompts(data.val_rows)) == (["a", "b"], ["c", "d", "d"])


def test_a_template_wraps_prompts_as_text_and_sparse_columns_are_none():
    rows = [{"prompt": "{prompt} {0}"}, {"prompt": "b", "tag": 1}]
    data = ready(PromptDataModule(rows, template="{x}: {prompt}"))
    batches = sorted([*data.train_dataloader(), *data.val_dataloader()], key=lambda batch: batch["source"])
    assert batches[1] == {"prompt": ["{x}: {prompt} {0}"], "source": ["{prompt} {0}"], "tag": [None]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_size": 2}, "too few to hold out 2"),
        ({"batch_size": 0}, "batch_size"),
        ({"template": "x"}, "template"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ready(PromptDataModule(ROWS, **options))


def test_the_quickstart_data_is_bundled():
    rows = SimplificationDataModule().read()
    assert len({row["prompt"] for row in rows if row["reference"]}) == len(rows) > 300


@pytest.mark.parametrize(
    ("pair", "count"), [("en-ja", 5111), ("en-zh", 5113), ("de-en", 2984), ("ru-en", 3016)]
)
def test_wmt_reads_the_papers_training_years(real_data, pair, count):
    assert len(WMTDataModule(pair, path=real_data).read()) == count


@pytest.fixture
def server(monkeypatch):
    """Serves WMT22 de-en in the upstream layout; `cut` breaks transfers off."""
    files = {
        "/wmt22-news-systems/v1.1/txt/sources/generaltest2022.de-en.src.de": "Hallo\tdu\nGrüße\n".encode(),
        "/wmt22-news-systems/v1.1/txt/references/generaltest2022.de-en.ref.A.en": b"Hello you\nRegards\n",
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            if self.path not in files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(files[self.path]))
            self.end_headers()
            self.wfile.write(files[self.path][: self.server.cut])

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.cut = 0, None
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(wmt, "URL", f"http://127.0.0.1:{http.server_port}")
        yield http
        http.shutdown()


def test_wmt_downloads_once_and_a_broken_transfer_leaves_no_cache(server, tmp_path):
    server.cut = 5
    with pytest.raises(InputError, match="Cannot download"):
        ready(WMTDataModule("de-en", [2022], cache_dir=tmp_path))
    assert not any(path.is_file() for path in tmp_path.rglob("*"))

    server.cut = None
    for _ in range(2):
        data = ready(WMTDataModule("de-en", [2022], cache_dir=tmp_path))
    assert server.requests == 3
    assert {
        "prompt": "Translate the following German into easily readable English.\nHallo\tdu",
        "source": "Hallo\tdu",
        "reference": "Hello you",
    } in data.train_rows + data.val_rows


def test_wmt_names_missing_and_misaligned_files(server, tmp_path):
    with pytest.raises(InputError, match=r"Cannot download.*newstest2021.*404"):
        ready(WMTDataModule("de-en", cache_dir=tmp_path))
    with pytest.raises(InputError, match=r"Cannot read.*newstest2021"):
        ready(WMTDataModule("de-en", path=tmp_path))
    ready(WMTDataModule("de-en", [2022], cache_dir=tmp_path))
    next(tmp_path.rglob("*.ref.A.en")).write_text("one line\n")
    with pytest.raises(InputError, match=r"has 2 lines, but.*has 1"):
        ready(WMTDataModule("de-en", [2022], path=tmp_path))
