"""How sure the models are, how answers end, and what went wrong."""

from grafana_foundation_sdk.builders import common, dashboard, heatmap, piechart, table
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.parts import increase, lines, metrics_page, now, panel, query, rate

PROBABILITY = "npast_token_probability"


def _findings() -> table.Panel:
    counts = now(f"sort_desc(round({increase('npast_findings_total', 'code')}) > 0)")
    search = "/d/npast-tokens?var-tags=npast.finding.${__value.raw}%3Dtrue&${__url_time_range}"
    links = models.DynamicConfigValue(
        id_val="links", value=[{"title": "Find its traces", "url": search}]
    )
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": "generations"}}
    description = "A code opens its traces. docs/findings.md explains each."
    return (
        panel(table.Panel(), "Findings", description, 8, counts.format(PromQueryFormat.TABLE))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=columns))
        .override_by_name("code", [links])
        .no_value("None")
    )


def build() -> dashboard.Dashboard:
    tokens = f"({rate(f'{PROBABILITY}_count', 'model')} > 0)"
    unlikely = rate(f"{PROBABILITY}_bucket", "model", 'le="0.05"')
    findings = f"{rate('npast_findings_total', 'code')} > 0"
    panels = [
        _findings(),
        lines(
            "Share of requests with a finding",
            "Each dot is a request, and opens its trace.",
            "percentunit",
            query(f"({findings}) / scalar({rate('npast_requests_total')})", "{{code}}").exemplar(
                True
            ),
            width=16,
        ),
        panel(
            heatmap.Panel(),
            "Token probability",
            "The model's own probability of each chosen token.",
            12,
            query(rate(f"{PROBABILITY}_bucket", "le"), "{{le}}").format(PromQueryFormat.HEATMAP),
        ).calculate(False),  # The series are buckets already.
        lines(
            "Mean probability, and unlikely tokens",
            "A mean near 100% suggests loops. Many unlikely tokens suggest too hot a sampler.",
            "percentunit",
            query(f"{rate(f'{PROBABILITY}_sum', 'model')} / {tokens}", "mean {{model}}"),
            query(f"{unlikely} / {tokens}", "share under 5% {{model}}"),
            width=12,
        ).max(1),
        panel(
            piechart.Panel(),
            "Finish reasons",
            "In this time range.",
            8,
            now(f"round({increase('npast_finishes_total', 'reason')})", "{{reason}}"),
        )
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .legend(piechart.PieChartLegendOptions().show_legend(True)),
        lines(
            "Finish reasons over time",
            "Length is max_tokens or a full context.",
            "reqps",
            query(rate("npast_finishes_total", "model, reason"), "{{reason}} {{model}}"),
        ),
        lines(
            "Context shifts and hidden tokens",
            "A second. Tokens are hidden only from capture over HTTP.",
            "short",
            query(rate("npast_context_shifts_total", "model"), "shifts {{model}}"),
            query(rate("npast_missing_tokens_total", "model"), "hidden tokens {{model}}"),
        ),
    ]
    page = metrics_page("quality", "Quality", "Findings, token probability and finish reasons.")
    for one in panels:
        page.with_panel(one)
    return page
