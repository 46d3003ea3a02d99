"""What figures and tables call an answer's metrics, axes and series, and its notes as footnotes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_service.results.labels import (
    FixedT,
    describe,
    distinguishing,
    gather,
    named,
    printable,
    spelt,
)
from cltheory_service.scaling.schemas import Comparison, Relation, Scaling

_CASED = """AUROC BYOL CCA CKA CLIP CNN CV DCL DINO GUPA InfoNCE KL KS MI MLE MLP MoCo MSE NC1 NC2
NC3 NC4 NCE NLL NMI OOD PCA RankMe RMSE SD SGD SigLIP SIGReg SimCLR SimSiam VICReg ViT VJE Anderson
Fisher Gaussian Hessian Mardia"""
_WORDS = {word.lower(): word for word in _CASED.split()} | {
    "knn": "k-NN",
    "icon": "I-Con",
    "r2": "R\N{SUPERSCRIPT TWO}",
    "eta2": "\N{GREEK SMALL LETTER ETA}\N{SUPERSCRIPT TWO}",
    "dagostino": "D'Agostino",
}
_PREFIXES = {"train.": "training_", "control.": "untrained_"}
_AXES = {"N": "batch size N", "d": "embedding dimension d"}
_NAME = re.compile(r"`[^`]+`|(?<![\w.])[^\W\d][\w.]*(?::[\w.]+)*")
_MINUS = re.compile(r" - |(?<=\))-|(?<=\(1)-|(?<=^1)-(?=\S+$)")  # The hyphen in `top-1` is none.


@dataclass(frozen=True)
class Wording:
    """For a paper, `knn_accuracy` reads "k-NN accuracy". Elsewhere a name stays as typed."""

    paper: bool = False
    names: Mapping[str, str] = field(default_factory=dict)
    """The user's own words for metrics, expressions, parameters and their values."""

    def name(self, text: str) -> str:
        """Of a metric, an expression or a parameter."""
        if text in self.names or not self.paper:
            return printable(self.names.get(text, text))
        text = _MINUS.sub(" \N{MINUS SIGN} ", text).replace(" * ", " \N{MULTIPLICATION SIGN} ")
        return printable(_NAME.sub(lambda found: self._spelt(found[0].strip("`")), text))

    def value(self, value: object) -> str:
        text = spelt(value)
        return printable(self.names.get(text, _WORDS.get(text, text) if self.paper else text))

    def axis(self, name: str, fixed: Mapping[str, Any]) -> str:
        """In a table from elsewhere, which has no parts, N and d may mean anything."""
        ours = self.paper and name not in self.names and {*PART_PARAMETERS} <= fixed.keys()
        return _AXES[name] if ours and name in _AXES else self.name(name)

    def setting(self, fixed: Mapping[str, Any], names: Collection[str]) -> str:
        """Those of `names` that it has. In a paper, a lone word or a part stands bare."""
        if not self.paper and not self.names:
            return printable(describe(fixed, names))
        words = []
        for name in (name for name in names if name in fixed):
            value, alone = fixed[name], len(names) == 1 or name in PART_PARAMETERS
            bare = alone and isinstance(value, str) and value != "none"
            words.append(self.value(value) if bare else f"{self.name(name)} = {self.value(value)}")
        return ", ".join(words)

    def baseline(self, answer: Comparison) -> str:
        return self.setting({answer.between: answer.baseline}, [answer.between])

    def named(self, series: Sequence[FixedT], swept: Collection[str]) -> list[tuple[str, FixedT]]:
        """Each series, after the words that tell it from the others."""
        names = distinguishing([one.fixed for one in series], swept)
        return [(self.setting(one.fixed, names), one) for one in series]

    def _spelt(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        bare, *variants = name.split(":")
        for prefix, word in _PREFIXES.items():
            bare = re.sub(rf"(?<![^\W_]){re.escape(prefix)}", word, bare)
        words = [_WORDS.get(word, word) for word in re.split(r"_|\.(?!\d)", bare) if word]
        return " ".join(words or [bare]) + (f" ({', '.join(variants)})" if variants else "")


AS_TYPED = Wording()


def footnotes(
    answer: Scaling | Comparison | Relation, shown: Sequence[tuple[str, Any]] | None = None
) -> list[str]:
    """All that its series' names leave out of how they differ, and the notes on those shown."""
    series: Sequence[Any] = answer.series
    shown = named(series, answer.swept) if shown is None else shown
    settings = [one.fixed for one in series]
    naming = distinguishing(settings, answer.swept)
    names = dict.fromkeys(name for one in settings for name in one if name not in naming)
    others = [n for n in names if len({repr(one[n]) for one in settings if n in one}) > 1]
    differences = ((name, describe(one.fixed, others)) for name, one in shown)
    notes = gather(
        (name, [*one.notes, *(law.notes if (law := getattr(one, "optimum", None)) else ())])
        for name, one in shown
    )
    best = None if isinstance(answer, Relation) else answer.best_over
    return [
        *([best.sentence] if best else []),
        *(f"{name} also has {words}." for name, words in differences if words),
        *(f"Note{' on ' * bool(names)}{'; '.join(names)}: {n}." for n, names in notes.items()),
        *(f"Note: {note}." for note in answer.notes),
    ]
