//! A report as one web page that needs nothing else.
//!
//! Text from the job is escaped here, and the page's script gets only numbers.

use super::Report;
use super::sentences::Finding;
use super::tables::Table;
use crate::analysis::heat::Layer;
use html_escape::encode_safe as escape;
use serde_json::json;

impl Report {
    /// The report as HTML, with a map of which ranks were late when.
    pub fn page(&self) -> String {
        let heat = json!({
            "ranks": Vec::from_iter(self.ranks.iter().map(|row| row.rank)),
            "stragglers": self.stragglers,
            "start": self.start_seconds,
            "seconds": self.seconds,
            "fault": self.heat.percentages(Layer::Fault),
            "late": self.heat.percentages(Layer::Late),
            "waiting": self.heat.percentages(Layer::Waiting),
        });
        format!(
            include_str!("page.html"),
            title = escape(&self.title()),
            style = include_str!("page.css"),
            findings = String::from_iter(self.findings().iter().map(finding)),
            tables = String::from_iter(self.tables(ccl_core::MAX_RANKS).iter().map(table)),
            remarks = paragraphs(&self.remarks()),
            heat = heat,
            script = include_str!("page.js"),
        )
    }
}

fn paragraphs(lines: &[String]) -> String {
    lines.iter().map(|line| format!("<p>{}</p>\n", escape(line))).collect()
}

fn finding(Finding { headline, details, is_trouble }: &Finding) -> String {
    let class = if *is_trouble { "trouble" } else { "clear" };
    format!("<div class=\"finding {class}\">\n<h2>{}</h2>\n{}</div>\n", escape(headline), paragraphs(details))
}

fn table(Table { title, columns, rows, omitted }: &Table) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let cell = |(text, &(_, is_number)): (&str, &(&str, bool))| {
            format!("<{tag}{}>{}</{tag}>", if is_number { " class=\"number\"" } else { "" }, escape(text))
        };
        format!("<tr>{}</tr>\n", String::from_iter(cells.zip(*columns).map(cell)))
    };
    let head = row("th", &mut columns.iter().map(|column| column.0));
    let body = String::from_iter(rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))));
    let more = if *omitted > 0 { format!("<p>and {omitted} more</p>") } else { String::new() };
    format!("<h3>{title}</h3>\n<div class=\"table\"><table>\n{head}{body}</table></div>{more}\n")
}
