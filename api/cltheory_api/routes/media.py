"""Responses that are files."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from fastapi import Response
from fastapi.responses import StreamingResponse

AnswerFormat: TypeAlias = Literal["json", "png", "svg"]
PaperFormat: TypeAlias = Literal["json", "png", "svg", "pdf", "tex", "csv"]

_MEDIA = {
    "csv": "text/csv",
    "html": "text/html",
    "parquet": "application/vnd.apache.parquet",
    "pdf": "application/pdf",
    "tex": "application/x-tex",
    "zip": "application/zip",
    "png": "image/png",
    "svg": "image/svg+xml",
}


def shown(content: bytes, file_format: str) -> Response:
    return Response(content, media_type=_MEDIA[file_format])


def download(content: Iterable[bytes], stem: str, file_format: str) -> Response:
    """`stem` goes into a header, so is never a user's text."""
    headers = {"Content-Disposition": f'attachment; filename="{stem}.{file_format}"'}
    return StreamingResponse(content, 200, headers, _MEDIA[file_format])
