from support.command import callboard
from support.runs import dialect
from support.workspaces import put

FAN_OUT = dialect("return parallel(Array.from({length: 60}, (_, i) => () => agent('t' + i)))")


def test_the_flag_sets_the_pools_size(tmp_path):
    put(tmp_path, {"flow.js": FAN_OUT, "callboard.toml": "[capacity]\nhost_activation_limit = 50"})
    done = callboard(tmp_path, "run", "flow.js", "--model", "rehearsal", "--slots", 1)
    assert "; 1 at once at most" in done.err
    assert callboard(tmp_path, "run", "flow.js", "--slots", 0).status == 2


def test_a_keyword_beats_the_file_in_either_spelling(tmp_path, host):
    put(tmp_path, {"callboard.toml": "slots = 100"})
    for keywords, size in (({}, 100), ({"slots": 2}, 2), ({"capacity": {"host_activation_limit": 12}}, 7)):
        with host(**keywords) as runtime:
            assert runtime.capacity().limit == size
