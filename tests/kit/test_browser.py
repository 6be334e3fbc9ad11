"""Real Chromium on local sites. 127.0.0.1 is allowed, and 127.0.0.2 stands for all that is not."""

import re
import select
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest

from qitos import HostSettings
from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, Cancelled, RequestRejected, ToolError, UsageError
from qitos.core.host import WebSettings
from qitos.core.options import RunOptions
from qitos.engine.engine import Engine
from qitos.engine.inline import inline_runtime
from qitos.engine.journal import MemoryJournal
from qitos.kit.specialists import WebSurfer
from qitos.kit.web.browser.tools import Browsing
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.testing import ScriptedModel
from support.documents import color_of, picture
from support.magentic import one_round
from support.processes import eventually, living
from support.sites import serving

pytestmark = pytest.mark.browser

FORM = """<title>Shop</title><h1>Order</h1>
<form method=post action=/done>
<p><label>Name <input name=name></label>
<p><input type=password name=pin aria-label=PIN>
<p><select name=size aria-label=Size><option value=s>Small<option value=l>Very large</select>
<p><input type=checkbox name=gift id=gift><label for=gift>Gift</label>
<p><button>Send</button> <input type=hidden name=t value=1>
</form><p style="display:none">Unseen <a href=/>link</a>"""


def host(**settings):
    defaults = {"browser": True, "browser_slots": 2, "allow": ["127.0.0.1"]}
    return HostSettings(web=WebSettings(**defaults | settings))


@contextmanager
def browsing(**settings):
    with (
        inline_runtime(host=host(**settings)) as runtime,
        closing(Browsing(runtime.host.web, runtime.cancel)) as tools,
    ):
        yield tools


@pytest.fixture(scope="module")
def shared_browser():
    with closing(Browsing(host().web, CancelToken())) as tools:
        yield tools


@pytest.fixture
def browser(shared_browser):
    """One job's tools serve most tests, since every context costs a second of CPU."""
    with inline_runtime(host=host(), options=RunOptions(profile="small")):
        yield shared_browser


@pytest.fixture
def site():
    with serving("127.0.0.1") as site:
        site.add("/form", FORM)
        site.add("/done", "<p>Thank you <a href=/form>Again</a>", Cache_Control="no-store")
        yield site


def number(text, label):
    return int(re.search(rf'\[(\d+)\] [\w ]+ "{label}"', text)[1])


def posts(site):
    return [seen.body for seen in site.seen if seen.method == "POST"]


def test_web_surfer_fills_in_and_submits_a_form(site):
    replies = [
        f'Action: open_page("{site.url}/form")',
        'Action: fill(1, "Zoë & <b>")\nAction: fill(2, 4711)\nAction: select(3, "very LARGE")',
        "Action: click(4)\nAction: click(5)",
        "Final Answer: Ordered.",
    ]
    site.add("/form", FORM, "text/html; charset=utf-8")
    model = ScriptedModel({"agent": replies})
    result = WebSurfer(model).run("Order.", host=host(), return_state=True)
    opened, filled, sent = (record.results for record in result.records[:3])
    assert opened[0].split("\n") == [
        f"{site.url}/form, page 1 of 1",
        "Title: Shop",
        "# Order",
        'Name [1] field "Name" = ""',
        '[2] password field "PIN"',
        '[3] list "Size" = "Small" (options: "Small", "Very large")',
        '[4] checkbox "Gift" Gift',
        '[5] button "Send"',
    ]
    assert filled[1] == 'Changed on the page:\n[2] password field "PIN" (filled)'
    assert "Thank you" in sent[1]
    assert posts(site) == [b"name=Zo%C3%AB+%26+%3Cb%3E&pin=4711&size=l&gift=on&t=1"]


def test_it_reads_what_scripts_build(site, browser):
    site.add("/data", "Fetched later", "text/plain")
    site.add("/inner", "<button onclick='this.textContent=`Pressed`'>Framed</button>")
    page = """<p id=late></p><div id=host></div><iframe src=/inner></iframe>
    <table><tr><th>Item<th>Price<tr><td>nut<td>2</table><pre>a\n  b</pre>
    <div style="cursor:pointer" onclick="if (confirm('Sure?')) this.append(' done')">Card</div>
    <details><summary>More</summary>Folded</details><script>
    fetch('/data').then(r => r.text()).then(t => late.textContent = t);
    host.attachShadow({mode: 'open'}).innerHTML = '<a href=/form>Shadow</a>'</script>"""
    text = browser.open_page(site.add("/", page))
    link = f'[{number(text, "Shadow")}] link "Shadow"'
    assert f"Fetched later\n{link}\n| Item | Price |\n| nut | 2 |\na\n  b" in text
    assert "Folded" not in text
    assert "Folded" in browser.click(number(text, "More"))
    assert '"Pressed"' in browser.click(number(text, "Framed"))
    assert re.search(
        r"answered with OK: Sure\?.*Card done", browser.click(number(text, "Card")), re.S
    )


