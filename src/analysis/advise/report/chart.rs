//! A small plot as inline SVG. A report has hundreds, so each is a few paths, which the report's styles colour in a
//! light or a dark theme. `plotters` would write fixed colours, and an element for each tick and label.
//!
//! The drawing is stretched to the page, and the labels are HTML, so they keep their size on any screen.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use super::words::{date, number};

/// A history is thinned out to this many values, of 2 units each.
const COLUMNS: usize = 270;
const WIDTH: f64 = 540.0;
const HEIGHT: f64 = 110.0;
const DAY: i64 = 86_400;
/// The most intervals between time labels: a week's days, which just fit a phone.
const MAX_TICKS: i64 = 7;
/// The round intervals of less than a day, in minutes. Longer ones are whole days.
const TICK_MINUTES: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];

#[derive(Debug)]
pub struct Line {
    /// The line's legend, and its CSS class.
    pub name: &'static str,
    pub class: &'static str,
    pub values: Vec<Option<f64>>,
}

impl Line {
    /// Each column keeps its highest value, and is missing only if all of its values are.
    pub fn new(name: &'static str, class: &'static str, values: &[Option<f64>]) -> Self {
        let columns = values.len().min(COLUMNS);
        let column = |at: usize| &values[at * values.len() / columns..(at + 1) * values.len() / columns];
        Self {
            name,
            class,
            values: (0..columns).map(|at| column(at).iter().flatten().copied().reduce(f64::max)).collect(),
        }
    }
}

/// A kind of stretch of the time, whose edges are shares of the width.
#[derive(Debug)]
pub struct Band {
    pub name: &'static str,
    pub class: &'static str,
    pub spans: Vec<Range<f64>>,
}

/// A chart's text is all our own, so it is not escaped.
#[derive(Debug)]
pub struct Chart {
    pub title: &'static str,
    /// The two ends, in unix seconds.
    pub times: [i64; 2],
    pub lines: Vec<Line>,
    pub bands: Vec<Band>,
}

impl Chart {
    /// The round times in UTC, each as a share of the width and its label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let [from, until] = self.times;
        let length = (until - from).max(1);
        let short = TICK_MINUTES.into_iter().map(|it| it * 60).find(|it| it * MAX_TICKS >= length);
        let interval = short.unwrap_or(((length - 1) / (MAX_TICKS * DAY) + 1) * DAY);
        let first = from + (-from).rem_euclid(interval);
        (first..=until).step_by(interval as usize).filter_map(move |time| {
            let format = match time % DAY {
                0 if interval > DAY => "%b %-d",
                0 => "%a %-d",
                _ => "%H:%M",
            };
            let label = jiff::Timestamp::from_second(time).ok()?.strftime(format).to_string();
            Some(((time - from) as f64 / length as f64, label))
        })
    }

    /// The least round number that no value is above, with a whole half.
    fn top(&self) -> f64 {
        let highest =
            self.lines.iter().flat_map(|it| it.values.iter().flatten()).fold(1.0, |a, &b| f64::max(a, b));
        let power = 10f64.powf(highest.log10().floor());
        [1.0, 2.0, 4.0, 6.0, 8.0]
            .map(|it| it * power)
            .into_iter()
            .find(|&it| it >= highest)
            .unwrap_or(10.0 * power)
    }
}

fn path(f: &mut Formatter, line: &Line, top: f64) -> fmt::Result {
    let x = |column: usize| column as f64 * WIDTH / line.values.len() as f64;
    let heights = Vec::from_iter(
        line.values.iter().map(|column| column.map(|value| (HEIGHT * (1.0 - value / top)).round())),
    );
    write!(f, r#"<path class="{}" d=""#, line.class)?;
    let (mut column, mut is_drawing) = (0, false);
    for level in heights.chunk_by(PartialEq::eq) {
        let (from, to) = (x(column), x(column + level.len()));
        match level[0] {
            Some(y) if is_drawing => write!(f, "V{y}H{to:.0}")?,
            Some(y) => write!(f, "M{from:.0} {y}H{to:.0}")?,
            None => {}
        }
        (column, is_drawing) = (column + level.len(), level[0].is_some());
    }
    f.write_str(r#""/>"#)
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (title, [from, until], top) = (self.title, self.times.map(date), self.top());
        let bands = || self.bands.iter().filter(|it| !it.spans.is_empty());
        write!(f, "<figure><figcaption><b>{title}</b> <span>{from} to {until} UTC</span><br>")?;
        for (class, name) in
            self.lines.iter().map(|it| (it.class, it.name)).chain(bands().map(|it| (it.class, it.name)))
        {
            write!(f, r#" <span class="key {class}">{name}</span>"#)?;
        }
        write!(f, r#"</figcaption><div class="plot"><svg role="img" aria-label="{title}" "#)?;
        write!(f, r#"viewBox="0 0 {WIDTH} {HEIGHT}" preserveAspectRatio="none">"#)?;
        for band in bands() {
            for span in &band.spans {
                let (x, width) = (span.start * WIDTH, ((span.end - span.start) * WIDTH).max(2.0));
                write!(
                    f,
                    r#"<rect class="{}" x="{x:.1}" width="{width:.1}" height="{HEIGHT}"/>"#,
                    band.class
                )?;
            }
        }
        let (levels, ticks) = ([0.0, 0.5, 1.0], Vec::from_iter(self.ticks()));
        f.write_str(r#"<path class="rule" d=""#)?;
        levels.iter().try_for_each(|share| write!(f, "M0 {}H{WIDTH}", HEIGHT * share))?;
        ticks.iter().try_for_each(|(share, _)| write!(f, "M{:.0} 0V{HEIGHT}", WIDTH * share))?;
        f.write_str(r#""/>"#)?;
        self.lines.iter().try_for_each(|line| path(f, line, top))?;
        f.write_str("</svg>")?;
        for share in levels {
            write!(
                f,
                r#"<span class="level" style="bottom:{}%">{}</span>"#,
                share * 100.0,
                number(top * share)
            )?;
        }
        for (share, label) in ticks {
            write!(f, r#"<span class="time" style="left:{:.1}%">{label}</span>"#, share * 100.0)?;
        }
        f.write_str("</div></figure>")
    }
}
