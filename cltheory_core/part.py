"""What every part is: typed options under a name. This imports no other part."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, field_validator

from cltheory_core.plugins.package import PACKAGE, Package

Kind: TypeAlias = Literal["dataset", "augmentation", "encoder", "objective", "analyser", "claim"]
_ANY_TRUTH = (bool, Any)


class Options(BaseModel):
    """Typed options. A field's docstring is its meaning in the catalog."""

    former_defaults: ClassVar[Mapping[str, Any]] = {}
    """For each option whose default has changed, the first value that trials had.

    A fingerprint leaves an option out at that value, and so stays as it was for stored trials.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values_as_numbers(cls, value: Any, info: Any) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name].annotation not in _ANY_TRUTH
        ):
            raise ValueError("this option does not take true or false")
        return value

    def idle(self) -> set[str]:
        """The options that have no effect, given the others. A trial has them as `implied`."""
        return set()

    @classmethod
    def implied(cls, option: str) -> Any:
        """The value that an option has where a fingerprint does not hold it."""
        return cls.former_defaults.get(option, cls.model_fields[option].default)

    def fingerprinted(self) -> dict[str, Any]:
        """The options that a fingerprint holds."""
        fields = type(self).model_fields
        return self.model_dump(exclude={n for n in fields if getattr(self, n) == self.implied(n)})


class Part(Options):
    """A data set, augmentation, encoder, objective, analyser or claim. Fields are its options."""

    kind: ClassVar[Kind]
    name: ClassVar[str]
    provider: ClassVar[Package | None] = None
    """The plug-in that it comes from."""
    locators: ClassVar[frozenset[str]] = frozenset()
    """The options that only say where to find a content which another option fixes."""
    filled_in: ClassVar[frozenset[str]] = frozenset()
    """The options that `pinned` works out from the others."""
    of_contextures: ClassVar[bool] = False
    """Whether using it shows that a trial is about the theory of contextures."""
    claims: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Hypotheses about the trials that use this part, each written as a spec's claim is. Every
    sweep that uses the part gets verdicts on them.
    """

    @classmethod
    def meaning(cls) -> str:
        """Its docstring, on one line. From an abstract base it inherits only the first paragraph,
        because the rest tells an author how to subclass that base."""
        owner = next((base for base in cls.__mro__ if base.__doc__ is not None), cls)
        text = inspect.cleandoc(owner.__doc__ or "")
        return " ".join((text.split("\n\n")[0] if inspect.isabstract(owner) else text).split())

    @property
    def label(self) -> str:
        """What a spec calls this part."""
        return self.name

    def packable(self, device_type: str) -> bool:
        """Return whether trials that use this part may train together as one batched computation.

        For a part of your own this is False unless you override it. If you return True, your code
        must work under `torch.vmap`: it makes no random draws, uses no boolean masks, and keeps
        every tensor as a parameter or a buffer.

        Args:
            device_type: The type of device that will train the trials, such as `cpu` or `cuda`.
        """
        return True

    def capturable(self) -> bool:
        """Whether a step that uses this part may be replayed as a CUDA graph. It must then wait for
        no result from the device, and read no Python state that changes."""
        return self.provider is None

    def pinned(self) -> Self:
        """With whatever it takes from outside named by its content. Raises `InvalidInput`."""
        return self

    def fingerprinted(self) -> dict[str, Any]:
        options = {n: v for n, v in super().fingerprinted().items() if n not in self.locators}
        return options | ({PACKAGE: getattr(self, PACKAGE)} if self.provider else {})

    def as_installed(self) -> Self:
        """If it is a plug-in's: with the hash of its source, where only a version was given."""
        return self.model_copy(update={PACKAGE: str(self.provider)}) if self.provider else self

    def versions(self) -> dict[str, str]:
        """Of the packages that it runs, beyond those that every trial does."""
        return {self.provider.name: self.provider.version} if self.provider else {}


PartT = TypeVar("PartT", bound=Part)
BUILT_IN: dict[str, type[Part]] = {}
"""By name, those whose modules have been imported. Ask the registry, which imports them all."""


def register(part: type[PartT]) -> type[PartT]:
    """Class decorator. Names are unique across kinds, because `NAME.option` names no kind."""
    if not part.__module__.startswith(("cltheory_core.", "cltheory_service.")):
        raise ValueError("a plug-in's part is named by its entry point, so must not be registered")
    if part.name in BUILT_IN or part.name in get_args(Kind):
        raise ValueError(f"the part name {part.name!r} is taken")
    BUILT_IN[part.name] = part
    return part
