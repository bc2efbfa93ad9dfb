"""Word lists, as people type or save them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geoze_ros.errors import GeozeError
from geoze_ros.files import read_text
from geoze_ros.query.lexicon import BUILT_IN_VOCABULARIES

MAX_LABELS = 2000
MAX_TEXT = 200

_HEADER = re.compile(r"((id|index|no|class|label|category|name|word|object)(e?s)?\W*|categories|vocabulary)+")
_NUMBERING = re.compile(r"(\d+)(?:[.):,;\t ]\s*)+(?=\D)")


@dataclass(frozen=True)
class Label:
    name: str
    synonyms: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: {', '.join(self.synonyms)}" if self.synonyms else self.name


def clean_text(text: str) -> str:
    """One spelling for text that differs only in case, spacing, underscores or quotes."""
    text = re.sub(
        r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\ud800-\udfff]", " ", text
    )  # terminal codes, and bytes that are no text
    text = " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").lower().split()).strip("\"'“”‘’ ")  # noqa: RUF001
    if len(text) > MAX_TEXT:
        raise GeozeError(f"{text[:30]!r}... has {len(text)} characters: shorten it to {MAX_TEXT}")
    return text


def read_vocabulary(source: str | Path | Sequence[str]) -> tuple[Label, ...]:
    """Labels from a built-in list's name, a file, comma-separated words, or a list of `name: synonym, ...`."""
    if not isinstance(source, str | Path):
        return parse_labels(source)
    text = str(source)
    if text.strip().lower() in BUILT_IN_VOCABULARIES:
        return parse_labels(BUILT_IN_VOCABULARIES[text.strip().lower()])
    path = os.path.expanduser(text)
    if os.path.isfile(path) or (os.path.exists(path) and not os.path.isdir(path)):
        return parse_labels(_entries(read_text(Path(path)), f"{path}, "))
    if isinstance(source, Path) or re.fullmatch(r"[^,;\n]*(/[^,;\n]*|\.[A-Za-z]\w{1,4})", text):
        raise GeozeError(f"label file {text} does not exist: give a file, or words separated by commas")
    return parse_labels(_entries(text, ""))


def parse_labels(entries: Sequence[str]) -> tuple[Label, ...]:
    labels: dict[str, Label] = {}
    if not 0 < len(entries) <= MAX_LABELS:
        raise GeozeError(f"the vocabulary has {len(entries)} labels: give 1 to {MAX_LABELS}")
    for entry in entries:
        head, _, tail = entry.partition(":")
        name = clean_text(head)
        if ":" in tail or (tail and len(_cells(head)) > 1):
            raise GeozeError(f"{entry!r} is unclear: separate labels that have synonyms with semicolons or new lines")
        if not any(character.isalnum() for character in name):
            raise GeozeError(f"label {entry!r} has no name: give it one, or remove it")
        if name in labels:
            raise GeozeError(f"label {name!r} stands twice: remove one")
        labels[name] = Label(name, tuple(dict.fromkeys(_cells(tail))))
    if sum(len(label.synonyms) for label in labels.values()) > MAX_LABELS:
        raise GeozeError(f"the vocabulary has too many synonyms: give at most {MAX_LABELS}")
    return tuple(labels.values())


def _entries(text: str, where: str) -> list[str]:
    lines = {
        number: re.sub(r"(^|\s)#.*|^```.*", "", line).strip(" \t,;[]")
        for number, line in enumerate(text.splitlines(), 1)
    }
    gaps = {number for number, line in enumerate(text.splitlines(), 1) if not line.strip(' \t,;"')}
    rows = {number: re.sub(r"^[-*•]\s+", "", line) for number, line in lines.items() if re.search(r"\w", line)}
    if len(rows) > 1:
        (first, title), *_, (last, _) = rows.items()
        if (
            title.endswith(":")
            or title.lower().startswith("sep=")
            or _HEADER.fullmatch(title.lower().replace("_", " ").strip('"'))
        ):
            del rows[first]
        elif len(rows) > 2 and first + 1 in gaps and not any(gap - 1 in rows for gap in gaps if first + 1 < gap < last):
            raise GeozeError(
                f"{where}line {first}: {title!r} may be a title or a label: "
                "start it with # if it is a title, or else remove the blank line after it"
            )
    rows = _without_numbering(rows, where)
    if len(rows) == 1:
        (row,) = rows.values()
        return [part for part in row.split(";") if part.strip()] if ":" in row else _cells(row)
    for number, row in rows.items():
        if len(_cells(row.partition(":")[0])) > 1:
            raise GeozeError(
                f"{where}line {number}: {row!r} has several values: "
                "write one label a line, as `name` or `name: synonym, synonym`"
            )
    return list(rows.values())


def _without_numbering(rows: dict[int, str], where: str) -> dict[int, str]:
    matches = {number: match for number, row in rows.items() if (match := _NUMBERING.match(row.replace('"', "")))}
    if len(rows) < 2 or len(matches) < len(rows):
        return rows
    numbers = [int(match[1]) for match in matches.values()]
    if numbers not in (list(range(len(rows))), list(range(1, len(rows) + 1))):
        raise GeozeError(
            f"{where}the labels' numbers are not consecutive: remove them, a label's number is its position"
        )
    return {number: match.string[match.end() :] for number, match in matches.items()}


def _cells(row: str) -> list[str]:
    return [cell for cell in map(clean_text, re.split(r"[,;\t|]", row.strip(" []"))) if cell]
