"""A review's verdict, as clients are shown it."""

import textwrap

from appserver.support.jsons import Json


def verdict_text(verdict: Json) -> str:
    """Raises KeyError or TypeError if this is not a verdict."""
    parts = [verdict["overall_explanation"].strip()]
    if verdict["findings"]:
        parts.append("Findings:")
    for finding in verdict["findings"]:
        place = finding["code_location"]
        where = f"{place['absolute_file_path']}:{place['line_range']['start']}-{place['line_range']['end']}"
        parts.append(f"- {finding['title']} — {where}\n{textwrap.indent(finding['body'], '  ')}")
    return "\n\n".join(filter(None, parts))
