//! What was measured, and the table that shows it.

use std::fmt::Write;

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Count,
    Seconds,
    Mebibytes,
}

/// The measurements of one run, in the order of the table.
#[derive(Default)]
pub struct Figures(Vec<Row>);

struct Row {
    label: String,
    /// `None` for a heading.
    figure: Option<(f64, Unit)>,
}

impl Figures {
    pub(super) fn heading(&mut self, text: String) {
        eprintln!("{text}");
        self.0.push(Row { label: text, figure: None });
    }

    pub(super) fn add(&mut self, label: &str, value: f64, unit: Unit) {
        // A large fleet takes half an hour, and a later phase may still fail.
        eprintln!("  {label}: {}", cell(Some((value, unit))));
        self.0.push(Row { label: format!("  {label}"), figure: Some((value, unit)) });
    }

    pub(super) fn count(&mut self, label: &str, count: usize) {
        self.add(label, u32::try_from(count).map_or(f64::INFINITY, f64::from), Unit::Count);
    }

    /// The median of each figure over runs that have the same rows. Of two middle values, it is the higher.
    pub(super) fn median(runs: &[Self]) -> Self {
        let rows = runs.first().into_iter().flat_map(|first| &first.0).enumerate().map(|(place, row)| {
            let mut figures: Vec<_> = runs.iter().filter_map(|run| run.0.get(place)?.figure).collect();
            figures.sort_by(|(one, _), (other, _)| one.total_cmp(other));
            Row { label: row.label.clone(), figure: figures.get(figures.len() / 2).copied() }
        });
        Self(rows.collect())
    }

    /// Formats the table. The figures of `peer`, the Go controller, must have the same rows.
    pub(super) fn table(&self, name: &str, peer: Option<&Self>) -> String {
        let mut lines =
            vec![["", name, peer.map_or("", |_| "peer"), peer.map_or("", |_| "ratio")].map(String::from)];
        for (place, Row { label, figure }) in self.0.iter().enumerate() {
            let theirs = peer.and_then(|peer| peer.0.get(place)?.figure);
            let ratio = figure.zip(theirs).filter(|(_, (theirs, _))| *theirs > 0.0);
            let ratio = ratio.map(|((ours, _), (theirs, _))| format!("{:.3}", ours / theirs));
            lines.push([label.clone(), cell(*figure), cell(theirs), ratio.unwrap_or_default()]);
        }
        lines.iter().fold(String::new(), |mut table, [label, ours, theirs, ratio]| {
            let _ = writeln!(table, "{}", format!("{label:<40}{ours:>18}{theirs:>14}{ratio:>8}").trim_end());
            table
        })
    }
}

fn cell(figure: Option<(f64, Unit)>) -> String {
    match figure {
        None => String::new(),
        Some((value, Unit::Count)) => format!("{value}"),
        Some((value, Unit::Seconds)) => format!("{value:.2} s"),
        Some((value, Unit::Mebibytes)) => format!("{value:.1} MiB"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_its_own_median() {
        let runs = [(9, 2), (1, 3), (2, 70)].map(|(reads, writes)| {
            let mut figures = Figures::default();
            figures.count("Reads", reads);
            figures.count("Writes", writes);
            figures
        });
        let medians: Vec<_> = Figures::median(&runs).0.iter().map(|row| cell(row.figure)).collect();
        assert_eq!(medians, ["2", "3"]);
    }

    #[test]
    fn a_ratio_is_ours_over_the_peers_unless_that_is_zero() {
        let [ours, theirs] = [(1.0, 3), (8.0, 0)].map(|(cpu, writes)| {
            let mut figures = Figures::default();
            figures.add("CPU", cpu, Unit::Seconds);
            figures.count("Writes", writes);
            figures
        });
        let table = ours.table("ours", Some(&theirs));
        let rows: Vec<_> =
            table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(rows, ["ours peer ratio", "CPU 1.00 s 8.00 s 0.125", "Writes 3 0"]);
    }
}
