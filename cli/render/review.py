"""Formats the result of `scoped-review` as text."""

from textwrap import indent

from ...protocol.base import Json
from .text import count, one_line, safe


def review_text(result: Json) -> str:
    """Findings by file and line, then the verdicts. A model's text is indented, to set it apart."""
    findings = sorted(result["actionable"], key=lambda each: (each["file"], each["line"]))
    refuted = sum(len(each["result"]["audit"]) for each in result["packetResults"]) - len(findings)
    blocks = [_finding(each) for each in findings]
    if omitted := result["omitted"]:
        blocks.append("\n".join(f"Not reviewed: {_line(o['path'])} ({_line(o['reason'])})" for o in omitted))
    blocks.append(f"Summary:\n{_indented(result['summary'])}")
    unverified, spec = result["unverifiedRequirements"], result["specVerdict"]
    verdicts = [
        f"Findings: {len(findings):,}" + (f" ({count(refuted, 'other')} refuted)" if refuted else ""),
        f"Quality: {result['qualityVerdict']}",
        f"Requirements: {'none given' if spec == 'not-verifiable' and not unverified else spec}",
        *(f"  Not verified: {_line(each)}" for each in unverified),
    ]
    return "\n\n".join([*blocks, "\n".join(verdicts)])


def _finding(finding: Json) -> str:
    doubt = ", unresolved" if finding["disposition"] == "unresolved" else ""
    lines = [f"{_line(finding['location'])}: {finding['severity']}{doubt}: {_line(finding['claim'])}"]
    details = {
        "Evidence": finding["evidence"],
        "Verifier": doubt and finding["ruling"],
        f"Was {finding.get('was')}": finding.get("severityReason"),
        "Fix": finding.get("suggestedFix"),
    }
    return "\n".join([*lines, *(_indented(f"{name}: {text}") for name, text in details.items() if text)])


def _line(text: str) -> str:
    return one_line(text, 2000)


def _indented(text: str) -> str:
    return indent(safe(text), "  ")
