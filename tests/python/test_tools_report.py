"""kiln report, in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from small_models import convnet, save, unsupported
from support import make_model, node

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const click = (element) => element.dispatchEvent(new MouseEvent("click"));
function find(graph, words) {
  const input = document.querySelector(`#${graph} input`);
  input.value = words;
  input.dispatchEvent(new Event("input"));
  click(all(`#${graph} .matches button`)[0]);
}
"""


@pytest.fixture
def browse(kiln, tmp_path):
    """Writes the report, runs a function's body in the page, and gives what it returns."""

    def run(model, script, *flags):
        if not CHROMIUM:
            pytest.skip("needs Chromium")
        page = tmp_path / "report.html"
        kiln("report", save(model, tmp_path / "m.onnx"), "-o", page, *flags)
        probe = f"""<script>{HELPERS} let answer;
            try {{ answer = (() => {{ {script} }})(); }} catch (error) {{ answer = error.stack; }}
            document.body.textContent = "ANSWER" + JSON.stringify(answer) + "END";</script>"""
        page.write_text(page.read_text("utf-8") + probe, "utf-8")
        browser = [CHROMIUM, "--headless", "--no-sandbox", "--disable-background-networking"]
        browser += [f"--user-data-dir={tmp_path}/profile", "--dump-dom", page.as_uri()]
        dom = subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout
        return json.loads(html.unescape(re.search("ANSWER(.*)END", dom)[1]))

    return run


def test_the_page_has_every_part_and_needs_no_other_file(browse):
    script = """
        const top = texts("#before .box title");
        click(all("#before .box.scope")[1]);
        const opened = texts("#before .box title");
        find("after", "block3/relu");
        const details = texts("#after .details")[0];
        click(all("#after .details button").find((b) => b.textContent === "/block3/Relu"));
        return {top, opened, details, linked: texts("#before .chosen title"),
                bars: [all("#time tr").length, all("#bytes tr").length],
                batches: all("#batch circle").length, links: all("[src], [href]").length};"""
    seen = browse(convnet(), script, "--sweep", "image=1..2")
    assert seen["top"] == ["Input\nimage", "block1", "block2", "block3", "head", "Output\nlogits"]
    assert seen["opened"] == ["Conv\n/block2/Conv", "Relu\n/block2/Relu"]
    assert "Conv 3x3 + relu" in seen["details"]
    assert seen["linked"] == ["Relu\n/block3/Relu"]
    assert min(seen["bars"]) > 4
    assert (seen["batches"], seen["links"]) == (4, 0)


def test_names_stay_text(browse):
    name = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>\"{{ 7 * 7 }}<!--"
    model = convnet()
    model.graph.node[0].name = model.graph.input[0].name = model.graph.node[0].input[0] = name
    script = """
        find("before", "window.ran");
        return [texts(".ports dd")[0], texts("#before .details strong")[0],
                all("img").length, "ran" in window];"""
    port, details, images, ran = browse(model, script, "--no-timing")
    assert (port.startswith(name), details, images, ran) == (True, f"Input: {name}", 0, False)


def test_twenty_thousand_nodes(browse):
    nodes = [node(("Sin", "Cos")[i % 2], f"t{i}", f"t{i + 1}") for i in range(20000)]
    script = """
        const counts = [all("#before .box").length];
        find("before", "t17777");
        return [...counts, all("#before .box").length, texts("#before .chosen title")[0]];"""
    model = make_model(nodes, {"t0": [4]}, "t20000")
    top, inner, chosen = browse(model, script, "--no-timing", "--device", "cpu")
    assert 1 < min(top, inner) <= max(top, inner) <= 120
    assert chosen == "Sin\nSin_t17777"


def test_an_engine_and_a_model_that_cannot_be_built(kiln, tmp_path):
    page = tmp_path / "report.html"
    kiln("build", save(convnet(), tmp_path / "m.onnx"), "-o", tmp_path / "m.engine")
    kiln("report", tmp_path / "m.engine", "-o", page, "--no-timing")
    assert re.findall(r'graph" id="(\w+)', page.read_text("utf-8")) == ["after"]
    done = kiln("report", save(unsupported(), tmp_path / "custom.onnx"), "-o", page)
    assert "cannot be built" in done.stderr
    assert re.search(r'class="problem">[^<]*Frobnicate', page.read_text("utf-8"))
