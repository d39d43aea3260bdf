"""Search for a trace, and read its token events."""

from grafana_foundation_sdk.builders import dashboard, table, text
from grafana_foundation_sdk.cog import builder, variants
from grafana_foundation_sdk.models import dashboard as models

from dashboards.parts import JAEGER, page

HELP = """\
Pick a trace id below. In **Trace**, open the span, then its **Events**: one for each token. \
Past about 7,500 they go on in its child spans, named `tokens`.
Open it in [npast's viewer](${viewer}/npast/g/${traceId:percentencode}), or in \
[Jaeger](${jaeger}/trace/${traceId:percentencode}).

**Tags** narrows the search: `token.text=" Paris"`, `npast.finish_reason=length`, \
`npast.finding.repetition_loop=true`, `gen_ai.request.model=NAME` or `error=true`.
"""


class JaegerQuery(variants.Dataquery, builder.Builder):
    """The SDK has no model of this data source's queries."""

    def __init__(self, **fields: object) -> None:
        self._fields = {"refId": "A", **fields}

    def build(self) -> "JaegerQuery":
        return self

    def to_json(self) -> dict[str, object]:
        return self._fields


def _search() -> table.Panel:
    search = JaegerQuery(
        queryType="search", service="${service}", tags="${tags}", minDuration="${slower}", limit=20
    )
    kept = "&".join(
        f"${{{name}:queryparam}}" for name in ("service", "tags", "slower", "viewer", "jaeger")
    )
    link = {
        "title": "Read its tokens",
        "url": f"/d/npast-tokens?var-traceId=${{__value.raw}}&{kept}&${{__url_time_range}}",
    }
    return (
        table.Panel()
        .title("Recent traces")
        .datasource(JAEGER)
        .with_target(search)
        .override_by_name("traceID", [models.DynamicConfigValue(id_val="links", value=[link])])
        .span(24)
        .height(9)
    )


def build() -> dashboard.Dashboard:
    built = page("tokens", "Token stream", "Find a request, and read it token by token.")
    for name, label, value in (
        ("service", "Service", "npast"),
        ("tags", "Tags", ""),
        ("slower", "Slower than (such as 5s)", ""),
        ("traceId", "Trace id", ""),
        ("viewer", "Viewer", "http://localhost:8000"),
        ("jaeger", "Jaeger", "http://localhost:16686"),
    ):
        current = models.VariableOption(text=value, value=value)
        box = dashboard.TextBoxVariable(name).label(label).default_value(value).current(current)
        built.with_variable(box)
    trace = dashboard.Panel().type("traces").title("Trace").datasource(JAEGER)
    return (
        built.with_panel(text.Panel().content(HELP).transparent(True).span(24).height(3))
        .with_panel(_search())
        .with_panel(trace.with_target(JaegerQuery(query="${traceId}")).span(24).height(24))
    )
