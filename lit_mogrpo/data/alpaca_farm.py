"""Instruction following as in AlpacaFarm: Alpaca to train on, AlpacaEval to test on."""

import re
from typing import Any

from lit_mogrpo.data.published import Published, PublishedDataModule, on_github, on_hub
from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.text_files import read_fields
from lit_mogrpo.errors import require

# The model that wrote Alpaca had many ways to say that an instruction has no input.
_NO_INPUT = re.compile(r"\W*(no[\s_-]*input(\s+(is\s+)?(required|needed|necessary))?|n/a)\W*", re.IGNORECASE)


class AlpacaFarmDataModule(PublishedDataModule):
    """Instructions, with the columns `prompt`, `reference` (None where it is empty) and `target_language`.

    Args:
        test_references: Whose answers are the test split's references: `davinci` (text-davinci-003), or
            `gpt4` (GPT-4 Turbo, four times as long).
        options: `PublishedDataModule`'s arguments. `path` holds `alpaca/` and `alpaca_eval/`.
    """

    def __init__(self, test_references: str = "davinci", **options: Any) -> None:
        require(
            test_references in ("davinci", "gpt4"),
            f"data.test_references must be davinci or gpt4, not {test_references!r}.",
        )
        super().__init__(**options)
        self.test_references = test_references

    def read(self) -> list[Row]:
        return self._read(on_github("tatsu-lab/stanford_alpaca", "main", "alpaca_data.json", "alpaca"))

    def read_test(self) -> list[Row]:
        if self.test_references == "davinci":
            return self._read(on_hub("tatsu-lab/alpaca_eval", "alpaca_eval.json"))
        return self._read(
            on_github("tatsu-lab/alpaca_eval", "main", "results/gpt4_1106_preview/model_outputs.json")
        )

    def _read(self, file: Published) -> list[Row]:
        with self.reading(file) as (path,):
            items = list(read_fields(path, "instruction", "output"))
        rows = []
        for item in items:
            given = str(item.get("input") or "").strip()
            has_input = given and not _NO_INPUT.fullmatch(given)
            prompt = f"{item['instruction']}\n\n{given}" if has_input else item["instruction"]
            reference = item["output"] if item["output"].strip() else None
            rows.append({"prompt": prompt, "reference": reference, "target_language": "en"})
        return rows
