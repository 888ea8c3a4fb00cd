"""The templates, styles and scripts of the report and the editor. Each page has them inline, and loads nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

_ENVIRONMENT = Environment(
    loader=PackageLoader("tabcap_clients", "pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def template(name: str) -> Template:
    return _ENVIRONMENT.get_template(name)
