//! The report: one HTML file that needs no network and runs no script.

use std::fmt::{self, Display, Formatter, Write};

use super::tables::{self, Comparison, Table};
use super::words;
use crate::analysis::advise::{Advice, Standing};

/// Text that is escaped for HTML when it is displayed.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

/// `all` is ranked, and `period` is in unix seconds.
pub fn html(all: &[Advice], period: (i64, i64)) -> impl Display {
    fmt::from_fn(move |f| {
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>burstscale advice</title><style>{}</style>
<h1 id="top">Scaling advice</h1><p class="lead">{}</p><p class="faint">{}
A plot draws the highest value of each short stretch, so a brief dip, such as a scale to zero, may not show.</p>
<section><h2>What a change does to a day</h2><p class="faint">{}</p>"#,
            concat!(include_str!("../../../theme.css"), include_str!("report.css")),
            Text(&words::summary(all, period)),
            Text(words::CAVEAT),
            Text(words::RANKING_RULE),
        )?;
        table(f, "ranking", &tables::ranking(all), |f, (row, column), cell| match column {
            1 => write!(f, r##"<a href="#r{}">{}</a>"##, row + 1, Text(cell)),
            2 => badge(f, &all[row]),
            _ => Text(cell).fmt(f),
        })?;
        writeln!(f, "</section>")?;
        (1..).zip(all).try_for_each(|(rank, advice)| revision(f, rank, advice))
    })
}

fn badge(f: &mut Formatter, advice: &Advice) -> fmt::Result {
    let class = match advice.standing() {
        Standing::Change => "change",
        Standing::Fine => "keep",
        Standing::NoBetterFound | Standing::IdlePods => "missed",
        Standing::TooThin | Standing::Worker => "thin",
    };
    write!(f, r#"<span class="badge {class}">{}</span>"#, advice.standing())
}

fn table(
    f: &mut Formatter,
    class: &str,
    table: &Table,
    cell: impl Fn(&mut Formatter, (usize, usize), &str) -> fmt::Result,
) -> fmt::Result {
    write!(f, r#"<div class="scrolls"><table class="{class}"><thead><tr>"#)?;
    table.header.iter().try_for_each(|it| write!(f, "<th>{}", Text(it)))?;
    f.write_str("<tbody>")?;
    for (row, cells) in table.rows.iter().enumerate() {
        f.write_str("\n<tr>")?;
        for (column, text) in cells.iter().enumerate() {
            // On a narrow screen, a cell has no header above it and shows this label instead.
            write!(f, r#"<td data-label="{}">"#, Text(table.header[column]))?;
            cell(f, (row, column), text)?;
        }
    }
    f.write_str("</table></div>")
}

fn revision(f: &mut Formatter, rank: usize, advice: &Advice) -> fmt::Result {
    write!(
        f,
        r#"<section id="r{rank}"><header><h2>{rank}. <bdi>{}</bdi></h2>"#,
        Text(&advice.name.to_string())
    )?;
    badge(f, advice)?;
    write!(f, r##"<a href="#top">top</a></header><p class="lead">{}</p>"##, Text(&advice.reason))?;
    advice.warnings.iter().try_for_each(|it| write!(f, r#"<p class="warning">{}</p>"#, Text(it)))?;
    let comparisons = tables::comparisons(advice);
    write!(f, r#"<div class="halves">"#)?;
    if comparisons.is_empty() {
        advice.plots.charts().try_for_each(|it| it.fmt(f))?;
    } else {
        f.write_str("<div>")?;
        words::yaml(advice).iter().try_for_each(|it| write!(f, "<pre>{}</pre>", Text(it)))?;
        for Comparison { caption, table: figures, conclusion } in &comparisons {
            write!(f, r#"<p class="caption">{}</p>"#, Text(caption))?;
            table(f, "figures", figures, |f, _, cell| Text(cell).fmt(f))?;
            conclusion.iter().try_for_each(|it| write!(f, "<p>{}</p>", Text(it)))?;
        }
        f.write_str("</div><div>")?;
        advice.plots.charts().try_for_each(|it| it.fmt(f))?;
        f.write_str("</div>")?;
    }
    f.write_str("</div><dl>")?;
    words::grounds(advice).iter().try_for_each(|(term, text)| write!(f, "<dt>{term}<dd>{}", Text(text)))?;
    writeln!(f, "</dl></section>")
}
