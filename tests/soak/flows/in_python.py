"""Two stages an item; the second has a schema."""

SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


async def run(wf, args):
    async def both(item):
        if not (first := await wf.run_agent(item, agent_type=args["first"].get("agentType"))):
            return None
        prompt = f"{first.final_text.partition('#')[0]}+json"
        second = await wf.run_agent(prompt, output_schema=SCHEMA, agent_type=args["second"].get("agentType"))
        return second and second.structured["answer"].partition("#")[0]

    return await wf.parallel(both(item) for item in args["items"])
