"""Finding the user's own functions and classes, which need not be installed."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_mogrpo.errors import InputError, require


def code_file(target: str, what: str) -> tuple[Path | None, str]:
    """The file of `file.py:name`, which must exist, and the name. No file for an import path."""
    file, _, name = target.rpartition(":") if ".py:" in target else (target, "", "")
    if not file.endswith(".py"):
        return None, target
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"Cannot load {what}: {path} does not exist.")
    return path, name


def import_path(target: str, what: str) -> str:
    """The dotted path of `file.py:name`, whose file is run now. Any other `target` is one already."""
    path, name = code_file(target, what)
    if path is None:
        if not target.startswith(("lit_mogrpo.", "lightning.")):
            _search_too(Path.cwd())
        return target
    module = _run_once(path, what)
    require(
        not name or hasattr(module, name.partition(".")[0]),
        f"Cannot load {what}: {path.name} has no {name!r}.{offered(module)}",
    )
    return f"{module.__name__}.{name}".rstrip(".")


def offered(module: object) -> str:
    """A sentence, with a space before it, on what a module defines."""
    own = [
        name
        for name, value in inspect.getmembers(module, callable)
        if getattr(value, "__module__", None) == getattr(module, "__name__", "") and name[0] != "_"
    ]
    return f" It defines: {', '.join(own) or 'nothing to call':.200}."


def _search_too(folder: Path) -> None:
    # Last, so that a file of the user's cannot take the place of a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _run_once(path: Path, what: str) -> ModuleType:
    """Under its own name, by which its neighbours and worker processes import it, unless that is taken."""
    _search_too(path.parent)
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    is_free = found is not None and found.origin == str(path)
    name = path.stem if is_free else f"user_code_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            _check_neighbours(path)
            spec.loader.exec_module(sys.modules[name])
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            if isinstance(error, InputError):
                raise
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            where = f"{path.name}, line {lines[-1]}" if lines else path.name
            raise InputError(f"Cannot load {what}: {where} raised {type(error).__name__}: {error}") from error
    return sys.modules[name]


def _check_neighbours(path: Path) -> None:
    """Python has one module of each name, so a file could get another folder's `utils` for its own."""
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
        for name in (name.partition(".")[0] for name in names):
            for own in filter(Path.is_file, (path.parent / f"{name}.py", path.parent / name / "__init__.py")):
                origin = getattr(importlib.util.find_spec(name), "origin", None)
                require(
                    Path(str(origin)).resolve() == own.resolve(),
                    f"{path.name} imports {name}, which would be {origin} and not {own}: rename one.",
                )
