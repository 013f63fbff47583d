"""Tags and sizes, as they are typed on a command line."""

from typing import Annotated

import typer

from attachsvc.common.sizes import parse_gib

NewTags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="A tag to give it. May be repeated."),
]


def parse_tags(given: list[str] | None) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise typer.BadParameter(f"{text!r} is not KEY=VALUE", param_hint="--tag")
        if tags.setdefault(key, value) != value:
            raise typer.BadParameter(f"nothing has two values of {key!r}", param_hint="--tag")
    return tags


def parse_size(text: str) -> int:
    try:
        return parse_gib(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
