import threading

from support.agents import PATIENCE
from support.model_server import MODELS, Call


def test_a_lead_that_only_watches_its_own_usage_is_told(host, serve):
    told = threading.Event()

    def answer(request):
        if "You are repeating yourself" not in "".join(request.tool_results):
            return Call("team_usage", {})
        told.set()
        return "I will wait."

    server = serve(answer)
    host(default_agent=None, model=MODELS["openai"]).start_team("Make it.")
    assert told.wait(PATIENCE)
    results = server.requests[3].tool_results
    assert results[0] != results[1]
    assert "You are repeating yourself" in results[2]
