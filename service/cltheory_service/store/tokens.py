"""API tokens. Only their hashes are stored: each is 256 random bits, so needs no salt."""

import hashlib
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import timedelta

from sqlalchemy import delete, select

from cltheory_core.problems import refusal
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.records import LOCAL_USER, Token
from cltheory_service.store.database import Database
from cltheory_service.store.tables import PassRow, TokenRow, now

_LIVE = select(TokenRow).where(TokenRow.revoked_at.is_(None))


class Tokens:
    PASS_SECONDS = 30 * 24 * 3600

    def __init__(self, db: Database) -> None:
        self._db = db

    def create(
        self, name: str, user: str, *, admin: bool, keep: Callable[[str], None] | None = None
    ) -> str:
        """Gives the token, which cannot be recovered later. If `keep` fails on it, none is made."""
        for field, text in (("name", name), ("user", user)):
            if not re.fullmatch(r"\w[\w.@-]{0,63}", text) or text == LOCAL_USER:
                fix = f"use up to 64 letters, digits and _ . @ -, other than {LOCAL_USER}"
                raise refusal(field, f"{text!r} is not allowed", fix)
        secret = "clt_" + secrets.token_urlsafe(32)
        with self._db.write(exclusive=True) as session:
            if session.scalar(_LIVE.where(TokenRow.name == name)):
                raise Conflict(f"there is a token named {name}; revoke it, or choose another name")
            session.add(TokenRow(name=name, user=user, admin=admin, sha256=_digest(secret)))
            if keep:
                keep(secret)
        return secret

    def revoke(self, name: str) -> Token:
        with self._db.write() as session:
            if (row := session.scalar(_LIVE.where(TokenRow.name == name))) is None:
                raise NotFound(f"no token in use is named {name!r}; `cltheory token list` has them")
            row.revoked_at = now()
            return Token.model_validate(row)

    def listed(self) -> list[Token]:
        return self._db.records(Token, select(TokenRow).order_by(TokenRow.number))

    def ever_made(self) -> bool:
        """Revoked ones count, so that revoking the last cannot open the service to all."""
        return self._db.scalar(select(TokenRow.number).limit(1)) is not None

    def any_in_use(self) -> bool:
        return self._db.scalar(_LIVE.limit(1)) is not None

    def holder(self, secret: str) -> Token | None:
        row = self._db.scalar(_LIVE.where(TokenRow.sha256 == _digest(secret)))
        return Token.model_validate(row) if row else None

    def sign_in(self, secret: str, ending: str = "") -> str | None:
        """A pass for a browser's cookie, which other ports of the host see too. It is no token."""
        if (token := self._db.scalar(_LIVE.where(TokenRow.sha256 == _digest(secret)))) is None:
            return None
        shown = secrets.token_urlsafe(32) + ending
        until = now() + timedelta(seconds=self.PASS_SECONDS)
        with self._db.write() as session:
            session.execute(delete(PassRow).where(PassRow.expires_at < now()))
            session.add(PassRow(token=token.number, sha256=_digest(shown), expires_at=until))
        return shown

    def signed_in(self, passes: Sequence[str]) -> Token | None:
        """The token behind the latest of these passes that is valid."""
        valid = PassRow.sha256.in_(map(_digest, passes)) & (PassRow.expires_at > now())
        row = self._db.scalar(_LIVE.join(PassRow).where(valid).order_by(PassRow.number.desc()))
        return Token.model_validate(row) if row else None

    def sign_out(self, passes: Sequence[str]) -> None:
        if self.signed_in(passes):  # A stranger must not be able to make it write.
            self._db.execute(delete(PassRow).where(PassRow.sha256.in_(map(_digest, passes))))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
