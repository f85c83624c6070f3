"""The writers of a `PaperTable`: one module for each kind of output."""
