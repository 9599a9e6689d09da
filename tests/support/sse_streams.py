"""Random model streams in the three wire formats, with the oddities of real servers, as lists of events."""

import json

TEXTS = ["content", "reasoning", "reasoning_content"]
WORDS = ["a", " word", "\n\n", " ", "", "é", "😀", "\ud83d", '"', "\\", "data: [DONE]", "<", ">", "\u2028"]
TAGS = [["<think>"], ["</think>"], ["</th", "ink", ">"], ["</think>", "\n\n"], ["</think>\n"], ["x</think>y"]]


def pieces(rng, tags=False):
    found = []
    for _ in range(rng.randint(1, 8)):
        found += rng.choice(TAGS) if tags and rng.random() < 0.25 else [rng.choice(WORDS)]
    return found


def data(body, name=None):
    return f"event: {name}\n" * bool(name) + f"data: {json.dumps(body)}"


def chat(rng):
    same = rng.choice([{}, {"role": "assistant"}, {"content": None, "refusal": "", "tool_calls": None}])
    deltas = [{"content": text} for text in rng.choice([[], ["\n"], ["<think>"], ["\n", "<th", "ink>"]])]
    for block in range(rng.randint(1, 4)):
        match rng.choice([*TEXTS, "content", "details", "call", "mistral", "odd"]):
            case "details":
                kind = rng.choice(["text", "summary"])
                detail = {"type": f"reasoning.{kind}", "index": block}
                deltas += [
                    {"reasoning": text, "reasoning_details": [detail | {kind: text}]} for text in pieces(rng)
                ]
            case "call":
                call = {"index": rng.choice([0, block])}
                deltas.append({"tool_calls": [call | {"id": f"c{block}", "function": {"name": "f"}}]})
                call |= rng.choice([{}, {"id": f"c{block}"}])
                named = rng.choice([{}, {}, {"name": "f"}, {"name": None}])
                deltas += [
                    {"tool_calls": [call | {"function": named | {"arguments": text}}]} for text in pieces(rng)
                ]
            case "mistral":
                thoughts = [[{"type": "text", "text": text}] for text in pieces(rng)]
                deltas += [{"content": [{"type": "thinking", "thinking": each}]} for each in thoughts]
            case "odd":
                odd = rng.choice([{"reasoning": "r", "content": "c"}, {"refusal": "no"}, {}])
                deltas += [odd] * 3
            case field:
                deltas += [{field: text} for text in pieces(rng, tags=True)]
    token = {"token": "a", "logprob": -1.0, "bytes": None, "top_logprobs": []}
    logprobs = rng.choice([None, None, {"content": None}, {"content": [token]}])
    choices = [{"index": 0, "delta": same | delta, "logprobs": logprobs} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": rng.choice(["stop", "length", None])})
    counted, events = rng.random() < 0.4, []
    for count, choice in enumerate(choices):
        usage = {"prompt_tokens": 9, "completion_tokens": count, "total_tokens": 9 + count}
        body = {"id": "c", "object": "chat.completion.chunk", "model": "m", "provider": "p"}
        body |= {
            "created": count // 3,
            "obfuscation": "x" * count,
            "choices": [{"finish_reason": None} | choice],
        }
        events.append(data(body | {"usage": usage if counted and rng.random() < 0.7 else None}))
    return [*events, "data: [DONE]"]


def anthropic(rng):
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    bodies = [{"type": "message_start", "message": message}]
    for index in range(rng.randint(1, 4)):
        block, kind, field = rng.choice(
            [
                ({"type": "text", "text": ""}, "text_delta", "text"),
                ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking"),
                (
                    {"type": "tool_use", "id": "t", "name": "f", "input": {}},
                    "input_json_delta",
                    "partial_json",
                ),
            ]
        )
        deltas = [{"type": kind, field: text} for text in pieces(rng, tags=True)]
        deltas += [{"type": "signature_delta", "signature": each} for each in "st" if field == "thinking"]
        bodies.append({"type": "content_block_start", "index": index, "content_block": block})
        bodies += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        bodies.append({"type": "content_block_stop", "index": index})
    bodies.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
    return [data(body, body["type"]) for body in [*bodies, {"type": "message_stop"}]]


def responses(rng):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    bodies = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index in range(rng.randint(1, 4)):
        item, kind, part = rng.choice(
            [
                ({"type": "message", "role": "assistant", "content": []}, "output_text", "content_index"),
                ({"type": "reasoning", "summary": []}, "reasoning_text", "content_index"),
                ({"type": "reasoning", "summary": []}, "reasoning_summary_text", "summary_index"),
                (
                    {"type": "function_call", "call_id": f"c{index}", "name": "f", "arguments": ""},
                    "function_call_arguments",
                    "unused_index",
                ),
            ]
        )
        item |= {"id": f"i{index}"}
        bodies.append({"type": "response.output_item.added", "output_index": index, "item": item})
        delta = {
            "type": f"response.{kind}.delta",
            "item_id": item["id"],
            "output_index": index,
            "logprobs": [],
        }
        bodies += [delta | {part: count // 5, "delta": text} for count, text in enumerate(pieces(rng))]
    bodies.append({"type": "response.completed", "response": response | {"status": "completed"}})
    return [data(body | {"sequence_number": count}, body["type"]) for count, body in enumerate(bodies)]


def framed(rng, events):
    """The events as bytes, with any line ending, and sometimes a comment or a malformed event among them."""
    step = rng.choice([1, 1, -1])
    events = ["\n".join(event.split("\n")[::step]) for event in events]
    if rng.random() < 0.3:
        where = rng.randrange(1, len(events))
        repeated = events[where]
        odd = [": ping", ": " + repeated, repeated.replace(", ", ",\ndata: ", 1), repeated + "\nid: 1"]
        odd += [
            "data: {",
            "data: []",
            data({"error": {"message": "Oh"}}, "error"),
            repeated.replace(" ", "\n"),
        ]
        events[where:where] = [rng.choice(odd)] * 2
    text = "".join(f"{event}\n\n" for event in events)
    return text.replace("\n", rng.choice(["\n", "\n", "\r\n", "\r"])).encode()


def split_anywhere(rng, body):
    cuts = sorted(rng.choices(range(len(body) + 1), k=rng.choice([0, 5, 200])))
    return [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
