//! Text on its way to a person. File names and values may hold anything, so control characters are spelt out.
//!
//! Colour shows only on a terminal, and never with `NO_COLOR` set.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use console::Style;
use landfall_domain::{Context, Result};
use serde::Serialize;

/// Writes a message, which may have several lines, to standard error.
pub fn say(message: impl Display) {
    // There is nowhere left to report that standard error is closed.
    _ = io::stderr().write_all(painted(&message.to_string(), Style::new().for_stderr()).as_bytes());
}

/// Writes a result that is meant for a person to standard output.
pub fn print_lines(text: &str) -> Result<()> {
    print(&painted(text, Style::new())).map(drop)
}

fn painted(text: &str, plain: Style) -> String {
    let labels = [("error:", plain.clone().red().bold()), ("warning:", plain.yellow().bold())];
    let line = |line: &str| match labels.iter().find(|(label, _)| line.starts_with(label)) {
        Some((label, style)) => format!("{}{}\n", style.apply_to(label), printable(&line[label.len()..])),
        None => format!("{}\n", printable(line)),
    };
    text.split('\n').map(line).collect()
}

/// Writes a result to standard output as it is. False means that the reader has gone, which is no error.
pub fn print(text: &str) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.context("cannot write the output").map(|()| true),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).context("writing JSON")?;
    print(&format!("{}\n", printable_json(&json))).map(drop)
}

fn acts_on_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spell_out(text: &str, wanted: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&wanted) {
        return text.into();
    }
    text.chars().map(|c| if wanted(c) { spell(c) } else { c.into() }).collect()
}

/// The text on one line, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    spell_out(text, acts_on_a_terminal, |c| c.escape_default().to_string())
}

/// The same JSON value, with the control characters that JSON allows in a string escaped too.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    spell_out(json, |c| c > ' ' && acts_on_a_terminal(c), |c| format!("\\u{:04x}", c as u32))
}

/// `1 row`, `1,200 rows`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}
