"""Tables as plain text."""

import io

#: Each row maps the headings to its entries.
Rows = list[dict[str, str]]


def table(title: str, rows: Rows) -> str:
    """A titled table that never wraps or cuts a number. It is empty if there are no rows."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    if not rows:
        return ""
    layout = Table(*rows[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        layout.add_row(*row.values())
    text = io.StringIO()
    Console(
        file=text, width=10_000, color_system=None, markup=False, emoji=False, force_jupyter=False
    ).print(layout)
    # ASCII, since a redirected stream need not be UTF-8.
    lines = (line.rstrip() for line in text.getvalue().replace("─", "-").splitlines())
    return "\n".join([title, *lines])