def test_long_text_comes_in_pages(site, browser):
    rows = "".join(f"<p>Line {n} of the long text" for n in range(400))
    text = browser.open_page(site.add("/", f"{rows}<p><a href=/form>Last</a>"))
    assert "page 1 of 3" in text
    assert "page 3: Line 399" in browser.find_on_page("LINE 399")
    last = number(browser.read_page(3), "Last")
    assert "Title: Shop" in browser.click(last)
    with pytest.raises(ToolError, match=f"no element {last}"):
        browser.click(last)


def test_going_back_closes_a_new_window_and_sends_no_form_again(site, browser):
    text = browser.open_page(site.add("/", "<a href=/form target=_blank>Shop</a>"))
    form = browser.click(number(text, "Shop"))
    with pytest.raises(ToolError, match="Choose from: Small, Very large"):
        browser.select(number(form, "Size"), "Huge")
    with pytest.raises(ToolError, match="not an <input>"):
        browser.fill(number(form, "Send"), "text")
    browser.click(number(browser.fill(number(form, "Name"), "Al", submit=True), "Again"))
    with pytest.raises(ToolError, match="not sent again"):
        browser.go_back()
    assert "Title: Shop" in browser.go_back()
    assert 'link "Shop"' in browser.go_back()
    assert len(posts(site)) == 1


def test_files_are_read_but_never_saved_or_opened_from_disk(site, browser, tmp_path):
    csv = site.add("/a.csv", "item,price\nnut,2\n", "text/csv", Content_Disposition="attachment")
    links = f"<a href=/a.csv>Prices</a><a href=file://{tmp_path}>Disk</a>"
    text = browser.open_page(site.add("/", links))
    assert browser.click(number(text, "Disk")) == "The page has not changed."
    assert f"not downloaded. Try open_page('{csv}')" in browser.click(number(text, "Prices"))
    assert "nut,2" in browser.open_page(csv)
    assert "page 1: nut,2" in browser.find_on_page("nut")
    assert "Prices" in browser.go_back()
    for url in (tmp_path.as_uri(), "chrome://version", f"view-source:{site.url}", "data:,a"):
        with pytest.raises(ToolError, match="Only http"):
            browser.open_page(url)
    assert "HTTP status 404" in browser.open_page(site.add("/gone", "No such page", status=404))


ESCAPES = """<img src="http://FAR/i"><iframe src="http://FAR/f"></iframe>
<link rel=preconnect href="http://FAR"><a href="http://FAR/">Away</a><p id=out></p><script>
const ended = (name, work) => work.catch(() => {}).then(() => out.append(name + ' '));
ended('fetch', fetch('https://FAR/'));
ended('socket', new Promise(end => new WebSocket('ws://FAR/').onclose = end));
const worker = new Worker(URL.createObjectURL(
  new Blob(['fetch("http://FAR/w").catch(() => {}).then(() => postMessage(1))'])));
ended('worker', new Promise(end => worker.onmessage = end));
navigator.sendBeacon('http://FAR/b', 'x');
const peer = new RTCPeerConnection({iceServers: [{urls: 'stun:FAR'},
  {urls: 'turn:FAR?transport=tcp', username: 'a', credential: 'b'}]});
peer.createDataChannel('a');
ended('rtc', peer.setLocalDescription());
ended('transport', (async () => new WebTransport('https://FAR/').ready)());
</script>"""


