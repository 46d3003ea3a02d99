"""The pages in a real browser, on a service whose trials this process makes up or trains."""

import httpx
import pytest
from playwright.sync_api import expect

from cltheory_service.store import lifecycle
from tests.browser import browsing, needs_a_browser, press, sign_in
from tests.doubles import plant, spec, submit

pytestmark = needs_a_browser

GRID = {"d": [4, 8, 16], "N": [8, 16, 32], "temperature": [0.2, 0.5]}


def law(p, step):
    cv = (p["temperature"] + p["seed"] / 100) / p["d"]
    return {"norm_cv": cv if step else 1, "train.loss": 1 / (1 + step)}


@pytest.fixture
def new_page(url):
    """It asks for `url`, so that the pages close before the service does."""
    with browsing() as opener:
        yield opener


def test_an_owner_submits_and_controls_a_sweep_and_another_user_only_watches(
    url, service, new_page
):
    tokens = [service.state.tokens.create(user, user, admin=False) for user in ("ada", "bo")]
    ada, bo = (sign_in(new_page(), f"{url}/new", token) for token in tokens)
    expect(ada.locator(".planned")).to_contain_text("24 trials")
    text = (
        "name: mine\nparameters:\n  encoder: linear\n  d: [4, 8]\n  temprature: 0.5\n  steps: 4\n"
    )
    (editor := ada.get_by_label("The spec")).fill(text)
    press(ada, "parameters.temprature (line 5)")
    assert (
        editor.evaluate("e => e.value.slice(e.selectionStart, e.selectionEnd)")
        == "  temprature: 0.5"
    )
    editor.fill(text.replace("temprature", "temperature"))
    expect(ada.locator(".planned")).to_contain_text("6 trials")
    press(ada, "Submit")
    expect(ada.locator("#progress")).to_contain_text("6 queued")
    (sweep,) = service.open_sweeps()
    bo.goto(ada.url)
    expect(bo.locator("#controls").get_by_role("button")).to_have_count(0)
    forced = "send(document.createElement('form'), 'POST', `/v1${location.pathname}/cancel`)"
    assert (sweep.owner, bo.evaluate(f"{forced}.then(answer => answer.status)")) == ("ada", 403)

    press(ada, "Cancel sweep", confirm="Go back")
    lifecycle.fail_remaining(service.db, sweep.id, "Oops")
    expect(bo.locator(".fault")).to_contain_text("6 failed Oops")
    expect(bo.locator("#progress")).to_contain_text("nothing finished")
    press(ada, "Retry failed")
    expect(bo.locator(".fault")).to_have_count(0)
    expect(bo.locator("#no-answer")).to_contain_text("No trial has finished yet")

    press(ada, "Extend…")
    ada.get_by_label("Add parameters").fill("parameters: {d: [16]}")
    expect(ada.locator("#extend .planned")).to_contain_text("3 trials")
    press(ada, "Extend")
    expect(ada.locator("#progress")).to_contain_text("9 queued")
    press(ada, "Settle…")
    expect(ada.locator("#settle .problems")).to_contain_text("has trials yet to end")
    press(ada, "Settle")
    expect(bo.locator("#settling")).to_contain_text("0 s spent of 10 min")
    press(ada, "Cancel sweep", confirm="Cancel sweep")
    expect(bo.locator("#progress")).to_contain_text("9 cancelled")
    press(ada, "Delete", confirm="Delete")
    expect(ada.locator("main")).to_contain_text("no sweep here yet")
    expect(bo.get_by_role("heading", level=1)).to_have_text(["Not Found 404"])


def test_a_researcher_goes_from_the_map_to_a_trial_and_to_a_shared_comparison(
    url, service, new_page
):
    sweep = plant(service, spec(GRID, name="grid", metric={"name": "norm_cv"}), law)
    page = new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    page.goto(url)
    (link := page.get_by_role("link", name="grid")).focus()
    submit(service, spec(name="newer"))
    expect(page.get_by_role("link", name="newer")).to_be_visible()
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".plot svg").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("link", name="Trials", exact=True).first.click()
    page.locator(".map a").last.click()
    expect(page.locator("#paging")).to_contain_text("1 to 6 of 6")
    (header := page.locator("#by-seed a")).press("Enter")
    expect(page.locator("#by-seed")).to_have_attribute("aria-sort", "ascending")
    expect(header).to_be_focused()
    page.locator("#rows tbody a").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("d=16 N=32 temperature=0.2 seed=0")

    page = new_page()
    page.goto(f"{url}/explore")
    page.get_by_label("grid").check()
    page.get_by_label("Axis").select_option("d")
    page.get_by_role("group", name="N", exact=True).get_by_label("16").check()
    page.get_by_label("Baseline").select_option("temperature=0.2")
    page.wait_for_url("**baseline=0.2*N=16*")
    shared = new_page()
    shared.goto(page.url)
    shared.locator(".plot").last.locator(".point").first.hover(force=True)
    expect(shared.locator(".hovertext")).to_contain_text("difference 0.075")
    with shared.expect_download() as saving:
        shared.get_by_role("link", name="PDF").click()
    assert saving.value.path().read_bytes().startswith(b"%PDF")
    shared.get_by_label("Metric or expression").fill("nrom_cv")
    shared.keyboard.press("Enter")
    expect(shared.get_by_role("alert")).to_contain_text("did you mean norm_cv")
    assert sweep in shared.url
    shared.reload()
    shared.go_back()
    expect(shared.locator("#command")).to_contain_text("--metric norm_cv")


def test_a_large_searchs_page_fills_in_and_a_line_leads_to_its_trial(
    url, service, new_page, monkeypatch
):
    monkeypatch.setattr("cltheory_api.pages.visit._MOST_AT_ONCE", 10)
    space = {"lr": {"min": 0.01, "max": 1}, "optimiser": ["adam", "sgd"]}
    document = spec(space, method="random", run_cap=30, seeds=1, metric={"name": "train.loss"})
    sweep = plant(service, document, lambda p, _: {"train.loss": p["learning_rate"]})
    page = new_page()
    page.goto(f"{url}/sweeps/{sweep}")
    expect(page.locator(".importance tr")).to_contain_text(["learning_rate", "no clear effect"])
    expect(page.locator("#body")).not_to_have_attribute("data-version", "")
    page.locator("#curves .point").last.click(force=True)
    page.wait_for_url(f"**/trials/{sweep}-*")


def test_a_data_set_is_uploaded_replaced_and_deleted_and_the_api_is_shown(
    url, new_page, npz, images
):
    def upload(file):
        page.get_by_label("Name", exact=True).first.fill("tints")
        page.get_by_label("Data file").set_input_files(file)
        press(page, "Upload")

    page = new_page()
    page.goto(f"{url}/data")
    upload(npz(y_train=images["y_train"]))
    expect(page.get_by_role("alert")).to_contain_text("x_train")
    upload(npz(**images))
    expect(page.locator("#dataset-tints")).to_contain_text("one of 3 classes")
    upload(npz(x_train=images["x_train"], x_test=images["x_test"]))
    press(page, "Replace")
    expect(page.locator("#dataset-tints")).to_contain_text("no label")
    press(page, "Delete", confirm="Delete")
    expect(page.locator("#dataset-tints")).to_have_count(0)
    assert httpx.get(f"{url}/v1/datasets", trust_env=False).json()["items"] == []
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/scaling").first).to_be_visible()
