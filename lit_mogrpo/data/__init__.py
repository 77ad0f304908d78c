"""DataModules. A batch is a dict of columns, each a list with one value per prompt."""

from lit_mogrpo.data.alpaca_farm import AlpacaFarmDataModule
from lit_mogrpo.data.file import FileDataModule, SimplificationDataModule
from lit_mogrpo.data.hub import HubDataModule
from lit_mogrpo.data.news import NewsDataModule
from lit_mogrpo.data.prompts import PromptDataModule
from lit_mogrpo.data.safe_rlhf import SafeRLHFDataModule
from lit_mogrpo.data.starts import StartsDataModule
from lit_mogrpo.data.wmt import WMTDataModule

__all__ = [
    "AlpacaFarmDataModule",
    "FileDataModule",
    "HubDataModule",
    "NewsDataModule",
    "PromptDataModule",
    "SafeRLHFDataModule",
    "SimplificationDataModule",
    "StartsDataModule",
    "WMTDataModule",
]
