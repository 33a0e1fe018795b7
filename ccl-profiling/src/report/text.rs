//! A report for a terminal.

use super::Report;
use super::tables::Table;
use crate::words::printable;
use std::fmt::{self, Display};

const MOST_ROWS: usize = 16;

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let findings = self.findings().into_iter().map(|finding| {
            let details = finding.details.iter().map(|detail| format!("  {detail}"));
            Vec::from_iter([finding.headline.clone()].into_iter().chain(details))
        });
        let tables = self.tables(MOST_ROWS).into_iter().map(lines);
        let paragraphs =
            [vec![self.title()]].into_iter().chain(findings).chain(tables).chain([self.remarks()]);
        let text =
            paragraphs.map(|lines| Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n"));
        f.write_str(&Vec::from_iter(text).join("\n\n"))
    }
}

fn lines(Table { title, columns, mut rows, omitted }: Table) -> Vec<String> {
    rows.insert(0, columns.iter().map(|column| column.0.into()).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..columns.len()).map(width));
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(columns).zip(&widths).map(|((cell, &(_, is_number)), &width)| match is_number {
                true => format!("  {cell:>width$}"),
                false => format!("  {cell:width$}"),
            });
        String::from_iter(cells).trim_end().to_owned()
    };
    let more = (omitted > 0).then(|| format!("  and {omitted} more, which --json has"));
    [title.into()].into_iter().chain(rows.iter().map(line)).chain(more).collect()
}
