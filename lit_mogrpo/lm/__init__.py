"""The language-model task."""

from lit_mogrpo.lm.export import ModelExport
from lit_mogrpo.lm.module import LanguageModelModule

__all__ = ["LanguageModelModule", "ModelExport"]
