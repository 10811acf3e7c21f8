"""The status page in Chromium, before a real llama-server."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for
from tests.support.programs import chromium_in
from tests.support.servers import backend, gateway, scripted

MARKUP = "<img src=x onerror=alert(1)>"
KEYS = {"ops": {"key": "o", "admin": True, "recordings": True}, "docs": "d"}
SCRIPTS = {"text": "Hm.\n</think>\n\nPlums.", "slip": f"<think>\nHm.\n</think>\n\n{MARKUP}"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "m.gguf"
    cues = scripted(path, tools.template(tools.QWEN35), SCRIPTS)
    with backend(path, "--alias", MARKUP) as server:
        server.cues = cues
        yield server


@pytest.fixture
def page(llama):
    """A page that fails its test if a script throws, the policy blocks something or another origin is asked."""
    with sync_playwright() as playwright:
        page, faults, origins = chromium_in(playwright).new_page(), [], set()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        expect.set_options(timeout=30_000)
        yield page
        assert (faults, len(origins)) == ([], 1)


def sign_in(page, key):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def test_a_visited_page_cannot_make_a_gateway_without_keys_answer(llama):
    post = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).then(reply => reply.status)"
    with gateway("--backend", llama.url) as server, sync_playwright() as playwright:
        page = chromium_in(playwright, "--host-resolver-rules=MAP visited.example 127.0.0.1").new_page()
        body, rebound = json.dumps(request_for(llama.cues["text"])), f"http://visited.example:{server.port}"
        page.goto(f"{rebound}/healthz")
        assert page.evaluate(post, [rebound + CHAT, body]) == 403
        page.evaluate(post, [server.url + CHAT, body])
        assert "foreign_origin" in server.log
        assert server.metric('truestream_requests_total{outcome="ok",route="chat"}') == 0
        page.goto(f"http://localhost:{llama.port}/health")
        page.evaluate(post, [server.url + CHAT, body])
        assert server.metric('truestream_requests_total{outcome="ok",route="chat"}') == 1


def test_an_operator_uses_it_by_keyboard_while_requests_come(llama, page, tmp_path):
    flags = ("--api-keys", json.dumps(KEYS), "--record-dir", tmp_path, "--no-grammar")
    with gateway("--backend", llama.url, *flags) as server, ThreadPoolExecutor(4) as pool:
        page.goto(f"{server.url}/truestream")
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("does not take this key")
        sign_in(page, "o")
        expect(page.locator("#requests")).to_contain_text(f"Point a client at {server.url}/v1")
        expect(page.locator("#backends tbody tr")).to_contain_text(f"up{MARKUP}rawqwen3-coder0 of 10")

        def ask(cue, key, name):
            return server.call(CHAT, request_for(llama.cues[cue]), {"X-Api-Key": key, "X-Request-Id": name})[0]

        assert ask("slip", "d", "slipped") == 200
        assert server.call("/" + quote(MARKUP))[0] == 401
        assert set(pool.map(lambda number: ask("text", "od"[number % 2], f"r{number}"), range(20))) == {200}
        rows = page.locator("#requests tbody tr")
        expect(rows).to_have_count(22)
        expect(page.locator("#repairs")).to_contain_text("doubled_opener1The model opened its reasoning")
        expect(page.locator("figure").first).to_contain_text("22 all1 repaired1 failed")
        assert page.locator("figure:has(rect)").count() == 5
        assert "Plums" not in page.content()

        page.get_by_label("Only repaired or failed").press("Space")
        expect(rows).to_contain_text([f"GET /{MARKUP}", "slipped"])
        expect(rows).to_have_count(2)
        page.locator("select#key").select_option("docs")
        expect(rows).to_have_count(1)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("dialog pre")).to_contain_text([SCRIPTS["slip"], f"[content]\n{MARKUP}"])
        assert page.locator("img").count() == 0
        page.keyboard.press("Escape")
        assert ask("slip", "d", "again") == 200
        expect(rows).to_have_count(2)
        expect(page.get_by_label("Open the recording of slipped")).to_be_focused()

        page.get_by_role("button", name="Forget key").press("Enter")
        sign_in(page, "d")
        expect(page.get_by_text("Your key sees only its own requests.")).to_be_visible()
        page.get_by_label("Only repaired or failed").press("Space")
        expect(rows).to_have_count(12)
        assert page.locator("#requests button").count() == 0


def test_a_key_outlasts_a_reload_from_when_it_is_given_until_it_is_forgotten(llama, page):
    with gateway("--backend", llama.url, "--api-keys", json.dumps(KEYS)) as server:
        page.goto(f"{server.url}/truestream/")
        expect(page.get_by_label("API key")).to_be_focused()
        page.route("**/status?*", lambda route: route.abort())
        sign_in(page, "d")
        expect(page.get_by_role("status")).to_contain_text("cannot be reached")
        page.unroute("**/status?*")
        page.reload()
        expect(page.locator("#about")).to_contain_text("key docs")

        page.get_by_role("button", name="Forget key").click()
        page.reload()
        expect(page.get_by_label("API key")).to_be_focused()


def test_it_fits_a_phone_in_the_dark_and_outlasts_the_gateway(llama, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    with gateway("--backend", llama.url) as server:
        server.call(CHAT, request_for(llama.cues["slip"]), {"X-Request-Id": "x" * 128})
        page.goto(f"{server.url}/truestream/")
        expect(page.locator("#requests tbody tr")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
    with gateway("--backend", f"http://127.0.0.1:{tools.free_port()}", port=server.port, ready="/healthz"):
        expect(page.locator("#backends")).to_contain_text("down")
        expect(page.get_by_role("status")).to_be_empty()
