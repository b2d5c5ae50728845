"""Templates, with the shared layout, macros and formats at hand."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from flows import text


def name(value: str, limit: int | None = 48) -> Markup:
    """`text.name`, kept from turning the text around it right to left."""
    return Markup('<bdi class="name">{}</bdi>').format(text.name(value, limit))


def templates(package: str, folder: str = "templates") -> jinja2.Environment:
    """A package's templates, which may extend `pages/layout.html` and use the macros `ui`."""
    shared = jinja2.PrefixLoader({"pages": jinja2.PackageLoader("flows.pages")})
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([shared, jinja2.PackageLoader(package, folder)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (text.amount, text.count, text.counted, text.percent, text.signed, text.span)
    for each in (*formats, text.day, text.moment, text.printable, name):
        environment.filters[each.__name__] = each
    environment.filters["keep_signs"] = _keep_signs
    environment.globals["offline_head"] = _offline_head
    environment.globals["ui"] = environment.get_template("pages/ui.html").module
    return environment


def render(template: str, *defaults: dict[str, Any], **values: Any) -> Markup:
    """One of this package's own templates."""
    return Markup(_own_templates().get_template(template).render(*defaults, **values))


@cache
def _own_templates() -> jinja2.Environment:
    return templates("flows.pages")


def _keep_signs(html: str) -> Markup:
    """A browser may end a line after the minus of −$5, and the loss then reads as a gain."""
    outside_tags = r"[−+][^\w\s<>&][\d,.]{1,14}(?![^<]*>)"
    return Markup(re.sub(outside_tags, r'<span class="unbroken">\g<0></span>', str(html)))


def _offline_head() -> Markup:
    """For a page that is a file: the tables' script, and a policy that allows nothing else."""
    script = (files("flows.pages") / "templates" / "tables.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src"
    return Markup(
        f'<meta http-equiv="Content-Security-Policy" content="{policy} \'sha256-{digest}\'">\n'
        f"<script>{script}</script>"
    )
