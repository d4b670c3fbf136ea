"""Fills in the templates. Every value is escaped, so users' text stays text."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2

from distlesion.core.version import VERSION
from distlesion.data.titles import Titles
from distlesion.reporting import wording
from distlesion.reporting.page_tables import fit_tables
from distlesion.reporting.sharing import recipe_title

_PACKAGE = "distlesion.reporting"


def render_page(template: str, *context: dict[str, Any], package: str = _PACKAGE, **values: Any) -> str:
    """The templates are in `package`, and may include those of this one.

    Among the values may be `titles`, by which filters name classes, and `noun`, which is what a row is.
    """
    return fit_tables(_environment(package).get_template(template).render(*context, **values))


@cache  # compiling the templates takes far longer than filling them in
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(own) for own in (package, _PACKAGE)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in [*wording.FILTERS, recipe_title]}
    environment.filters |= {function.__name__: _with_titles(function) for function in wording.NAMING}
    environment.tests["unfamiliar"] = wording.is_unfamiliar
    environment.globals |= {"version": VERSION, "titles": Titles(), "noun": "image"}
    return environment


def _with_titles(function: Callable[..., str]) -> Callable[..., str]:
    return jinja2.pass_context(lambda context, *given: function(*given, titles=context["titles"]))
