"""What the results of `locate` and `scan` have in common."""

from toolkit.runs import Run


class Search(Run):
    """A run on one base and one candidate, whose later steps follow from its earlier ones."""

    unit = "steps"

    @property
    def base(self) -> str:
        return self.provenance["base"]["label"]

    @property
    def candidate(self) -> str:
        return self.provenance["candidate"]["label"]

    def __repr__(self) -> str:
        table = self.display_table()
        return "\n".join([self.headline, *[table.to_string(index=False)] * bool(len(table)), *self.notes])
