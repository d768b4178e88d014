"""Clicks through the viewer in headless Chromium. Any console error fails a test."""

import http.client
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from browser import Browser, serving
from conftest import DATA, EXECUTABLE, PROGRAMS, ROOT, Workspace
from safetensors.numpy import save_file
from selenium.webdriver.common.keys import Keys

import tensorblame

HOSTILE = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.xdist_group("viewer")


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(chromium):
    yield chromium
    assert chromium.texts("img, main script") == []
    assert chromium.errors() == []
    chromium.driver.get("about:blank")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("demo"))
    source = (ROOT / "examples" / "train.py").read_text()
    source = source.replace("squared.sqrt()", f"squared.sqrt()  # </script>{HOSTILE}")
    assert user.run(source, flags=["-o", "trace", "--level", "values"]).returncode == 1
    return user


def visit_every_tab(page):
    titles = page.texts("nav a")
    for title in titles:
        page.follow(title)
        assert page.text("nav [aria-current]") == title
        assert page.texts("pre.error") == []
    return titles


def test_a_nan_trace(page, demo):
    with serving("trace", cwd=demo.folder) as address:
        page.open(address)
        assert "born in the gradient of sqrt" in page.text("h1")
        assert page.text("mark").endswith(f"squared.sqrt()  # </script>{HOSTILE}")
        assert len(page.texts(".source pre > *")) == 8

        page.click(".path .birth a")
        assert page.text("h1") == "miner:SqrtBackward0"
        page.type("#heat-values", Keys.RIGHT * 3)
        assert page.text("p.readout") == "[3] = +Inf"
        born = page.driver.current_url
        page.click(".halves section:last-child a")
        assert page.driver.current_url != born
        assert "miner:SqrtBackward0" in page.texts(".halves section:first-child a")

        assert visit_every_tab(page) == ["Verdict", "Map", "Curves", "Gradient flow", "Tensors"]
        page.type("#search", "encoder.0.weight.grad", Keys.ENTER)
        page.type("#step", "2-3", Keys.ENTER)
        assert [len(page.texts(rows)) for rows in ("tbody tr", "tbody tr.bad")] == [2, 1]
        bookmark = page.driver.current_url
        page.open(address)
        page.open(bookmark)
        assert page.text(".pager") == "2 tensors"


def test_a_rule_is_tried_and_a_mistake_is_shown(page, demo):
    rule = "*.grad if abs_max > 0.05"
    with serving("trace", cwd=demo.folder) as address:
        page.open(address + "#/tensors")
        page.type("#rule", rule, Keys.ENTER)
        hits = demo.json("check", "trace", "-w", rule)["hits"]
        assert page.texts("tbody td:first-child") == [hit["tensor"] for hit in hits] != []
        page.type("#rule", " and abs_mxa", Keys.ENTER)
        assert "^" in page.text("pre.error")


def test_the_keyboard_is_enough(page, demo):
    with serving("trace", cwd=demo.folder) as address:
        page.open(address)
        page.type("body", "2")
        page.type("#grid-activations", Keys.DOWN * 99, Keys.RIGHT)
        layer = page.text("p.readout").split(",")[0]
        page.type("#grid-activations", Keys.ENTER)
        assert page.text(".controls button") == f"{layer} \N{MULTIPLICATION SIGN}"
        assert set(page.texts("tbody td:nth-child(2)")) == {"1"}
        light = page.find("body").value_of_css_property("background-color")
        page.type("#theme", Keys.ENTER)
        assert page.find("body").value_of_css_property("background-color") != light


@pytest.fixture
def checkpoint(user):
    values = np.random.default_rng(0).normal(size=(3, 500, 700)).astype(np.float16)
    values[1, 321, 654] = np.nan
    tensors = {HOSTILE: values, "empty": np.zeros(0), "count": np.array(7), "ones": np.ones(4)}
    save_file(tensors, user.folder / "model.safetensors")
    return values


def test_a_checkpoint(page, user, checkpoint):
    with serving("model.safetensors", cwd=user.folder) as address:
        page.open(address)
        assert page.text("h1") == f"NaN in {HOSTILE}"
        assert visit_every_tab(page) == ["Verdict", "Map", "Tensors"]
        for name in ("empty", "count", "ones", HOSTILE):
            page.follow("Tensors")
            page.follow(name)
            assert page.text("h1") == name
        assert "float16 overflows" in page.text("svg")
        assert "NaN" in page.text(".legend")  # It opens on the plane that has one.
        page.click("#heat-values")
        page.click("#zoom-in")
        page.type("#heat-values", Keys.DOWN)
        index, value = page.text("p.readout").split(" = ")
        assert np.float32(value) == checkpoint[tuple(map(int, index[1:-1].split(",")))]


def test_a_port_diff(page, user):
    source = f"""
        import torch, tensorblame
        for name, scale in ("reference", 1), ("port", 1.5):
            torch.manual_seed(0)
            model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(3)))
            model.add_module({HOSTILE!r}, torch.nn.Softplus(scale))
            model.append(torch.nn.Linear(32, 8))
            with tensorblame.record(name, level="values"):
                model(torch.randn(16, 32))
    """
    user.call(sys.executable, user.write(source))
    with serving("reference", "port", cwd=user.folder) as address:
        page.open(address)
        assert page.text("h1").startswith(f"First wrong at {HOSTILE}:softplus")
        assert len(page.texts("svg .wrong")) == len(page.texts("svg .first")) == 1
        values = []
        for side in ("reference", "candidate", "residual"):
            page.type(f"#heat-{side}", Keys.DOWN)
            values.append(float(page.texts("p.readout")[len(values)].split(" = ")[1]))
        assert values[2] == pytest.approx(values[1] - values[0], abs=1e-6) != 0
        assert visit_every_tab(page) == ["Diff", "Pairs"]
        page.click("tbody a")
        assert page.texts("h2")[1].startswith("Pair 1 of")
    user.tensorblame("view", "reference", "port", "--html", "diff.html", "--values")
    page.open((user.folder / "diff.html").as_uri())
    assert len(page.texts("canvas")) == 3


