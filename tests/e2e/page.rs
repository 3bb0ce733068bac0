//! The page at `/`, in a real browser.

use serde_json::json;

use crate::support::{Answer, Browser, Daemon, Pod, config, revision, with};

const ROWS: &str = "#revisions tr";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_explains_a_revision_follows_its_load_and_says_when_the_daemon_is_gone() {
    let pod = Pod::start(Answer::load(30.0)).await;
    let daemon = Daemon::run(&config([revision("app", [&pod])])).await;
    let browser = Browser::open(&daemon).await;
    browser.shows(ROWS, "shop/app 1 1 30.0 30.0 100 211 −141 proxy by_settings").await;

    browser.click("#revisions a").await;
    browser.shows(".sum", "1 pod × 100 − 30 load − 211 TBC = −141").await;
    browser.shows("#detail li", "set min-scale to 3").await;
    browser.shows("#detail tr", "stable_window_seconds 6").await;

    pod.answer(Answer::load(60.0));
    browser.shows(ROWS, "shop/app 1 1 60.0 60.0 100 211 −171").await;
    browser.shows(".sum", "1 pod × 100 − 60 load − 211 TBC = −171").await;
    let titles = ["Excess burst capacity", "Load and capacity (concurrency)", "Pods"];
    assert_eq!(browser.texts("figure h3").await, titles);
    // EBC, panic load and stable load have moved. Capacity and both counts of pods are level.
    let shapes = "[...document.querySelectorAll(arguments[0])].map((line) => line.getBBox())
        .map((box) => box.width < 2 ? 'missing' : box.height > 0 ? 'moved' : 'level')";
    let expected = json!(["moved", "level", "moved", "moved", "level", "level"]);
    assert_eq!(browser.evaluate(shapes, ".series").await, expected);

    drop(daemon);
    browser.shows("#trouble:not([hidden])", "out of date").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn html_in_a_pods_error_and_in_a_revisions_name_stays_text() {
    let (error, name) = ("<img src=x onerror=\"document.title='ran'\"><b>Sign in</b>", "<img src=y> 50% #1?");
    let pod = Pod::start(Answer::http("200 OK\r\nContent-Type: text/html", error)).await;
    let daemon = Daemon::run(&config([revision(name, [&pod])])).await;
    let browser = Browser::open(&daemon).await;

    browser.shows(ROWS, name).await;
    browser.click("#revisions a").await;
    for (place, text) in [("h2", name), (".chosen", name), ("#detail td", error), ("#detail .warning", error)]
    {
        browser.shows(place, text).await;
    }
    assert_eq!(browser.texts("img, b").await.len(), 0);
    assert_eq!(browser.evaluate("document.title", "").await, "burstscale");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn thousands_of_revisions_are_paged_and_filtered_with_the_most_urgent_first() {
    let pod = Pod::start(Answer::load(500.0)).await;
    let idle = (0..3000).map(|n| revision(&format!("app-{n:04}"), []));
    let daemon = Daemon::run(&config(idle.chain([revision("swamped", [&pod])]))).await;
    let browser = Browser::open(&daemon).await;
    let first = "#revisions tr:first-child";

    browser.shows(first, "shop/swamped").await;
    assert_eq!(browser.texts("#range").await, ["1–20 of 3001"]);
    assert_eq!(browser.texts(ROWS).await.len(), 20);

    browser.click("#order [value=name]").await;
    browser.shows(first, "shop/app-0000").await;
    browser.click("#next").await;
    browser.shows(first, "shop/app-0020").await;
    browser.click("#previous").await;
    browser.shows(first, "shop/app-0000").await;

    browser.click("#next").await;
    browser.type_into("#filter", "APP-29").await;
    browser.shows("#range", "1–20 of 100").await;
    browser.shows(first, "shop/app-2900").await;
    browser.type_into("#filter", "x").await;
    browser.shows("#range", "No revisions").await;
    assert_eq!(browser.texts(ROWS).await.len(), 0);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn selected_text_does_not_keep_another_revision_from_being_shown() {
    let daemon = Daemon::run(&config([revision("one", []), revision("two", [])])).await;
    let browser = Browser::open(&daemon).await;
    browser.click("a[href='#shop/one']").await;
    browser.shows("h2", "shop/one").await;

    browser.evaluate("getSelection().selectAllChildren(document.querySelector(arguments[0]))", "h2").await;
    browser.click("a[href='#shop/two']").await;
    browser.shows("h2", "shop/two").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_overload_with_tbc_0_has_a_cause_and_a_colour() {
    let pod = Pod::start(Answer::load(300.0)).await;
    let app = with(revision("app", [&pod]), json!({"annotations": {"target-burst-capacity": 0}}));
    let daemon = Daemon::run(&config([app])).await;
    Browser::open(&daemon).await.shows("#revisions .grave", "overloaded").await;
}
