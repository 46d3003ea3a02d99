"""The pages for people. They are no part of the API's contract, but for their addresses."""
