//! A rendered and parsed piece of a project's SQL, and the way back from an error in it to the line that was typed.

use std::collections::HashSet;

use landfall_domain::{Time, now};
use landfall_sql::{ClockUse, Purpose, SqlError, Statement, fix_clock, rename_tables};

use crate::Input;

#[derive(Debug, Clone)]
pub struct Sql {
    file: String,
    /// Empty if the SQL was not typed as such.
    template: String,
    pub text: String,
    /// Only a model for Athena may fail to parse.
    pub statement: Result<Statement, SqlError>,
    /// One for each of the statement's tables.
    pub inputs: Vec<Input>,
    pub clock: ClockUse,
}

pub type Resolve<'a> = &'a dyn Fn(&[String]) -> Result<Input, String>;

impl Sql {
    /// With `foreign`, the SQL may be in a dialect that DataFusion does not parse.
    pub fn new(file: &str, template: &str, text: String, foreign: bool, resolve: Resolve<'_>) -> Result<Self, String> {
        let statement = Statement::parse(&text).and_then(|statement| match statement.purpose {
            Purpose::Query => Ok(statement),
            _ => Err(SqlError::new("it must be a SELECT")),
        });
        let mut sql = Self {
            file: file.into(),
            template: template.into(),
            text,
            statement,
            inputs: Vec::new(),
            clock: ClockUse::None,
        };
        let read = || match &sql.statement {
            Ok(statement) => {
                let inputs = statement.tables.iter().map(|table| {
                    resolve(&table.parts).map_err(|message| SqlError { place: table.place, ..SqlError::new(message) })
                });
                Ok((inputs.collect::<Result<_, _>>()?, statement.clock))
            }
            Err(_) if foreign => {
                let mut inputs = Vec::new();
                rename_tables(&sql.text, |parts| {
                    inputs.extend(resolve(parts).ok().filter(|input| !inputs.contains(input)));
                    None
                })?;
                let reads_clock = fix_clock(&sql.text, now())? != fix_clock(&sql.text, Time::default())?;
                Ok((inputs, if reads_clock { ClockUse::Instant } else { ClockUse::None }))
            }
            Err(error) => Err(error.clone()),
        };
        (sql.inputs, sql.clock) = read().map_err(|error| sql.explain(&error))?;
        Ok(sql)
    }

    /// The error with its file and, where it can be found, its line.
    pub fn explain(&self, error: &SqlError) -> String {
        let rendered =
            error.place.and_then(|(line, column)| Some((line, self.text.lines().nth(line.checked_sub(1)?)?, column)));
        let line = match rendered {
            Some((line, text, column)) => {
                self.typed_line(line, text, &text.chars().skip(column.saturating_sub(1)).collect::<String>())
            }
            None if error.message.contains("found: EOF") => Some(self.template.trim_end().lines().count()),
            None => self.mentioning_line(&error.message),
        };
        located(&self.file, &self.template, line, &error.message)
    }

    /// Loops and macros move lines. The typed one is the most alike, and the nearest among equals.
    fn typed_line(&self, near: usize, rendered: &str, from_error: &str) -> Option<usize> {
        let (wanted, culprit) = (words(rendered).collect::<HashSet<_>>(), words(from_error).next());
        let likeness = |(line, typed): &(usize, &str)| {
            let own: HashSet<_> = words(typed).collect();
            let has_culprit = culprit.is_some_and(|word| own.contains(word));
            (
                typed.trim() == rendered.trim(),
                has_culprit,
                own.intersection(&wanted).count(),
                std::cmp::Reverse(line.abs_diff(near)),
            )
        };
        (1..).zip(self.template.lines()).max_by_key(likeness).map(|(line, _)| line)
    }

    /// For an error with no place: the only line that calls a function which the message names.
    fn mentioning_line(&self, message: &str) -> Option<usize> {
        let calls: Vec<String> =
            words(message).filter(|word| word.len() > 2).map(|word| format!("{}(", word.to_lowercase())).collect();
        let lines = (1..).zip(self.template.lines());
        let mut found = lines.filter(|(_, typed)| calls.iter().any(|call| typed.to_lowercase().contains(call)));
        found.next().filter(|_| found.next().is_none()).map(|(line, _)| line)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// A problem, after its file and line, and then that line's text.
pub fn located(file: &str, text: &str, line: Option<usize>, problem: &str) -> String {
    let problem = problem.trim_end();
    match line.and_then(|line| Some((line, text.lines().nth(line.checked_sub(1)?)?))) {
        _ if file.is_empty() => problem.to_owned(),
        Some((line, typed)) => format!("{file}, line {line}: {problem}\n{line:>5} | {:.200}", typed.trim_end()),
        None => format!("{file}: {problem}"),
    }
}
