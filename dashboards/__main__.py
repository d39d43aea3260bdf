"""Write each dashboard's JSON."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import quality, serving, tokens

FOLDER = Path(__file__).with_name("json")


def rendered() -> dict[Path, str]:
    files = {}
    for module in (serving, tokens, quality):
        dashboard = module.build().build()
        for number, panel in enumerate(dashboard.panels, 1):
            panel.id_val = number
        name = dashboard.uid.removeprefix("npast-")
        files[FOLDER / f"{name}.json"] = (
            JSONEncoder(sort_keys=True, indent=1).encode(dashboard) + "\n"
        )
    return files


if __name__ == "__main__":
    for path, content in rendered().items():
        path.write_text(content)
