//! The report in a real browser, at the size of a laptop and of a phone.

use serde_json::json;

use super::services::advice;
use crate::support::{Browser, Scratch};

/// What is wrong with the labels of plots: those that are drawn too small, off the screen or over the next.
const UNREADABLE: &str = r"[...document.querySelectorAll('.plot span')].filter((label) => {
    const box = label.getBoundingClientRect(), next = label.nextElementSibling?.getBoundingClientRect();
    const overlaps = label.matches('.time') && next && box.right > next.left;
    return box.height < 12 || box.left < 0 || box.right > innerWidth || overlaps;
}).map((label) => label.textContent)";
const CUT_OFF: &str = r"[...document.querySelectorAll('html, .scrolls, pre')]
    .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)";

#[tokio::test]
#[ignore = "needs prometheus, promtool and chromedriver"]
async fn the_report_can_be_read_on_a_laptop_and_on_a_phone() {
    let files = Scratch::new();
    let report = files.path("report.html").display().to_string();
    advice(&["--report", &report]).await;
    let browser = Browser::open_at(&format!("file://{report}")).await;

    browser.shows("#r1 .caption", "at each TBC, assuming the other advised changes (max-scale=5").await;
    let cells = browser.texts("td").await;
    let number = |text: &str| {
        let digits = text.trim_matches(['<', '%', 'k', 'M', 's', ' ']).parse::<f64>().unwrap();
        digits
            * if text.ends_with('k') {
                1e3
            } else if text.ends_with('M') {
                1e6
            } else {
                1.0
            }
    };
    let ranges = Vec::from_iter(cells.iter().filter_map(|it| it.split_once(" to ")));
    assert!(ranges.len() > 5 && ranges.iter().all(|(low, high)| number(low) <= number(high)), "{ranges:?}");

    for (width, height) in [(1280, 800), (390, 844)] {
        browser.resize(width, height).await;
        let times = browser.texts("#r1 figure:first-child .time").await;
        assert_eq!(times, ["12:00", "Sun 1", "12:00", "Mon 2", "12:00", "Tue 3", "12:00"]);
        for check in [UNREADABLE, CUT_OFF] {
            assert_eq!(browser.evaluate(check, "").await, json!([]), "at a width of {width}");
        }
    }
}
