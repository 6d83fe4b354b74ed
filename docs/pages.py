"""Run the code in a Markdown page, check its printed output and draw its pictures.

A page's ``python`` blocks share one namespace. A ``text`` block right after one is its output,
in which ``...`` stands for anything that varies. An image after that is its current figure.

``python docs/pages.py PAGE...`` rewrites stale output and pictures in place. As an MkDocs hook,
this file runs every page at build time, and puts fresh pictures into the site.
"""

import contextlib
import doctest
import io
import re
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)


def run(page: Path, pictures: Path | None = None) -> str:
    """The page with its true output. Pictures are saved below `pictures`, if it is given."""
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt

    namespace = {"__name__": "__main__"}

    def run_block(block: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(block["code"], str(page), "exec"), namespace)
        if block["picture"]:
            if not plt.get_fignums():
                raise RuntimeError(f"{page}: no figure was drawn for {block['picture']}")
            if pictures:
                (pictures / block["picture"]).parent.mkdir(parents=True, exist_ok=True)
                plt.savefig(pictures / block["picture"], dpi=110, bbox_inches="tight")
        plt.close("all")
        printed = "".join(line.rstrip() + "\n" for line in stream.getvalue().splitlines())
        shown = block["output"]
        if shown is None or doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
            return block[0]
        start, end = (at - block.start() for at in block.span("output"))
        return block[0][:start] + printed + block[0][end:]

    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        return BLOCK.sub(run_block, text)


def on_page_markdown(markdown: str, page, **_) -> str:
    """The MkDocs hook that follows the API's summary with every public docstring."""
    import fairlp as fl

    if page.file.src_uri != "api.md":
        return markdown
    for module in (fl, fl.plot, fl.simulate):
        markdown += f"\n## {module.__name__}\n"
        for value in filter(callable, map(vars(module).get, module.__all__)):
            markdown += f"\n::: {value.__module__}.{value.__name__}\n"
    return markdown


def on_post_page(output: str, page, config) -> str:
    """The MkDocs hook that fails the build if a page's output is stale."""
    source = Path(page.file.abs_src_path)
    pictures = Path(config.site_dir, page.file.src_uri).parent.resolve()
    if run(source, pictures) != source.read_text(encoding="utf-8"):
        raise RuntimeError(f"{source} shows stale output; run python docs/pages.py on it")
    return output


if __name__ == "__main__":
    for name in sys.argv[1:]:
        path = Path(name).resolve()
        path.write_text(run(path, path.parent), encoding="utf-8")
