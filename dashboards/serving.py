"""How fast and how busy the servers are."""

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.parts import (
    CHOSEN,
    EACH,
    INSTANCE,
    figure,
    increase,
    lines,
    metrics_page,
    now,
    panel,
    percentiles,
    query,
    rate,
    stacked,
)

BY = "model, instance"
GPU = "{{instance}} GPU {{gpu}}"
NEW_PROMPT_TOKENS = (
    f"({rate('npast_prompt_tokens_total', BY)} - {rate('npast_cached_tokens_total', BY)})"
)


def _speed(by: str) -> str:
    """Behind `npast proxy`, an answer that is not streamed has a speed but no measured gaps."""

    def inverse_mean(name: str, by: str) -> str:
        return f"{rate(f'{name}_count', by)} / ({rate(f'{name}_sum', by)} > 0)"

    label = "gen_ai_request_model"
    whole = inverse_mean("gen_ai_server_time_per_output_token_seconds", by.replace("model", label))
    relabelled = f'sum by ({by}) (label_replace({whole}, "model", "$1", "{label}", "(.*)"))'
    return f"{inverse_mean('npast_token_interval_seconds', by)} or {relabelled}"


def _alerts() -> table.Panel:
    firing = now('ALERTS{alertstate="firing", alertname=~"Npast.*"}').format(PromQueryFormat.TABLE)
    hidden = dict.fromkeys(("Time", "Value", "__name__", "alertstate", "job"), True)
    return (
        panel(
            table.Panel(),
            "Firing alerts",
            "docs/alerts.md has a runbook for each.",
            24,
            firing,
            height=4,
        )
        .with_transformation(
            DataTransformerConfig(id_val="organize", options={"excludeByName": hidden})
        )
        .no_value("None")
    )


def _overview() -> list:
    requests = "npast_requests_total"
    first_token = increase("gen_ai_server_time_to_first_token_seconds_bucket", "le")
    return [
        figure(
            "Throughput",
            "Tokens a second, of all answers.",
            "short",
            rate("npast_predicted_tokens_total"),
        ),
        figure("Speed", "Tokens a second, of one answer.", "short", _speed("")),
        figure(
            "First token, p95",
            "In this time range.",
            "s",
            f"histogram_quantile(0.95, {first_token}) >= 0",
        ),
        figure("Requests", "In this time range.", "short", f"round({increase(requests)})"),
        figure(
            "Errors",
            "In this time range.",
            "short",
            f"""round({increase(requests, where='outcome="error"')})""",
        ),
        figure(
            "Waiting",
            "Requests in the queue now.",
            "short",
            f"sum(npast_requests_waiting{{{CHOSEN}}})",
        ),
        _alerts(),
    ]


def _throughput() -> list:
    return [
        lines(
            "Tokens per second",
            "All requests together. Cached prompt tokens cost nothing, and are left out.",
            "short",
            query(rate("npast_predicted_tokens_total", BY), f"predicted {EACH}"),
            query(NEW_PROMPT_TOKENS, f"prompt {EACH}"),
        ),
        stacked(
            "Where the time went",
            "Seconds in each second, of all requests together. Each dot opens a request's trace.",
            "s",
            query(rate("npast_time_spent_seconds_total", "part"), "{{part}}").exemplar(True),
        ),
        stacked(
            "Draft tokens",
            "Tokens a second that were guessed ahead, in speculative decoding.",
            "short",
            query(rate("npast_draft_tokens_total", "result"), "{{result}}"),
        ),
        lines(
            "Predict speed",
            "Tokens a second of one answer. A step down often means that the model left the GPU.",
            "short",
            query(_speed(BY), EACH),
            width=12,
        ),
        lines(
            "Prompt speed",
            "New prompt tokens over the time spent on prompts.",
            "short",
            query(
                f"{NEW_PROMPT_TOKENS} / ({rate('npast_prompt_duration_seconds_sum', BY)} > 0)", EACH
            ),
            width=12,
        ),
    ]


def _latency() -> list:
    return [
        percentiles(*arguments)
        for arguments in (
            ("First token", "From arrival.", "gen_ai_server_time_to_first_token_seconds"),
            ("Per token", "Each request's mean.", "gen_ai_server_time_per_output_token_seconds"),
            ("Whole request", "From arrival to the end.", "gen_ai_server_request_duration_seconds"),
            ("Queue time", "Until the engine began.", "npast_queue_duration_seconds"),
            ("Prompt time", "From then to the first token.", "npast_prompt_duration_seconds"),
            ("Predict time", "From the first token to the last.", "npast_predict_duration_seconds"),
        )
    ]


def _load() -> list:
    cached, asked = rate("npast_cached_tokens_total", BY), rate("npast_prompt_tokens_total", BY)
    dropped = (
        f"sum by (stage) (rate(npast_telemetry_dropped_total{{{INSTANCE}}}[$__rate_interval]))"
    )
    return [
        lines(
            "Running and waiting",
            "Requests in the engine, and in its queue.",
            "short",
            query(f"npast_requests_running{{{CHOSEN}}}", f"running {EACH}"),
            query(f"npast_requests_waiting{{{CHOSEN}}}", f"waiting {EACH}"),
        ),
        lines(
            "Cache reuse",
            "The share of prompt tokens that came from the KV cache.",
            "percentunit",
            query(f"{cached} / ({asked} > 0)", EACH),
        ).max(1),
        *(
            lines(
                f"{measure.capitalize()} processed again",
                "What cache misses cost each second, by their reason.",
                unit,
                query(
                    rate(f"npast_reprocessed_{measure}_total", f"{BY}, reason"),
                    "{{reason}} " + EACH,
                ),
            )
            for measure, unit in (("tokens", "short"), ("seconds", "s"))
        ),
        percentiles(
            "Context fill",
            "The most that a request used.",
            "npast_context_fill_ratio",
            "percentunit",
        ).max(1),
        lines(
            "Requests by outcome",
            "Rejected is the caller's fault, and error the engine's.",
            "reqps",
            query(rate("npast_requests_total", "outcome"), "{{outcome}}"),
            width=12,
        ),
        lines(
            "Dropped telemetry",
            "Items lost a second.",
            "short",
            query(dropped, "{{stage}}"),
            width=12,
        ),
    ]


def _gpu() -> list:
    memory = {f"memory_{kind}_bytes": f" {kind}" for kind in ("used", "total", "others")}
    panels = (
        ("Utilisation", "percentunit", 8, {"utilization_ratio": ""}),
        ("Memory", "bytes", 8, memory),
        ("Throttled", "bool_yes_no", 8, {"throttled": " {{reason}}"}),
        ("Power", "watt", 12, {"power_watts": ""}),
        ("Temperature", "celsius", 12, {"temperature_celsius": ""}),
    )
    return [
        lines(
            title,
            "From NVML, so only for NVIDIA cards. Some have no such reading, as with MIG.",
            unit,
            *(
                query(f"npast_gpu_{name}{{{INSTANCE}}}", GPU + legend)
                for name, legend in legends.items()
            ),
            width=width,
        ).no_value("No reading")
        for title, unit, width, legends in panels
    ]


def build() -> dashboard.Dashboard:
    page = metrics_page("serving", "Serving", "Throughput, latency, load and the GPU.")
    rows = {
        "Now": _overview,
        "Throughput": _throughput,
        "Latency": _latency,
        "Load": _load,
        "GPU": _gpu,
    }
    for title, panels in rows.items():
        page.with_row(dashboard.Row(title))
        for one in panels():
            page.with_panel(one)
    return page
