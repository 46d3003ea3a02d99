"""Reading a user's files. Whatever is ambiguous is refused, with the reason."""
