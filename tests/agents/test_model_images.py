"""What a model is sent of the images from its tools, and what is reserved for them."""

import pytest

from callboard.protocol.turns import Answered, Failed, Remarked, RequestWanted
from support.images import images_sent, picture
from support.model_server import Call, Error, Reply
from support.model_turns import bench_for, both_wires, in_order, scripted

LOOK = Call("read", {"path": "a.png"})
BLIND = [
    Error(400, "this model does not support image input"),
    Error(400, "Invalid content type. image_url is only supported by certain models."),
    Error(400, "messages[3]: unknown variant `image_url`, expected `text`"),
    Error(400, "qwen3 is not a multimodal model"),
    Error(404, "No endpoints found that support image input"),
    Error(500, "image input is not supported - hint: you may need to provide the mmproj"),
]


@pytest.fixture(autouse=True)
def image(tmp_path):
    (tmp_path / "a.png").write_bytes(data := picture())
    return data


def warnings(child):
    return [each.warning for each in child.all(Remarked)]


def refusing(error):
    return lambda request: error if images_sent(request.body) else in_order(LOOK, "Done.")(request)


@both_wires
def test_a_resumed_conversation_sends_the_same_request(wire, tmp_path, image):
    with scripted(wire, tmp_path, in_order(LOOK, "Done.")) as (bench, server):
        (child := bench.start()).finish()
        (tmp_path / "a.png").unlink()
        assert bench.run(history=child.history[:2]) == Answered("Done.")
    assert images_sent(server.requests[1].body) == [image]
    assert server.requests[2].body == server.requests[1].body


@pytest.mark.parametrize("error", BLIND, ids=range(len(BLIND)))
def test_a_model_that_cannot_see_is_told_so_and_is_sent_no_more_images(error, tmp_path):
    with scripted("openai", tmp_path, refusing(error)) as (bench, server):
        for child in (bench.start() for _ in range(2)):
            assert child.finish() == Answered("Done.")
            assert "cannot see images" in warnings(child)[0]
    assert [len(images_sent(each.body)) for each in server.requests] == [0, 1, 0, 0, 0]
    assert server.requests[-1].tool_results[0].startswith("[Image a.png: PNG, 64x48]\n[Not shown: you cannot")


def test_a_model_listed_as_text_only_is_never_sent_one(tmp_path):
    script = in_order(LOOK, "Done.")
    with scripted("openai", tmp_path, script, text_only_models=("scripted",)) as (bench, server):
        bench.run()
    assert images_sent(server.requests[1].body) == []
    assert "you cannot see images" in server.requests[1].tool_results[0]


def test_one_refused_image_does_not_make_a_model_blind(tmp_path):
    with scripted("anthropic", tmp_path, refusing(Error(400, "Could not process image"))) as (bench, server):
        for child in (bench.start() for _ in range(2)):
            assert child.finish() == Answered("Done.")
            assert "Could not process image" in warnings(child)[0]
    assert [len(images_sent(each.body)) for each in server.requests] == [0, 1, 0, 0, 1, 0]


def test_a_server_that_wants_alternating_roles_gets_them_with_the_image(tmp_path, image, serve):
    server = serve(lambda request: "Done." if request.tool_results else LOOK)
    with bench_for("openai-chat:gemma3", tmp_path) as bench:
        bench.run()
    body = server.requests[1].body
    assert [each["role"] for each in body["messages"]][-3:] == ["tool", "assistant", "user"]
    assert images_sent(body) == [image]


def test_the_oldest_images_leave_a_request_that_has_too_many(tmp_path):
    for n in range(60):
        (tmp_path / f"{n}.png").write_bytes(picture((4, 4), seed=n))
    steps = [[Call("read", {"path": f"{n}.png"}) for n in range(at, at + 20)] for at in (0, 20, 40)]
    script = in_order(*(Reply(calls=calls) for calls in steps), "Done.")
    with scripted("anthropic", tmp_path, script) as (bench, server):
        bench.run()
    assert [len(images_sent(each.body)) for each in server.requests] == [0, 20, 40, 24]
    last = server.requests[-1]
    assert images_sent(last.body)[-1] == picture((4, 4), seed=59)
    assert last.tool_results[0].startswith("[Image 0.png: PNG, 4x4]\n[Image left out")


def test_an_image_is_left_out_to_fit_the_window(tmp_path):
    full = Error(400, "maximum context length is 8000 tokens", "context_length_exceeded")
    (tmp_path / "a.png").write_bytes(picture((2000, 2000), mode="1"))
    with scripted("openai", tmp_path, refusing(full)) as (bench, server):
        assert bench.run() == Answered("Done.")
    assert "[Image left out" in server.requests[-1].tool_results[0]


def test_an_image_reserves_tokens_by_its_pixels_and_not_its_bytes(tmp_path):
    (tmp_path / "a.png").write_bytes(picture((1400, 560), mode="1"))
    script = in_order(Reply(calls=[LOOK], usage=None), "Done.")
    with scripted("openai", tmp_path, script) as (bench, _):
        (child := bench.start(limited=True)).finish()
    before, after = (each.most.tokens for each in child.all(RequestWanted))
    assert 4 * 1000 < after - before < 4 * 1000 + 200


def test_looking_at_one_image_for_ever_is_a_loop_and_no_base64_is_sent_as_text(tmp_path):
    with scripted("anthropic", tmp_path, lambda _: LOOK) as (bench, server):
        end = bench.run()
    assert isinstance(end, Failed)
    assert "repeated the same calls" in end.error
    assert len(images_sent(server.requests[-1].body)) == 5
    assert max(map(len, server.requests[-1].tool_results)) < 500


def test_an_image_that_keeps_changing_is_no_loop(tmp_path):
    def watch(request):
        (tmp_path / "a.png").write_bytes(picture(seed=request.responses))
        return LOOK if request.responses < 8 else "Done."

    with scripted("anthropic", tmp_path, watch) as (bench, _):
        assert bench.run() == Answered("Done.")
