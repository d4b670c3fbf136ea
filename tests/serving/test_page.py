"""The served page, used in a browser as a clinician would."""

import base64
import copy
import re
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from selenium.webdriver.support.wait import WebDriverWait

import distlesion
from distlesion.core.files import read_csv
from distlesion.inference.prediction import Predictor
from distlesion.runs.folder import read_json, write_json
from tests.support.browser import broken_images, chromium, firefox, visit
from tests.support.explain import CLASS, FILE
from tests.support.serving import PITCH, TOKEN, post, running, service_of, serving

PHONE = 390
# Whatever is wider than the screen, or than its own box.
CUT_OFF = """() => [...document.querySelectorAll("html, main :is(p, li, th, td, h2, h3)")].filter(node =>
    node.checkVisibility() && (node.scrollWidth > node.clientWidth + 1
        || node.getBoundingClientRect().right > innerWidth)).map(node => node.textContent.slice(0, 60))"""
WOULD_ASK = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def photos(run):
    """A model that takes an age and a sex."""
    return service_of(run)


@pytest.fixture
def staged(released, photo, monkeypatch):
    """A model of bcc, bkl, mel and nv that gives set answers, and a file for each of them."""
    answers = {
        "keratosis": ([0.05, 0.6, 0.3, 0.05], 0.0),
        "mole": ([0.02, 0.03, 0.05, 0.9], 0.0),
        "cup": ([0.75, 0.1, 0.1, 0.05], 9.0),
    }
    saved, predict = read_json(file := released / "lesion-export/model.json"), Predictor.predict
    write_json(file, saved | {"trust": saved["trust"] | {"temperature": 1, "threshold": 0.25}})

    def set_answer(self, images, *more):
        found = predict(self, images, *more)
        shares, score = answers.get(images[0].rpartition(b"#")[2].decode("latin-1"), answers["mole"])
        return replace(found, probabilities=np.array([shares]), unfamiliarity=np.array([score]))

    monkeypatch.setattr(Predictor, "predict", set_answer)
    files = {name: released / f"{name}.jpg" for name in answers}
    for name, path in files.items():
        path.write_bytes(photo.read_bytes() + f"#{name}".encode())
    return service_of(file.parent), files


