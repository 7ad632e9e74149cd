import pytest

from evalbook.client.transport import proxy_for


@pytest.mark.parametrize(
    ("url", "proxy", "is_used"),
    [
        ("http://127.0.0.1:8000", "http://proxy.invalid:3128", False),
        ("http://localhost:8000", "http://proxy.invalid:3128", False),
        ("http://[::1]:8000", "http://proxy.invalid:3128", False),
        ("http://127.0.0.1:8000", "http://localhost:3128", True),
        ("http://evalbook.invalid", "http://proxy.invalid:3128", True),
    ],
)
def test_calls_to_this_machine_do_not_leave_it(monkeypatch, url, proxy, is_used):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy)
    assert proxy_for(url) == (proxy if is_used else None)
