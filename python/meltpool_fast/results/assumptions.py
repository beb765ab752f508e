"""Merges the assumptions of several layers or results into sentences that do not contradict each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from meltpool_fast._utils.display import format_layer_numbers

# An assumption with this prefix is a warning, so warnings are joined and stored wherever assumptions are.
WARNING_PREFIX = "Warning: "
_MAX_PRINTED_WARNINGS = 10

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
# A number or a range of numbers that is followed by a unit. It has one group, so that `split` returns it.
_QUANTITY_PATTERN = re.compile(rf"(?<![\w.])({_NUMBER}(?: to {_NUMBER})?)(?= (?:[um]?[ms]|K|W)\b)")
# The prefixes that list their layers, and those that only count them or are for part of a layer.
_LISTED_SCOPE_PATTERN = re.compile(r"In layers? (\d{1,10}(?:(?:-|, )\d{1,10})*): ")
_OTHER_SCOPE_PATTERN = re.compile(r"In (part of |[\d,]+ layers from )[^:]*: ")

type _Template = tuple[str, ...]  # The text around a sentence's quantities.


class AssumptionMerger:
    """Sentences that differ only in their quantities become one with ranges, such as "under 30 to 90 um of powder".

    A sentence that does not hold for all rows gets a prefix that names its layers.
    """

    def __init__(self, sentences: Iterable[str] = ()) -> None:
        self._row_counts = defaultdict[tuple[str, ...], Counter[int]](Counter)  # By the sentences, and then by layer.
        if sentences := tuple(sentences):
            self.add_rows(sentences, ())

    def add_rows(self, sentences: Sequence[str], layer_row_counts: Iterable[tuple[int, int]]) -> None:
        """Record that `sentences` hold for the rows that are given as (layer number, row count)."""
        row_counts = self._row_counts[tuple(sentences)]
        for layer, row_count in layer_row_counts:
            row_counts[layer] += row_count

    def list_warnings(self) -> list[str]:
        """Return the warnings with their prefix."""
        sentences = (*sentences for sentences in self._row_counts)
        return list(dict.fromkeys(sentence for sentence in sentences if sentence.startswith(WARNING_PREFIX)))

    def list_assumptions(self) -> list[str]:
        """Return the merged sentences that are not warnings. Results without rows count only if no result has any."""
        groups = [group for group in self._row_counts.items() if group[1].total()] or self._row_counts.items()
        total_counts, row_counts = Counter[int](), defaultdict[_Template, Counter[int]](Counter)
        quantities = defaultdict[_Template, list[list[str]]](list)
        for sentences, counts in groups:
            total_counts.update(counts)
            group_counts = defaultdict[_Template, Counter[int]](Counter)
            for sentence, sentence_counts in (_remove_scope(text, counts) for text in sentences):
                if not sentence.startswith(WARNING_PREFIX) and (sentence_counts or not counts):
                    pieces = _QUANTITY_PATTERN.split(sentence)
                    quantities[template := tuple(pieces[::2])].append(pieces[1::2])
                    group_counts[template] |= sentence_counts
            for template, template_counts in group_counts.items():
                row_counts[template].update(template_counts)
        return [
            _add_scope(_fill_template(template, values), row_counts[template], total_counts)
            for template, values in quantities.items()
        ]

    def merge_sentences(self) -> tuple[str, ...]:
        """Return the warnings followed by the other assumptions, as `Result.assumptions` holds them."""
        if len(self._row_counts) == 1:
            return next(iter(self._row_counts))
        return *self.list_warnings(), *self.list_assumptions()


def limit_warnings(warnings: list[str]) -> list[str]:
    """Return as many of `warnings` as a summary can show, and the count of the others."""
    if (omitted_count := len(warnings) - _MAX_PRINTED_WARNINGS) <= 1:
        return warnings
    return [*warnings[:_MAX_PRINTED_WARNINGS], f"A Parquet output records {omitted_count:,} more warnings."]


def _fill_template(template: _Template, quantities: list[list[str]]) -> str:
    """`quantities` has the values of each sentence, and the result has their ranges."""
    sentence = template[0]
    for values, text in zip(zip(*quantities, strict=True), template[1:], strict=True):
        numbers = [*value.split(" to ") for value in values]
        sentence += " to ".join(dict.fromkeys((min(numbers, key=float), max(numbers, key=float)))) + text
    return sentence


def _remove_scope(sentence: str, row_counts: Counter[int]) -> tuple[str, Counter[int]]:
    """Return a sentence of an earlier merge without its list of layers, and the `row_counts` of those layers."""
    if not (row_counts and (match := _LISTED_SCOPE_PATTERN.match(sentence))):
        return sentence, row_counts
    ranges = [[*map(int, text.split("-"))] for text in match[1].split(", ")]
    listed = {layer: count for layer, count in row_counts.items() if any(x[0] <= layer <= x[-1] for x in ranges)}
    return sentence[match.end() :], Counter(listed)


def _add_scope(sentence: str, row_counts: Counter[int], total_counts: Counter[int]) -> str:
    is_partial = any(count < total_counts[layer] for layer, count in row_counts.items())
    if not is_partial and (len(row_counts) == len(total_counts) or _OTHER_SCOPE_PATTERN.match(sentence)):
        return sentence
    return f"In {'part of ' * is_partial}{format_layer_numbers(row_counts)}: {sentence}"
