"""`report.html`: one offline page on runs and evaluations. It needs no torch, so it is quick to make."""

from lit_mogrpo.report.page import write_report

__all__ = ["write_report"]
