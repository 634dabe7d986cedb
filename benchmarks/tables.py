"""Markdown tables, printed one row at a time."""


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print("|---" * len(column_names) + "|", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
