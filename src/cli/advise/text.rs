//! Advice in a terminal: the ranking, and then each revision.

use std::io::{self, Write};

use crate::analysis::advise::Advice;
use crate::analysis::advise::report::tables::{self, Comparison, Table};
use crate::analysis::advise::report::words;
use crate::cli::output;

fn table(table: &Table) -> String {
    let header = Vec::from_iter(table.header.iter().map(|it| it.to_uppercase()));
    let mut shown = output::table(&Vec::from_iter(header.iter().map(String::as_str)));
    shown.add_rows(&table.rows);
    output::indented(&shown)
}

pub fn write(out: &mut impl Write, all: &[Advice], period: (i64, i64)) -> io::Result<()> {
    writeln!(
        out,
        "{}\n\nWhat a change does to a day:\n{}\n",
        words::summary(all, period),
        table(&tables::ranking(all))
    )?;
    writeln!(out, "{}\n{}", words::RANKING_RULE, words::CAVEAT)?;
    for (rank, advice) in (1..).zip(all) {
        writeln!(out, "\n{rank}. {}: {}\n  {}", advice.name, advice.standing(), advice.reason)?;
        advice.warnings.iter().try_for_each(|it| writeln!(out, "  Note: {it}"))?;
        for Comparison { caption, table: figures, conclusion } in tables::comparisons(advice) {
            writeln!(out, "\n  {caption}\n{}", table(&figures))?;
            conclusion.iter().try_for_each(|it| writeln!(out, "  {it}"))?;
        }
        if advice.held_out.is_some() {
            writeln!(out)?;
        }
        words::grounds(advice).iter().try_for_each(|(term, text)| writeln!(out, "  {term}: {text}"))?;
        words::yaml(advice).iter().try_for_each(|it| writeln!(out, "\n{it}"))?;
    }
    Ok(())
}
