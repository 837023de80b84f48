"""What a result says, for people to read."""

import textwrap
from dataclasses import dataclass

import numpy as np

from jhist._state.codec import Storable
from jhist._tables import text
from jhist._tables.frames import Table, build_frame, object_array
from jhist.diagnosis.profiles import Profile, distinctions

SCALED = "Variables were divided by their spreads, so their units do not matter."

_WIDTH, _LONGEST_CELL = 100, 24  # characters
_MOST_CLUSTERS, _MOST_HTML_VARIABLES = 12, 10


@dataclass(frozen=True, repr=False)
class Summary(Storable):
    """A result in the data's own names and units, from the `summary` of a fit, a tree or a grid.

    It prints briefly, and is HTML in a notebook. It shows up to 12 clusters, and the variables
    that most set them apart. Its frames have all. For an ordinary table, a centre and a spread are
    the mean and standard deviation of a cluster's rows. For histograms they are those of its
    barycentre.

    Attributes
    ----------
    title : str
        The method and its result, in a line.
    notes : list of str
        What the fit did and chose, and what it trimmed.
    doubts : list of str
        What should make you doubt the result. It is empty if nothing was noticed.
    clusters : frame
        A row for each cluster that is not empty.
    variables : frame
        A row for each variable and cluster.

    Examples
    --------
    >>> summary = jhist.MonotheticClustering(3).fit(jhist.datasets.iris_histograms()).summary()
    >>> summary.clusters["size"].tolist()
    [2, 1, 5]
    """

    title: str
    sizes: np.ndarray
    profiles: list[Profile]
    shares: np.ndarray
    notes: list[str]
    doubts: list[str]
    backend: str | None
    histograms: bool
    rules: list[str] | None = None

    @property
    def clusters(self) -> Table:
        """A row for each cluster: its `size`, what it is `set_apart_by`, and any `rule`."""
        columns = {"cluster": np.arange(len(self.sizes)), "size": self.sizes}
        columns["set_apart_by"] = object_array(distinctions(self.profiles, self.sizes)[0])
        rules = {"rule": object_array(self.rules)} if self.rules else {}
        return build_frame(columns | rules, self.backend)

    @property
    def variables(self) -> Table:
        """A row for each variable and cluster: `share` of the variance, `centre` and `spread`.

        Each unordered category has rows of its own, where the centre is its share of the records.
        """
        rows = []
        for profile, share in zip(self.profiles, self.shares, strict=True):
            names = [profile.name]
            if profile.levels and profile.categorical:
                names = [f"{profile.name} = {level}" for level in profile.levels.names]
            centres, spreads = (own.reshape(len(self.sizes), -1) for own in profile[1:3])
            for j, cluster in np.ndindex(centres.T.shape):
                rows.append((names[j], share, cluster, centres[cluster, j], spreads[cluster, j]))
        names = ["variable", "share", "cluster", "centre", "spread"]
        columns = {name: [row[i] for row in rows] for i, name in enumerate(names)}
        return build_frame(columns, self.backend)

    def _tables(self) -> tuple[list[list[str]], list[list[str]]]:
        """The clusters, and their centres with the most telling variables first."""
        words, order = distinctions(self.profiles, self.sizes)
        shown = range(min(len(self.sizes), _MOST_CLUSTERS))
        clusters = [["cluster", "size", "rule" if self.rules else "set apart by" * any(words)]]
        for i in shown:
            clusters.append(
                [str(i), f"{round(self.sizes[i].item(), 2):,}", (self.rules or words)[i]]
            )
        if self.rules and any(words):
            clusters = [
                [*row, own] for row, own in zip(clusters, ["set apart by", *words], strict=False)
            ]
        columns = [["cluster", *map(str, shown), "share"]]
        for j in order[:_MOST_HTML_VARIABLES]:
            profile, share = self.profiles[j], self.shares[j]
            cells = [
                profile.name,
                *map(profile.shown, shown),
                "" if np.isnan(share) else f"{share:.0%}",
            ]
            columns.append([text.shortened(cell, _LONGEST_CELL) for cell in cells])
        return clusters, [list(row) for row in zip(*columns, strict=True)]

    def _footnotes(self, n_shown: int) -> list[str]:
        counts = len(self.sizes) - _MOST_CLUSTERS, len(self.profiles) - n_shown
        pairs = zip(counts, ("clusters", "variables"), strict=True)
        more = [f"… {count:,} more in .{name}" for count, name in pairs if count > 0]
        of = "its average histogram" if self.histograms else "its rows"
        key = f"Each cluster's mean ± deviation, of {of}. Shares are of the whole variance."
        return [key] * bool(self.profiles) + more

    def __repr__(self) -> str:
        clusters, centres = self._tables()
        if max(map(len, text.aligned_lines(clusters))) > _WIDTH:
            clusters = [row[:3] for row in clusters]
        while len(centres[0]) > 2 and max(map(len, text.aligned_lines(centres))) > _WIDTH:
            centres = [row[:-1] for row in centres]
        lines = [self.title, "", *text.aligned_lines(clusters), ""]
        lines += text.aligned_lines(centres) if self.profiles else []
        lines += [*self._footnotes(len(centres[0]) - 1), ""]
        for sentence in [*self.notes, *(f"Doubt: {doubt}" for doubt in self.doubts)]:
            lines += textwrap.wrap(sentence, _WIDTH, subsequent_indent="  ")
        return text.printable("\n".join(lines).rstrip())

    def _repr_html_(self) -> str:
        (clusters, centres), safe = self._tables(), text.as_html_text
        parts = [f"<p><b>{safe(self.title)}</b></p>", text.html_table(clusters)]
        parts += [text.html_table(centres)] if self.profiles else []
        parts += [f"<p><small>{own}</small></p>" for own in self._footnotes(len(centres[0]) - 1)]
        items = [*map(safe, self.notes), *(f"<b>Doubt:</b> {safe(own)}" for own in self.doubts)]
        return text.html_block([*parts, "<ul>", *(f"<li>{item}</li>" for item in items), "</ul>"])
