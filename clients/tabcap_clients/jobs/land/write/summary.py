"""summary.json: the totals of a job, with what qualifies them."""

import json
from pathlib import Path

from tabcap.files import replacing
from tabcap_clients.jobs.land.write.survey import Survey
from tabcap_clients.jobs.land.write.tables import TOTALS, area_m2, totals
from tabcap_clients.jobs.land.write.words import headline


def write_summary(survey: Survey, path: Path) -> None:
    scene = survey.scene
    intervals = [
        interval.model_dump(include={"from_date", "to_date", "shift"})
        | {name: round(getattr(interval.visibility, name), 4) for name in ("cloud_share", "no_data_share")}
        for interval in scene.intervals
    ]
    summary = {
        "format_version": 1,
        "headline": headline(survey),
        "text": survey.text,
        "warnings": survey.warnings,
        "dates": scene.dates,
        "method": scene.method,
        "bands": scene.bands,
        "count": len(survey.changes),
        "area_m2": area_m2(survey.changes) if scene.grid.crs else None,
        "shift": max((interval["shift"] for interval in intervals), key=lambda shift: shift["pixels"] or 0),
        "cloud_share": round(scene.cloud_share, 4),
        "no_data_share": round(scene.no_data_share, 4),
        "intervals": intervals,
        "totals": [dict(zip(TOTALS, row, strict=True)) for row in totals(survey, survey.changes)],
        "codes": survey.legend.codes,
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
