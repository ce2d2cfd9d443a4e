"""A portal on loopback, clients that are signed in to it, and a real browser."""

import shutil
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from egoveil.portal.web import csrf_token

PASSWORD = "correct horse battery"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def serving(app):
    """Serve the app from a thread, and give its address."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        assert thread.is_alive()
        time.sleep(0.01)
    try:
        assert app.state.portal.index.ready.wait(60)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def session_for(portal, name, role="reviewer", sites=None):
    """A session's token, without the cost of a password. The account is made if it is new."""
    if name not in [user.name for user in portal.accounts.users()]:
        portal.accounts.add(name, role, sites)
    return portal.accounts.start_session(name)


def client_for(portal, url, name, role="reviewer", sites=None):
    token = session_for(portal, name, role, sites)
    return httpx.Client(
        base_url=url,
        cookies={portal.cookie: token},
        headers={"X-CSRF-Token": csrf_token(token)},
        timeout=60,
        trust_env=False,
        verify=False,  # plain HTTP on loopback: loading the certificates is only slow
    )


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs the chromium program")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def browser():
    # Not for the whole session: while Playwright runs, its event loop owns this thread.
    with chromium() as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    """Opens pages, each with its own cookies. A script error or a breach of the policy fails."""
    contexts, faults = [], []

    def open_page(url, portal=None, name=None, role="reviewer", sites=None):
        context = browser.new_context(base_url=url, viewport={"width": 1360, "height": 850})
        contexts.append(context)
        if name:
            token = session_for(portal, name, role, sites)
            context.add_cookies([{"name": portal.cookie, "value": token, "url": url}])
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