@pytest.fixture
def far():
    """The address of a TCP and a UDP socket of ours that nothing may reach."""
    if sys.platform != "linux":
        pytest.skip("only Linux answers on 127.0.0.2 without set-up")
    with (
        socket.create_server(("127.0.0.2", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(tcp.getsockname())
        yield "{}:{}".format(*tcp.getsockname())
        assert select.select([tcp, udp], [], [], 0)[0] == []


def test_every_kind_of_request_is_under_the_address_rule(far, site, browser):
    text = browser.open_page(site.add("/", ESCAPES.replace("FAR", far)))
    assert text.startswith("127.0.0.2 is refused, as it is a loopback address.")
    tried = {"fetch", "socket", "worker", "rtc", "transport"}
    eventually(lambda: tried <= set(browser.read_page().split()))
    for attempt in (
        lambda: browser.click(number(text, "Away")),
        lambda: browser.open_page(site.add("/r", status=302, Location=f"http://{far}/")),
        lambda: browser.open_page(f"http://{far}/"),
    ):
        with pytest.raises(ToolError, match=r"127\.0\.0\.2 is refused"):
            attempt()


def test_a_name_is_checked_at_each_connection(far, monkeypatch):
    resolve, address = socket.getaddrinfo, ["127.0.0.1"]
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda name, *rest: resolve(address[0] if name == "shop.test" else name, *rest),
    )
    # A page of its own, which cannot ask for the name again once the patch is gone.
    with serving("127.0.0.1") as site, browsing() as browser:
        site.add("/", "Welcome")
        assert "Welcome" in browser.open_page(f"http://shop.test:{site.server_port}/")
        address[0] = "127.0.0.2"
        with pytest.raises(ToolError, match=r"shop\.test \(127\.0\.0\.2\) is refused"):
            browser.open_page(f"http://shop.test:{far.partition(':')[2]}/")


def test_jobs_share_no_cookies_and_no_permissions(site, browser):
    url = site.add("/", "<script>document.write(`(${document.cookie})`)</script>")
    browser.open_page(site.add("/in", "Hello", Set_Cookie="user=al"))
    assert "(user=al)" in browser.open_page(url)
    with browsing() as other:
        assert "()" in other.open_page(url)
        with pytest.raises(ToolError, match="no earlier page"):
            other.go_back()
    with browsing(allow=[]) as other, pytest.raises(ToolError, match=r"localhost .* is refused"):
        other.open_page(f"http://localhost:{site.server_port}/")


def test_a_replayed_job_does_not_submit_again(site):
    class DiesAfterTheClick(MemoryJournal):
        dead = False

        def put(self, entry):
            if entry.data.get("name") == "click" and not self.dead:
                self.dead = True
                raise Abandoned()
            return super().put(entry)

    opening = f'Action: open_page("{site.url}/form")'
    model = ScriptedModel({"agent": [opening, "Action: click(5)", opening, "Final Answer: Sent."]})
    journal = DiesAfterTheClick()

    def run():
        with inline_runtime(model, host=host(), journal=journal) as runtime:
            return Engine(WebSurfer()).run_in(runtime, "Order.")

    with pytest.raises(Abandoned):
        run()
    assert run().answer == "Sent."
    assert "your last action may have taken effect" in model.requests[2].text
    assert len(posts(site)) == 1


def test_cancelling_ends_the_wait_and_closes_the_page(site):
    hung_up = threading.Event()

    def never_finish(handler):
        handler.rfile.read(1)
        hung_up.set()

    url = site.add("/slow", never_finish)
    model = ScriptedModel({"agent": [f'Action: open_page("{url}")']})
    with inline_runtime(model, host=host()) as runtime, ThreadPoolExecutor(1) as pool:
        running = pool.submit(Engine(WebSurfer()).run_in, runtime, "Read.")
        eventually(lambda: site.seen)
        runtime.cancel.cancel(Cancelled())
        with pytest.raises(Cancelled):
            running.result()
        eventually(hung_up.is_set)


def test_a_page_that_hangs_is_closed_and_a_dead_browser_is_replaced(site, browser):
    with browsing(timeout=1) as hasty, pytest.raises(ToolError, match="not respond within 1 sec"):
        hasty.open_page(site.add("/hang", "<script>for (;;);</script>"))
    browser.open_page(f"{site.url}/form")

    def is_the_browser(process):
        words = process.cmdline()
        is_helper = any(word.startswith("--type=") for word in words)
        return (
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp" in words and not is_helper
        )

    (chromium,) = living(psutil.Process().children(recursive=True), is_the_browser)
    chromium.kill()
    with pytest.raises(ToolError, match="No page is open"):
        browser.read_page()
    assert "Title: Shop" in browser.open_page(f"{site.url}/form")


def test_what_is_missing_is_said_before_the_first_call(monkeypatch):
    surfer = WebSurfer(ScriptedModel({}))
    with pytest.raises(UsageError, match="browser_path` is /no/chrome"):
        surfer.run("Read.", host=host(browser_path="/no/chrome"))
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[browser\]"'):
        surfer.run("Read.", host=host())


def test_a_job_that_fails_gives_its_place_to_the_next(site, shared_browser):
    shared_browser.open_page(site.add("/", "This holds one of the two slots."))

    def surf(request):
        if "Observation:" in request.messages[-1]["content"]:
            raise RequestRejected("No.")
        return f'Action: open_page("{site.url}/form")'

    two = [("web_surfer", f"Read it {n}.") for n in range(2)]
    model = ScriptedModel(one_round(*two, web_surfer=surf))
    assert MagenticOneOrchestrator(model).run("Read.", host=host()) == "the answer"
    assert [seen.path for seen in site.seen].count("/form") == 2


def test_a_screenshot_shows_the_window(site, browser):
    bands = "".join(f"<div style='height:100vh;background:{c}'></div>" for c in ("red", "blue"))
    browser.open_page(site.add("/bands", f"<!doctype html><body style='margin:0'>{bands}"))
    assert color_of(browser.screenshot().images[0]) == (1, 0, 0)
    text = browser.screenshot(scroll=1)
    assert color_of(*text.images) == (0, 0, 1)
    assert "pixels 720 to 1440 of 1440" in text
    assert browser.open_page(site.add("/photo", picture(), "image/png")).images[0].data == picture()
    with pytest.raises(ToolError, match="read_page shows it"):
        browser.screenshot()
    assert "/bands" in browser.go_back()
    with browsing() as fresh, pytest.raises(ToolError, match="No page is open"):
        fresh.screenshot()
