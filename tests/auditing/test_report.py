import csv
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from selenium import webdriver

import jaxca
from jaxca.cli import catalog

NAME = "<script>document.title='run'</script><img src=missing.png>"


@pytest.fixture
def browser(tmp_path):
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += f" disable-component-update disable-sync user-data-dir={tmp_path / 'profile'}"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        chrome.get("about:blank")
        chrome.get_log("performance")
        yield chrome


def test_the_page_stands_alone_and_keeps_names_as_text(jaxca_command, browser):
    Path("my study.toml").write_text(f'[model]\nname = "{NAME}"\nrule = "two-agents"\n')
    options = ["--schedules", "synchronous,random-permutation", "--time", "4", "--orders", "8"]
    line = ["audit", "my study.toml", *options, "--report", "page.html"]
    jaxca_command("", *line)
    address = Path("page.html").resolve().as_uri()
    browser.get(address)

    def texts(selector):
        return [element.text for element in browser.find_elements("css selector", selector)]

    assert (texts("h1"), texts("script"), browser.title) == ([NAME], [], f"{NAME}: changes")
    assert texts("h1 + p")[0].startswith("Verdict: changes")
    sections = "Curves, Variance and shifts, Final distributions, Snapshots, Findings, Methods"
    assert texts("h2") == [*sections.split(", "), "To repeat this run"]
    assert shlex.split(texts("pre")[0]) == ["jaxca", *line]
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4
    assert min(widths) > 300
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in asked if not url.startswith("data:")] == [address]
    assert browser.get_log("browser") == []
    assert "already exists" in jaxca_command("", *line, status=2).err


def test_names_stay_text_in_spreadsheets_and_notebooks(tmp_path):
    pair = catalog.build({"rule": "two-agents"})
    model = jaxca.Model(pair.rule, pair.space, pair.initial, "=1+1")
    audit = jaxca.audit(model, {"<b>": "synchronous", "@A1": "random-permutation"}, 4, orders=8)
    audit.save(tmp_path)
    for name in ("findings.csv", "summary.csv"):
        rows = list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        assert (rows[-1]["model"], rows[-1]["schedule"]) == ("'=1+1", "'@A1")
    for shown in (audit._repr_html_(), audit.comparison._repr_html_()):
        assert "&lt;b&gt;" in shown
        assert "<b>" not in shown
