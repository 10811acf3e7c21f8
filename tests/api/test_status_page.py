"""The status page in Chromium, before a real llama-server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.core.repairs import Repair
from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for
from tests.support.grammars import schema_format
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
        server.cues, server.path = cues, path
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
        expect(page.locator("dialog pre")).to_contain_text(
            ["<|im_start|>user", SCRIPTS["slip"], f"[content]\n{MARKUP}"]
        )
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
        expect(page.get_by_role("status")).not_to_contain_text("cannot be reached")


class TestWhy:
    """The page says why something has happened, and stays usable while it happens."""

    @pytest.fixture
    def server(self, llama, page, tmp_path):
        """The page is open with the key of `ops`, and the backend can be stopped."""
        (settings := tmp_path / "settings.yaml").write_text("retries: 2\n")
        flags = ("--api-keys", json.dumps(KEYS), "--record-dir", tmp_path, "--record", "all", "--no-grammar")
        with (
            backend(llama.path, "--alias", "tiny") as behind,
            gateway("--backend", behind.url, "-c", settings, *flags) as server,
        ):
            server.backend, server.settings = behind, settings

            def ask(cue="text", name="r", path=CHAT, **fields):
                body = request_for(llama.cues.get(cue, cue), **fields)
                return server.call(path, body, {"X-Api-Key": "d", "X-Request-Id": name})[0]

            server.ask = ask
            page.goto(f"{server.url}/truestream/")
            sign_in(page, "o")
            expect(page.locator("#backends")).to_contain_text("tiny")
            yield server

    def row(self, page, name):
        return page.locator("#requests tbody tr").filter(has=page.get_by_text(name, exact=True))

    def test_a_refusal_has_its_status_field_reason_and_who_refused(self, page, server):
        assert [server.ask(name="field", top_p=7), server.ask("z" * 17000, "long")] == [400, 400]
        assert server.ask(name="passed", path="/v1/embeddings", input="a") == 501
        expect(self.row(page, "field")).to_contain_text(
            "400, the gateway refused it, for top_ptop_p: Expected `float` <= 1"
        )
        expect(self.row(page, "long")).to_contain_text("400, the backend refused it")
        expect(self.row(page, "long")).to_contain_text("maximum context length is 16384")
        expect(self.row(page, "passed")).to_contain_text("501, the backend failed")
        expect(self.row(page, "passed")).to_contain_text("--embeddings")

    def test_refused_settings_have_their_line_and_reason_for_an_admin(self, page, server):
        server.settings.write_text("retries: 2\nlog_levl: debug\n")
        expect(page.get_by_role("status")).to_contain_text("line 2: log_levl is not a setting. Did you mean log_level?")
        page.get_by_role("button", name="Forget key").click()
        sign_in(page, "d")
        expect(page.get_by_role("status")).to_contain_text("An admin's key shows why.")
        assert "log_levl" not in page.content()

    def test_the_table_can_be_read_on_a_laptop(self, page, server):
        server.ask("slip", "x" * 128)
        server.ask(name="0b4f6f0e-5c0e-4b5b-9d0c-6f1f1c3f2a10", **schema_format({"type": "object"}))
        expect(page.locator("#requests button")).to_have_count(2)
        for width in (1024, 1152, 1280, 1366):
            page.set_viewport_size({"width": width, "height": 768})
            widths = page.locator("#requests th").evaluate_all("all => all.map(each => each.offsetWidth)")
            assert min(widths[1:4]) >= 130, (width, widths)
            for part in ("#requests", "#backends"):
                assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth"), (width, part)

    def test_an_outage_shows_beside_selected_text_and_in_view_on_a_phone(self, page, server):
        for number in range(12):
            server.ask(name=f"r{number}")
        expect(page.locator("#requests tbody tr")).to_have_count(12)
        page.set_viewport_size({"width": 360, "height": 740})
        page.locator("#backends td").first.select_text()
        server.backend.process.kill()
        expect(page.locator("#backends .bad")).to_have_text("down")
        for place in ("h1", "#requests tbody tr >> nth=6", "#requests tbody tr >> nth=-1"):
            page.locator(place).scroll_into_view_if_needed()
            expect(page.get_by_text(f"The backend 127.0.0.1:{server.backend.port} is down.")).to_be_in_viewport()

    def test_a_models_filter_has_the_requests_that_failed_before_they_reached_it(self, page, server):
        server.ask(name="before")
        server.backend.process.kill()
        assert [server.ask(name="first"), server.ask(name="second"), server.ask(name="bad", top_p=7)] == [503, 503, 400]
        assert server.call("/props", None, {"X-Api-Key": "d"})[0] == 503
        rows = page.locator("#requests tbody tr")
        expect(rows).to_have_count(5)
        page.locator("select#model").select_option("tiny")
        expect(rows).to_have_count(4)
        expect(rows).to_contain_text(["bad", "second", "first", "before"])

    def test_rows_stay_under_the_pointer_and_opening_a_recording_is_no_request(self, page, server):
        server.ask(name="aimed", **schema_format({"type": "object"}))
        button = page.get_by_label("Open the recording of aimed")
        button.hover()
        for number in range(3):
            server.ask("slip", f"r{number}")
        expect(page.locator("figure").first).to_contain_text("4 all")
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("dialog h2")).to_contain_text("aimed")
        expect(page.locator("dialog pre mark").first).to_contain_text("Answer with")
        page.keyboard.press("Escape")
        page.locator("h1").hover()
        server.ask(name="last")
        expect(page.locator("#requests tbody tr").first).to_contain_text("last")
        expect(page.locator("#requests tbody tr")).to_have_count(5)
        expect(page.locator("figure").first).to_contain_text("5 all")

    def test_an_old_repair_has_its_meaning_and_its_date_and_a_cut_answer_its_reason(self, page, server):
        def as_if_later(route):
            status = route.fetch().json()
            for row in status["requests"]:
                row["time"] = 1_700_049_600  # noon of 15 November 2023
            route.fulfill(json=status | {"repairs": []})

        page.route("**/status?*", as_if_later)
        assert [server.ask("slip", "old"), server.ask(name="cut", max_tokens=1)] == [200, 200]
        expect(self.row(page, "old")).to_contain_text(f"doubled_opener {Repair.DOUBLED_OPENER.value}")
        expect(self.row(page, "old")).to_contain_text(re.compile("Nov 1[56], 2023"))
        expect(self.row(page, "cut")).to_contain_text("cut off: length")
        page.unroute_all(behavior="ignoreErrors")
