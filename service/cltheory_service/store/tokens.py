"""API tokens. Only their hashes are stored: each is 256 random bits, so needs no salt."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable

from sqlalchemy import select

from cltheory_core.problems import refusal
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.records import LOCAL_USER, Token
from cltheory_service.store.database import Database
from cltheory_service.store.tables import TokenRow, now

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

    def reading_pass(self, secret: str) -> str | None:
        """For a browser's cookie, which other ports of the host see too. It reveals no token."""
        row = self._db.scalar(_LIVE.where(TokenRow.sha256 == _digest(secret)))
        return _signed(row, int(time.time()) + self.PASS_SECONDS) if row else None

    def pass_holder(self, shown: str) -> Token | None:
        parts = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,12})\.[0-9a-f]{64}", shown)
        if parts is None or int(parts[2]) < time.time():
            return None
        row = self._db.scalar(_LIVE.where(TokenRow.number == int(parts[1])))
        genuine = row and hmac.compare_digest(shown, _signed(row, int(parts[2])))
        return Token.model_validate(row) if genuine else None


def _signed(row: TokenRow, expiry: int) -> str:
    text = f"{row.number}.{expiry}"
    return f"{text}.{hmac.new(row.sha256.encode(), text.encode(), 'sha256').hexdigest()}"


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
