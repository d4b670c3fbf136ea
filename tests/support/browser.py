"""The system's Chromium, driven by Playwright, and its Firefox, which Playwright cannot drive."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from selenium import webdriver


@contextmanager
def chromium():
    if not (
        path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    ):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@contextmanager
def firefox(downloads):
    """A Selenium driver. Both programs are named, so Selenium looks for neither on the network."""
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("Firefox or geckodriver is not on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.implicitly_wait(30)
        yield browser


@contextmanager
def visit(browser, url, width=1280):
    """Fails if the page throws, breaks its security policy, opens a dialog or asks for anything elsewhere."""
    page, faults = browser.new_page(viewport={"width": width, "height": 900}), []
    own = ("data:", "blob:", url if url.startswith("file:") else url.rpartition("/")[0] + "/")
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not faults


def cut_off(page):
    """Whatever is wider than its place, on a phone or on A4 paper."""
    found = []
    for media, width in (("screen", 390), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        found += page.evaluate(
            "document.querySelectorAll('details').forEach(own => own.open = true),"
            "[...document.querySelectorAll('html, .fit, .card, th, td')]"
            ".filter(own => own.scrollWidth > own.clientWidth + 1).map(own => own.innerText.slice(0, 40))"
        )
    return found


def broken_images(page):
    return page.evaluate(
        "Promise.allSettled([...document.images].map(image => image.decode()))"
        ".then(all => all.filter(each => each.status != 'fulfilled').length)"
    )
