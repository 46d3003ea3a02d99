"""A Ray cluster of several machines: starting its nodes, joining it, and admitting its workers."""
