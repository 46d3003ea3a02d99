"""The specs that come with the package."""

from pathlib import Path


def examples() -> dict[str, Path]:
    """A wheel has them in the package. An editable install reads those of its checkout."""
    package = Path(__file__).parent
    folder = package / "examples"
    if not folder.is_dir():
        folder = package.parents[1] / "examples"
    return dict(sorted((file.stem, file) for file in folder.glob("*.yaml")))


def first_comment(file: Path) -> str:
    line = file.read_text(encoding="utf-8").partition("\n")[0]
    return line.lstrip("# ") if line.startswith("#") else ""