def drop(page, *paths):
    """Drags files or folders in from outside the browser."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def enter(page, field, text):
    page.fill(f"[name={field}]", text)
    page.keyboard.press("Tab")


def sheets_in(pdf):
    """Firefox lists the pages in a compressed stream."""
    packed = re.findall(rb"/ObjStm.*?stream\n(.*?)endstream", pdf, re.DOTALL)
    return len(re.findall(rb"/Type ?/Page\b", b"".join([pdf, *map(zlib.decompress, packed)])))


def test_the_referral_leads_in_words_and_an_unfamiliar_picture_gets_no_diagnosis(staged, browser):
    service, files = staged
    with running(service) as client, visit(browser, str(client.base_url), PHONE) as page:
        expect(page.locator("#about")).to_contain_text("Melanoma (mel)")
        assert "lesion-export" in page.inner_text("#which") and "52 synthetic images" in page.inner_text(
            "#about"
        )
        page.set_input_files("#files", list(files.values()))
        expect(page.locator(".sheet")).to_have_count(3)
        keratosis, mole, cup = page.locator(".sheet").all()
        expect(keratosis.locator(".referral")).to_be_in_viewport(ratio=1)
        words = keratosis.inner_text()
        assert (
            words.startswith("Refer to a specialist") and "Benign keratosis is the most likely class" in words
        )
        assert "Melanoma: 30.0%, which reaches the threshold of 25.0%." in words
        assert "Basal cell carcinoma: 5.0%, below the threshold of 50.0%." in words
        assert mole.inner_text().startswith("The model does not refer this")
        assert "cannot judge" in cup.inner_text() and not re.search("Basal|%", cup.inner_text())
        assert cup.locator("img").count() == 1 and page.evaluate(CUT_OFF) == []
        assert post(client, files["cup"].read_bytes(), explain=True).json()["answers"][0]["heat_map"] is None

        # A second photo joins a lesion, and may be taken away again.
        for name, words in (("keratosis", "But it would refer photo 2 alone"), ("cup", "holds for photo 3")):
            with page.expect_file_chooser() as chooser:
                press(page, "Add a photo of Lesion 2")
            chooser.value.set_files(files[name])
            expect(mole).to_contain_text(words)
        assert not mole.locator(".likeliest").count()
        press(page, "Remove cup.jpg")
        page.click("#agree")
        expect(mole).to_contain_text("Melanoma: 17.5%, below")
        mole.locator("img").first.click()
        assert page.locator("#viewer img").bounding_box()["width"] > 0.85 * PHONE and not broken_images(page)


def test_each_lesion_is_printed_on_one_sheet_and_can_be_saved(staged, browser, tmp_path):
    service, files = staged
    with running(service) as client, visit(browser, str(client.base_url)) as page:
        page.fill("#patient", CLASS)
        page.check("#together")
        for count in (1, 2, 4, 5):
            page.set_input_files("#files", [files["keratosis"]] * count)
        expect(page.locator(".sheet")).to_have_count(4)
        assert sheets_in(page.pdf(format="Letter")) == 4
        page.evaluate("void (window.print = () => {})")
        press(page, "Print Lesion 2")
        assert sheets_in(page.pdf(format="A4")) == 1
        with page.expect_download() as download:
            press(page, "Save Lesion 2")
        download.value.save_as(saved := tmp_path / "saved.html")
    with visit(browser, saved.as_uri()) as page:
        words = page.inner_text("body")
        assert words.startswith(f"{CLASS} · Lesion 2") and "Refer to a specialist" in words
        assert re.search(rf"Model lesion-export \({service.model.about.id}\) · \d+ \w+ 20\d\d", words)
        assert page.locator("img").count() >= 2 and not broken_images(page)
        page.emulate_media(media="print")
        expect(page.locator(".referral h3")).to_have_css("color", "rgb(0, 0, 0)")
        expect(page.locator(".bar i").first).to_have_css("print-color-adjust", "exact")


def test_nothing_is_lost_or_changed_by_accident(photos, photo, browser):
    with running(photos) as client, visit(browser, str(client.base_url)) as page:
        assert not page.evaluate(WOULD_ASK)
        page.set_input_files("#files", photo)
        enter(page, "age", "60")
        expect(used := page.locator(".used")).to_have_text("Age: 60 years")
        page.click("[name=age]")
        page.mouse.wheel(0, 120)
        page.locator("img").last.drag_to(page.locator("#drop"))
        assert page.input_value("[name=age]") == "60" and page.locator(".card").count() == 1

        enter(page, "age", "600")
        expect(page.locator("label:has([aria-invalid])")).to_contain_text("from 1 to 120")
        expect(page.locator(".status")).to_contain_text("from before your last change. Age: Give a number")
        expect(used).to_have_text("Age: 60 years")
        assert "out of date" in page.text_content(".sheet h2")  # which is printed and saved
        assert page.evaluate(WOULD_ASK) and page.get_attribute("a[href=docs]", "target") == "_blank"
        for action in ("Remove Lesion 1", "Start a new patient"):
            press(page, action)
            press(page, "Keep")
        assert used.is_visible()
        press(page, "Start a new patient")
        press(page, "Discard")
        expect(page.locator(".card, [aria-invalid]")).to_have_count(0)
        assert page.input_value("[name=age]") == "" and not page.evaluate(WOULD_ASK)


def test_answers_outlast_a_server_that_returns_with_another_token_or_model(photos, photo, browser, tmp_path):
    first = running(photos, TOKEN)
    url = first.__enter__().base_url
    with visit(browser, str(url)) as page:
        try:
            for token, message in (("wrong", "That token is wrong"), (TOKEN, "About this model")):
                page.fill("#token", token)
                page.keyboard.press("Enter")
                expect(page.get_by_text(message).first).to_be_visible()
            (moved := tmp_path / FILE).write_bytes(photo.read_bytes())
            drop(page, moved)
            expect(used := page.locator(".used")).to_contain_text("No details")
        finally:
            first.__exit__(None, None, None)
        moved.unlink()
        page.select_option("[name=sex]", "male")
        expect(page.locator(".status")).to_contain_text("The server does not answer")
        expect(used).to_contain_text("No details")
        with running(photos, f"{TOKEN}-2", url.port):
            press(page, "Try again")
            page.fill("#token", f"{TOKEN}-2")
            page.keyboard.press("Enter")
            expect(used).to_have_text("Sex: male")

        # Another model, for which the field describes a lesion. The old answer stays under the old name.
        other = copy.copy(photos)
        other.model = photos.model.model_copy(deep=True)
        other.model.about.name, other.model.inputs[1].of = "other", "lesion"
        with running(other, None, url.port):
            drop(page, photo)
            expect(page.locator(".status").first).to_contain_text("the model that was served before")
            page.locator(".card [name=sex]").last.select_option("female")
            expect(used).to_have_text(["Sex: male", "Sex: female"])
            expect(page.locator(".sheet footer")).to_contain_text(["Model marked-up-run", "Model other"])
        assert page.locator("figcaption").first.inner_text() == FILE and CLASS in page.inner_text(".shares")
        assert not page.locator("#planted").count() and not page.locator("#gate").is_visible()


def test_a_file_that_cannot_be_used_gets_its_cause_and_spoils_no_answer(photos, photo, browser, tmp_path):
    (letter := tmp_path / "letter.pdf").write_bytes(b"%PDF-1.7")
    (folder := tmp_path / "visit").mkdir()
    with running(photos) as client, visit(browser, str(client.base_url)) as page:
        page.check("#together")
        drop(page, letter, folder, photo)
        expect(page.locator(".sheet figcaption").first).to_have_text(photo.name)
        expect(page.locator(".files .failed")).to_contain_text(
            ["is a PDF document; use", "visit is a folder. Open"]
        )
        letter.unlink()
        press(page, "Try letter.pdf again")
        expect(page.locator(".files .failed").first).to_contain_text("moved or changed, so add it again")
        press(page, "Remove letter.pdf")
        expect(page.locator(".files .failed")).to_have_count(1)
        assert page.locator(".sheet").is_visible() and not page.locator(".status").is_visible()


def test_a_scan_waits_for_its_pitch_which_outlasts_the_patient(oct_run, browser, tmp_path):
    run, scan = oct_run
    Image.open(scan).save(stack := tmp_path / "stack.tif", save_all=True, append_images=[Image.open(scan)])
    with serving(run) as client, visit(browser, str(client.base_url), PHONE) as page:
        expect(page.locator("#drop")).to_be_visible()
        drop(page, stack)
        expect(page.locator("[required][aria-invalid]")).to_have_count(2)
        expect(page.locator("[name=axial_pitch]")).to_be_focused()
        for name, value in PITCH.items():
            enter(page, name, value.replace(".", ","))
        expect(page.locator(".referral").first).to_be_in_viewport()
        table = page.locator(".effects").first.text_content()
        assert CLASS in table and re.search(r"Stratum corneum thickness[\d.]+ µm", table)
        page.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")
        assert (
            page.evaluate(CUT_OFF) == [] and not broken_images(page) and not page.locator("#planted").count()
        )
        assert sheets_in(page.pdf(format="Letter")) == 2
        page.locator("img").first.click()
        assert not broken_images(page)
        press(page, "Close")
        press(page, "Start a new patient")
        press(page, "Discard")
        expect(page.locator(".card")).to_have_count(0)
        assert page.input_value("[name=lateral_pitch]") == PITCH["lateral_pitch"]


def test_a_model_that_learnt_from_a_table_takes_measurements_under_its_own_names(oct_run, browser, tmp_path):
    table, features = (
        oct_run[0] / "features.csv",
        "oct.features={sc_thickness: null, epidermis_thickness: null}",
    )
    settings = ["compute.ray=false", "oct.start=features", features, "report.image_kind=forearm scans"]
    with pytest.raises(distlesion.UserError, match="titles: 'sc' is no class or measurement"):
        distlesion.train("demo-oct", table, tmp_path / "run", [*settings, "titles={sc: Horn}"])
    run = distlesion.train("demo-oct", table, tmp_path / "run", [*settings, "titles={sc_thickness: Horn}"])
    distlesion.export(run.path, tmp_path / "model")
    with serving(tmp_path / "model") as client, visit(browser, str(client.base_url)) as page:
        assert post(client, sc_thickness="").status_code == 422
        page.get_by_label("Horn").fill(read_csv(table)[0]["sc_thickness"])
        press(page, "Get the answer")
        expect(page.locator(".referral")).to_contain_text("Measurements that the model needs are missing")
        assert not page.locator("#drop").is_visible() and "for forearm scans" in page.inner_text("#which")


def test_the_openapi_page_works_offline(photos, photo, browser):
    with running(photos) as client, visit(browser, f"{client.base_url}docs") as page:
        page.click(".opblock-post .opblock-summary")
        page.click(".try-out__btn")
        page.set_input_files("input[type=file]", photo)
        page.click(".execute")
        expect(page.locator(".live-responses-table")).to_contain_text('"probabilities"')


def test_firefox_answers_enlarges_prints_and_saves(staged, tmp_path):
    service, files = staged
    with running(service) as client, firefox(tmp_path) as browser:

        def find(selector):
            return browser.find_element("css selector", selector)

        browser.get(str(client.base_url))
        find("main:not([hidden]) #files").send_keys(f"{files['keratosis']}\n{files['cup']}")
        assert (
            "Melanoma: 30.0%, which reaches" in find(".refer").text
            and "cannot judge" in find(".unreliable").text
        )
        assert sheets_in(base64.b64decode(browser.print_page())) == 2
        find(".picture").click()
        assert find("#viewer img").size["width"] > 2 * find(".picture img").size["width"]
        find("#viewer [autofocus]").click()
        find("#save").click()
        (saved,) = WebDriverWait(browser, 30, 0.05).until(
            lambda _: [file for file in tmp_path.glob("*.html") if file.stat().st_size]
        )
        assert "Refer to a specialist" in saved.read_text("utf-8")
