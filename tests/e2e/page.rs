//! The page at `/`, in a real browser.

use serde_json::json;

use crate::support::{Answer, Browser, Daemon, Pod, Scratch, config, poll, revision, with};

const ROWS: &str = "#revisions tr";
const TROUBLE: &str = "#trouble:not([hidden])";
const LIVE: &str = "body:not(.outdated) #live";

/// Asserts that the warning is on the screen, and that neither the title nor the plots pass for live.
async fn assert_out_of_date(browser: &Browser, why: &str) {
    browser.shows(TROUBLE, why).await;
    browser.shows(TROUBLE, "What you see is out of date. It is from").await;
    assert!(browser.is_in_sight("#trouble").await, "{why}");
    browser.shows(".legend", "not known").await;
    browser.shows("title", "Out of date · shop/app").await;
    assert_eq!(browser.texts("#live").await, [""]);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_explains_a_revision_and_follows_its_load_while_text_is_selected() {
    let pod = Pod::start(Answer::load(30.0)).await;
    let daemon = Daemon::run(&config([revision("app", [&pod]), revision("other", [])])).await;
    let browser = Browser::open(&daemon).await;
    browser.shows(ROWS, "shop/app 1 1 30.0 30.0 100 211 −141 proxy by_settings").await;

    browser.type_into("a[href='#shop/app']", "\u{e007}").await;
    browser.shows("h2:focus", "shop/app").await;
    browser.shows(".sum", "1 pod × 100 − 30 load − 211 TBC = −141").await;
    browser.shows("#detail li", "set min-scale to 3").await;
    browser.shows("#detail tr", "stable_window_seconds 6").await;

    let select = "((text) => getSelection().setBaseAndExtent(text, 2, text, 5))(document.querySelector(arguments[0]).firstChild)";
    browser.evaluate(select, ".sum").await;
    pod.answer(Answer::load(60.0));
    browser.shows(ROWS, "shop/app 1 1 60.0 60.0 100 211 −171").await;
    browser.shows(".sum", "1 pod × 100 − 60 load − 211 TBC = −171").await;
    assert_eq!(browser.evaluate("getSelection().toString()", "").await, "pod");
    let titles = ["Excess burst capacity", "Load and capacity (concurrency)", "Pods"];
    assert_eq!(browser.texts("figure h3").await, titles);
    // EBC, panic load and stable load have moved. Capacity and both counts of pods are level.
    let shapes = "[...document.querySelectorAll(arguments[0])].map((line) => line.getBBox())
        .map((box) => box.width < 2 ? 'missing' : box.height > 0 ? 'moved' : 'level')";
    let expected = json!(["moved", "level", "moved", "moved", "level", "level"]);
    assert_eq!(browser.evaluate(shapes, ".series").await, expected);

    browser.click("#span [value='60']").await;
    let labels = "[...new Set([...document.querySelectorAll(arguments[0])].map((it) => it.textContent.slice(2)))].sort()";
    let quarters = browser.evaluate(labels, "figure:first-child .time").await;
    assert_eq!(quarters, json!([":00", ":15", ":30", ":45"]));

    browser.click("a[href='#shop/other']").await;
    browser.shows(".sum", "0 pods").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_never_looks_live_when_it_is_not() {
    let (pod, files) = (Pod::start(Answer::load(30.0)).await, Scratch::new());
    let revisions = (0..20).map(|n| revision(&format!("idle-{n}"), [])).chain([revision("app", [&pod])]);
    let valid = with(config(revisions), json!({"token-file": files.write("token", "first")}));
    let daemon = Daemon::run(&valid).await;
    let browser = Browser::open_at(&format!("http://{}/#shop/app", daemon.address())).await;
    browser.type_into("#token", "first\u{e007}").await;
    browser.shows(".sum", "30 load").await;
    assert!(browser.is_in_sight("h2").await && !browser.is_in_sight("#filter").await);

    daemon.rewrite_config(with(valid.clone(), json!({"autoscaler": {"stable-window": "soon"}})));
    browser.shows("#problems", "soon").await;
    browser.shows("#notice", "Reload refused").await;
    assert!(browser.is_in_sight("#notice").await);
    daemon.rewrite_config(&valid);
    browser.shows("#notice[hidden]", "").await;

    // To a page, a sleep is a jump of the wall clock with no timer fired. It must tell before any answer can come.
    let wake = "((now) => {
        Date.now = () => now() + 3600e3;
        document.dispatchEvent(new Event('visibilitychange'));
        return document.body.innerText;
    })(Date.now)";
    let woken = browser.evaluate(wake, "").await.to_string();
    assert!(woken.contains("out of date") && woken.contains("60 min ago"), "{woken}");
    browser.shows(LIVE, "Live at").await;

    daemon.signal("STOP");
    assert_out_of_date(&browser, "answer").await;
    daemon.signal("CONT");
    browser.shows(LIVE, "Live at").await;

    files.write("token", "second");
    assert_out_of_date(&browser, "does not accept this token").await;
    assert!(browser.is_in_sight("#token").await);
    browser.type_into("#token", "second\u{e007}").await;
    browser.shows(LIVE, "Live at").await;

    drop(daemon);
    assert_out_of_date(&browser, "cannot be reached").await;
    let read = browser.texts(".pods td[data-label=Read]").await;
    let has_aged = poll(async || (browser.texts(".pods td[data-label=Read]").await != read).then_some(()));
    assert!(has_aged.await.is_some(), "the pod is still read {read:?}");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn names_errors_and_links_stay_text_and_fit_a_phone() {
    let (error, name) = ("<img src=x onerror=\"document.title='ran'\"><b>Sign in</b>", "<img src=y> 50% #1?");
    let pod = Pod::start(Answer::http("200 OK\r\nContent-Type: text/html", error)).await;
    let (long, swamped) = ("x".repeat(120), Pod::start(Answer::load(500.0)).await);
    let daemon = Daemon::run(&config([revision(name, [&pod]), revision(&long, [&swamped])])).await;
    let browser = Browser::open(&daemon).await;

    browser.resize(390, 844).await;
    browser.shows("#revisions tr:first-child", "overloaded").await;
    for column in ["Revision", "EBC", "Cause"] {
        assert!(browser.is_in_sight(&format!("#revisions [data-label={column}]")).await, "{column}");
    }

    browser.click("#revisions a[href*=img]").await;
    for (place, text) in [("h2", name), (".chosen", name), ("#detail td", error), ("#detail .warning", error)]
    {
        browser.shows(place, text).await;
    }
    assert_eq!(browser.texts("img, b").await.len(), 0);
    let title = format!("shop/{name} · burstscale at {}", daemon.address());
    assert_eq!(browser.evaluate("document.title", "").await, title);
    let too_wide =
        "[...document.querySelectorAll(arguments[0])].filter((it) => it.scrollWidth > it.clientWidth).length";
    assert_eq!(browser.evaluate(too_wide, "html, .scrolls").await, 0);

    // An update keeps the elements, and with them how far they are scrolled.
    browser.evaluate("document.querySelector(arguments[0]).was = 'here'", "[data-key=settings]").await;
    pod.answer(Answer::load(7.0));
    browser.shows(".sum", "7 load").await;
    assert_eq!(
        browser.evaluate("document.querySelector(arguments[0]).was", "[data-key=settings]").await,
        "here"
    );

    for (link, answer) in [
        ("#shop/%zz", "names no revision"),
        ("#shop/gone", "no revision shop/gone"),
        ("#shop/..", "names no revision"),
        ("?order=worst&state=%3Cb%3E&page=-1#shop/a?b", "no revision shop/a?b"),
    ] {
        browser.visit(&format!("http://{}/{link}", daemon.address())).await;
        browser.shows("#detail .warning", answer).await;
        browser.shows(LIVE, "Live at").await;
        assert_eq!(browser.texts(ROWS).await.len(), 2, "{link}");
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn thousands_of_revisions_are_paged_filtered_and_ordered_and_a_reload_keeps_that() {
    let pod = Pod::start(Answer::load(500.0)).await;
    let idle = (0..3000).map(|n| revision(&format!("app-{n:04}"), []));
    let daemon = Daemon::run(&config(idle.chain([revision("swamped", [&pod])]))).await;
    let browser = Browser::open(&daemon).await;
    let first = "#revisions tr:first-child";

    browser.shows(first, "shop/swamped").await;
    assert_eq!(browser.texts("#range").await, ["1–20 of 3001"]);
    assert_eq!(browser.texts(ROWS).await.len(), 20);

    browser.click("#state [value=overloaded]").await;
    browser.shows("#range", "1–1 of 1").await;
    browser.shows("title", "overloaded · burstscale").await;
    browser.click("#state [value=zero]").await;
    browser.shows("#range", "1–20 of 3000").await;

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
    browser.click("#next").await;
    browser.reload().await;
    browser.shows("#range", "21–40 of 100").await;
    let chosen = "[...document.querySelectorAll(arguments[0])].map((it) => it.value)";
    assert_eq!(browser.evaluate(chosen, "#filter, #state, #order").await, json!(["APP-29", "zero", "name"]));
    browser.type_into("#filter", "x").await;
    browser.shows("#range", "No revisions").await;
    assert_eq!(browser.texts(ROWS).await.len(), 0);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_overload_with_tbc_0_has_a_cause_a_colour_and_an_incident() {
    let pod = Pod::start(Answer::load(300.0)).await;
    let app = with(revision("app", [&pod]), json!({"annotations": {"target-burst-capacity": 0}}));
    let daemon = Daemon::run(&config([app])).await;
    let browser = Browser::open(&daemon).await;
    browser.shows("#revisions .grave", "overloaded").await;

    browser.click("#revisions a").await;
    browser.shows(".incidents tr", "ongoing").await;
    browser.shows(".incidents tr", "peak load 300").await;
    pod.answer(Answer::load(1.0));
    browser.shows(".incidents [data-label=Ended]", ":").await;
    let is_drawn = "[...document.querySelectorAll(arguments[0])].map((mark) => mark.getBBox().width > 2)";
    assert_eq!(browser.evaluate(is_drawn, ".mark.red").await, json!([true, true, true]));
}