def test_a_run_of_many_ranks(page, user):
    user.call(sys.executable, PROGRAMS / "ranks" / "exchanges.py", "fsdp-backward")
    with serving("fsdp-backward", cwd=user.folder) as address:
        page.open(address)
        assert "born on 2, and spread to 0\N{EN DASH}1, 3" in page.text()
        assert "Ranks" in visit_every_tab(page)
        page.follow("Ranks")
        assert page.texts("tbody td:first-child") == ["rank 2", "rank 0", "rank 1", "rank 3"]
        page.click("tbody .name a")
        assert "rank 2" in page.text(".note")


def test_it_follows_a_run_that_is_still_going(page, user):
    user.write(
        "import torch; print(torch.ones(1), flush=True); input(); print(torch.zeros(()) / 0)"
    )
    command = [EXECUTABLE, "run", "-o", "trace", "--", sys.executable, "program.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=user.folder, **pipes) as program:
        program.stdout.readline()
        with serving("trace", cwd=user.folder) as address:
            page.open(address)
            assert "recording" in page.text(".status")
            assert page.text("h1").startswith("No NaN or Inf did harm")
            program.communicate(b"\n")
            page.until(lambda: "born in div" in page.text("h1") and page.text(".status") == "")


def test_the_file_needs_no_server(page, demo):
    written = demo.tensorblame("view", "trace", "--html", "report.html")
    assert "no tensor values" in written.stderr
    report = demo.folder / "report.html"
    assert report.stat().st_size < 1_000_000
    page.open(report.as_uri())
    assert "It holds no tensor values" in page.text("footer")
    page.click(".path .birth a")
    assert (page.text("h1"), page.texts("canvas")) == ("miner:SqrtBackward0", [])
    assert len(visit_every_tab(page)) == 5
    page.type("#search", "sqrtbackward", Keys.ENTER)
    assert set(page.texts("tbody td:first-child")) == {"miner:SqrtBackward0"}
    assert demo.tensorblame("view", "trace", "--html", "report.html").returncode == 2


def test_the_file_holds_values_only_if_asked(page, user):
    np.save(user.folder / "secret.npy", np.array([0, 0.123456789, 1]))
    for name, flags in ("without.html", []), ("with.html", ["--values"]):
        user.tensorblame("view", "secret.npy", "--html", name, *flags)
        assert ("0.123456789" in (user.folder / name).read_text()) == bool(flags)
    page.open((user.folder / "with.html").as_uri() + "#/tensor?name=secret")
    assert len(page.texts("canvas")) == 1


@pytest.mark.parametrize("source", ["traces/1", "traces/1-ranks", "traces/1-sketch"])
def test_stored_traces_open(page, user, source):
    with serving(DATA / source, cwd=user.folder) as address:
        page.open(address)
        visit_every_tab(page)


def test_the_server_answers_only_its_owner(demo):
    with serving("trace", cwd=demo.folder) as address:
        url = urlsplit(address)
        assert url.hostname == "127.0.0.1"

        def status(path, host=url.netloc):
            connection = http.client.HTTPConnection(url.netloc)
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

        assert status(f"/api/verdict?{url.query}") == status(f"/?{url.query}", "localhost:9") == 200
        assert status("/") == status("/api/verdict") == status(f"/?{url.query[:-1]}") == 403
        for host in ("example.invalid", "localhost.example.invalid", "127.0.0.1 localhost"):
            assert status(f"/?{url.query}", host) == 403
        assert status(f"/program.py?{url.query}") == status(f"/../program.py?{url.query}") == 404
        taken = demo.tensorblame("view", "trace", "--port", url.port)
        assert (taken.returncode, "in use" in taken.stderr) == (2, True)


def test_results_show_themselves_in_a_notebook(demo):
    verdict = tensorblame.why(demo.folder / "trace")
    assert verdict.text == demo.tensorblame("why", "trace").stdout
    assert "&lt;img" in verdict._repr_html_()
    assert "<img" not in verdict._repr_html_()
    assert "<td>-3</td>" in tensorblame.summarize(np.array([1.0, -3.0]))._repr_html_()
    assert "max_ulp" in tensorblame.compare(np.ones(2), np.ones(2))._repr_html_()
    assert "identical" in tensorblame.diff(*[DATA / "traces" / "1-sketch"] * 2)._repr_html_()


def test_an_inconclusive_diff_says_why_and_what_to_try(page, tmp_path):
    with tensorblame.record(tmp_path / "ref"):
        torch.ones(4).exp().sin()
    with pytest.raises(EOFError), tensorblame.record(tmp_path / "port"):
        torch.ones(4).exp()
        raise EOFError
    with serving("ref", "port", cwd=tmp_path) as address:
        page.open(address)
        assert page.text(".unsure h1") == "the candidate ended with an error"
        assert "record it again" in page.text("dl")
