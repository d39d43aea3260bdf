"""What the dashboards are made of."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as models

PROMETHEUS = models.DataSourceRef(type_val="prometheus", uid="prometheus")
JAEGER = models.DataSourceRef(type_val="jaeger", uid="jaeger")

INSTANCE = 'instance=~"$instance"'
CHOSEN = f'model=~"$model", {INSTANCE}'
CHOSEN_GEN_AI = f"gen_ai_request_{CHOSEN}"
EACH = "{{model}} {{instance}}"


def page(name: str, title: str, description: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("npast").type(models.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(title)
        .uid(f"npast-{name}")
        .description(description)
        .tags(["npast"])
        .time("now-30m", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["npast"]).keep_time(True))
    )


def metrics_page(name: str, title: str, description: str) -> dashboard.Dashboard:
    built = page(name, title, description).refresh("10s")
    for label, series in (
        ("model", "npast_requests_total"),
        ("instance", 'npast_requests_total{model=~"$model"}'),
    ):
        built.with_variable(
            dashboard.QueryVariable(label)
            .label(label.capitalize())
            .datasource(PROMETHEUS)
            .query(f"label_values({series}, {label})")
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(models.VariableOption(text="All", value="$__all"))
        )
    return built


def rate(metric: str, by: str = "", where: str = "") -> str:
    chosen = CHOSEN_GEN_AI if metric.startswith("gen_ai") else CHOSEN
    labels = f"{chosen}, {where}" if where else chosen
    return f"sum by ({by}) (rate({metric}{{{labels}}}[$__rate_interval]))"


def increase(metric: str, by: str = "", where: str = "") -> str:
    """Over the dashboard's whole time range."""
    return (
        rate(metric, by, where).replace("rate(", "increase(").replace("__rate_interval", "__range")
    )


def query(expression: str, legend: str = "") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend).range()


def now(expression: str, legend: str = "") -> prometheus.Dataquery:
    return query(expression, legend).instant()


def panel(builder, title: str, description: str, width: int, *queries, height: int = 8):
    for name, target in zip("ABCDE", queries, strict=False):
        builder.with_target(target.ref_id(name))
    return (
        builder.title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .span(width)
        .height(height)
    )


def figure(title: str, description: str, unit: str, expression: str) -> stat.Panel:
    neutral = dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("text")
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    built = panel(stat.Panel(), title, description, 4, now(expression), height=4)
    return built.unit(unit).no_value("idle").color_scheme(neutral).reduce_options(last)


def lines(title: str, description: str, unit: str, *queries, width: int = 8) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    return (
        panel(timeseries.Panel(), title, description, width, *queries)
        .unit(unit)
        .min(0)
        .fill_opacity(8)
        .legend(legend.display_mode(choices.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(choices.TooltipDisplayMode.MULTI))
    )


def stacked(title: str, description: str, unit: str, *queries, width: int = 8) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(choices.StackingMode.NORMAL)
    return (
        lines(title, description, unit, *queries, width=width).stacking(stacking).fill_opacity(60)
    )


def percentiles(title: str, description: str, histogram: str, unit: str = "s") -> timeseries.Panel:
    """Buckets are summed before the quantile is taken, so replicas combine rightly."""
    model = "gen_ai_request_model" if histogram.startswith("gen_ai") else "model"
    buckets = rate(f"{histogram}_bucket", f"{model}, le")
    queries = [
        query(f"histogram_quantile({rank / 100}, {buckets})", f"p{rank} {{{{{model}}}}}")
        for rank in (50, 95, 99)
    ]
    # Of a panel's queries on one metric, Grafana fetches exemplars only for the first.
    queries[0].exemplar(True)
    return lines(
        title, f"{description} Each dot is a request, and opens its trace.", unit, *queries
    )
