import pytest

from lit_mogrpo.data import FileDataModule, PromptDataModule, SimplificationDataModule
from lit_mogrpo.errors import InputError

ROWS = [{"prompt": "a"}, {"prompt": "b"}]


def ready(data):
    data.prepare_data()
    data.setup()
    return data


def prompts(rows):
    return [row["prompt"] for row in rows]


def test_held_out_prompts_ignore_the_seed_and_no_copy_is_trained_on(caplog):
    rows = [{"prompt": f"p{i % 20}", "id": i} for i in range(60)]
    first, second = (ready(PromptDataModule(rows, seed=seed)) for seed in (0, 1))
    assert first.val_rows == second.val_rows
    assert (len(first.val_rows), len(first.train_rows)) == (4, 48)
    assert "8 row(s) are left out of training, as their prompts are also validation" in caplog.text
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


def test_test_prompts_are_kept_out_of_training_whatever_their_case_and_spacing(tmp_path, caplog):
    (tmp_path / "train.csv").write_text("prompt\na\nb\nc\nThe  End\n")
    (tmp_path / "test.csv").write_text("prompt\nthe end\nz\nz\n")
    data = ready(
        FileDataModule(tmp_path / "train.csv", test_path=tmp_path / "test.csv", template="{prompt}?")
    )
    assert sorted(prompts(data.train_rows + data.val_rows)) == ["a?", "b?", "c?"]
    assert caplog.messages == ["1 row(s) are left out of training, as their prompts are also test prompts."]
    data.setup("test")
    assert [p for batch in data.test_dataloader() for p in batch["prompt"]] == ["the end?", "z?", "z?"]


def test_without_a_test_split_the_held_out_prompts_stand_in():
    data = SimplificationDataModule(test_size=5)
    data.setup("test")
    assert data.tests_on_validation
    assert data.test_rows == [data.val_rows[i] for i in data.test_indices]
    assert len(data.test_rows) == 5
    with pytest.raises(InputError, match=r"too few for data\.test_size=500"):
        SimplificationDataModule(test_size=500).setup("test")
