"""Check what a project's documents claim against its code.

callboard run examples/fact_check.py --yes --args '{"files": ["README.md"]}'
"""

from typing import Any

from callboard import Workflow

meta = {"name": "fact-check", "phases": ["Read", "Check"]}

CLAIMS = {
    "type": "object",
    "properties": {"claims": {"type": "array", "items": {"type": "string"}}},
    "required": ["claims"],
}
VERDICT = {
    "type": "object",
    "properties": {"holds": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["holds", "reason"],
}


async def run(wf: Workflow, args: dict[str, Any]) -> dict[str, Any]:
    files: list[str] = args.get("files", ["README.md"])
    verdicts: list[dict[str, Any]] = []
    unchecked: list[str] = []

    async def check(file: str, claim: str) -> None:
        prompt = f"Read the code and try to refute this claim from {file}:\n{claim}"
        result = await wf.run_agent(
            prompt, name=claim[:60], phase="Check", output_schema=VERDICT, read_only=True
        )
        if result:
            verdicts.append({"file": file, "claim": claim, **result.structured})
        else:
            unchecked.append(claim)

    async def read(file: str) -> bool:
        prompt = f"List up to ten claims about the code that this text makes:\n\n{await wf.read_file(file)}"
        result = await wf.run_agent(prompt, name=file, phase="Read", output_schema=CLAIMS, read_only=True)
        if result:
            await wf.parallel(check(file, claim) for claim in result.structured["claims"])
        return result is not None

    were_read = await wf.parallel(read(file) for file in files)
    unchecked += [file for file, was_read in zip(files, were_read, strict=True) if not was_read]
    wrong = [
        {key: each[key] for key in ("file", "claim", "reason")} for each in verdicts if not each["holds"]
    ]
    return {"checked": len(verdicts), "wrong": wrong, "unchecked": unchecked}
