"""For mkdocs: the pages that live outside this folder, and which members the reference shows."""

import re
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


@event_priority(100)  # before the notebooks are looked for
def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=re.sub(r"\]\(docs/", "](", text)))
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        files.append(File(f"notebooks/{path.name}", str(ROOT), config.site_dir, False))
    return files


class Reference(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        for name, member in list(cls.members.items()):
            if member.docstring and member.docstring.value.startswith("Internal"):
                cls.del_member(name)

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """`Histograms` takes its readers from other modules, as `classmethod(module.function)`."""
        table = pkg["histograms.container.Histograms"]
        for name, member in list(table.members.items()):
            if match := re.fullmatch(r"classmethod\((.*)\)", str(getattr(member, "value", ""))):
                reader = pkg[f"histograms.readers.{match[1]}"]
                given = griffe.Parameters(*list(reader.parameters)[1:])
                method = griffe.Function(name, parameters=given, docstring=reader.docstring)
                table.set_member(name, method)
