//! A table with a row for each server and a column for each agent.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::Ui;

#[derive(Default)]
pub struct Matrix {
    /// In the order in which they were first used.
    columns: IndexSet<String>,
    /// The cells, by server and then by the column's index.
    rows: BTreeMap<String, BTreeMap<usize, String>>,
}

impl Matrix {
    pub fn set(&mut self, server: &str, column: String, cell: impl Into<String>) {
        let (index, _) = self.columns.insert_full(column);
        self.rows
            .entry(server.to_owned())
            .or_default()
            .insert(index, cell.into());
    }

    pub fn print(&self, ui: Ui) {
        let mut header = vec!["SERVER"];
        header.extend(self.columns.iter().map(String::as_str));
        let mut rows = Vec::new();
        for (server, cells) in &self.rows {
            let mut row = vec![server.clone()];
            for index in 0..self.columns.len() {
                row.push(cells.get(&index).cloned().unwrap_or_else(|| "-".into()));
            }
            rows.push(row);
        }
        ui.table(&header, &rows);
    }
}
