import pytest

from callboard import BadInput
from callboard.host.project.inputs import load_settings


def test_a_keyword_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "callboard.toml").write_text('model = "a:file"\nmax_agents = 5\n[tiers]\nfast = "a:fast"')
    assert load_settings(tmp_path, {}).model == "a:file"
    monkeypatch.setenv("CALLBOARD_MODEL", "a:env")
    assert load_settings(tmp_path, {"model": None}).model == "a:env"
    settings = load_settings(tmp_path, {"model": "a:keyword", "tiers": {"deep": "a:deep"}})
    assert (settings.model, settings.max_agents) == ("a:keyword", 5)
    assert settings.tiers == {"fast": "a:fast", "deep": "a:deep"}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "callboard.toml").write_bytes('\ufeff# grüß\r\nallow = ["échos *"]\r\n'.encode())
    assert load_settings(tmp_path, {}).allow == ("échos *",)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (b"max_agent = 1", "UNKNOWN_SETTING", "unknown setting 'max_agent'. Did you mean 'max_agents'?"),
        (b"[capacity]\nrecovery_reserv = 1", "UNKNOWN_SETTING", "Did you mean 'recovery_reserve'?"),
        (b"[tiers]\nquick = 'a:b'", "UNKNOWN_SETTING", "Known: balanced, deep, fast."),
        (b"[[prices]]\nouput = 1", "UNKNOWN_SETTING", "'prices.ouput'. Did you mean 'output'?"),
        (b"[acp.mine]\ncomand = []", "UNKNOWN_SETTING", "'acp.mine.comand'. Did you mean 'command'?"),
        (b"max_agents = '9'", "BAD_SETTING", "`max_agents`: Expected a whole number"),
        (b"permissions = 'all'", "BAD_SETTING", "Use read, write or shell."),
        (b"[capacity]\nhost_activation_limit = 5", "BAD_SETTING", "above the two reserves"),
        (b"model = \n", "BAD_SETTING", "line 1"),
        ("model = 'x'".encode("utf-16"), "NOT_UTF8", "Save the file as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, code, words):
    (tmp_path / "callboard.toml").write_bytes(text)
    with pytest.raises(BadInput) as refusal:
        load_settings(tmp_path, {})
    assert refusal.value.code == code
    assert refusal.value.message.startswith("callboard.toml")
    assert words in refusal.value.message
